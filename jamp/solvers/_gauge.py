"""What the data cannot fix: the scale of x under signs, and its phase under magnitudes.

A run holds the power of A x, or it would drift along that scale and never settle. A given
noise level is then stretched instead, and at the end x is scaled so that it is as given again.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, ratio, safe_sqrt, total
from jamp._numerics.convert import replaced
from jamp._parameters import numbers_in
from jamp.likelihoods._labels import Labelled
from jamp.priors import Prior
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem

_MAX_STRETCH = 1e3
_MAX_FACTOR = 2.0


def may_lose_scale(prior: Any, likelihood: Any) -> bool:
    if not (isinstance(likelihood, Labelled) and isinstance(prior, Prior)):
        return False
    return any(prior.specs()[name].units for name in prior.learned)


def is_free(prior: Any, likelihood: Any) -> Array:
    given = prior.typical_size(*(name for name in prior.specs() if name not in prior.learned))
    return (given == 0) & ~jnp.asarray(likelihood.fixes_scale())


def _noise_terms(problem: Problem, p: Array, p_var: Array) -> tuple[Array, Array]:
    """For each label, two terms whose difference is the slope of its evidence in log(stretch)."""
    likelihood = problem.likelihood
    noise_var = jnp.broadcast_to(likelihood.noise_power(problem.data.dtype), problem.seen.shape)
    found = likelihood.posterior(*problem.for_likelihood(p, p_var))
    weights = jnp.where(problem.seen, noise_var, 0) * (1 + jnp.iscomplexobj(problem.data))
    return weights * abs2(found.score), weights * found.curvature


def restretched(problem: Problem, tuned: Problem, new: Messages, stretch: Array) -> Array:
    """The next factor on a given noise level.

    Labels that some x separates would drive it to 0, and x to infinity. A weak pull stops that.
    """
    found, expected = map(total, tuned.each_column(_noise_terms, new.p, new.p_var))
    pull = jnp.where(expected > 0, jnp.maximum(-jnp.log(stretch), 0), 0)
    factor = jnp.clip(safe_sqrt(ratio(found + pull, expected, 1.0)), 1 / _MAX_FACTOR, _MAX_FACTOR)
    return jnp.where(
        is_free(problem.prior, problem.likelihood), jnp.minimum(stretch * factor, _MAX_STRETCH), 1
    )


def scale_doubt(problem: Problem, messages: Messages, stretch: Array) -> Array:
    """The relative variance of the scale of x, where only a given noise level fixes it."""
    if problem.likelihood.level in problem.likelihood.learned:
        return jnp.zeros_like(stretch)
    tuned = replaced(problem, likelihood=problem.likelihood.rescaled(stretch))
    found, expected = tuned.each_column(_noise_terms, messages.p, messages.p_var)
    return jnp.where(
        is_free(problem.prior, problem.likelihood) & (total(expected) > 0),
        1 / (1 + energy(found - expected)),
        0,
    )


def final_scale(problem: Problem, x: Array, stretch: Array) -> Array:
    """The factor on x that restores a given noise level, or else makes its norm 1."""
    likelihood = problem.likelihood
    unit_norm = ratio(1 / problem.units.x, safe_sqrt(energy(x)), 1.0)
    if likelihood.level not in likelihood.learned:
        is_noisy = jnp.any(numbers_in(getattr(likelihood, likelihood.level)) > 0)
        unit_norm = jnp.where(is_noisy, 1 / stretch, unit_norm)
    return jnp.where(is_free(problem.prior, problem.likelihood), unit_norm, 1)


def final_phase(problem: Problem, prior: Prior, messages: Messages) -> Array:
    """The factor that makes the largest entry of x real and positive, if the prior has no say."""
    x = messages.x.ravel()
    largest = x[jnp.argmax(abs2(x))]
    turn = ratio(largest.conj(), safe_sqrt(abs2(largest)), 1.0)
    r, var = jax.lax.stop_gradient(problem.for_prior(messages.r, messages.r_var))
    here, there = prior.log_evidence(r, var), prior.log_evidence(turn * r, var)
    is_symmetric = total(jnp.abs(here - there)) <= 1e-3 * total(1 + jnp.abs(here))
    return jnp.where(is_symmetric, turn, 1)
