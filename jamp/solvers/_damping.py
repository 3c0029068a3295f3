"""Controllers, which set each step's damping, take back bad steps and say when a run has ended."""

import math

import equinox as eqx
import jax.numpy as jnp

from jamp._engine import Controller, Status
from jamp._numerics.arrays import packed
from jamp._numerics.batching import select
from jamp._numerics.types import Count, Flag, Scalar
from jamp._parameters import Option
from jamp.solvers._progress import Control, Progress, measure
from jamp.solvers._state import Estimate

_BLOW_UP = 1e8  # in the power of p
_STILL = 1e-7  # a mean square move of r, over r_var


class FixedDamping(Controller[Estimate, Control]):
    """Keeps every step. The run stops once its relative step is under `tol`, or its step over its
    error is under an allowance times `tol`: x can creep on long after it has stopped improving."""

    value: Option = 1.0
    allowance: float = eqx.field(default=0.0, static=True)
    learns: bool = eqx.field(default=False, static=True)  # which earns a further allowance
    waits_for_variances: bool = eqx.field(default=False, static=True)  # to settle, and not only x
    max_stalls: float = eqx.field(default=math.inf, static=True)

    def damping(self, control: Control) -> Scalar:
        steps = control.progress.steps  # the first has nothing to be damped with
        return jnp.where(steps == 0, 1, jnp.asarray(self.value, steps.dtype))

    def update(self, control: Control, old: Estimate, new: Estimate) -> tuple[Flag, Control]:
        last, damping = control.progress, self.damping(control)
        now, move, is_record = measure(control, old, new, damping)
        in_transit = jnp.any(new.in_transit)
        if self.waits_for_variances:  # without noise, x is exact while its variance still falls
            in_transit |= now.level < (1 - 0.03 * damping) * last.level
        residual = now.relative_step
        if self.allowance or self.learns:
            residual = jnp.minimum(residual, now.step_over_error / self._allowance(now, move.size))
        now = now._replace(residual=jnp.where(in_transit, 1, residual), damping=damping)
        keep, now = self.decide(last, now, is_record)
        return keep, Control(packed(now), select(keep, move, control.move))

    def decide(self, last: Progress, now: Progress, is_record: Flag) -> tuple[Flag, Progress]:
        return jnp.array(True), now

    def residual(self, control: Control) -> Scalar:
        return control.progress.residual

    def is_sound(self, control: Control) -> Flag:
        now = control.progress
        return (now.p_power < _BLOW_UP * now.first_p_power) & (now.stalls < self.max_stalls)

    def status_at_cap(self, control: Control) -> Count:
        return jnp.int32(Status.MAX_STEPS)

    def _allowance(self, now: Progress, size: int) -> Scalar | float:
        if not self.learns:
            return self.allowance
        # Parameters that the data barely determine drift for ever. In a huge problem some entry
        # always moves with them; past the first 20 steps, that is all that does.
        is_late = jnp.clip(now.steps / 20 - 1, 0, 1)
        drifting = jnp.maximum(20, 400 * is_late * min(size / 200_000, 1))
        # A run that contracts fast has about one step to go, unless it is so small that one
        # undecided entry matters.
        closing = jnp.where((now.streak == 3) & (now.stalls == 0), 800 * min(size / 2000, 2), 0)
        return jnp.maximum(jnp.maximum(drifting, closing), self.allowance)


class AdaptiveDamping(FixedDamping):
    """Takes back a step that jumps, and halves the damping. Otherwise the damping grows while the
    run makes progress, and shrinks when not.

    A cycle can look like progress on most of its steps, so a ceiling also comes down for as long
    as the run sets no record.
    """

    grow: float = eqx.field(default=1.1, static=True)
    shrink: float = eqx.field(default=0.8, static=True)
    least: float = eqx.field(default=0.02, static=True)
    least_ceiling: float = eqx.field(default=0.05, static=True)

    def damping(self, control: Control) -> Scalar:
        return control.progress.damping

    def decide(self, last: Progress, now: Progress, is_record: Flag) -> tuple[Flag, Progress]:
        damping = last.damping
        speed, last_speed = now.move_power * now.level, last.move_power * last.level
        # A jump: r sped up, and went further than its own noise explains; or x was overturned.
        is_gentle = (speed < 4 * last_speed) | (speed * damping**2 < 2 * last.level)
        is_gentle &= (now.overturn < 1.05) & jnp.isfinite(now.p_power)  # leaving x = 0 counts as 1
        keep = is_gentle | (damping <= self.least) | (last.steps == 0)

        advances = (speed < (1 - 0.2 * damping) * last_speed) | (now.turn < 0.03)
        advances |= now.level < (1 - 0.02 * damping) * last.level
        advances |= now.move_power < _STILL  # as under a square A, where only EM has work left
        ceiling = jnp.clip(last.ceiling * jnp.where(is_record, 1.02, 0.97), self.least_ceiling, 1)
        adapted = damping * jnp.where(advances, self.grow, self.shrink)
        kept = now._replace(damping=jnp.clip(adapted, self.least, ceiling), ceiling=ceiling)

        retry = last._replace(damping=jnp.maximum(damping / 2, self.least), stalls=last.stalls + 1)
        retry = retry._replace(residual=jnp.ones_like(damping))
        return keep, select(keep, kept, retry)

    def at_fixed_point(self, control: Control) -> FixedDamping:
        return FixedDamping(control.progress.ceiling)
