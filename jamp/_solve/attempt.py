"""One solver on one request: into the solver's units, through the engine, and back."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jamp._engine import (
    Controlled,
    ControlledState,
    Run,
    Status,
    at_step,
    differentiated,
    rescaled,
    resumable,
    run,
)
from jamp._numerics.arrays import all_finite, rescale, times, total
from jamp._numerics.batching import constant, select
from jamp._numerics.convert import replaced
from jamp._numerics.devices import compiled
from jamp._numerics.messages import UNINFORMED, Belief
from jamp._numerics.types import Flag, Scalar
from jamp._parameters import rescale_values
from jamp._parameters.models import filled
from jamp._solve.diagnostics import is_overconfident_of_labels, with_fit_checked
from jamp._solve.inputs import Request, by_column
from jamp._solve.scaling import denormalize, final_units, normalize, z_variance
from jamp._solve.solution import Checkpoint, History, Solution
from jamp.likelihoods._labels import Labelled
from jamp.operators._suitability import violates_periodic_boundary
from jamp.operators._views import Weighted, split_parts
from jamp.priors import Prior
from jamp.solvers import VAMP, Problem, RelaxedBP, Solver
from jamp.solvers._columns import Columns, each_column
from jamp.solvers._progress import Control
from jamp.solvers.em import EM, with_learned
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.solvers.vamp import VAMPState

_CHOICES = ("GAMP", "VAMP", "Gibbs")  # of the default, whose lanes need one list of names

Save: TypeAlias = Callable[[Array], PyTree] | tuple[str, ...] | None


def no_crosstalk(problem: Problem, cache: PyTree) -> Scalar:
    return jnp.zeros_like(problem.frobenius)


class Settings(NamedTuple):
    steps: int
    tol: Scalar
    save: Save
    progress: bool
    must_settle: bool  # the cap is the default one, so reaching it is no normal end
    implicit: bool
    crosstalk: Callable[[Problem, PyTree], Scalar] = no_crosstalk  # measures it in A
    max_crosstalk: float = math.inf  # beyond which no step is taken
    max_stalls: float = math.inf


@compiled
def attempt(
    solver: Solver, request: Request, settings: Settings, enabled: Array | None = None
) -> Solution:
    """A problem that is not `enabled` takes no step, and counts as invalid."""
    return by_column(lambda one, own: _attempt(solver, one, settings, own), request, enabled)


def _attempt(
    solver: Solver, request: Request, settings: Settings, enabled: Flag | None
) -> Solution:
    problem, valid = normalize(request)
    is_mapped = bool(problem.columns) and not solver.takes_all_columns
    em, first = EM(Columns(solver) if is_mapped else solver), at_step(problem, 0)
    cache, controller = em.prepare(first), em.controller(first)
    controller = replaced(controller, waits_for_variances=settings.implicit)
    controller = replaced(controller, max_stalls=settings.max_stalls)
    start, is_finite = _first_state(at_step(em, 0), first, cache, request)

    valid &= is_finite & (True if enabled is None else enabled)
    if isinstance(solver, PlugAndPlay):
        valid &= ~jnp.any(each_column(lambda v: violates_periodic_boundary(v.A, v.z_proxy), first))
    crosstalk = constant(settings.crosstalk(first, cache))
    admitted = ~(crosstalk > settings.max_crosstalk)

    whole = Controlled(em, controller), (problem, cache), start
    stepped = constant(whole) if settings.implicit else whole
    end = run(
        *stepped,
        steps=settings.steps,
        tol=settings.tol,
        record=lambda now: _record(em, at_step(stepped[1][0], 0), now, settings.save),
        enabled=valid & admitted,
        progress=settings.progress,
        lanes=solver.lanes(first),
    )
    at_cap = controller.status_at_cap(end.state.control)
    status = jnp.where(end.status == int(Status.MAX_STEPS), at_cap, end.status)
    status = jnp.where(admitted, status, int(Status.UNRELIABLE))
    end = end._replace(status=jnp.where(valid, status, int(Status.INVALID_INPUT)))
    if settings.implicit:
        end = differentiated(*whole, end, constant(settings.tol))
    last = at_step(problem, jnp.maximum(end.steps - 1, 0))
    return _solution(em, type(solver).__name__, request, (last, cache), end, settings, crosstalk)


def _first_state(
    em: EM, problem: Problem, cache: PyTree, request: Request
) -> tuple[ControlledState, Flag]:
    """The state to step from, and whether the user's start was finite."""
    (x, var, saved), units = request.start, problem.units
    is_finite = all_finite(x)
    guess = None if x is None else times(1 / units.x, jnp.where(is_finite, x, 0))
    start = em.start(problem, cache, guess)
    if var is not None:
        start = Belief(start.mean, jnp.fmin(rescale(var, 1 / units.x, 2), UNINFORMED))
    state = em.init(problem, cache, start)
    fresh = ControlledState(state, Control.first(start.mean))

    old = saved and saved.states.get(type(state.inner).__name__)
    if saved is None or old is None or not _is_alike(old, resumable(state.inner)):
        return fresh, is_finite
    old = eqx.combine(rescaled(old, saved.units.x / units.x, saved.units.z / units.z), state.inner)
    resumed = ControlledState(state._replace(inner=old), saved.control.resumed())
    return select(is_finite, resumed, fresh), is_finite


def _is_alike(a: PyTree, b: PyTree) -> bool:
    return bool(eqx.tree_equal(*(jax.eval_shape(lambda v: v, tree) for tree in (a, b))))


def _record(em: EM, problem: Problem, now: ControlledState, save: Save) -> PyTree:
    estimate, progress = (
        denormalize(problem, now.state, em.estimate(now.state)),
        now.control.progress,
    )
    if save is None:
        error = estimate.r_var if estimate.x_var is None else estimate.x_var
        return jnp.stack([progress.residual, total(error / error.size), progress.damping])
    return save(estimate.x) if callable(save) else {k: getattr(estimate, k) for k in save}


def _needs_gaussian_z(solver: Solver, problem: Problem) -> bool:
    solver = solver.inner if isinstance(solver, Columns) else solver
    is_exact = isinstance(solver, RelaxedBP) or (
        isinstance(solver, VAMP) and solver.exact_variances
    )
    return problem.likelihood.loses_phase or (
        isinstance(problem.likelihood, Labelled) and not is_exact
    )


def _solution(
    em: EM,
    name: str,
    request: Request,
    prepared: tuple[Problem, PyTree],
    end: Run,
    settings: Settings,
    crosstalk: Scalar,
) -> Solution:
    """Its prior and likelihood are still only the learned values, by name."""
    (problem, cache), (state, control) = prepared, end.state
    estimate = em.estimate(state)
    units, prior = final_units(problem, state, estimate), filled(problem.prior, state.prior)
    estimate = estimate._replace(x_var=em.error(problem, cache, state))
    x, var, r, r_var, *_ = denormalize(problem, state, estimate)
    z = Weighted(request.A, problem.A.columns, problem.A.columns) @ x
    fitted = times(1 / units.x, split_parts(z) if request.real_x else z)
    status = with_fit_checked(end.status, problem, estimate, fitted, settings.must_settle)
    if var is not None and problem.prior.is_bayesian and _needs_gaussian_z(em.inner, problem):
        is_wrong = (status == int(Status.CONVERGED)) & is_overconfident_of_labels(problem, estimate)
        status = jnp.where(is_wrong, int(Status.UNRELIABLE), status)

    layers, seen = estimate.extras.get("layers"), problem.for_prior(estimate.r, estimate.r_var)
    support = prior.inclusion(*seen) if isinstance(prior, Prior) else None
    support = estimate.extras.get("support", support)
    results = {
        "x": x,
        "var": var,
        "z": z,
        "z_var": None
        if var is None
        else z_variance(request, with_learned(problem, state), estimate, var, units),
        "r": r,
        "r_var": jnp.minimum(r_var, jnp.finfo(x.dtype).max),
        "support": support,
        "latent": layers and layers[0].mean,
        "latent_var": layers and layers[0].var,
        "layers": layers and layers[1:],
        "prior": rescale_values(problem.prior, state.prior, units.x),
        "likelihood": rescale_values(problem.likelihood, state.likelihood, units.z),
    }
    blank = jax.tree.map(lambda v: jnp.full_like(v, jnp.nan), results)
    parts = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, VAMPState))
    names = _CHOICES if name in _CHOICES else (name,)
    return Solution(
        **select(status >= int(Status.DIVERGED), blank, results),
        status=status,
        steps=end.steps,
        history=History(*end.history.T) if settings.save is None else end.history,
        used_vamp=jnp.array(any(isinstance(part, VAMPState) for part in parts)),
        solver_index=jnp.int32(names.index(name)),
        solver_names=names,
        checkpoint=Checkpoint(
            {type(state.inner).__name__: resumable(state.inner)}, control, units, crosstalk
        ),
    )
