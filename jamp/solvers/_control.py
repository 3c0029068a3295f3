"""Step-size control: how a run is going, and how far to trust the next step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, inner, ratio, real_dtype, resolution, times, total

_MIN_DAMPING = 0.02
_MIN_CEILING = 0.05
_SETTLED = 1e-4  # under this residual, a lack of progress is only rounding
_STRUGGLE = 1e-3  # a mean square move of r that is more than parameters drifting
_BRISK, _STEADY, _STREAK = 0.6, 0.03, 3
_UPHEAVAL = 1.05  # leaving x = 0 counts as 1
_BLOW_UP = 1e8


class Step(NamedTuple):
    """What is measured of one step. Changes are those it would have made undamped."""

    move: Array  # of r, in standard deviations of its noise
    distance: Array  # the mean square of the move
    level: Array  # one variance for r, which entries that nothing measures do not sway
    residual: Array  # the change of x, relative to x or, if that is less, 100 times its error
    drift: Array  # the change of x, relative to its error, or to one entry's noise if x is void
    upheaval: Array  # the square of the change of x as taken, relative to x
    reach: Array  # the mean square of p; NaN if anything is not finite

    @classmethod
    def measure(cls, old: Any, new: Any, damping: Array) -> "Step":
        old, new, damping = jax.lax.stop_gradient((old, new, damping))
        n, precision = new.r.size, 1 / new.r_var
        move = times(jax.lax.rsqrt(new.r_var) / damping, new.r - old.r)
        distance, size, error = energy(move) / n, energy(new.x), total(new.var)
        change = energy(new.x - old.x) / damping**2 - 16 * resolution(size.dtype) * size
        change = jnp.maximum(change, 0)
        residual = jnp.sqrt(ratio(change, jnp.minimum(size, 1e4 * error), jnp.sign(change)))
        level = n / total(precision)
        # While a threshold holds x at zero, only r and its level show whether the run has ended.
        unrest = jnp.sqrt(distance) + jnp.abs(level / old.control.last.level - 1) / damping
        residual = jnp.where(size > 0, residual, unrest)
        drift = jnp.sqrt(change / jnp.maximum(jnp.minimum(size, error), level))
        # From a prior far too narrow, x is void too, but on its way up.
        drift = jnp.where(size > (1 + 0.1 * damping) * energy(old.x), 1, drift)
        upheaval = change * damping**2 / jnp.maximum(size + error, level)
        reach = jnp.where(
            jnp.isfinite(size + error + distance), energy(new.p) / new.p.size, jnp.nan
        )
        return cls(move, distance, level, residual, drift, upheaval, reach)


class Control(NamedTuple):
    """The next step size, and the memory that sets it."""

    damping: Array
    ceiling: Array  # on damping
    last: Step
    least_residual: Array
    least_level: Array
    first_reach: Array
    steps: Array
    stalls: Array  # sizeable steps that set no record
    streak: Array  # steps in a row that each cut the drift by `_BRISK`

    @classmethod
    def start(cls, x: Array) -> "Control":
        one, zero = jnp.ones((), real_dtype(x.dtype)), jnp.int32(0)
        far = 1e15 * one
        last = Step(jnp.zeros_like(x), far, far, one, one, one, one)
        return cls(one, one, last, far, far, one, zero, zero, zero)

    def resumed(self) -> "Control":
        """As it is, unless the run had settled: then the data may be new, and the records void."""
        fresh = Control.start(self.last.move)._replace(
            steps=self.steps, first_reach=self.first_reach
        )
        settled = self.last.residual < _SETTLED
        return jax.tree.map(lambda a, b: jnp.where(settled, a, b), fresh, self)

    @property
    def is_sound(self) -> Array:
        return self.last.reach < _BLOW_UP * self.first_reach

    @property
    def is_struggling(self) -> Array:
        return self.last.distance > _STRUGGLE

    @property
    def is_closing_in(self) -> Array:
        """Whether the run contracts so fast that the rest of its way is about one more step."""
        return (self.streak == _STREAK) & (self.stalls == 0)

    def accepts(self, step: Step) -> Array:
        """False for a jump: r sped up, and went further than its own noise explains, or x was
        overturned."""
        last = self.last
        gentle = step.distance * step.level < 4 * last.distance * last.level
        explained = step.distance * step.level * self.damping**2 < 2 * last.level
        sound = jnp.isfinite(step.reach) & (step.upheaval < _UPHEAVAL)
        return (sound & (gentle | explained)) | (self.damping <= _MIN_DAMPING) | (self.steps == 0)

    def unsettled(self, flag: Array | bool = True) -> "Control":
        """If `flag`, such that the run does not end at this step."""
        residual, drift = (jnp.where(flag, 1, v) for v in (self.last.residual, self.last.drift))
        return self._replace(last=self.last._replace(residual=residual, drift=drift))

    def retry(self) -> "Control":
        """After a step that was taken back."""
        damping = jnp.maximum(self.damping / 2, _MIN_DAMPING)
        return self.unsettled()._replace(damping=damping, stalls=self.stalls + 1)

    def after(self, step: Step, damping: Array) -> "Control":
        """Lengthen the step while the run makes progress, and shorten it when not.

        A cycle can look like progress on most of its steps, so a ceiling also comes down for as
        long as the run sets no record.
        """
        last, margin = self.last, 1 - 0.02 * damping
        lengths = jnp.sqrt(step.distance) * jnp.sqrt(last.distance)
        turn = 1 - ratio(inner(step.move, last.move) / step.move.size, lengths)  # 1 - cosine

        slowing = step.distance * step.level < (1 - 0.2 * damping) * last.distance * last.level
        progress = slowing | (step.level < margin * last.level) | (turn < 0.03)
        record = (step.residual < self.least_residual) | (step.level < margin * self.least_level)
        record |= (turn < 0.005 * damping**2) | (step.residual < _SETTLED)

        # While the level still falls, so does the error that the drift is measured against.
        steady = jnp.abs(step.level / last.level - 1) < _STEADY
        streak = jnp.minimum(self.streak + 1, jnp.where(steady, _STREAK, _STREAK - 1))

        ceiling = jnp.clip(self.ceiling * jnp.where(record, 1.02, 0.97), _MIN_CEILING, 1)
        return Control(
            damping=jnp.clip(damping * jnp.where(progress, 1.1, 0.8), _MIN_DAMPING, ceiling),
            ceiling=ceiling,
            last=step,
            least_residual=jnp.minimum(step.residual, self.least_residual / margin),
            least_level=jnp.minimum(step.level, self.least_level),
            first_reach=jnp.where(self.steps == 0, jnp.maximum(step.reach, 1), self.first_reach),
            steps=self.steps + 1,
            stalls=self.stalls + (~record & (step.distance > _STRUGGLE)).astype(self.stalls.dtype),
            streak=jnp.where(step.drift < _BRISK * last.drift, streak, 0),
        )
