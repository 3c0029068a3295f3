"""One fit at one rank: into the solver's units, through the engine, and back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Controlled, ControlledState, Run, Status, run
from jamp._numerics.arrays import abs2, rescale, times, total
from jamp._numerics.devices import compiled
from jamp.bilinear._align import aligned, singular_values
from jamp.bilinear._bigamp import BiGAMP, output_linear_step
from jamp.bilinear._pace import Pace
from jamp.bilinear._problem import Task, normalize
from jamp.bilinear._result import Factorization
from jamp.bilinear._start import Start, random_start
from jamp.bilinear._state import BiGAMPState
from jamp.layers import Belief

_VOID, _RUNAWAY = 1e-3, 1e4


class Settings(NamedTuple):
    solver: BiGAMP
    steps: int
    tol: Any
    restarts: int
    key: Array


class Fit(NamedTuple):
    result: Factorization
    ends: Start  # with the components in falling order, if the priors allow that
    strengths: Array  # the product's singular values, over the largest that noise would have
    error: Array  # with which the other entries predict one, noise included


def _first(start: Start, size: int) -> Start:
    """Its first components."""
    left = Belief(*(v[:, :size] for v in start.left))
    right = Belief(*(v[:size] for v in start.right))
    return Start(left, right, ({}, {"var": start.learned[1]["var"][:size]}, start.learned[2]))


@compiled
def fit(
    task: Task, size: int, rank: Array, settings: Settings, earlier: Start | None = None
) -> Fit:
    """With `rank` of `size` components; from an `earlier` fit under the default priors, if any."""
    problem, valid = normalize(task, jnp.arange(size, dtype=rank.dtype) < rank)
    solver, keys = settings.solver, jax.random.split(settings.key, settings.restarts)

    def from_key(key: Array) -> Run:
        start = random_start(problem, key) if earlier is None else _first(earlier, size)
        state, pace = solver.init(problem, None, start), Pace(problem, solver.damping)
        return run(
            Controlled(solver, pace),
            (problem, None),
            ControlledState(state, pace.first(state)),
            steps=settings.steps,
            tol=jnp.asarray(settings.tol, problem.active.dtype),
            record=lambda now: now.control.residual,
            enabled=valid,
        )

    def evidence(state: BiGAMPState) -> Array:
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
        bool(state.learned) & (problem.mean(state.s_var) < _VOID) & jnp.any(problem.z_proxy != 0)
    )
    has_diverged |= problem.mean(abs2(state.z)) > _RUNAWAY
    status = jnp.where(
        valid, jnp.where(has_diverged, int(Status.DIVERGED), end.status), int(Status.INVALID_INPUT)
    )
    left_unit, right_unit = problem.left.whole_unit, problem.right.whole_unit
    result = Factorization(
        times(left_unit, left.mean),
        times(right_unit, right.mean),
        rescale(left.var, left_unit, 2),
        rescale(right.var, right_unit, 2),
        rank,
        problem.left.for_user(task.left, left.learned),
        problem.right.for_user(task.right, right.learned),
        problem.likelihood.for_user(task.likelihood, state.learned),
        end.status,
        end.steps,
        end.history,
    ).failed_if(status.astype(end.status.dtype))

    rows, columns = problem.entries.shape
    values = singular_values(left.mean, right.mean)
    edge = (rows**0.5 + columns**0.5) * (rows * columns) ** 0.5 * jax.lax.rsqrt(total(state.s_var))
    if problem.is_free:
        left, right = aligned(left, right, problem.active)
    ends = Start(
        Belief(*left[:2]), Belief(*right[:2]), (left.learned, right.learned, state.learned)
    )
    return Fit(
        result, ends, values / jnp.maximum(edge, 3e-5 * values[0]), 1 / problem.mean(state.s_var)
    )
