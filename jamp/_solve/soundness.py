"""What A and a finished run show about whether message passing can be believed."""

import math
from typing import Any, TypeAlias

import numpy as np

from jamp._engine import Status, schedule_length
from jamp._numerics.batching import is_traced
from jamp._numerics.devices import on_host
from jamp._solve.diagnostics import SMALL_ERROR
from jamp._solve.inputs import Request
from jamp._solve.solution import Solution
from jamp.operators._crosstalk import COHERENT
from jamp.priors import Gaussian, Prior
from jamp.solvers import VAMP, Estimate, Solver
from jamp.solvers._progress import Progress

Lanes: TypeAlias = Any  # an entry for each problem; in NumPy outside a trace

STALLS = 10  # that show a solver's picture of A to be off
_FEW = 5  # measurements under which there is nothing to check
_MOST_DOF = 0.65  # degrees of freedom in an estimate, for each measurement
_CLEAR_SHARE, _CLEAR_COUNT = 0.7, 25  # of those, in clear entries: either fixes a learned prior
_FOUND_SHARE = _LOST_SHARE = 0.1
NEGLIGIBLE, _ALIKE = 0.02, COHERENT / 2  # crosstalk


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
    return _has_ended(solution, must_settle) & (_stalls(solution) >= STALLS)


def mixes(solution: Solution) -> Lanes:
    return known(solution.checkpoint.crosstalk) < NEGLIGIBLE


def claims_much(solution: Solution) -> Lanes:
    """Whether it has converged, with so small an error that the real one could be far larger."""
    power, error = summed(abs(known(solution.x)) ** 2, solution), summed(solution.var, solution)
    return _ended(solution, Status.CONVERGED) & (SMALL_ERROR * error < power)


def is_suspect(solution: Solution, must_settle: bool) -> Lanes:
    """Whether it does, though columns of A are much alike, or it stalled and A does not mix x."""
    is_alike = known(solution.checkpoint.crosstalk) > _ALIKE
    return claims_much(solution) & (
        is_alike | (has_stalled(solution, must_settle) & ~mixes(solution))
    )


def is_lost(request: Request, vamp: Solution) -> Lanes:
    """Whether it stalled between columns that can pass for each other, and so often that it must
    have placed a sizeable share of its entries by chance."""
    clear, _ = _degrees_of_freedom(VAMP(), request, vamp)
    stalls = _stalls(vamp)
    is_coherent = known(vamp.checkpoint.crosstalk) > COHERENT
    return claims_much(vamp) & is_coherent & (stalls >= STALLS) & (stalls > _LOST_SHARE * clear)


def is_in_doubt(solver: Solver, request: Request, solution: Solution, must_settle: bool) -> Lanes:
    """Whether a run that has ended is far from the limit of a large, well mixed problem."""
    is_sound = mixes(solution) & _fixes_its_prior(solver, request, solution)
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


def _stalls(solution: Solution) -> Lanes:
    return Progress(*known(solution.checkpoint.control.numbers)).stalls


def _has_ended(solution: Solution, must_settle: bool) -> Lanes:
    return _ended(solution, Status.CONVERGED) | (_ended(solution, Status.MAX_STEPS) & must_settle)


def _ended(solution: Solution, status: Status) -> Lanes:
    return known(solution.status) == int(status)
