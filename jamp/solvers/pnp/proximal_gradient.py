"""Proximal gradient descent: ISTA and FISTA."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jamp._numerics.arrays import inner, times
from jamp._numerics.messages import Belief
from jamp._numerics.types import Scalar
from jamp.solvers._problem import Problem
from jamp.solvers._state import X
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.solvers.pnp._schedule import Track


class ProximalGradientState(NamedTuple):
    x: X
    r: X
    v: X  # the momentum point
    track: Track


class ProximalGradient(PlugAndPlay[ProximalGradientState]):
    """Proximal gradient: x = denoise(v + step A^H (y - A v)).

    The step is level / (strength noise_var), but at most 1 / |A|^2. v is x, or if `accelerated`, x
    plus a momentum that restarts when it overshoots. It minimises what `ADMM` does, without linear
    solves. Beck and Teboulle, A fast iterative shrinkage-thresholding algorithm, 2009. O'Donoghue
    and Candes, Adaptive restart, 2015.

    >>> import jamp
    >>> lasso, noise = jamp.denoisers.SoftThreshold(weight=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve([[1.0]], [3], lasso, noise, ProximalGradient()).x.round(2).tolist()
    [2.0]
    """

    default_strength: ClassVar[float] = 0.35
    default_steps: ClassVar[int] = 100

    accelerated: bool = eqx.field(default=True, static=True, kw_only=True, converter=bool)

    def init(self, problem: Problem, largest: Scalar, start: Belief) -> ProximalGradientState:
        x = start.mean
        return ProximalGradientState(x, x, x, self.first_track(problem, largest, start))

    def step(
        self, problem: Problem, largest: Scalar, state: ProximalGradientState, damping: Scalar
    ) -> ProximalGradientState:
        data, track = self.begin(problem, largest, state.track)
        r, residual = data.gradient_step(state.v)
        x = self.denoise(problem, r, track)

        t = track.t.astype(largest.dtype)
        overshot = jnp.sum(problem.all_columns(inner(x - state.v, x - state.x))) < 0
        v = x + times(jnp.where(overshot, 0, t / (t + 3)), x - state.x) if self.accelerated else x
        return ProximalGradientState(x, r, v, self.end(problem, track, x, residual))

    def level_over_noise(self, problem: Problem) -> Scalar:
        return self.strength_for(problem)
