"""The loop: stopping, status and history for any solver."""

import abc
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Self, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jamp._engine.groups import in_groups
from jamp._engine.per_step import at_step
from jamp._engine.progress import ProgressBar
from jamp._engine.status import Run, Status
from jamp._numerics.batching import any_lane, select, sum_lanes
from jamp._numerics.devices import on_one_cpu
from jamp._numerics.types import Count, Flag, Scalar

if TYPE_CHECKING:
    from jax.extend.core import Primitive

Problem = TypeVar("Problem")
State = TypeVar("State")

_ScanBody: TypeAlias = Callable[[Run[State], Count], tuple[Run[State], PyTree]]

_ONE_BLOCK = 50


class Iteration(eqx.Module, Generic[Problem, State]):
    """What the engine repeats: a pure `step`, and two measures of how a run is going."""

    @abc.abstractmethod
    def step(self, problem: Problem, state: State) -> State:
        """The next state."""

    def residual(self, problem: Problem, state: State) -> Scalar:
        """How far `state` is from a fixed point. The run stops once this is under `tol`."""
        return jnp.ones(())

    def is_sound(self, problem: Problem, state: State) -> Flag:
        """False once the run has blown up, which can happen before anything overflows."""
        return jnp.array(True)

    def fixed_point_map(self, state: State) -> tuple[Self, PyTree]:
        """For implicit gradients: an iteration whose step near the fixed point `state` makes no
        choices, and a filter for the leaves of the state that are variables of that step."""
        return self, eqx.is_inexact_array


def _is_product(primitive: "Primitive", *operands: object, **parameters: object) -> bool:
    """The results that a backward pass stores: they are small, and costly to compute again."""
    return primitive.name in ("dot_general", "fft", "custom_linear_solve")


def _depend_on_matrices(state: State, constants: PyTree) -> State:
    """`state`, by an expression that reads each matrix in `constants` and compiles to nothing.

    Backwards, JAX 0.10 copies a matrix that only one branch reads, and zero-fills one in the other.
    """
    matrices = [v for v in jax.tree.leaves(constants) if eqx.is_inexact_array(v) and v.ndim > 1]
    never = sum(0 * jnp.isnan(v.ravel()[:1]).sum() for v in matrices) > 0
    return (
        jax.tree.map(lambda v: jnp.where(never, jnp.zeros_like(v), v), state) if matrices else state
    )


def run(
    iteration: Iteration[Problem, State],
    problem: Problem,
    state: State,
    *,
    steps: int,
    tol: Array | float,
    record: Callable[[State], PyTree] = lambda _: (),
    enabled: Array | bool = True,
    progress: bool = False,
    lanes: int | None = None,
) -> Run[State]:
    """Step from `state` until it converges or diverges, at most `steps` times.

    `record(state)` is stacked into the history, whose last entry repeats once the run has ended.
    An unsound step is not kept. A run that is not `enabled` takes no step. Under `vmap`, one
    CPU takes at most `lanes` runs together.
    """
    bar = ProgressBar(steps) if progress else None

    # Many steps come in blocks of sqrt(steps): a finished run skips whole blocks, and a backward
    # pass stores 2 sqrt(steps) states instead of one per step.
    width = steps if steps <= _ONE_BLOCK else math.isqrt(steps)

    def is_running(now: Run[State]) -> Array:
        return enabled & (now.status == int(Status.MAX_STEPS)) & (now.steps < steps)

    def is_due(now: Run[State], last: Array) -> Array:
        """A lane that an earlier group left behind waits for the step at which it stopped."""
        return is_running(now) & (now.steps <= last)

    def take_step(now: Run[State], index: Array) -> tuple[Run[State], PyTree]:
        this_iteration, this_problem = at_step((iteration, problem), index)
        new = this_iteration.step(this_problem, now.state)
        sound = this_iteration.is_sound(this_problem, new)
        settled = this_iteration.residual(this_problem, new) < tol
        status = jnp.where(settled, int(Status.CONVERGED), int(Status.MAX_STEPS))
        status = jnp.where(sound, status, int(Status.DIVERGED)).astype(now.status.dtype)
        due = is_due(now, index)
        state, entry = select(due & sound, (new, record(new)), (now.state, now.history))
        if bar is not None:
            bar.advance(index)
        count = now.steps + due.astype(now.steps.dtype)
        return Run(state, jnp.where(due, status, now.status), count, entry), entry

    def skip_step(now: Run[State], index: Array) -> tuple[Run[State], PyTree]:
        return now._replace(state=_depend_on_matrices(now.state, (iteration, problem))), now.history

    def skip_block(now: Run[State], first: Array) -> tuple[Run[State], PyTree]:
        now, entry = skip_step(now, first)
        return now, jax.tree.map(lambda x: jnp.broadcast_to(x, (width, *x.shape)), entry)

    def advance(start: Run[State], few: Array | int) -> tuple[Run[State], PyTree]:
        """Until only `few` lanes are running."""

        def when_due(
            work: _ScanBody[State],
            skip: _ScanBody[State],
            length: int,
            policy: Callable[..., bool] | None = None,
        ) -> _ScanBody[State]:
            # Checkpoints on both sides of the branch make skipping as cheap backwards as forwards.
            checkpoint = functools.partial(jax.checkpoint, prevent_cse=False, policy=policy)
            work, skip = checkpoint(work), checkpoint(skip)

            def either(now: Run[State], first: Array) -> tuple[Run[State], PyTree]:
                enough_running = sum_lanes(is_running(now).astype(jnp.int32)) > few
                is_needed = enough_running & any_lane(is_due(now, first + length - 1))
                return jax.lax.cond(is_needed, work, skip, now, first)

            return checkpoint(either)

        def scan_block(now: Run[State], first: Array | int) -> tuple[Run[State], PyTree]:
            one_step = when_due(take_step, skip_step, 1, _is_product)
            return jax.lax.scan(one_step, now, first + jnp.arange(width, dtype=jnp.int32))

        if width == steps:
            end, history = scan_block(start, 0)
            history = jax.tree.map(lambda x: x[None], history)
        else:
            firsts = jnp.arange(0, steps, width, dtype=jnp.int32)
            end, history = jax.lax.scan(when_due(scan_block, skip_block, width), start, firsts)
        # Reshaping also brings a vmap's lanes to the front, where `in_groups` expects them.
        return end, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:steps], history)

    entry = jax.tree.map(jnp.asarray, record(state))
    start = Run(state, jnp.int32(Status.MAX_STEPS), jnp.int32(0), entry)
    if lanes is None or progress or not on_one_cpu():
        end, history = advance(start, 0)
    else:
        end, history = in_groups(advance, is_running, start, lanes)
    if bar is not None:
        bar.close()
    return end._replace(history=history)
