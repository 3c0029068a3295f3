"""Which solvers run: the one asked for, or by default the cheapest that proves sound.

The default tries GAMP, then VAMP, then the Gibbs sampler. Where that cannot serve, VAMP's answer is
audited, and on a small matrix tried again with exact variances.
"""

import math
from typing import cast

import jax.numpy as jnp
import numpy as np

from jamp._numerics.batching import constant, replace_if
from jamp._numerics.convert import replaced
from jamp._numerics.types import Scalar
from jamp._parameters.models import unscheduled
from jamp._solve.attempt import Settings, attempt
from jamp._solve.diagnostics import audited
from jamp._solve.inputs import Request, Start
from jamp._solve.solution import Solution
from jamp._solve.soundness import (
    STALLS,
    Lanes,
    can_mislead,
    estimate_of,
    exceeds_dof,
    has_failed,
    has_found_support,
    has_stalled,
    is_in_doubt,
    known,
    looks_iid,
    shows_more_than,
    suits_gamp,
    suits_vamp,
    summed,
)
from jamp.operators import Factorized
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
_OVERFIT = 4.0  # a change in the error that no estimate with many degrees of freedom earns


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

    mixes = looks_iid if sampler is None else suits_gamp
    hasty = settings._replace(mixes=mixes, must_mix=True, max_stalls=STALLS)
    gamp = attempt(GAMP(), request, hasty)
    is_unsound = has_failed(gamp, settings.must_settle)
    if sampler is not None:
        is_unsound |= is_in_doubt(GAMP(), request, gamp, settings.must_settle)
    return replace_if(
        is_unsound,
        lambda: _with_both_states(VAMP(), _by_vamp(request, settings, sampler, is_unsound)),
        _with_both_states(GAMP(), gamp),
    )


def _sampler(request: Request, settings: Settings) -> Gibbs | None:
    """If it serves this model, at a cost that the default can bear."""
    A, prior, likelihood = request.A, request.prior, request.likelihood
    is_affordable = is_small(A) if A.is_explicit else math.prod(A.shape) <= SMALL
    if not (is_affordable and request.is_white and can_mislead(request)):
        return None
    if why_not_sampled(prior, likelihood):
        return None
    sampler = Gibbs().planned(A, prior, likelihood, request.x_dtype, None, _MOST_SWEEPS)
    return sampler if sampler.length <= settings.steps else None


def _by_vamp(
    request: Request, settings: Settings, sampler: Gibbs | None, enabled: Lanes | None = None
) -> Solution:
    if sampler is None:
        return _refined(request, settings, attempt(VAMP(), request, settings, enabled))

    vamp = attempt(VAMP(), request, settings._replace(mixes=suits_vamp), enabled)
    is_unsound = has_failed(vamp, settings.must_settle) | has_stalled(vamp, settings.must_settle)
    is_unsound |= is_in_doubt(VAMP(), request, vamp, settings.must_settle)

    is_sampled = is_unsound & ~shows_more_than(cast(int, sampler.slots), request, vamp)

    def sampled() -> Solution:
        # It has no fixed point to differentiate at, and its residual is the share of sweeps left.
        tol = cast(Scalar, np.asarray(1e-4, settings.tol.dtype))
        own = settings._replace(tol=tol, implicit=False)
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
    """VAMP's answer; or if that struggled on a small matrix, one with a variance for each entry."""
    if not can_mislead(request):
        return pooled
    stalled = has_stalled(pooled, settings.must_settle) & enabled
    # Without phases, that would settle on a wrong answer where one variance rightly does not.
    if not is_small(request.A) or unscheduled(request.likelihood).loses_phase:
        return _audited_if(stalled, VAMP(), request, pooled)
    is_loose = exceeds_dof(VAMP(), request, pooled)
    # There stalls are normal, and one variance overfits less than many.
    may_stall = is_loose | (math.prod(request.A.shape) <= _TINY)
    pooled = _audited_if(stalled & may_stall, VAMP(), request, pooled)
    needs_fallback = (has_failed(pooled, settings.must_settle) & enabled) | (stalled & ~may_stall)

    def last_resort() -> Solution:
        exact = attempt(VAMP(exact_variances=True), request, settings, needs_fallback)
        no_worse = known(exact.status) <= known(pooled.status)
        new, old = (estimate_of(VAMP(), v) for v in (exact, pooled))
        claimed, before = summed(new.x_var, exact), summed(old.x_var, pooled)
        moved = summed(abs(known(new.x) - known(old.x)) ** 2, exact)
        overfits = is_loose & (
            (_OVERFIT * claimed < before) | (_OVERFIT * (claimed + before) < moved)
        )
        return replace_if(needs_fallback & no_worse & ~overfits, lambda: exact, pooled)

    return replace_if(needs_fallback, last_resort, pooled)


def _checked(solver: Solver, request: Request, settings: Settings) -> Solution:
    """Run `solver`, and audit an answer that did not come easily."""
    solution = attempt(solver, request, settings)
    if not can_mislead(request) or solution.var is None or isinstance(solver, RelaxedBP | Gibbs):
        return solution
    return _audited_if(has_stalled(solution, settings.must_settle), solver, request, solution)


def _audited_if(flag: Lanes, solver: Solver, request: Request, solution: Solution) -> Solution:
    return replace_if(flag, lambda: audited(solver, request, solution, flag), solution)


def _with_both_states(solver: Solver, solution: Solution) -> Solution:
    """Each lane has its own choice of solver, so either's solution must have one structure."""
    estimate, checkpoint = estimate_of(solver, solution), solution.checkpoint
    gamp = GAMPState(*estimate.messages, estimate.x)
    vamp = VAMPState(*estimate.messages, *estimate.messages[:2])
    states = {type(state).__name__: state for state in (gamp, vamp)} | checkpoint.states
    return replaced(solution, checkpoint=checkpoint._replace(states=states))
