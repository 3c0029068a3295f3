"""BiG-AMP's adaptive damping and stopping rule. Sizes are means over the observed entries."""

from typing import NamedTuple

import jax.numpy as jnp

from jamp._engine import Controller
from jamp._numerics.arrays import abs2, energy, inner, ratio, resolution, safe_sqrt, times
from jamp._numerics.batching import select
from jamp._numerics.types import Flag, LikeZ, Scalar
from jamp._parameters import Option
from jamp.bilinear._problem import BilinearProblem
from jamp.bilinear._state import ALIGN_EVERY, BiGAMPState

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 0.3, 0.02, 0.5
_BLOW_UP = 1e8


class BiGAMPControl(NamedTuple):
    damping: Scalar
    move: LikeZ  # of the product in the last step, had it been undamped
    residual: Scalar
    z_power: Scalar


class BiGAMPDamping(Controller[BiGAMPState, BiGAMPControl]):
    """Adaptive damping, unless it is `fixed`: the step shortens when the product oscillates, and
    one that jumps is taken back.

    At the default `tol`, a run stops once a step is a hundredth of the error.
    """

    problem: BilinearProblem
    fixed: Option

    def first(self, state: BiGAMPState) -> BiGAMPControl:
        one = jnp.ones_like(state.error)
        return BiGAMPControl(_FIRST_DAMPING * one, jnp.zeros_like(state.z), one, one)

    def damping(self, control: BiGAMPControl) -> Scalar:
        adapted = control.damping
        return adapted if self.fixed is None else jnp.asarray(self.fixed, adapted.dtype)

    def update(
        self, control: BiGAMPControl, old: BiGAMPState, new: BiGAMPState
    ) -> tuple[Flag, BiGAMPControl]:
        problem, damping, error = self.problem, self.damping(control), new.error
        move = times(1 / damping, jnp.where(problem.entries.mask, new.z - old.z, 0))
        change, rounding = energy(move) / problem.count, 16 * resolution(error.dtype) / damping**2
        misfit = problem.mean(abs2(ratio(new.s, problem.mean(new.s_var))))

        in_transit = new.in_transit | (error < (1 - 0.01 * damping) * old.error)
        residual = jnp.where(in_transit, 1, 0.01 * safe_sqrt(ratio(change - rounding, error)))
        residual = jnp.minimum(residual, 10 * safe_sqrt(error + change + misfit))  # without noise
        residual = jnp.where(
            error + misfit < problem.target_error * problem.centred_power, 0, residual
        )

        oscillates = (inner(move, control.move) < 0) & (
            old.t % ALIGN_EVERY > 1
        )  # not from aligning
        adapted = jnp.clip(
            damping * jnp.where(oscillates, 0.7, 1.03), _LEAST_DAMPING, _MOST_DAMPING
        )
        kept = BiGAMPControl(adapted, move, residual, problem.mean(abs2(new.z)))

        # A jump: the product sped up, and went further than its error explains.
        limit = 4 * jnp.maximum(problem.count * error / damping**2, energy(control.move))
        keep = (energy(move) < limit) | (damping <= _LEAST_DAMPING) | (old.t == 0)
        keep |= self.fixed is not None
        retry = control._replace(damping=jnp.maximum(damping / 2, _LEAST_DAMPING))
        return keep, select(keep, kept, retry)

    def residual(self, control: BiGAMPControl) -> Scalar:
        return control.residual

    def is_sound(self, control: BiGAMPControl) -> Flag:
        return control.z_power < _BLOW_UP
