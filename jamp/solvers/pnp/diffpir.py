"""Diffusion for plug-and-play restoration."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jamp._numerics.arrays import safe_sqrt, times
from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief
from jamp._numerics.types import Scalar
from jamp._parameters import PROPORTION, Option
from jamp.solvers._problem import Problem
from jamp.solvers._state import X
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.solvers.pnp._schedule import Track, Undamped


class DiffPIRState(NamedTuple):
    x: X
    r: X  # the noisy image of the reverse diffusion
    track: Track


class DiffPIR(PlugAndPlay[DiffPIRState]):
    """A sample, by reverse diffusion with a data step: v = prox(x), then x = denoise(r) for

        r = v + sqrt(level) (sqrt(1 - fresh) (r - v) / sqrt(last level) + sqrt(fresh) noise)

    `solve`'s key draws the noise. `fresh`, from 0 to 1, is the share that each step renews.
    It is scaled down by what the data step lets through of the noise in y.
    Zhu, Zhang, Liang, Cao, Wen, Timofte and Van Gool, Denoising diffusion models for plug-and-play
    image restoration, 2023.

    >>> import jamp
    >>> A, smooth = jamp.operators.Mask([True, False, True]), jamp.denoisers.TotalVariation()
    >>> jamp.solve(A, [2, 2], smooth, solver=DiffPIR()).x.round(1).tolist()
    [2.0, 2.0, 2.0]
    """

    default_strength: ClassVar[float] = 0.45
    default_steps: ClassVar[int] = 25

    schedule: str | None = eqx.field(default="falling", static=True, kw_only=True)
    fresh: Option = PROPORTION.option("fresh", 1.0, kw_only=True)

    def init(self, problem: Problem, largest: Scalar, start: Belief) -> DiffPIRState:
        return DiffPIRState(start.mean, start.mean, self.first_track(problem, largest, start))

    def step(
        self, problem: Problem, largest: Scalar, state: DiffPIRState, damping: Scalar
    ) -> DiffPIRState:
        data, track = self.begin(problem, largest, state.track)
        v, residual = data.prox(state.x, near=state.x)

        key = jax.random.key(0) if problem.key is None else problem.key
        key = jax.random.fold_in(key, jnp.max(problem.all_columns(track.t)) + 1)
        noise = problem.own_column(jax.random.normal(key, problem.all_columns(v).shape, v.dtype))
        fresh = jnp.where(track.t == 0, 1, jnp.asarray(self.fresh, track.level.dtype))
        kept = times(safe_sqrt((1 - fresh) * track.level / state.track.level), state.r - v)
        # The data step lets up to level / (4 strength) of y's own noise through.
        room = jnp.maximum(1 - 0.25 / self.strength_for(problem), 0.1)
        r = v + kept + times(safe_sqrt(room * fresh * track.level), noise)

        x = self.denoise(problem, r, track)
        return DiffPIRState(x, r, self.end(problem, track, x, residual))

    def controller(self, problem: Problem) -> Undamped:
        return replaced(super().controller(problem), may_oscillate=False)
