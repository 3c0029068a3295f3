"""What the data cannot decide: the scale of x under signs, and its phase under magnitudes.

Under signs a run holds the power of A x, or it would drift along that scale and never settle. A
given noise level is scaled instead, and at the end x is scaled so that it is as given again.
"""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import rescaled
from jamp._numerics.arrays import abs2, energy, ratio, safe_sqrt, total
from jamp._numerics.types import Flag, LikeX, LikeZ, RealLikeZ, Scalar
from jamp._parameters import numbers_in
from jamp.denoisers import Denoiser
from jamp.likelihoods import Likelihood
from jamp.likelihoods._labels import Labelled
from jamp.priors import Prior
from jamp.solvers._base import State
from jamp.solvers._columns import each_column
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate

_MAX_NOISE_SCALE, _MAX_GROWTH = 1e3, 2.0


def may_lose_scale(prior: Denoiser, likelihood: Likelihood) -> bool:
    if not (isinstance(likelihood, Labelled) and isinstance(prior, Prior)):
        return False
    return prior.learns_scale


def is_scale_free(prior: Denoiser, likelihood: Likelihood) -> Flag:
    """For models that `may_lose_scale`, whether no given value but the noise level fixes it."""
    fixes_scale = cast(Labelled, likelihood).fixes_scale()
    return (cast(Prior, prior).given_size() == 0) & ~jnp.asarray(fixes_scale)


def hold_scale(problem: Problem, state: State, estimate: Estimate) -> State:
    """`state`, scaled so that z has the power that it started with."""
    power = total(jnp.where(problem.z_proxy != 0, abs2(estimate.p) + estimate.p_var, 0))
    factor = jnp.sqrt(ratio(energy(problem.z_proxy), power, 1.0))
    factor = jnp.where(is_scale_free(problem.prior, problem.likelihood), factor, 1)
    return rescaled(state, factor, factor)


def next_noise_scale(problem: Problem, estimate: Estimate, noise_scale: Scalar) -> Scalar:
    """Labels that some x separates would drive it to 0 and x to infinity, but for a weak pull."""
    found, expected = map(total, _noise_terms(problem, estimate, noise_scale))
    pull = jnp.where(expected > 0, jnp.maximum(1 - jnp.log(noise_scale), 0), 0)
    growth = jnp.clip(safe_sqrt(ratio(found + pull, expected, 1.0)), 1 / _MAX_GROWTH, _MAX_GROWTH)
    scale = jnp.minimum(noise_scale * growth, _MAX_NOISE_SCALE)
    return jnp.where(is_scale_free(problem.prior, problem.likelihood), scale, 1)


def scale_variance(problem: Problem, estimate: Estimate, noise_scale: Scalar) -> Scalar:
    """The relative variance of the scale of x, where only a given noise level fixes it."""
    if cast(Labelled, problem.likelihood).level in problem.likelihood.learned:
        return jnp.zeros_like(noise_scale)
    found, expected = _noise_terms(problem, estimate, noise_scale)
    is_open = is_scale_free(problem.prior, problem.likelihood) & (total(expected) > 0)
    return jnp.where(is_open, 1 / (1 + energy(found - expected)), 0)


def _noise_terms(problem: Problem, estimate: Estimate, noise_scale: Scalar) -> tuple[Array, Array]:
    """For each label, two terms whose difference is its evidence's slope in log(noise_scale)."""

    def of_column(one: Problem, p: LikeZ, p_var: RealLikeZ) -> tuple[Array, Array]:
        likelihood = cast(Labelled, one.likelihood).rescaled(noise_scale)
        found = likelihood.posterior(one.y, *one.for_likelihood(p, p_var))
        noise_var = jnp.broadcast_to(likelihood.noise_power(one.y.dtype), one.mask.shape)
        weights = jnp.where(one.mask, noise_var, 0) * (1 + jnp.iscomplexobj(one.y))
        return weights * abs2(found.score), weights * found.curvature

    return each_column(of_column, problem, estimate.p, estimate.p_var)


def final_scale(problem: Problem, x: LikeX, noise_scale: Scalar) -> Scalar:
    """The factor on x that restores a given noise level, or else makes its norm 1."""
    likelihood = cast(Labelled, problem.likelihood)
    factor = ratio(1 / problem.units.x, safe_sqrt(energy(x)), 1.0)
    if likelihood.level not in likelihood.learned:
        is_noisy = jnp.any(numbers_in(getattr(likelihood, likelihood.level)) > 0)
        factor = jnp.where(is_noisy, 1 / noise_scale, factor)
    return jnp.where(is_scale_free(problem.prior, likelihood), factor, 1)


def final_phase(problem: Problem, prior: Prior, estimate: Estimate) -> Array:
    """The factor that makes the largest entry of x real and positive, if the prior has no say."""
    largest = estimate.x.ravel()[jnp.argmax(abs2(estimate.x))]
    phase = ratio(largest.conj(), safe_sqrt(abs2(largest)), 1.0)
    r, r_var = jax.lax.stop_gradient(problem.for_prior(estimate.r, estimate.r_var))
    here, there = prior.log_evidence(r, r_var), prior.log_evidence(phase * r, r_var)
    is_symmetric = total(jnp.abs(here - there)) <= 1e-3 * total(1 + jnp.abs(here))
    return jnp.where(is_symmetric, phase, 1)
