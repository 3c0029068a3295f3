"""What a plug-and-play solver reads from y: a start, how wrong that is, and the noise."""

import jax.numpy as jnp

from jamp._numerics.arrays import energy, ratio, resolution, total
from jamp._numerics.messages import Belief
from jamp._numerics.robust import robust_power
from jamp._numerics.types import Flag, LikeX, Scalar
from jamp.operators._noise import noise_by_deep_fit, noise_in_details
from jamp.operators._nonlinear import linear_part
from jamp.operators._suitability import LEAST_SIDE, is_blur
from jamp.solvers._problem import Problem
from jamp.solvers.pnp._schedule import Track

_MOST_UNSEEN = 4.0  # entries of x for each measurement
_FEW_GAPS = 0.1


def first_guess(problem: Problem, x: LikeX | None) -> Belief:
    """x, or the constant that fits y best, so that an offset of the image changes nothing. Its
    variance comes from the best multiple of the back projection."""
    A, y = problem.A, problem.z_proxy
    if x is None:
        x = jnp.full(A.input_shape, A.is_linear, y.dtype)
        image = A.forward(x)
        is_seen = energy(image) > 1e-6 * problem.frobenius
        x *= ratio(total(image.conj() * y), jnp.where(is_seen, energy(image), 0))
    J, misfit = linear_part(A, x), y - A.forward(x)
    back = J.adjoint(misfit)
    seen = ratio(energy(back), energy(J.forward(back))) * energy(misfit) / x.size
    return Belief(x, seen * jnp.clip(x.size / jnp.maximum(problem.count, 1), 1, _MOST_UNSEEN))


def first_levels(problem: Problem, largest: Scalar, start: Belief) -> tuple[Scalar, Scalar]:
    """The denoiser's first level, and the noise variance."""
    floor = resolution(largest.dtype)
    level = jnp.maximum(jnp.mean(start.var), 1e4 * floor)
    noise_var, seen = level * largest / 4, (problem.A, problem.z_proxy, problem.live_rows)
    if _is_image(problem):
        if problem.learns_noise or not problem.is_white:
            shown = noise_in_details(*seen, largest, start.mean)
            noise_var = jnp.where(shows_noise(problem), shown, noise_var)
    elif not problem.A.has_orthonormal_rows:
        most_noise, least_level = noise_by_deep_fit(*seen, largest, start.mean)
        noise_var, level = jnp.minimum(noise_var, most_noise), jnp.fmax(level, least_level)
    return level, jnp.maximum(noise_var, floor)


def noise_in_residual(problem: Problem, largest: Scalar, track: Track) -> Scalar:
    """A denoiser that is told more noise than there is fits none of it, so it is all left."""
    left = robust_power(problem.y - track.z, problem.live_rows)
    is_all_left = (track.level * largest > 2 * track.noise_var) & ~shows_noise(problem)
    return jnp.where(is_all_left, jnp.minimum(left, track.noise_var), track.noise_var)


def shows_noise(problem: Problem) -> Flag:
    return _is_image(problem) & (problem.count > (1 - _FEW_GAPS) * problem.live_rows.size)


def _is_image(problem: Problem) -> bool:
    """Whether y is an image of about x's size, whose finest details are then mostly noise."""
    A, shape = problem.A.inner, problem.A.output_shape
    return (is_blur(A) or shape == A.input_shape) and len(shape) > 1 and min(shape) >= LEAST_SIDE
