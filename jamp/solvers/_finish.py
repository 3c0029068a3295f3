"""From the end of a run back to the user's units."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jamp import likelihoods
from jamp._engine import Run, Status, at_step
from jamp._numerics.arrays import abs2, energy, times, total
from jamp._numerics.batching import select
from jamp._parameters import rescale, rescale_values
from jamp.operators._views import Weighted, split_parts
from jamp.priors import Prior
from jamp.solvers import _gauge
from jamp.solvers._messages import MessagePassing, Messages
from jamp.solvers._models import filled, unscheduled
from jamp.solvers._problem import Problem, Units
from jamp.solvers._request import Request
from jamp.solvers._solution import Checkpoint, Solution
from jamp.solvers.em import Tuned
from jamp.solvers.vamp import VAMP

_RUNAWAY = 100.0


def units_of(problem: Problem, state: Tuned) -> Units:
    """What turns the state's x and z into the user's, at the conventional scale if need be."""
    if state.stretch is None:
        return problem.units
    scale = _gauge.final_scale(at_step(problem, 0), state.messages.x, state.stretch)
    return Units(*(unit * scale for unit in problem.units))


def turned(problem: Problem, state: Tuned, step: Array | int) -> Messages:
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


def finish(
    request: Request, problem: Problem, result: Run, must_settle: bool, solver: MessagePassing
) -> Solution:
    """The solution, whose prior and likelihood are still only the learned values, by name."""
    state, status, last = result.state, result.status, jnp.maximum(result.steps - 1, 0)
    messages, units = turned(problem, state, last), units_of(problem, state)
    prior = filled(at_step(problem.prior, last), state.prior)
    support = None
    if isinstance(prior, Prior):
        support = prior.inclusion(*problem.for_prior(messages.r, messages.r_var))

    x = times(units.x, messages.x)
    A = Weighted(request.A, problem.A.columns, problem.A.columns)
    z = A @ x

    fitted = times(1 / units.x, split_parts(z) if request.real_x else z)
    unsettled = must_settle & (status == int(Status.MAX_STEPS)) & (result.steps > 0)
    lost = jnp.any(
        problem.each_column(
            functools.partial(_is_lost, unsettled), fitted, messages.s, messages.s_var
        )
    )
    status = jnp.where(lost, jnp.maximum(status, int(Status.DIVERGED)), status)

    var = messages.var
    if state.stretch is not None:
        var += abs2(messages.x) * _gauge.scale_doubt(
            at_step(problem, last), messages, state.stretch
        )
    beliefs = None if problem.chain is None else messages.inner.beliefs
    estimates = {
        "x": x,
        "var": rescale(var, units.x, 2) if solver.has_variance else None,
        "z": z,
        "r": times(units.x, messages.r),
        "r_var": jnp.minimum(rescale(messages.r_var, units.x, 2), jnp.finfo(x.dtype).max),
        "support": support,
        "latent": beliefs and beliefs[0].mean,
        "latent_var": beliefs and beliefs[0].var,
        "layers": beliefs and beliefs[1:],
        "prior": rescale_values(problem.prior, state.prior, units.x),
        "likelihood": rescale_values(problem.likelihood, state.likelihood, units.z),
    }
    blank = jax.tree.map(lambda v: jnp.full_like(v, jnp.nan), estimates)
    return Solution(
        **select(status >= int(Status.DIVERGED), blank, estimates),
        status=status,
        steps=result.steps,
        history=result.history,
        used_vamp=jnp.array(isinstance(solver, VAMP)),
        checkpoint=Checkpoint(state.messages._replace(known=None), units),
    )
