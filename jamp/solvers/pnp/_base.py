"""What the plug-and-play solvers share: their options, and the start and the end of a step."""

from dataclasses import KW_ONLY
from typing import ClassVar, Self, TypeVar

import equinox as eqx
import jax.numpy as jnp

from jamp._engine import schedule_length
from jamp._numerics.arrays import rescale, resolution, times
from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief
from jamp._numerics.types import LikeX, LikeZ, Scalar
from jamp._parameters import POSITIVE, Option, Values
from jamp._parameters.models import unscheduled
from jamp.denoisers import Denoiser
from jamp.operators._nonlinear import InUnits, linear_part
from jamp.operators._spectrum import largest_eigenvalue
from jamp.solvers._base import Solver
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate
from jamp.solvers.pnp import _noise_estimate
from jamp.solvers.pnp._data_prox import DataTerm, as_white
from jamp.solvers.pnp._schedule import HasTrack, Track, Undamped, falling_level

State = TypeVar("State", bound=HasTrack)

_LEAST_LEVEL = 4e-4  # of the first: about the rounding of an 8-bit image
_LEAST_WEIGHT = 1e-5  # of a ridge solve, over |A|^2
_PENALTY_WEIGHT = 0.05  # the same, where only the speed depends on it


class PlugAndPlay(Solver[Scalar, State]):
    """A data step and a denoiser take turns. The denoiser is told the variance `level`, and

        prox(v) = argmin |y - A x|^2 / noise_var + strength |x - v|^2 / level

    The cache is |A|^2, the largest eigenvalue of A^H A.
    """

    default_strength: ClassVar[float]
    ageing: ClassVar[float] = 0.0  # the default strength grows as the steps to this power
    default_steps: ClassVar[int] = 10
    damping: ClassVar[None] = None  # type: ignore[misc]

    strength: Option = POSITIVE.option("strength")
    _: KW_ONLY
    schedule: str | None = eqx.field(default=None, static=True)
    level: Option = POSITIVE.option("level", kw_only=True)
    first_level: Option = POSITIVE.option("first_level", kw_only=True)
    length: int | None = eqx.field(default=None, static=True, init=False)  # of a falling schedule

    def __check_init__(self) -> None:
        if self.schedule not in (None, "falling", "constant"):
            raise ValueError(f'schedule must be "falling" or "constant", not {self.schedule!r}')

    def planned(self, prior: Denoiser, steps: int | None, is_deblurring: bool) -> Self:
        """With its `length`. After a blur a few steps are best; anything else takes longer."""
        scheduled = schedule_length((self, prior))
        is_set = scheduled or unscheduled(prior).is_proximal
        is_set = is_set or (self.level is not None and self.first_level is None)
        falls = not is_set if self.schedule is None else self.schedule == "falling"
        length = steps or scheduled or self.default_steps * (1 if is_deblurring else 4)
        return replaced(self, length=length if falls else None)

    def prepare(self, problem: Problem) -> Scalar:
        inner = problem.A.inner
        A = linear_part(problem.A, inner.point) if isinstance(inner, InUnits) else problem.A
        return largest_eigenvalue(A, problem.z_proxy.dtype)

    def start(self, problem: Problem, largest: Scalar, guess: LikeX | None) -> Belief:
        return _noise_estimate.first_guess(problem, guess)

    def first_track(self, problem: Problem, largest: Scalar, start: Belief) -> Track:
        level, noise_var = _noise_estimate.first_levels(problem, largest, start)
        if self.first_level is not None:
            level = rescale(jnp.asarray(self.first_level), 1 / problem.units.x, 2)
        z = problem.A.forward(start.mean)
        return Track(jnp.int32(0), level, level, noise_var, z, jnp.zeros_like(z))

    def begin(self, problem: Problem, largest: Scalar, track: Track) -> tuple[DataTerm, Track]:
        """The data term of the next step, and the track at that step's level."""
        y, noise_var, rows = as_white(problem, largest, track, self.length is not None)
        level = self.next_level(problem, largest, track, noise_var)
        track = track._replace(level=level, noise_var=jnp.maximum(noise_var, resolution(y.dtype)))
        weight = self.strength_for(problem) * self.noise_to_fit(problem, largest, track) / level
        weight = jnp.maximum(weight, _LEAST_WEIGHT * largest)
        return DataTerm(problem.A, y, largest, weight, track.residual).weighted(rows), track

    def denoise(self, problem: Problem, r: LikeX, track: Track) -> LikeX:
        """The mean of `problem.g_in` alone, which spares the denoiser its probe."""
        prior, seen = problem.prior, problem.for_prior(r, track.level)
        turn = jnp.max(problem.all_columns(track.t))
        x = prior(*seen) if self.length is None else prior.in_turn(*seen, turn)
        return times(1 / problem.prior_unit, problem.own_column(x))

    def end(self, problem: Problem, track: Track, x: LikeX, residual: LikeZ) -> Track:
        return track._replace(t=track.t + 1, z=problem.A.forward(x), residual=residual)

    def strength_for(self, problem: Problem) -> Scalar:
        # What a weak denoiser leaves adds up over the steps, so more of them need more strength.
        default = self.default_strength * (min(max(self.length or 40, 10), 40) / 10) ** self.ageing
        default = 1.0 if problem.prior.is_proximal else default
        return jnp.asarray(default if self.strength is None else self.strength, problem.count.dtype)

    def next_level(
        self, problem: Problem, largest: Scalar, track: Track, noise_var: Scalar
    ) -> Scalar:
        last = self.level_over_noise(problem) * noise_var / largest
        last = jnp.maximum(last, _LEAST_LEVEL * track.first_level)
        last = (
            last if self.level is None else rescale(jnp.asarray(self.level), 1 / problem.units.x, 2)
        )
        return last if self.length is None else falling_level(track, last, self.length)

    def level_over_noise(self, problem: Problem) -> Scalar | float:
        """The last level, over the noise that the best-measured part of x has."""
        return self.strength_for(problem) / _PENALTY_WEIGHT if problem.prior.is_proximal else 1.0

    def noise_to_fit(self, problem: Problem, largest: Scalar, track: Track) -> Scalar:
        return track.noise_var

    def estimate(self, state: State) -> Estimate:
        track = state.track
        return Estimate(state.x, None, state.r, track.level, track.z, 0.1 * track.noise_var)

    def controller(self, problem: Problem) -> Undamped:
        is_planned = self.length is not None
        return Undamped(
            is_planned=is_planned, may_oscillate=is_planned or not schedule_length(self)
        )

    def update_likelihood(self, problem: Problem, state: State, names: tuple[str, ...]) -> Values:
        if not problem.is_white:
            return super().update_likelihood(problem, state, names)
        return {
            "noise_var": jnp.full_like(problem.likelihood.given("noise_var"), state.track.noise_var)
        }

    def lanes(self, problem: Problem) -> int | None:
        return None
