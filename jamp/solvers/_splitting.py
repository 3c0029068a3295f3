"""What the splitting solvers share: a schedule of levels, and the turns of data and denoiser."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import PerStep, schedule_length
from jamp._numerics.arrays import energy, ratio, resolution, safe_sqrt, times
from jamp._numerics.convert import replaced
from jamp._parameters import POSITIVE, Domain, Learn, Values, numbers_in, rescale
from jamp.operators import Ridge
from jamp.operators._spectrum import largest_eigenvalue
from jamp.operators._views import Weighted
from jamp.solvers import _image_borders, _image_noise, _image_start, _noise_model
from jamp.solvers._control import Step
from jamp.solvers._data_step import Data
from jamp.solvers._messages import VARIABLES, MessagePassing, Messages, Trial
from jamp.solvers._models import unscheduled
from jamp.solvers._problem import Problem
from jamp.solvers._request import Request

_LEAST_LEVEL = 4e-4  # of the first: about the rounding of an 8-bit image
_LEAST_WEIGHT = 1e-5  # of a ridge solve, over the largest eigenvalue
_PENALTY_WEIGHT = 0.05  # the same, where only the speed depends on it


def as_setting(value: Any, name: str, domain: Domain = POSITIVE) -> Any:
    if isinstance(value, Learn):
        raise TypeError(f"{name} cannot be learned by EM: leave it out, or use jax.grad")
    value = domain.checked(value, name)
    if value is not None and numbers_in(value).ndim != isinstance(value, PerStep):
        raise ValueError(f"{name} must be one number, or PerStep of numbers")
    return value


class Splitting(MessagePassing):
    """In its messages, r is the denoiser's input at the level r_var, and p is A x. s_var is the
    precision of the noise, anchor_var the first level, and s the residual over the noise."""

    default_strength: ClassVar[float]
    ageing: ClassVar[float] = 0.3
    default_steps: ClassVar[int] = 10
    has_dual: ClassVar[bool] = False
    has_variance: ClassVar[bool] = False

    damping: float = eqx.field(static=True)
    strength: Any
    level: Any
    first_level: Any
    schedule: str | None = eqx.field(static=True)
    length: int | None = eqx.field(static=True)  # of a falling schedule, once `solve` has set it

    def __init__(
        self,
        strength: Any = None,
        *,
        schedule: str | None = None,
        level: Any = None,
        first_level: Any = None,
    ) -> None:
        if schedule not in (None, "falling", "constant"):
            raise ValueError(f'schedule must be "falling" or "constant", not {schedule!r}')
        self.strength, self.level = as_setting(strength, "strength"), as_setting(level, "level")
        self.first_level = as_setting(first_level, "first_level")
        self.schedule, self.length, self.damping = schedule, None, 1.0

    @abc.abstractmethod
    def towards_data(self, old: Messages, data: Data) -> Ridge:
        """The denoiser's next input, and what the data step left of y."""

    def to_denoise(self, problem: Problem, old: Messages, new: Messages) -> Array:
        """The denoiser's input, for all columns at once."""
        return new.r

    def updated(self, problem: Problem, old: Messages, new: Messages, x: Array) -> Messages:
        return new._replace(x=x)

    def planned(self, request: Request, steps: int | None) -> "Splitting":
        prior = request.prior
        is_set = unscheduled(prior).is_proximal or schedule_length((self, prior))
        is_set = is_set or (self.level is not None and self.first_level is None)
        falls = not is_set if self.schedule is None else self.schedule == "falling"
        # After a blur, a few steps are best. Gaps, and weights that follow x, take longer.
        is_easy = _image_start.is_blur(request.A) and request.is_white and request.mask is None
        usual = self.default_steps * (1 if is_easy else 4)
        length = steps or schedule_length((self, prior)) or usual
        return replaced(self, length=length if falls else None)

    @property
    def planned_steps(self) -> int | None:
        return self.length

    def survey(self, problem: Problem) -> Array:
        return largest_eigenvalue(
            _image_start.linear_part(problem.A, problem.around), problem.y.dtype
        )

    def is_torn(self, problem: Problem) -> Array:
        return jnp.any(problem.each_column(_image_borders.is_torn))

    def lanes(self, problem: Problem) -> int | None:
        return None

    def first_messages(
        self, problem: Problem, start: Array | None, belief: tuple[Array, Array] | None
    ) -> Messages:
        x = _image_start.flat_start(problem) if start is None else start
        level = jnp.maximum(_image_start.start_error(problem, x), 1e4 * resolution(x.dtype))
        noise = level * problem.survey / 4
        if _image_noise.is_image(problem):
            if problem.learns_noise or not problem.is_white:
                shown = _image_noise.noise_in_details(problem, x)
                noise = jnp.where(_image_noise.shows_noise(problem), shown, noise)
        elif not problem.A.has_orthonormal_rows:
            most_noise, least_level = _image_start.deep_fit(problem, x)
            noise, level = jnp.minimum(noise, most_noise), jnp.fmax(level, least_level)
        if self.first_level is not None:
            level = rescale(self.first_level, 1 / problem.units.x, 2)
        var, p = jnp.full(x.shape, level), problem.A.forward(x)
        s_var = jnp.full(p.shape, 1 / jnp.maximum(noise, resolution(x.dtype)))
        return Messages(x, var, x, var, x, var, p, 1 / s_var, 0 * p, s_var, None)

    def _strength(self, problem: Problem) -> Array:
        # What a weak denoiser leaves adds up over the steps, so more of them need more strength.
        default = self.default_strength * (min(max(self.length or 40, 10), 40) / 10) ** self.ageing
        default = 1.0 if problem.prior.is_proximal else default
        return jnp.asarray(
            default if self.strength is None else self.strength, problem.survey.dtype
        )

    def _last_level(self, problem: Problem, noise: Array) -> Array:
        """From the noise that the best-measured part of x has."""
        return noise * (
            self._strength(problem) / _PENALTY_WEIGHT if problem.prior.is_proximal else 1
        )

    def _level(self, problem: Problem, old: Messages, noise: Array) -> Array:
        first, is_open = jnp.mean(old.anchor_var), self.level is None
        least = _LEAST_LEVEL * first
        last = jnp.maximum(self._last_level(problem, noise / problem.survey), least)
        last = last if is_open else rescale(self.level, 1 / problem.units.x, 2)
        if self.length is None:
            return last
        done = jnp.minimum(
            (old.control.steps + int(self.length == 1)).astype(last.dtype)
            / max(self.length - 1, 1),
            1,
        )
        return jnp.maximum(first, last) ** (1 - done) * last**done

    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        y, noise, rows = _noise_model.as_white(problem, old, self.length is not None)
        level = self._level(problem, old, noise)
        told = noise
        if self.has_dual and self.length is not None:
            told = _noise_model.held_back(problem, old, noise, level)
        weight = jnp.maximum(self._strength(problem) * told / level, _LEAST_WEIGHT * problem.survey)
        data = Data(problem.A, y, problem.survey, weight, level)
        if rows is not None:
            A = Weighted(problem.A, rows, jnp.ones_like(noise))
            data = Data(A, times(rows, y), problem.survey * jnp.max(rows) ** 2, weight, level)
        r, residual = self.towards_data(old, data)
        noise = jnp.maximum(noise, resolution(noise.dtype))
        s = times(1 / noise, residual)
        r_var, s_var = jnp.full_like(old.r_var, level), jnp.full_like(old.s_var, 1 / noise)
        return old._replace(r=r, r_var=r_var, var=r_var, s=s, s_var=s_var, p_var=0.1 / s_var)

    def trial(self, problem: Problem, old: Messages) -> Trial:
        control, one = old.control, jnp.ones((), old.var.dtype)
        new = self.proposed(problem, old, one)
        new = new._replace(r=self.to_denoise(problem, old, new))
        turn = None if self.length is None else control.steps
        new = self.updated(problem, old, new, problem.estimate(new.r, new.r_var, turn))
        new = new._replace(p=problem.each_column(lambda one, x: one.A.forward(x), new.x))
        # r and the anchor hold a run's memory, so they must have settled too.
        step = Step.measure(old, new, one)
        change = energy(new.r - old.r) + energy(new.anchor - old.anchor)
        unrest = jax.lax.stop_gradient(safe_sqrt(ratio(change, energy(new.r))))
        step = step._replace(residual=jnp.maximum(step.residual, unrest), drift=one)
        new = new._replace(control=control.after(step, one)._replace(damping=one))
        return Trial(new, new, jnp.array(True), one)

    def refitted(self, problem: Problem, new: Messages, names: tuple[str, ...]) -> Values:
        if not problem.is_white:
            return super().refitted(problem, new, names)
        old = problem.likelihood.value("noise_var", new.var.dtype)
        return {"noise_var": jnp.full_like(old, 1 / jnp.mean(new.s_var))}

    def oscillates(self, state: Messages) -> Array:
        control = state.control
        if self.length is not None:  # it moves with its level to the end, but by less than that
            is_growing = control.last.residual > 1.1 * control.least_residual
            return (control.last.distance > 4) & is_growing
        is_stuck = (control.stalls >= jnp.maximum(control.steps // 4, 5)) & control.is_struggling
        return is_stuck & (schedule_length(self) is None)

    def at_rest(self, state: Messages) -> tuple["Splitting", Any]:
        return self, VARIABLES
