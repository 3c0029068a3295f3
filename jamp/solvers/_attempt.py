"""One solver on one request: into the solver's units, through the engine, and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Status, at_step, differentiated, run
from jamp._numerics.arrays import times, total
from jamp._numerics.batching import constant, select
from jamp._numerics.convert import replaced
from jamp._numerics.devices import compiled
from jamp._parameters import rescale, rescale_values
from jamp.solvers._audit import is_overconfident
from jamp.solvers._columns import for_column
from jamp.solvers._finish import finish, turned, units_of
from jamp.solvers._messages import MessagePassing
from jamp.solvers._models import filled
from jamp.solvers._pose import pose
from jamp.solvers._problem import Problem
from jamp.solvers._request import Request
from jamp.solvers._solution import Checkpoint, DenoiserInput, History, Solution
from jamp.solvers.em import EM, Tuned


class Settings(NamedTuple):
    steps: int
    tol: Any
    save: Callable[[Array], Any] | None
    progress: bool
    must_settle: bool  # the cap is the default one, so reaching it is no normal end
    implicit: bool


@compiled
def attempt(
    solver: MessagePassing, request: Request, settings: Settings, enabled: Array | None = None
) -> Solution:
    """Solve, taking no step where not `enabled`."""
    return _by_column(
        lambda one, enabled: _attempt(solver, one, settings, enabled), request, enabled
    )


@compiled
def audited(request: Request, solution: Solution, enabled: Array) -> Solution:
    """`solution`, marked unreliable where `enabled` if it claims far too much."""
    return _by_column(lambda one, own: _audited(one, *own), request, (solution, enabled))


def _by_column(
    solve_one: Callable[[Request, Any], Solution], request: Request, extra: Any
) -> Solution:
    if request.coupled or not request.columns:
        return solve_one(request, extra)
    A, y, mask = request.A, request.y, request.mask

    def column(index: Array) -> Solution:
        start, own_extra = jax.tree.map(lambda leaf: leaf[..., index], (request.start, extra))
        one = request._replace(
            y=y[..., index],
            mask=mask[..., index] if mask is not None and mask.ndim == y.ndim else mask,
            prior=for_column(request.prior, A.input_shape, request.columns, index),
            likelihood=for_column(request.likelihood, A.output_shape, request.columns, index),
            start=start,
        )
        return solve_one(one, own_extra)

    return jax.vmap(column, out_axes=-1)(jnp.arange(y.shape[-1]))


def _attempt(
    solver: MessagePassing, request: Request, settings: Settings, enabled: Array | None
) -> Solution:
    problem, valid = pose(request)
    problem = replaced(solver.prepare(problem), needs_rest=settings.implicit)
    state, valid_start = _first_state(EM(solver), problem, request.start)
    valid &= valid_start & jnp.logical_not(solver.is_torn(problem))

    stepped, posed, start = EM(solver), problem, state
    if settings.implicit:
        stepped, posed, start = constant((stepped, posed, start))

    def record(state: Tuned) -> Any:
        messages, unit = state.messages, units_of(posed, state).x
        if settings.save is DenoiserInput:
            return DenoiserInput(times(unit, messages.r), rescale(messages.r_var, unit, 2))
        if settings.save is not None:
            return settings.save(times(unit, turned(posed, state, 0).x))
        mse = rescale(total(messages.var) / messages.var.size, unit, 2)
        return History(stepped.residual(posed, state), mse, messages.control.damping)

    result = run(
        stepped,
        posed,
        start,
        steps=settings.steps,
        tol=settings.tol,
        record=record,
        enabled=valid & solver.admits(problem) & (True if enabled is None else enabled),
        progress=settings.progress,
        lanes=solver.lanes(problem),
    )
    status = result.status
    planned = int(Status.MAX_STEPS if solver.planned_steps is None else Status.CONVERGED)
    ending = jnp.where(solver.oscillates(result.state.messages), int(Status.OSCILLATING), planned)
    status = jnp.where(status == int(Status.MAX_STEPS), ending.astype(status.dtype), status)
    result = result._replace(status=jnp.where(valid, status, int(Status.INVALID_INPUT)))
    if settings.implicit:
        result = differentiated(EM(solver), problem, state, result, constant(settings.tol))
    return finish(request, problem, result, settings.must_settle, solver)


def _audited(request: Request, solution: Solution, enabled: Array) -> Solution:
    problem, _ = pose(request)
    messages, units = solution.checkpoint
    messages = messages.rescaled(units.x / problem.units.x, units.z / problem.units.z)
    values = rescale_values(problem.likelihood, solution.likelihood, 1 / problem.units.z)
    problem = replaced(problem, likelihood=filled(problem.likelihood, values))
    problem, messages = constant((problem, messages.by_column))
    unreliable = problem.each_column(
        lambda one, own: is_overconfident(one, own, solution.used_vamp, enabled), messages
    )
    status = jnp.where(enabled & jnp.any(unreliable), int(Status.UNRELIABLE), solution.status)
    return replaced(solution, status=status)


def _first_state(em: EM, problem: Problem, start: Array | Checkpoint | None) -> tuple[Tuned, Array]:
    """The state to step from, and whether `start` was finite."""
    units = problem.units
    em, problem = at_step((em, problem), 0)
    if start is None:
        return em.init(problem), jnp.array(True)
    finite = jnp.all(jnp.stack([jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves(start)]))
    if not isinstance(start, Checkpoint):
        return em.init(problem, times(1 / units.x, jnp.where(finite, start, 0))), finite
    fresh = em.init(problem)
    messages = start.messages.rescaled(start.units.x / units.x, start.units.z / units.z)
    edges = fresh.messages.edges and (messages.edges or fresh.messages.edges)
    shapes = [jax.tree.map(jnp.shape, v.inner) for v in (messages, fresh.messages)]
    inner = messages.inner if shapes[0] == shapes[1] else fresh.messages.inner
    messages = messages._replace(
        control=messages.control.resumed(), edges=edges, inner=inner, known=fresh.messages.known
    )
    return fresh._replace(messages=select(finite, messages, fresh.messages)), finite
