"""What the data cannot fix: the scale of x under signs, and its phase under magnitudes.

A run holds the power of A x, or it would drift along that scale and never settle. A given
noise level is then stretched instead, and at the end x is scaled so that it is as given again.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, ratio, safe_sqrt, total
from jamp._parameters import numbers_in
from jamp.likelihoods._base import noise_growth
from jamp.likelihoods._labels import Labelled
from jamp.priors import Prior
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem

_MAX_STRETCH = 1e3


def may_lose_scale(problem: Problem) -> bool:
    prior = problem.prior
    if not (isinstance(problem.likelihood, Labelled) and isinstance(prior, Prior)):
        return False
    return any(prior.specs()[name].units for name in prior.learned)


def is_free(problem: Problem) -> Array:
    prior = problem.prior
    given = prior.typical_size(*(name for name in prior.specs() if name not in prior.learned))
    return (given == 0) & ~jnp.asarray(problem.likelihood.fixes_scale())


def restretched(problem: Problem, tuned: Problem, new: Messages, stretch: Array) -> Array:
    """The next factor on a given noise level."""

    def growth(one: Problem, p: Array, p_var: Array) -> Array:
        level = one.likelihood.value(one.likelihood.level, p.dtype)
        weights = jnp.where(one.seen, jnp.broadcast_to(level, one.seen.shape), 0)
        return noise_growth(one.likelihood.posterior(*one.for_likelihood(p, p_var)), weights, ())

    factor = jnp.sqrt(jnp.mean(tuned.each_column(growth, new.p, new.p_var)))
    return jnp.where(
        is_free(problem), jnp.clip(stretch * factor, 1 / _MAX_STRETCH, _MAX_STRETCH), 1
    )


def final_scale(problem: Problem, x: Array, stretch: Array) -> Array:
    """The factor on x that restores a given noise level, or else makes its norm 1."""
    likelihood = problem.likelihood
    unit_norm = ratio(1 / problem.units.x, safe_sqrt(energy(x)), 1.0)
    if likelihood.level not in likelihood.learned:
        is_noisy = jnp.any(numbers_in(getattr(likelihood, likelihood.level)) > 0)
        unit_norm = jnp.where(is_noisy, 1 / stretch, unit_norm)
    return jnp.where(is_free(problem), unit_norm, 1)


def final_phase(problem: Problem, prior: Prior, messages: Messages) -> Array:
    """The factor that makes the largest entry of x real and positive, if the prior has no say."""
    x = messages.x.ravel()
    largest = x[jnp.argmax(abs2(x))]
    turn = ratio(largest.conj(), safe_sqrt(abs2(largest)), 1.0)
    r, var = jax.lax.stop_gradient(problem.for_prior(messages.r, messages.r_var))
    here, there = prior.log_evidence(r, var), prior.log_evidence(turn * r, var)
    is_symmetric = total(jnp.abs(here - there)) <= 1e-3 * total(1 + jnp.abs(here))
    return jnp.where(is_symmetric, turn, 1)
