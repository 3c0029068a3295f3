"""A check of `var`: the same solve, on data that are simulated from its own answer.

Where A does not mix x, message passing can settle on wrong non-zeros with small error bars. It then
does the same in the rehearsal, where the truth is known. This is the parametric bootstrap.
"""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Status
from jamp._numerics.arrays import abs2, energy, magnitude, ratio, safe_sqrt, times, total
from jamp._numerics.batching import constant, is_traced, replace_if
from jamp._numerics.convert import replaced
from jamp._numerics.devices import compiled
from jamp._numerics.messages import Belief
from jamp._numerics.types import LikeX
from jamp._parameters.columns import across_columns, on_each_column
from jamp._parameters.models import filled
from jamp._solve.attempt import Settings, attempt
from jamp._solve.inputs import Request, Start, by_column
from jamp._solve.solution import Solution
from jamp._solve.soundness import Lanes
from jamp.likelihoods import LogDensity
from jamp.priors._mixture import Mixture
from jamp.solvers import Solver

_UNRELIABLE = 4.0  # real error over stated error
_ROUNDING = 1e4  # in the error of an exact answer, over the square of the precision


def rehearsed_if(
    flag: Lanes, solver: Solver, request: Request, settings: Settings, solution: Solution
) -> Solution:
    """With `var` raised by as much as the rehearsal's fell short, and flagged if that is much."""
    if isinstance(request.likelihood, LogDensity) and request.likelihood.outcomes is None:
        return solution  # which values y can take is not known

    def rehearsed() -> Solution:
        given = constant(request._replace(start=Start()))
        truth, y = _simulated(given, constant(solution))
        enabled = flag if is_traced(flag) or not flag.all() else None  # None is compiled already
        again = attempt(solver, given._replace(y=y), constant(settings), enabled)
        return _corrected(given, solution, truth, again, settings.must_settle)

    return replace_if(flag, rehearsed, solution)


@compiled
def _simulated(request: Request, solution: Solution) -> tuple[LikeX, Array]:
    def simulate(one: Request, own: Solution) -> tuple[LikeX, Array]:
        A, columns, x = one.A, one.coupled, jnp.nan_to_num(own.x)
        sign_key, noise_key = jax.random.split(jax.random.key(1))
        # The answer itself is too easy, since it is what the solver likes to find. With other signs
        # it keeps its sizes and its clusters.
        if isinstance(prior := filled(one.prior, own.prior), Mixture):
            signs = jax.random.rademacher(sign_key, x.shape, x.real.dtype)
            x = times(jnp.where(jnp.all(prior.parts(x.dtype).means == 0), signs, 1), x)
        learned = own.likelihood
        if columns:
            learned = across_columns(one.likelihood, learned, A.output_shape)
        likelihood = filled(one.likelihood, learned)
        y = on_each_column(lambda model, z: model.sample(noise_key, z), likelihood, A @ x, columns)
        return x, y.astype(one.y.dtype)

    return by_column(simulate, request, solution)


@compiled
def _corrected(
    request: Request, solution: Solution, truth: LikeX, again: Solution, must_settle: bool
) -> Solution:
    def correct(one: Request, own: tuple[Solution, LikeX, Solution]) -> Solution:
        first, truth, again = own
        unit = ratio(jnp.ones((), truth.real.dtype), magnitude(truth))  # or squares could overflow
        x, var = Belief(again.x, cast(Array, again.var)).scaled(unit)
        truth = times(unit, truth)
        if one.likelihood.loses_phase:
            overlap = total(x.conj() * truth)
            x *= ratio(overlap, safe_sqrt(abs2(overlap)), 1.0)
        # Two standard deviations of the ratio, if the errors are Gaussian.
        chance = 2 * safe_sqrt(2 * energy(ratio(var, total(var))))
        stated = total(var) + _ROUNDING * jnp.finfo(var.dtype).eps ** 2 * energy(truth)
        excess = jnp.nan_to_num(ratio(energy(x - truth), stated) - chance, nan=2 * _UNRELIABLE)
        was_cut_short = (again.status == int(Status.MAX_STEPS)) & (not must_settle)
        excess = jnp.where(was_cut_short, 1, jnp.maximum(excess, 1))
        fails = (excess > _UNRELIABLE) | (again.status > int(Status.MAX_STEPS))
        status = jnp.maximum(first.status, jnp.where(fails, int(Status.UNRELIABLE), 0))
        return replaced(
            first, var=excess * cast(Array, first.var), status=status.astype(first.status.dtype)
        )

    return by_column(correct, request, (solution, truth, again))
