"""The denoiser's level from step to step, and how a plug-and-play run ends."""

from typing import Annotated, NamedTuple, Protocol

import equinox as eqx
import jax.numpy as jnp

from jamp._engine import Role, Status
from jamp._numerics.types import Count, Flag, Scalar
from jamp.solvers._damping import FixedDamping
from jamp.solvers._progress import STALL, Control, Progress
from jamp.solvers._state import X, Z


class Track(NamedTuple):
    """What a plug-and-play solver carries beside its own variables."""

    t: Count
    level: Annotated[Scalar, Role(x=2)]
    first_level: Annotated[Scalar, Role(x=2, is_variable=False)]
    noise_var: Annotated[Scalar, Role(z=2)]
    z: Z  # A x
    residual: Z  # of the last data step, which conjugate gradients start from


class HasTrack(Protocol):
    @property
    def x(self) -> X: ...
    @property
    def r(self) -> X: ...
    @property
    def track(self) -> Track: ...


def falling_level(track: Track, last: Scalar, length: int) -> Scalar:
    """Geometric, from the first level to `last` in `length` steps."""
    done = jnp.minimum(track.t.astype(last.dtype) / (length - 1), 1) if length > 1 else 1
    return jnp.maximum(track.first_level, last) ** (1 - done) * last**done


class Undamped(FixedDamping):
    """A run that `is_planned` has converged when its steps are over."""

    is_planned: bool = eqx.field(default=False, static=True)
    may_oscillate: bool = eqx.field(default=True, static=True)  # else it is meant to keep moving

    def decide(self, last: Progress, now: Progress, is_record: Flag) -> tuple[Flag, Progress]:
        """Momentum makes single steps short where it turns, so it takes two in a row to stop."""
        return jnp.array(True), now._replace(residual=jnp.maximum(now.residual, last.relative_step))

    def status_at_cap(self, control: Control) -> Count:
        now = control.progress
        if self.is_planned:  # r moves with its level to the end, but by less than that
            oscillates = (now.move_power > 4) & (now.relative_step > 1.1 * now.least_step)
        else:
            oscillates = (now.stalls >= jnp.maximum(now.steps // 4, 5)) & (now.move_power > STALL)
        usual = Status.CONVERGED if self.is_planned else Status.MAX_STEPS
        return jnp.where(oscillates & self.may_oscillate, jnp.int32(Status.OSCILLATING), int(usual))
