"""The noise that a splitting solver's data step assumes."""

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, resolution, safe_sqrt, total
from jamp.solvers import _image_noise
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem

_SHARP = 0.02
_GRAIN = 0.025  # of the first level; fainter noise cannot be told from an image's texture


def as_white(
    problem: Problem, old: Messages, is_falling: bool
) -> tuple[Array, Array, Array | None]:
    """y and its white noise; or what stands for them, with weights that make it white."""
    floor, noise = resolution(old.var.dtype), 1 / jnp.mean(old.s_var)
    if problem.is_white and not problem.learns_noise:
        return problem.y, jnp.mean(problem.likelihood.value("noise_var", noise.dtype)), None
    if problem.is_white:
        # A denoiser that is told more noise than there is fits none of it, so it is all left.
        left = _image_noise.robust_power(problem.y - old.p, problem.observed)
        is_all_left = jnp.mean(old.r_var) * problem.survey > 2 * noise
        is_all_left &= ~_image_noise.shows_noise(problem)
        return problem.y, jnp.where(is_all_left, jnp.clip(left, floor, noise), noise), None

    # Newton's model of the likelihood, blurred by the doubt about A x. The squared score stands
    # in where it has no curvature.
    doubt = jnp.mean(old.r_var) * problem.frobenius / problem.count
    doubt = jnp.maximum(doubt if is_falling else _SHARP * noise, floor)
    seen = problem.observe(old.p, jnp.full_like(old.p_var, doubt))
    weights = jnp.maximum(seen.curvature, jnp.minimum(abs2(seen.score), 1 / doubt) / 2)
    mean = jnp.maximum(total(weights) / problem.count, floor)
    weights = jnp.where(problem.observed, jnp.maximum(weights, _SHARP * mean), 0)
    return old.p + ratio(seen.score, weights), 1 / mean, safe_sqrt(weights / mean)


def held_back(problem: Problem, old: Messages, noise: Array, level: Array) -> Array:
    """`noise`, or more while it is still being measured: a dual variable would soon fit it all."""
    if not (problem.is_white and problem.learns_noise):
        return noise
    holds = ~_image_noise.shows_noise(problem) & (level > _GRAIN * jnp.mean(old.anchor_var))
    share = 0.6 + 0.45 * jnp.minimum(problem.count / old.x.size, 1)
    return jnp.maximum(noise, jnp.where(holds, share * level * problem.survey, 0))
