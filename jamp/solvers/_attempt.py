"""One solver on one request: into the solver's units, through the engine, and back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp import likelihoods
from jamp._engine import Run, Status, at_step, run
from jamp._numerics.arrays import abs2, energy, times, total
from jamp._numerics.batching import select
from jamp._numerics.convert import replaced
from jamp._parameters import rescale
from jamp.operators._views import Weighted, split_parts
from jamp.priors import Prior
from jamp.solvers import _gauge
from jamp.solvers._audit import is_overconfident
from jamp.solvers._columns import for_column
from jamp.solvers._messages import MessagePassing, Messages
from jamp.solvers._pose import pose
from jamp.solvers._problem import Problem, Units, unscheduled
from jamp.solvers._request import Request
from jamp.solvers._solution import Checkpoint, History, Solution
from jamp.solvers.em import EM, Tuned, Values, filled
from jamp.solvers.vamp import VAMP

_RUNAWAY = 100.0


class Settings(NamedTuple):
    steps: int
    tol: Any
    save: Callable[[Array], Any] | None
    progress: bool
    must_settle: bool  # the cap is the default one, so reaching it is no normal end


@eqx.filter_jit
def attempt(
    solver: MessagePassing, request: Request, settings: Settings, enabled: Array | None = None
) -> Solution:
    """Solve, taking no step where not `enabled`.

    The solution's prior and likelihood are still only the learned values, by name.
    """
    return _by_column(
        lambda one, enabled: _attempt(solver, one, settings, enabled), request, enabled
    )


@eqx.filter_jit
def audited(request: Request, solution: Solution) -> Solution:
    """`solution`, marked unreliable if it claims far too much."""
    return _by_column(_audited, request, solution)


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
    problem = solver.prepare(problem)
    state, valid_start = _first_state(EM(solver), problem, request.start)
    valid &= valid_start

    def record(state: Tuned) -> Any:
        messages, unit = state.messages, _units(problem, state).x
        if settings.save is not None:
            return settings.save(times(unit, _turned(problem, state, 0).x))
        mse = rescale(total(messages.var) / messages.var.size, unit, 2)
        return History(EM(solver).residual(problem, state), mse, messages.control.damping)

    result = run(
        EM(solver),
        problem,
        state,
        steps=settings.steps,
        tol=settings.tol,
        record=record,
        enabled=valid & solver.admits(problem) & (True if enabled is None else enabled),
        progress=settings.progress,
        lanes=solver.lanes(problem),
    )
    result = result._replace(status=jnp.where(valid, result.status, int(Status.INVALID_INPUT)))
    return _solution(request, problem, result, settings, isinstance(solver, VAMP))


def _audited(request: Request, solution: Solution) -> Solution:
    problem, _ = pose(request)
    messages, units = solution.checkpoint
    messages = messages.rescaled(units.x / problem.units.x, units.z / problem.units.z)
    values = {
        name: rescale(value, 1 / problem.units.z, problem.likelihood.specs()[name].units)
        for name, value in solution.likelihood.items()
    }
    problem = replaced(problem, likelihood=filled(problem.likelihood, values))
    arrays, rest = eqx.partition((problem, messages._replace(control=None)), eqx.is_array)
    problem, messages = eqx.combine(jax.lax.stop_gradient(arrays), rest)
    unreliable = problem.each_column(
        lambda one, own: is_overconfident(one, own, solution.used_vamp), messages
    )
    status = jnp.where(jnp.any(unreliable), int(Status.UNRELIABLE), solution.status)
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
    messages = messages._replace(control=messages.control.resumed(), edges=edges)
    return fresh._replace(messages=select(finite, messages, fresh.messages)), finite


def _units(problem: Problem, state: Tuned) -> Units:
    if state.stretch is None:
        return problem.units
    scale = _gauge.final_scale(at_step(problem, 0), state.messages.x, state.stretch)
    return Units(*(unit * scale for unit in problem.units))


def _turned(problem: Problem, state: Tuned, step: Array | int) -> Messages:
    """The messages, with x and r at the conventional phase if the data have none."""
    prior, messages = filled(at_step(problem.prior, step), state.prior), state.messages
    if not (unscheduled(problem.likelihood).loses_phase and isinstance(prior, Prior)):
        return messages
    turn = _gauge.final_phase(problem, prior, messages)
    return messages._replace(x=turn * messages.x, r=turn * messages.r)


def _is_lost(unsettled: Array, problem: Problem, z: Array, s: Array, s_var: Array) -> Array:
    """Whether A x, which is z before any row weights, has nothing to do with the data."""
    z = times(problem.A.rows, z)
    if isinstance(unscheduled(problem.likelihood), likelihoods.Gaussian):
        misfit = energy(jnp.where(problem.seen, problem.y - z, 0))
        return ~jnp.isfinite(misfit) | (unsettled & (misfit > 2 * energy(problem.y)))
    # Far out, a likelihood has a slope but no curvature, and a run can stand still there.
    too_large = energy(z) > _RUNAWAY * jnp.maximum(energy(problem.y), problem.count)
    return ~jnp.isfinite(energy(z)) | (too_large & (energy(s) > _RUNAWAY * total(s_var)))


def _solution(
    request: Request, problem: Problem, result: Run, settings: Settings, used_vamp: bool
) -> Solution:
    state, status, last = result.state, result.status, jnp.maximum(result.steps - 1, 0)
    messages, units = _turned(problem, state, last), _units(problem, state)
    prior = filled(at_step(problem.prior, last), state.prior)
    support = None
    if isinstance(prior, Prior):
        support = prior.inclusion(*problem.for_prior(messages.r, messages.r_var))

    x = times(units.x, messages.x)
    A = Weighted(request.A, problem.A.columns, problem.A.columns)
    z = A @ x

    fitted = times(1 / units.x, split_parts(z) if request.real_x else z)
    unsettled = settings.must_settle & (status == int(Status.MAX_STEPS)) & (result.steps > 0)
    lost = jnp.any(
        problem.each_column(
            functools.partial(_is_lost, unsettled), fitted, messages.s, messages.s_var
        )
    )
    status = jnp.where(lost, jnp.maximum(status, int(Status.DIVERGED)), status)

    def in_user_units(model: Any, values: Values, unit: Array) -> Values:
        return {name: rescale(v, unit, model.specs()[name].units) for name, v in values.items()}

    var = messages.var
    if state.stretch is not None:
        var += abs2(messages.x) * _gauge.scale_doubt(
            at_step(problem, last), messages, state.stretch
        )
    estimates = {
        "x": x,
        "var": rescale(var, units.x, 2),
        "z": z,
        "r": times(units.x, messages.r),
        "r_var": jnp.minimum(rescale(messages.r_var, units.x, 2), jnp.finfo(x.dtype).max),
        "support": support,
        "prior": in_user_units(problem.prior, state.prior, units.x),
        "likelihood": in_user_units(problem.likelihood, state.likelihood, units.z),
    }
    blank = jax.tree.map(lambda v: jnp.full_like(v, jnp.nan), estimates)
    return Solution(
        **select(status >= int(Status.DIVERGED), blank, estimates),
        status=status,
        steps=result.steps,
        history=result.history,
        used_vamp=jnp.array(used_vamp),
        checkpoint=Checkpoint(state.messages, units),
    )
