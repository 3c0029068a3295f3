"""How a run is going: what each step changed, and the records that the run has set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jamp._numerics.arrays import (
    abs2,
    all_finite,
    energy,
    ratio,
    real_dtype,
    resolution,
    times,
    totals,
)
from jamp._numerics.batching import select
from jamp._numerics.types import Flag, LikeX, Scalar
from jamp.solvers._state import Estimate

_FAR = 1e15
_SETTLED = 1e-4  # a relative step
STALL = 1e-3  # a mean square move of r that is more than parameters drifting
_CONTRACTION = 0.6


class Progress(NamedTuple):
    """Steps are measured as they would have been without damping."""

    # The last step that was kept.
    relative_step: Scalar  # of x, over x or, if that is less, over 100 times its error
    step_over_error: Scalar  # of x, over its error, or over one entry's noise if x is about 0
    overturn: Scalar  # the square of the step of x as taken, over x and its error
    move_power: Scalar  # the mean square of the step of r, over r_var
    turn: Scalar  # 1 - the cosine between that move and the one before
    level: Scalar  # the harmonic mean of r_var, which entries that nothing measures do not sway
    p_power: Scalar  # the mean square of p; NaN if anything is not finite
    # The run so far.
    least_step: Scalar
    least_level: Scalar
    first_p_power: Scalar
    steps: Scalar
    stalls: Scalar  # sizeable steps that set no record, and steps taken back
    streak: Scalar  # steps in a row that each cut `step_over_error` by `_CONTRACTION`; up to 3
    # The controller's verdict.
    damping: Scalar  # of the next step
    ceiling: Scalar  # on that
    residual: Scalar  # the run stops once this is under `tol`


class Control(NamedTuple):
    """A controller's state. Its numbers are one array, since each leaf compiles to a kernel."""

    numbers: Float[Array, " fields"]
    move: LikeX

    @property
    def progress(self) -> Progress:
        return Progress(*self.numbers)

    @classmethod
    def first(cls, x: LikeX) -> "Control":
        numbers = dict.fromkeys(Progress._fields, 1.0)
        numbers |= dict.fromkeys(("move_power", "level", "least_step", "least_level"), _FAR)
        numbers |= dict.fromkeys(("steps", "stalls", "streak"), 0.0)
        return cls(jnp.array(list(numbers.values()), real_dtype(x.dtype)), jnp.zeros_like(x))

    def resumed(self) -> "Control":
        """As it is, unless the run had settled: then the data may be new, and the records void."""
        last, fresh = self.progress, Control.first(self.move)
        numbers = fresh.progress._replace(steps=last.steps, first_p_power=last.first_p_power)
        return select(last.relative_step < _SETTLED, Control(jnp.stack(numbers), fresh.move), self)


def measure(
    control: Control, old: Estimate, new: Estimate, damping: Scalar
) -> tuple[Progress, LikeX, Flag]:
    """The progress after the step from `old` to `new`, its move, and whether it set a record."""
    last, n = control.progress, new.x.size
    move = times(jax.lax.rsqrt(new.r_var) / damping, new.r - old.r)
    squares = map(abs2, (move, new.x, old.x, new.x - old.x))
    error = new.r_var if new.x_var is None else new.x_var
    moved, size, old_size, change, error, precision, overlap = totals(
        *squares, error, 1 / new.r_var, (move.conj() * control.move).real
    )
    move_power, level = moved / n, n / precision
    turn = 1 - ratio(overlap / n, jnp.sqrt(move_power) * jnp.sqrt(last.move_power))
    is_finite = jnp.isfinite(size + error + moved) & all_finite(new.extras)
    p_power = jnp.where(is_finite, energy(new.p) / new.p.size, jnp.nan)

    change = jnp.maximum(change / damping**2 - 16 * resolution(size.dtype) * size, 0)
    step = jnp.sqrt(ratio(change, jnp.minimum(size, 1e4 * error), jnp.sign(change)))
    # While a threshold holds x at zero, only r and its level show whether the run has ended.
    step = jnp.where(size > 0, step, jnp.sqrt(move_power) + abs(level / last.level - 1) / damping)
    over_error = jnp.sqrt(change / jnp.maximum(jnp.minimum(size, error), level))
    # From a prior far too narrow, x is about 0 too, but on its way up.
    over_error = jnp.where(size > (1 + 0.1 * damping) * old_size, 1, over_error)
    if new.x_var is None:  # there is no error to stop by, and r may hold the run's memory
        over_error = jnp.full_like(step, jnp.inf)
        step = jnp.maximum(step, jnp.sqrt(ratio(energy(new.r - old.r), energy(new.r))) / damping)

    margin = 1 - 0.02 * damping
    is_record = (step < last.least_step) | (level < margin * last.least_level)
    is_record |= turn < 0.005 * damping**2  # it goes straight on
    # While the level still falls, so does the error that a step is measured against.
    streak = jnp.minimum(last.streak + 1, jnp.where(abs(level / last.level - 1) < 0.03, 3, 2))
    now = last._replace(
        relative_step=step,
        step_over_error=over_error,
        overturn=change * damping**2 / jnp.maximum(size + error, level),
        move_power=move_power,
        turn=turn,
        level=level,
        p_power=p_power,
        least_step=jnp.minimum(step, last.least_step / margin),
        least_level=jnp.minimum(level, last.least_level),
        first_p_power=jnp.where(last.steps == 0, jnp.maximum(p_power, 1), last.first_p_power),
        steps=last.steps + 1,
        stalls=jnp.where(~is_record & (move_power > STALL), last.stalls + 1, last.stalls),
        streak=jnp.where(over_error < _CONTRACTION * last.step_over_error, streak, 0),
    )
    return now, move, is_record
