"""One run of BiG-AMP at a given rank: normalise, iterate, and return to the user's units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Controlled, ControlledState, Run, Status, run
from jamp._numerics.arrays import abs2, rescale, times, total
from jamp._numerics.devices import compiled
from jamp._numerics.messages import Belief
from jamp._numerics.types import Count, Scalar
from jamp._parameters import Parameter
from jamp.bilinear._align import aligned, singular_values
from jamp.bilinear._bigamp import BiGAMP, output_linear_step
from jamp.bilinear._damping import BiGAMPDamping
from jamp.bilinear._problem import Request, normalize
from jamp.bilinear._result import Factorization
from jamp.bilinear._start import Start, random_start
from jamp.bilinear._state import BiGAMPState

_LEAST_S_VAR, _MAX_Z_POWER = 1e-3, 1e4  # of a run that has not diverged


class Settings(NamedTuple):
    solver: BiGAMP
    steps: int
    tol: Parameter
    restarts: int
    key: Array


class Fit(NamedTuple):
    """A result, and what the choice of the rank needs to know of it."""

    result: Factorization
    warm_start: Start  # with the components in falling order, if the priors allow that
    strengths: Array  # the product's singular values, over the largest that noise would have
    error: Scalar  # the leave-one-out error of an entry, noise included


def _truncated(start: Start, size: int) -> Start:
    """With its first `size` components alone."""
    left = Belief(*(v[:, :size] for v in start.left))
    right = Belief(*(v[:size] for v in start.right))
    return Start(left, right, ({}, {"var": start.learned[1]["var"][:size]}, start.learned[2]))


@compiled
def fit(
    request: Request, size: int, rank: Count, settings: Settings, earlier: Start | None = None
) -> Fit:
    """Run BiG-AMP with `size` components, of which the first `rank` are active.

    It starts at random, or from the `earlier` fit, which must have had the default priors.
    """
    problem, valid = normalize(request, jnp.arange(size, dtype=rank.dtype) < rank)
    solver, keys = settings.solver, jax.random.split(settings.key, settings.restarts)

    def from_key(key: Array) -> Run:
        start = random_start(problem, key) if earlier is None else _truncated(earlier, size)
        state, controller = (
            solver.init(problem, None, start),
            BiGAMPDamping(problem, solver.damping),
        )
        return run(
            Controlled(solver, controller),
            (problem, None),
            ControlledState(state, controller.first(state)),
            steps=settings.steps,
            tol=jnp.asarray(settings.tol, problem.active.dtype),
            record=lambda now: now.control.residual,
            enabled=valid,
        )

    def evidence(state: BiGAMPState) -> Scalar:
        return problem.evidence(
            problem.likelihood.at(state.learned), *output_linear_step(problem, state)
        )

    if len(keys) == 1 or earlier is not None:
        end = from_key(keys[0])
    else:
        runs = jax.vmap(from_key)(keys)
        scores = jnp.where(
            runs.status == int(Status.DIVERGED), -jnp.inf, jax.vmap(evidence)(runs.state.state)
        )
        end = jax.tree.map(lambda v: v[jnp.argmax(scores)], runs)

    state = end.state.state
    left, right = state.left, state.right
    # After a blow-up, a run can settle on a product of 0 in a learned noise that is far too large.
    has_diverged = (
        bool(state.learned)
        & (problem.mean(state.s_var) < _LEAST_S_VAR)
        & jnp.any(problem.z_proxy != 0)
    )
    has_diverged |= problem.mean(abs2(state.z)) > _MAX_Z_POWER
    status = jnp.where(
        valid, jnp.where(has_diverged, int(Status.DIVERGED), end.status), int(Status.INVALID_INPUT)
    )
    left_unit, right_unit = problem.left.user_unit, problem.right.user_unit
    result = Factorization(
        times(left_unit, left.mean),
        times(right_unit, right.mean),
        rescale(left.var, left_unit, 2),
        rescale(right.var, right_unit, 2),
        rank,
        problem.left.for_user(request.left, left.learned),
        problem.right.for_user(request.right, right.learned),
        problem.likelihood.for_user(request.likelihood, state.learned),
        end.status,
        end.steps,
        end.history,
    ).failed_if(status.astype(end.status.dtype))

    rows, columns = problem.entries.shape
    values = singular_values(left.mean, right.mean)
    # The edge of the Marchenko-Pastur law, for the singular values of noise alone.
    edge = (rows**0.5 + columns**0.5) * (rows * columns) ** 0.5 * jax.lax.rsqrt(total(state.s_var))
    if problem.has_default_priors:
        left, right = aligned(left, right, problem.active)
    warm_start = Start(
        Belief(*left[:2]), Belief(*right[:2]), (left.learned, right.learned, state.learned)
    )
    return Fit(
        result,
        warm_start,
        values / jnp.maximum(edge, 3e-5 * values[0]),
        1 / problem.mean(state.s_var),
    )
