"""The alternating direction method of multipliers."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp

from jamp._numerics.arrays import energy, ratio, times
from jamp._numerics.batching import constant
from jamp._numerics.messages import Belief
from jamp._numerics.types import LikeX, Scalar
from jamp.solvers._problem import Problem
from jamp.solvers._state import X
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.solvers.pnp._noise_estimate import shows_noise
from jamp.solvers.pnp._schedule import Track

_BALANCING_STEPS = 200
_GRAIN = 0.025  # of the first level; fainter noise cannot be told from an image's texture


class ADMMState(NamedTuple):
    x: X
    u: X  # the scaled dual variable
    track: Track

    @property
    def r(self) -> X:
        return self.x + self.u


class ADMM(PlugAndPlay[ADMMState]):
    """Plug-and-play ADMM: v = prox(x - u),  x = denoise(v + u),  u = u + v - x.

    With a proximal denoiser it minimises |y - A x|^2 / (2 noise_var) + strength penalty(x).
    Venkatakrishnan, Bouman and Wohlberg, Plug-and-play priors for model based reconstruction, 2013.

    >>> import jamp
    >>> lasso, noise = jamp.denoisers.SoftThreshold(weight=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve([[1.0]], [3], lasso, noise, ADMM()).x.round(2).tolist()
    [2.0]
    """

    default_strength: ClassVar[float] = 0.8

    def init(self, problem: Problem, largest: Scalar, start: Belief) -> ADMMState:
        return ADMMState(start.mean, 0 * start.mean, self.first_track(problem, largest, start))

    def step(
        self, problem: Problem, largest: Scalar, state: ADMMState, damping: Scalar
    ) -> ADMMState:
        data, track = self.begin(problem, largest, state.track)
        u = times(jnp.minimum(track.level / state.track.level, 1), state.u)  # it scales with that
        v, residual = data.prox(state.x - u, near=state.x)
        x = self.denoise(problem, v + u, track)
        u = u + v - x

        if self._balances(problem):
            factor = _balancing_factor(problem, state, x, u)
            u, track = times(factor, u), track._replace(level=factor * track.level)
        return ADMMState(x, u, self.end(problem, track, x, residual))

    def _balances(self, problem: Problem) -> bool:
        """Whether the level changes only the speed, and so may follow the run."""
        return problem.prior.is_proximal and self.level is None and self.length is None

    def next_level(
        self, problem: Problem, largest: Scalar, track: Track, noise_var: Scalar
    ) -> Scalar:
        planned = super().next_level(problem, largest, track, noise_var)
        if not self._balances(problem):
            return planned
        planned = jnp.mean(problem.all_columns(planned))
        return constant(jnp.where(track.t == 0, planned, track.level))

    def noise_to_fit(self, problem: Problem, largest: Scalar, track: Track) -> Scalar:
        """More than the estimate while that is still being measured, or u would soon fit it all."""
        if not (self.length and problem.is_white and problem.learns_noise):
            return track.noise_var
        N = problem.A.shape[1]
        is_measuring = ~shows_noise(problem) & (track.level > _GRAIN * track.first_level)
        share = jnp.where(is_measuring, 0.6 + 0.45 * jnp.minimum(problem.count / N, 1), 0)
        return jnp.maximum(track.noise_var, share * track.level * largest)


def _balancing_factor(problem: Problem, old: ADMMState, x: LikeX, u: LikeX) -> Scalar:
    """On the level. Wohlberg, ADMM penalty parameter selection by residual balancing, 2017."""
    old_x, old_u, x, u = constant([problem.all_columns(v) for v in (old.x, old.u, x, u)])
    size = jnp.maximum(energy(x - jnp.mean(x)), 0.01 * energy(x + u))
    primal, dual = ratio(energy(u - old_u), size, 1.0), ratio(energy(x - old_x), energy(u), 1.0)
    factor = jnp.clip(ratio(dual, primal, 1e4) ** 0.125, 0.5, 2)
    # A proximal map that is found by iteration, as for total variation, fails at large cuts.
    factor = jnp.where(energy(u) > 0.01 * size, jnp.minimum(factor, 1), factor)
    return jnp.where((old.track.t < _BALANCING_STEPS) & (primal + dual > 1e-7), factor, 1)
