"""Which solvers run: the one asked for, or by default the cheapest that proves sound."""

import math
from typing import Any

import numpy as np
from jax import Array

from jamp._engine import Status, schedule_length
from jamp._numerics.batching import is_traced, replace_if
from jamp._numerics.devices import on_host
from jamp.operators import Factorized
from jamp.operators._matrices import is_small
from jamp.priors import Gaussian, Generative, Prior
from jamp.solvers._attempt import Settings, attempt, audited
from jamp.solvers._messages import MessagePassing, Messages
from jamp.solvers._models import unscheduled
from jamp.solvers._problem import Problem
from jamp.solvers._request import Request
from jamp.solvers._solution import Solution
from jamp.solvers.gamp import GAMP
from jamp.solvers.mlvamp import MLVAMP
from jamp.solvers.relaxed_bp import RelaxedBP
from jamp.solvers.vamp import VAMP

_TINY = 2**14  # entries of A under which no test could tell iid from not, and VAMP is cheap
_LONG = 2**18  # unknowns over which a matrix-free A is too fast to have independent entries
_FEW = 5  # measurements under which there is nothing to audit
_STRAIN = 10  # stalls that show a solver's picture of A to be off
_CROWDED = 0.65  # degrees of freedom in an estimate, for each measurement
_OVERFIT = 4.0  # a fall in the claimed error that no crowded estimate has earned


class _ImpatientGAMP(GAMP):
    """GAMP that leaves the problem to VAMP unless A passes for iid and the run is smooth."""

    def admits(self, problem: Problem) -> Array:
        return problem.survey.looks_independent()

    def is_sound(self, problem: Problem, state: Messages) -> Array:
        return super().is_sound(problem, state) & (state.control.stalls < _STRAIN)


def _known(value: Any) -> Any:
    """Outside a trace, decide in NumPy: each eager JAX operation would compile."""
    return value if is_traced(value) else on_host(value)


def _ended(solution: Solution, status: Status) -> Any:
    return _known(solution.status) == int(status)


def _is_wanting(solution: Solution, settings: Settings) -> Any:
    has_run = _known(solution.steps) > 0  # a lane that was not enabled also ends at MAX_STEPS
    unsettled = _ended(solution, Status.MAX_STEPS) & has_run & settings.must_settle
    return unsettled | _ended(solution, Status.UNRELIABLE) | _ended(solution, Status.DIVERGED)


def _is_strained(solution: Solution, settings: Settings) -> Any:
    """Whether a run that has ended had to be held back, as happens on the way to a wrong answer."""
    ended = _ended(solution, Status.MAX_STEPS) & settings.must_settle
    ended |= _ended(solution, Status.CONVERGED)
    return ended & (_known(solution.checkpoint.messages.control.stalls) >= _STRAIN)


def _can_mislead(request: Request) -> bool:
    """Whether there can be wrong fixed points that are measured against a posterior. A Gaussian
    model has only the right one."""
    if request.A.shape[0] < _FEW:
        return False
    is_bayesian = isinstance(request.prior, Prior) and schedule_length(request) is None
    return is_bayesian and not (request.is_white and isinstance(request.prior, Gaussian))


def _summed(values: Any, solution: Solution) -> Any:
    """Over the entries of each problem."""
    return values.reshape(-1, *solution.status.shape).sum(0)


def _is_crowded(request: Request, solution: Solution) -> Any:
    """Whether the estimate spends most of the measurements, so that wrong ones fit y as well."""
    count = request.y.size / solution.status.size * (1 + request.real_x)
    if count >= solution.x.size / solution.status.size:
        return np.zeros(solution.status.shape, bool)
    messages = solution.checkpoint.messages
    if request.mask is not None:
        count *= _known(request.mask).astype(messages.var.dtype).mean()
    freedom = _summed(_known(messages.var) / _known(messages.r_var), solution)
    return (freedom > _CROWDED * count) & ~_ended(solution, Status.DIVERGED)


def _audited_if(flag: Any, request: Request, solution: Solution) -> Solution:
    return replace_if(flag, lambda: audited(request, solution, flag), solution)


def _checked(
    solver: MessagePassing, request: Request, settings: Settings, enabled: Array | None = None
) -> Solution:
    """Run `solver`, and audit an answer that did not come easily."""
    solution = attempt(solver, request, settings, enabled)
    if _can_mislead(request) and solver.has_variance and not isinstance(solver, RelaxedBP):
        return _audited_if(_is_strained(solution, settings), request, solution)
    return solution


def _robust(request: Request, settings: Settings, enabled: Array | None = None) -> Solution:
    """VAMP; and if that struggles on a small matrix, VAMP with a variance for each entry."""
    # Without phases, that would settle on a wrong answer where one variance rightly does not.
    can_refine = _can_mislead(request) and not unscheduled(request.likelihood).loses_phase
    if not (is_small(request.A) and can_refine):
        return _checked(VAMP(), request, settings, enabled)
    pooled = attempt(VAMP(), request, settings, enabled)
    strained, crowded = _is_strained(pooled, settings), _is_crowded(request, pooled)
    # There strain is normal, and one variance overfits less than many.
    is_normal = crowded | (math.prod(request.A.shape) <= _TINY)
    pooled = _audited_if(strained & is_normal, request, pooled)
    wanting = _is_wanting(pooled, settings) | (strained & ~is_normal)

    def last_resort() -> Solution:
        entrywise = attempt(VAMP(exact_variances=True), request, settings, wanting)
        no_worse = _known(entrywise.status) <= _known(pooled.status)
        claimed, before = (
            _summed(_known(v.checkpoint.messages.var), v) for v in (entrywise, pooled)
        )
        overfits = crowded & (_OVERFIT * claimed < before)
        return replace_if(wanting & no_worse & ~overfits, lambda: entrywise, pooled)

    return replace_if(wanting, last_resort, pooled)


def run_solvers(solver: MessagePassing | None, request: Request, settings: Settings) -> Solution:
    A = request.A
    if solver is None and isinstance(request.prior, Generative):
        solver = MLVAMP()
    if solver is not None:
        return _checked(solver, request, settings)
    cheap_solves = isinstance(A, Factorized) or A.has_orthonormal_rows or A.has_flat_entries
    is_transform = not A.is_explicit and A.shape[1] > _LONG
    if cheap_solves or is_transform or A.shape[0] * A.shape[1] <= _TINY:
        return _robust(request, settings)

    cheap = attempt(_ImpatientGAMP(), request, settings)
    refused = _ended(cheap, Status.MAX_STEPS) & (_known(cheap.steps) == 0)
    wanting = refused | _is_wanting(cheap, settings)
    return replace_if(wanting, lambda: _robust(request, settings, wanting), cheap)
