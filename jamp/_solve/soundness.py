"""What A and a finished run show about whether message passing can be believed."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import Status, schedule_length
from jamp._numerics.arrays import ratio, safe_sqrt, times
from jamp._numerics.batching import is_traced
from jamp._numerics.devices import on_host
from jamp._numerics.types import Flag
from jamp._solve.inputs import Request
from jamp._solve.solution import Solution
from jamp.operators._crosstalk import has_gaussian_crosstalk
from jamp.priors import Gaussian, Prior
from jamp.solvers import VAMP, Estimate, Problem, Solver
from jamp.solvers._lmmse import PooledLMMSE
from jamp.solvers._progress import Progress
from jamp.solvers.gamp import GAMPCache

Lanes: TypeAlias = Any  # an entry for each problem; in NumPy outside a trace

STALLS = 10  # that show a solver's picture of A to be off
_FEW = 5  # measurements under which there is nothing to check
_MOST_DOF = 0.65  # degrees of freedom in an estimate, for each measurement
_CLEAR_SHARE, _CLEAR_COUNT = 0.7, 25  # of those, in clear entries: either fixes a learned prior
_FOUND_SHARE = 0.1


def looks_iid(problem: Problem, cache: GAMPCache) -> Flag:
    return cache.squared.looks_iid()


def suits_gamp(problem: Problem, cache: GAMPCache) -> Flag:
    A, energies = problem.A, cache.squared.columns
    scales = ratio(jnp.sign(energies), safe_sqrt(energies))

    def matched_filter(x: Array) -> Array:
        return times(scales, A.adjoint(cache.means.remove(A.forward(times(scales, x)))))

    mixes = has_gaussian_crosstalk(matched_filter, A.input_shape, problem.y.dtype)
    return mixes & looks_iid(problem, cache)


def suits_vamp(problem: Problem, lmmse: PooledLMMSE) -> Flag:
    """Its linear stage must mix x both at the start and near the end of a run."""
    B, usual = lmmse.balanced.operator, lmmse.balanced.mean_eigenvalue(problem.count)

    def mixes(weight: Array) -> Flag:
        def linear_stage(x: Array) -> Array:
            return B.ridge(B.forward(x), weight, tol=0.03).x

        return has_gaussian_crosstalk(linear_stage, B.input_shape, problem.y.dtype)

    return jnp.all(jax.vmap(mixes)(usual * jnp.array([1, 1e-3], usual.dtype)))


def can_mislead(request: Request) -> bool:
    """Whether there can be wrong fixed points that are measured against a posterior. A Gaussian
    model has only the right one."""
    is_bayesian = isinstance(request.prior, Prior) and schedule_length(request) is None
    is_gaussian = request.is_white and isinstance(request.prior, Gaussian)
    return request.A.shape[0] >= _FEW and is_bayesian and not is_gaussian


def has_failed(solution: Solution, must_settle: bool) -> Lanes:
    unsettled = _ended(solution, Status.MAX_STEPS) & must_settle
    return unsettled | _ended(solution, Status.UNRELIABLE) | _ended(solution, Status.DIVERGED)


def has_stalled(solution: Solution, must_settle: bool) -> Lanes:
    """Whether a run that has ended had to be held back, as happens on the way to a wrong answer."""
    progress = Progress(*known(solution.checkpoint.control.numbers))
    return _has_ended(solution, must_settle) & (progress.stalls >= STALLS)


def is_in_doubt(solver: Solver, request: Request, solution: Solution, must_settle: bool) -> Lanes:
    """Whether a run that has ended is far from the limit of a large, well mixed problem."""
    is_sound = known(solution.checkpoint.mixes) & _fixes_its_prior(solver, request, solution)
    is_sound &= ~exceeds_dof(solver, request, solution)
    is_sound |= summed(known(solution.x) != 0, solution) == 0  # as for a y of zeros
    return _has_ended(solution, must_settle) & ~is_sound


def shows_more_than(count: int, request: Request, vamp: Solution) -> Lanes:
    """Whether x has more non-zeros than that, by a run that did not overfit."""
    clear, _ = _degrees_of_freedom(VAMP(), request, vamp)
    return (clear > count) & ~exceeds_dof(VAMP(), request, vamp)


def has_found_support(request: Request, vamp: Solution) -> Lanes:
    """Whether it is more than a fit of noise, or of a dense x."""
    clear, whole = _degrees_of_freedom(VAMP(), request, vamp)
    return clear > _FOUND_SHARE * whole


def _fixes_its_prior(solver: Solver, request: Request, solution: Solution) -> Lanes:
    """Whether enough entries are clear for one value of each parameter to do. A few rows that are
    each seen many times show powers of their own."""
    clear, whole = _degrees_of_freedom(solver, request, solution)
    return (clear > _CLEAR_COUNT) | ((clear > _CLEAR_SHARE * whole) & (not request.coupled))


def _degrees_of_freedom(
    solver: Solver, request: Request, solution: Solution
) -> tuple[Lanes, Lanes]:
    """Of one column: in the entries that stand clear of their error, and in all."""
    estimate = estimate_of(solver, solution)
    x, x_var, r_var = map(known, (estimate.x, estimate.x_var, estimate.r_var))
    dof, power = x_var / r_var / math.prod(request.coupled), abs(x) ** 2
    is_clear = power > 9 * x_var
    if request.coupled:
        is_clear = power.mean(-1, keepdims=True) > 4 * x_var.mean(-1, keepdims=True)
    return summed(is_clear.astype(dof.dtype) * dof, solution), summed(dof, solution)


def exceeds_dof(solver: Solver, request: Request, solution: Solution) -> Lanes:
    """Whether the estimate spends most of the measurements, so that wrong ones fit y as well."""
    count = request.y.size / solution.status.size * (1 + request.real_x)
    if count > solution.x.size / solution.status.size:
        return np.zeros(solution.status.shape, bool)
    _, x_var, _, r_var, *_ = estimate_of(solver, solution)
    if request.mask is not None:
        count *= known(request.mask).astype(r_var.dtype).mean()
    dof = summed(known(x_var) / known(r_var), solution)
    return (dof > _MOST_DOF * count) & ~_ended(solution, Status.DIVERGED)


def estimate_of(solver: Solver, solution: Solution) -> Estimate:
    """In the solver's units, where no variance can overflow."""
    return solver.estimate(*solution.checkpoint.states.values())


def known(value: Lanes) -> Lanes:
    """Outside a trace, decide in NumPy: each eager JAX operation would compile."""
    return value if is_traced(value) else on_host(value)


def summed(values: Lanes, solution: Solution) -> Lanes:
    """Over the entries of each problem."""
    return known(values).reshape(-1, *solution.status.shape).sum(0)


def _has_ended(solution: Solution, must_settle: bool) -> Lanes:
    return _ended(solution, Status.CONVERGED) | (_ended(solution, Status.MAX_STEPS) & must_settle)


def _ended(solution: Solution, status: Status) -> Lanes:
    return known(solution.status) == int(status)
