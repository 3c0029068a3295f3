"""Which solvers run: the one asked for, or by default the cheapest that proves sound.

The default tries GAMP, then VAMP, then the Gibbs sampler. Where that cannot serve, VAMP's answer is
rehearsed, and on a small matrix tried again with exact variances.
"""

import math
from typing import cast

import jax.numpy as jnp
import numpy as np

from jamp._engine import Status
from jamp._numerics.batching import constant, replace_if
from jamp._numerics.convert import replaced
from jamp._numerics.types import Scalar
from jamp._parameters.models import unscheduled
from jamp._solve.attempt import Settings, attempt, no_crosstalk
from jamp._solve.audit import audited
from jamp._solve.crosstalk import (
    column_crosstalk,
    gamp_crosstalk,
    spectral_crosstalk,
    vamp_crosstalk,
)
from jamp._solve.inputs import Request, Start
from jamp._solve.rehearsal import rehearsed_if
from jamp._solve.solution import Solution
from jamp._solve.soundness import (
    NEGLIGIBLE,
    STALLS,
    Lanes,
    can_mislead,
    claims_much,
    estimate_of,
    exceeds_dof,
    has_failed,
    has_found_support,
    has_stalled,
    is_in_doubt,
    is_lost,
    is_suspect,
    known,
    mixes,
    shows_more_than,
)
from jamp.operators import Factorized, Operator
from jamp.operators._matrices import SMALL, is_small
from jamp.operators._suitability import is_blur, mixes_pixels
from jamp.priors import Generative
from jamp.solvers import ADMM, GAMP, HQS, MLVAMP, VAMP, DiffPIR, Gibbs, RelaxedBP, Solver
from jamp.solvers.gamp import GAMPState
from jamp.solvers.gibbs.sampler import why_not_sampled
from jamp.solvers.vamp import VAMPState

_TINY = 2**14  # entries of A under which no test could tell iid from not, and VAMP is cheap
_LONG = 2**18  # unknowns over which a matrix-free A is too fast to have independent entries
_MOST_SWEEPS = 60
_MOST_STALLS = 300  # of a run whose every step is a QR decomposition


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
    A, sampler = request.A, _sampler(request, settings)
    has_cheap_lmmse = isinstance(A, Factorized) or A.has_orthonormal_rows or A.has_flat_entries
    is_transform = not A.is_explicit and A.shape[1] > _LONG
    if has_cheap_lmmse or is_transform or math.prod(A.shape) <= _TINY:
        return _by_vamp(request, settings, sampler)

    crosstalk = gamp_crosstalk if _is_affordable(A) and can_mislead(request) else spectral_crosstalk
    hasty = settings._replace(crosstalk=crosstalk, max_crosstalk=NEGLIGIBLE, max_stalls=STALLS)
    gamp = attempt(GAMP(), request, hasty)
    is_unsound = has_failed(gamp, settings.must_settle)
    if sampler is not None:
        is_unsound |= is_in_doubt(GAMP(), request, gamp, settings.must_settle)
    return replace_if(
        is_unsound,
        lambda: _with_both_states(VAMP(), _by_vamp(request, settings, sampler, is_unsound)),
        _with_both_states(GAMP(), gamp),
    )


def _is_affordable(A: Operator) -> bool:
    return is_small(A) if A.is_explicit else math.prod(A.shape) <= SMALL


def _sampler(request: Request, settings: Settings) -> Gibbs | None:
    """If it serves this model, at a cost that the default can bear."""
    A, prior, likelihood = request.A, request.prior, request.likelihood
    if not (_is_affordable(A) and request.is_white and can_mislead(request)):
        return None
    if why_not_sampled(prior, likelihood):
        return None
    sampler = Gibbs().planned(A, prior, likelihood, request.x_dtype, None, _MOST_SWEEPS)
    return sampler if sampler.length <= settings.steps else None


def _by_vamp(
    request: Request, settings: Settings, sampler: Gibbs | None, enabled: Lanes | None = None
) -> Solution:
    if sampler is None:
        own = settings._replace(crosstalk=column_crosstalk) if can_mislead(request) else settings
        vamp = attempt(VAMP(), request, own, enabled)
        return _refined(request, own, vamp, True if enabled is None else enabled)

    settings = settings._replace(crosstalk=vamp_crosstalk)
    vamp = attempt(VAMP(), request, settings, enabled)
    is_unsound = has_failed(vamp, settings.must_settle) | has_stalled(vamp, settings.must_settle)
    is_unsound |= is_in_doubt(VAMP(), request, vamp, settings.must_settle)

    is_sampled = is_unsound & ~shows_more_than(cast(int, sampler.slots), request, vamp)

    def sampled() -> Solution:
        # It has no fixed point to differentiate at, and its residual is the share of sweeps left.
        tol = cast(Scalar, np.asarray(1e-4, settings.tol.dtype))
        own = settings._replace(tol=tol, implicit=False, crosstalk=no_crosstalk)
        gibbs = attempt(
            sampler, request._replace(start=_start_from(request, vamp)), own, is_sampled
        )
        return replaced(gibbs, checkpoint=vamp.checkpoint)

    answer = replace_if(is_sampled, sampled, vamp)
    is_too_many = is_unsound & (~is_sampled | has_failed(answer, settings.must_settle))
    return replace_if(is_too_many, lambda: _refined(request, settings, vamp, is_too_many), answer)


def _start_from(request: Request, vamp: Solution) -> Start:
    """Near a threshold VAMP finds supports that a sampler would not. Elsewhere it may mislead."""
    x, var = constant((vamp.x, vamp.var))
    is_kept = jnp.broadcast_to(has_found_support(request, vamp), x.shape) & jnp.isfinite(x)
    return Start(jnp.where(is_kept, x, 0), var)


def _refined(
    request: Request, settings: Settings, pooled: Solution, enabled: Lanes = True
) -> Solution:
    """VAMP's answer, rehearsed if it is suspect. If that struggled on a small matrix, one with a
    variance for each entry instead."""
    if not can_mislead(request):
        return pooled
    stalled = has_stalled(pooled, settings.must_settle) & enabled
    if not _is_affordable(request.A):  # nothing else could be tried, and a rehearsal can be lucky
        pooled = _flagged_if(is_lost(request, pooled), pooled)
    suspect = is_suspect(pooled, settings.must_settle) & enabled
    pooled = rehearsed_if(suspect, VAMP(), request, settings, pooled)
    # Without phases, that would settle on a wrong answer where one variance rightly does not.
    if not is_small(request.A) or unscheduled(request.likelihood).loses_phase:
        return pooled
    # There stalls are normal, and one variance overfits less than many.
    may_stall = exceeds_dof(VAMP(), request, pooled) | (math.prod(request.A.shape) <= _TINY)
    is_retried = (has_failed(pooled, settings.must_settle) & enabled) | (stalled & ~may_stall)

    def last_resort() -> Solution:
        solver = VAMP(exact_variances=True)
        own = settings._replace(crosstalk=no_crosstalk, max_stalls=_MOST_STALLS)
        exact = attempt(solver, request, own, is_retried)
        is_odd = is_retried & has_stalled(exact, own.must_settle) & ~mixes(pooled)
        exact = rehearsed_if(is_odd & claims_much(exact), solver, request, own, exact)
        no_worse = known(exact.status) <= known(pooled.status)
        return replace_if(is_retried & no_worse, lambda: exact, pooled)

    return replace_if(is_retried, last_resort, pooled)


def _flagged_if(flag: Lanes, solution: Solution) -> Solution:
    def flagged() -> Solution:
        return replaced(solution, status=jnp.full_like(solution.status, int(Status.UNRELIABLE)))

    return replace_if(flag, flagged, solution)


def _checked(solver: Solver, request: Request, settings: Settings) -> Solution:
    """Run `solver`, and audit an answer that did not come easily."""
    solution = attempt(solver, request, settings)
    if not can_mislead(request) or solution.var is None or isinstance(solver, RelaxedBP | Gibbs):
        return solution
    stalled = has_stalled(solution, settings.must_settle)
    return replace_if(stalled, lambda: audited(solver, request, solution, stalled), solution)


def _with_both_states(solver: Solver, solution: Solution) -> Solution:
    """Each lane has its own choice of solver, so either's solution must have one structure."""
    estimate, checkpoint = estimate_of(solver, solution), solution.checkpoint
    gamp = GAMPState(*estimate.messages, estimate.x)
    vamp = VAMPState(*estimate.messages, *estimate.messages[:2])
    states = {type(state).__name__: state for state in (gamp, vamp)} | checkpoint.states
    return replaced(solution, checkpoint=checkpoint._replace(states=states))
