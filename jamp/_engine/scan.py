"""The loop: stopping, status and history for any solver."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine.per_step import at_step
from jamp._engine.progress import ProgressBar
from jamp._engine.status import Status
from jamp._numerics.batching import any_lane, in_groups, select


class Solver(eqx.Module):
    """An algorithm: `init` and `step`, both pure, and two measures of how a run is going."""

    @abc.abstractmethod
    def init(self, problem: Any) -> Any:
        """The state before the first step."""

    @abc.abstractmethod
    def step(self, problem: Any, state: Any) -> Any:
        """The next state."""

    @abc.abstractmethod
    def residual(self, problem: Any, state: Any) -> Array:
        """How far `state` is from a fixed point. The run stops once this is under `tol`."""

    @abc.abstractmethod
    def is_sound(self, problem: Any, state: Any) -> Array:
        """False once the run has blown up, which can happen before anything overflows."""


class Run(NamedTuple):
    state: Any
    status: Array
    steps: Array
    history: Any


def run(
    solver: Solver,
    problem: Any,
    state: Any,
    *,
    steps: int,
    tol: Array | float,
    record: Callable[[Any], Any],
    enabled: Array | bool = True,
    progress: bool = False,
    lanes: int | None = None,
) -> Run:
    """Step from `state` until it converges or diverges, at most `steps` times.

    `record(state)` is stacked into the history, whose last entry repeats once the run has ended.
    An unsound step is not kept. A run that is not `enabled` takes no step. Under `vmap`, at most
    `lanes` runs go together.
    """
    bar = ProgressBar(steps) if progress else None

    def is_active(now: Run) -> Array:
        return enabled & (now.status == int(Status.MAX_STEPS)) & (now.steps < steps)

    def advance(now: Run, index: Array) -> Run:
        this_solver, this_problem = at_step((solver, problem), index)
        new = this_solver.step(this_problem, now.state)
        sound = this_solver.is_sound(this_problem, new)
        settled = this_solver.residual(this_problem, new) < tol
        status = jnp.where(settled, int(Status.CONVERGED), int(Status.MAX_STEPS))
        status = jnp.where(sound, status, int(Status.DIVERGED)).astype(now.status.dtype)
        active = is_active(now)
        state, entry = select(active & sound, (new, record(new)), (now.state, now.history))
        if bar is not None:
            bar.advance(index)
        count = now.steps + active.astype(now.steps.dtype)
        return Run(state, jnp.where(active, status, now.status), count, entry)

    @jax.checkpoint
    def one_step(now: Run, index: Array) -> tuple[Run, Any]:
        now = jax.lax.cond(any_lane(is_active(now)), advance, lambda now, _: now, now, index)
        return now, now.history

    def skip_block(now: Run, indices: Array) -> tuple[Run, Any]:
        return now, jax.tree.map(lambda x: jnp.broadcast_to(x, (width, *x.shape)), now.history)

    def scan_block(now: Run, indices: Array) -> tuple[Run, Any]:
        return jax.lax.scan(one_step, now, indices)

    # Steps come in blocks of sqrt(steps): a finished run skips whole blocks, and a backward
    # pass stores 2 sqrt(steps) states instead of one per step.
    @jax.checkpoint
    def one_block(now: Run, indices: Array) -> tuple[Run, Any]:
        return jax.lax.cond(any_lane(is_active(now)), scan_block, skip_block, now, indices)

    width = math.isqrt(steps)
    indices = jnp.arange(math.ceil(steps / width) * width).reshape(-1, width)
    entry = jax.tree.map(jnp.asarray, record(state))
    start = Run(state, jnp.int32(Status.MAX_STEPS), jnp.int32(0), entry)

    def scan() -> Run:
        end, history = jax.lax.scan(one_block, start, indices)
        if bar is not None:
            bar.close()
        history = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:steps], history)
        return end._replace(history=history)

    return scan() if lanes is None or progress else in_groups(scan, lanes)
