"""One run of BiG-AMP at a given rank: normalise, iterate, and return to the user's units."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Controlled, ControlledState, Run, Status, run
from jamp._numerics.arrays import abs2, times, total
from jamp._numerics.devices import compiled
from jamp._numerics.messages import Belief
from jamp._numerics.types import Count, Scalar
from jamp._parameters import Parameter, rescale_values
from jamp.bilinear._align import aligned, singular_values
from jamp.bilinear._balance import for_user
from jamp.bilinear._bigamp import BiGAMP, output_linear_step
from jamp.bilinear._damping import BiGAMPDamping
from jamp.bilinear._offsets import with_offsets
from jamp.bilinear._output import Output
from jamp.bilinear._prediction import prediction
from jamp.bilinear._problem import BilinearProblem, Request, normalize
from jamp.bilinear._result import Factorization
from jamp.bilinear._start import Start, random_start
from jamp.bilinear._state import BiGAMPState, Factor, Offsets

_LEAST_S_VAR, _MAX_Z_POWER = 1e-3, 1e4  # of a run that has not diverged


class Settings(NamedTuple):
    solver: BiGAMP
    steps: int
    tol: Parameter
    restarts: int
    key: Array


class Fit(NamedTuple):
    """A result, and what the choice of the rank needs to know of it."""

    result: Factorization | None
    status: Count
    warm_start: Start  # with the components in falling order, if the priors allow that
    strengths: Array  # the product's singular values, over the largest that noise would have
    error: Scalar  # the leave-one-out error of an entry, noise included


def _truncated(start: Start, size: int) -> Start:
    """With its first `size` components alone."""
    left = Belief(*(v[:, :size] for v in start.left))
    right = Belief(*(v[:size] for v in start.right))
    return start._replace(
        left=left, right=right, learned=({}, {"var": start.learned[1]["var"][:size]})
    )


@compiled
def fit(
    request: Request,
    size: int,
    rank: Count,
    settings: Settings,
    earlier: Start | None = None,
    is_trial: bool = False,
) -> Fit:
    """Run BiG-AMP with `size` components, of which the first `rank` are active.

    It starts at random, or from the `earlier` fit, which must have had the default priors. A
    trial has no result, which saves compiling.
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
        return Output(problem, state.noise).evidence(*output_linear_step(problem, state))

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
        bool(state.noise.learned)
        & (problem.mean(state.s_var) < _LEAST_S_VAR)
        & jnp.any(problem.z_proxy != 0)
    )
    has_diverged |= problem.mean(abs2(state.z)) > _MAX_Z_POWER
    status = jnp.where(
        valid, jnp.where(has_diverged, int(Status.DIVERGED), end.status), int(Status.INVALID_INPUT)
    )
    status = status.astype(end.status.dtype)

    # The edge of the Marchenko-Pastur law, for the singular values of noise alone.
    (rows, columns), levels = problem.entries.shape, state.noise.levels
    s_var = state.s_var / Output(problem, state.noise).weights ** 2
    edge = (rows**0.5 + columns**0.5) * (rows * columns) ** 0.5 * jax.lax.rsqrt(total(s_var))
    levels = jnp.ones_like(problem.columns.scales) if levels is None else levels
    values = singular_values(left.mean, times(jax.lax.rsqrt(levels), right.mean))
    if problem.has_default_priors:
        left, right = aligned(left, right, problem.active)
    learned = left.learned, right.learned
    return Fit(
        None if is_trial else _in_user_units(request, problem, rank, end).failed_if(status),
        status,
        Start(Belief(*left[:2]), Belief(*right[:2]), learned, state.offsets, state.noise),
        values / jnp.maximum(edge, 3e-5 * values[0]),
        jnp.exp(jnp.mean(jnp.log(levels))) / problem.mean(s_var),
    )


def _in_user_units(
    request: Request, problem: BilinearProblem, rank: Count, end: Run
) -> Factorization:
    state, columns, size = end.state.state, problem.columns, len(problem.active)
    z_unit, left_unit = problem.likelihood.user_unit, problem.left.user_unit
    units = columns.scales * columns.loadings

    def both(left: Factor, right: Factor, offsets: Offsets | None) -> tuple[Belief, Belief]:
        A, B = with_offsets(columns, left, right, offsets)
        if problem.has_offsets:
            B = B._replace(mean=B.mean.at[-1:].add(columns.centres))
        right_units = z_unit / left_unit * columns.scales
        return Belief(*A[:2]).scaled(left_unit), Belief(*B[:2]).scaled(right_units)

    parts = state.left, state.right, state.offsets
    mean, var = prediction(problem.entries, *both(*parts), size, units)
    A, B = both(*(parts if state.offsets is None else for_user(columns, *parts)))

    # The likelihood that is returned has the noise of a usual entry.
    levels = columns.scales**2 * (1 if state.noise.levels is None else state.noise.levels)
    usual = jnp.exp(problem.mean(problem.entries.of_columns(jnp.log(levels))))
    noise = rescale_values(problem.likelihood.law, state.noise.learned, jnp.sqrt(usual))
    return Factorization(
        left=A.mean[:, :size],
        right=B.mean[:size],
        left_var=A.var[:, :size],
        right_var=B.var[:size],
        row_offsets=times(z_unit / left_unit, jnp.sum(A.mean[:, size : size + 1], 1)),
        column_offsets=times(left_unit, jnp.sum(B.mean[size + 1 :], 0)),
        row_pattern=columns.pattern[:, 0],
        column_units=units[0],
        noise_levels=levels[0] / usual,
        rank=jnp.maximum(rank, 1),
        left_prior=problem.left.for_user(request.left, state.left.learned),
        right_prior=problem.right.for_user(request.right, state.right.learned),
        likelihood=problem.likelihood.for_user(request.likelihood, noise),
        status=end.status,
        steps=end.steps,
        history=end.history,
        means=mean,
        variances=var,
    )


def factorization(request: Request, size: int, rank: Count, settings: Settings) -> Factorization:
    return cast(Factorization, fit(request, size, rank, settings).result)
