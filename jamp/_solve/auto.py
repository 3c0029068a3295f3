"""Which solvers run: the one asked for, or by default the cheapest that proves sound."""

import math
from typing import Any, TypeAlias

import numpy as np

from jamp._engine import Status, schedule_length
from jamp._numerics.batching import is_traced, replace_if
from jamp._numerics.convert import replaced
from jamp._numerics.devices import on_host
from jamp._numerics.types import Flag
from jamp._parameters.models import unscheduled
from jamp._solve.attempt import Settings, attempt
from jamp._solve.diagnostics import audited
from jamp._solve.inputs import Request
from jamp._solve.solution import Solution
from jamp.operators import Factorized
from jamp.operators._matrices import is_small
from jamp.operators._suitability import is_blur, mixes_pixels
from jamp.priors import Gaussian, Generative, Prior
from jamp.solvers import ADMM, GAMP, HQS, MLVAMP, VAMP, DiffPIR, Estimate, RelaxedBP, Solver
from jamp.solvers._progress import Progress
from jamp.solvers.gamp import GAMPCache, GAMPState
from jamp.solvers.vamp import VAMPState

Lanes: TypeAlias = Any  # an entry for each problem; in NumPy outside a trace

_TINY = 2**14  # entries of A under which no test could tell iid from not, and VAMP is cheap
_LONG = 2**18  # unknowns over which a matrix-free A is too fast to have independent entries
_FEW = 5  # measurements under which there is nothing to audit
_STALLS = 10  # that show a solver's picture of A to be off
_MOST_DOF = 0.65  # degrees of freedom in an estimate, for each measurement
_OVERFIT = 4.0  # a fall in the claimed error that no estimate with more of them has earned


def solver_for_prior(request: Request) -> Solver | None:
    """The solver for a prior that GAMP and VAMP would not serve; else None."""
    A, prior = request.A, unscheduled(request.prior)
    if prior.is_diffusion:
        return DiffPIR()
    if not A.is_linear:
        return ADMM()
    if isinstance(request.prior, Generative):
        return MLVAMP()
    if not (prior.is_for_images or (A.is_local and not prior.is_bayesian)):
        return None
    if prior.is_proximal:
        return ADMM()
    return None if mixes_pixels(A) else HQS() if is_blur(A) and request.mask is None else ADMM()


def run_solvers(solver: Solver | None, request: Request, settings: Settings) -> Solution:
    if solver is not None:
        return _checked(solver, request, settings)
    A = request.A
    has_cheap_lmmse = isinstance(A, Factorized) or A.has_orthonormal_rows or A.has_flat_entries
    is_transform = not A.is_explicit and A.shape[1] > _LONG
    if has_cheap_lmmse or is_transform or math.prod(A.shape) <= _TINY:
        return _by_vamp(request, settings)

    gamp = attempt(GAMP(), request, settings._replace(admits=_looks_iid, max_stalls=_STALLS))
    needs_fallback = _has_failed(gamp, settings)
    return replace_if(
        needs_fallback,
        lambda: _with_both_states(VAMP(), _by_vamp(request, settings, needs_fallback)),
        _with_both_states(GAMP(), gamp),
    )


def _by_vamp(request: Request, settings: Settings, enabled: Lanes | None = None) -> Solution:
    """VAMP; and if that struggles on a small matrix, VAMP with a variance for each entry."""
    # Without phases, that would settle on a wrong answer where one variance rightly does not.
    can_refine = _can_mislead(request) and not unscheduled(request.likelihood).loses_phase
    if not (is_small(request.A) and can_refine):
        return _checked(VAMP(), request, settings, enabled)
    pooled = attempt(VAMP(), request, settings, enabled)
    stalled, exceeds_dof = _has_stalled(pooled, settings), _exceeds_dof(request, pooled)
    # There stalls are normal, and one variance overfits less than many.
    may_stall = exceeds_dof | (math.prod(request.A.shape) <= _TINY)
    pooled = _audited_if(stalled & may_stall, VAMP(), request, pooled)
    needs_fallback = _has_failed(pooled, settings) | (stalled & ~may_stall)

    def last_resort() -> Solution:
        exact = attempt(VAMP(exact_variances=True), request, settings, needs_fallback)
        no_worse = _known(exact.status) <= _known(pooled.status)
        claimed, before = (_summed(_estimate(VAMP(), v).x_var, v) for v in (exact, pooled))
        overfits = exceeds_dof & (_OVERFIT * claimed < before)
        return replace_if(needs_fallback & no_worse & ~overfits, lambda: exact, pooled)

    return replace_if(needs_fallback, last_resort, pooled)


def _checked(
    solver: Solver, request: Request, settings: Settings, enabled: Lanes | None = None
) -> Solution:
    """Run `solver`, and audit an answer that did not come easily."""
    solution = attempt(solver, request, settings, enabled)
    if _can_mislead(request) and solution.var is not None and not isinstance(solver, RelaxedBP):
        return _audited_if(_has_stalled(solution, settings), solver, request, solution)
    return solution


def _audited_if(flag: Lanes, solver: Solver, request: Request, solution: Solution) -> Solution:
    return replace_if(flag, lambda: audited(solver, request, solution, flag), solution)


def _with_both_states(solver: Solver, solution: Solution) -> Solution:
    """Each lane has its own choice of solver, so either's solution must have one structure."""
    estimate, checkpoint = _estimate(solver, solution), solution.checkpoint
    gamp = GAMPState(*estimate.messages, estimate.x)
    vamp = VAMPState(*estimate.messages, *estimate.messages[:2])
    states = {type(state).__name__: state for state in (gamp, vamp)} | checkpoint.states
    return replaced(solution, checkpoint=checkpoint._replace(states=states))


def _estimate(solver: Solver, solution: Solution) -> Estimate:
    """In the solver's units, where no variance can overflow."""
    return solver.estimate(*solution.checkpoint.states.values())


def _looks_iid(cache: GAMPCache) -> Flag:
    return cache.squared.looks_iid()


def _can_mislead(request: Request) -> bool:
    """Whether there can be wrong fixed points that are measured against a posterior. A Gaussian
    model has only the right one."""
    is_bayesian = isinstance(request.prior, Prior) and schedule_length(request) is None
    is_gaussian = request.is_white and isinstance(request.prior, Gaussian)
    return request.A.shape[0] >= _FEW and is_bayesian and not is_gaussian


def _has_failed(solution: Solution, settings: Settings) -> Lanes:
    unsettled = _ended(solution, Status.MAX_STEPS) & settings.must_settle
    return unsettled | _ended(solution, Status.UNRELIABLE) | _ended(solution, Status.DIVERGED)


def _has_stalled(solution: Solution, settings: Settings) -> Lanes:
    """Whether a run that has ended had to be held back, as happens on the way to a wrong answer."""
    ended = _ended(solution, Status.MAX_STEPS) & settings.must_settle
    ended |= _ended(solution, Status.CONVERGED)
    return ended & (Progress(*_known(solution.checkpoint.control.numbers)).stalls >= _STALLS)


def _exceeds_dof(request: Request, solution: Solution) -> Lanes:
    """Whether the estimate spends most of the measurements, so that wrong ones fit y as well."""
    count = request.y.size / solution.status.size * (1 + request.real_x)
    if count >= solution.x.size / solution.status.size:
        return np.zeros(solution.status.shape, bool)
    _, x_var, _, r_var, *_ = _estimate(VAMP(), solution)
    if request.mask is not None:
        count *= _known(request.mask).astype(r_var.dtype).mean()
    dof = _summed(_known(x_var) / _known(r_var), solution)
    return (dof > _MOST_DOF * count) & ~_ended(solution, Status.DIVERGED)


def _known(value: Lanes) -> Lanes:
    """Outside a trace, decide in NumPy: each eager JAX operation would compile."""
    return value if is_traced(value) else on_host(value)


def _ended(solution: Solution, status: Status) -> Lanes:
    return _known(solution.status) == int(status)


def _summed(values: Lanes, solution: Solution) -> Lanes:
    """Over the entries of each problem."""
    return _known(values).reshape(-1, *solution.status.shape).sum(0)
