"""The noise that a y shows if it is itself an image."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import chi2

from jamp._numerics.arrays import abs2, energy, ratio
from jamp.operators import Wavelet
from jamp.solvers._image_start import is_blur, linear_part
from jamp.solvers._problem import Problem

LEAST_SIDE = 16
_REGIONS = 4  # along each axis
_FAINT = 1e-3  # an eigenvalue of A A^H, over the largest
_MIDDLE = (0.3, 0.7)
_FEW_GAPS = 0.1
_LEAK = 2e-4  # the share of y that a natural image has where A fades out


def robust_power(values: Array, counted: Array) -> Array:
    """The variance of Gaussian values, from those of middling size. The median alone would put its
    whole gradient on one."""
    squares = jnp.sort(jnp.where(counted, abs2(values), jnp.inf).ravel())
    count, (low, high) = jnp.sum(counted, dtype=squares.dtype), _MIDDLE
    ranks = jnp.arange(squares.size, dtype=squares.dtype)
    weights = jnp.maximum(jnp.minimum(ranks + 1, high * count) - jnp.maximum(ranks, low * count), 0)
    parts = 1 + jnp.iscomplexobj(values)
    usual = float(np.mean(chi2(parts).ppf(np.linspace(low, high)))) / parts
    middling = jnp.sum(weights * jnp.where(weights > 0, squares, 0))
    return ratio(middling, usual * jnp.sum(weights), jnp.inf)


def is_image(problem: Problem) -> bool:
    """Whether y is an image of about x's size, whose finest details are then mostly noise."""
    A, shape = problem.A.inner, problem.A.output_shape
    return (is_blur(A) or shape == A.input_shape) and len(shape) > 1 and min(shape) >= LEAST_SIDE


def shows_noise(problem: Problem) -> Array:
    return is_image(problem) & (problem.count > (1 - _FEW_GAPS) * problem.observed.size)


def noise_in_details(problem: Problem, start: Array) -> Array:
    """The usual size of those details, in the part of y that A can least explain.

    Donoho and Johnstone, Ideal spatial adaptation by wavelet shrinkage, 1994.
    """
    y, A = problem.y - problem.A.forward(start), linear_part(problem.A, start)
    basis, corner = Wavelet(y.shape, "db2", 1), tuple(slice(-(size // 2), None) for size in y.shape)
    probe = jax.random.normal(jax.random.key(0), y.shape, y.dtype)
    # A detail says nothing if it spans a gap, or lies in a region that was blanked or clipped.
    is_whole = basis.forward(jnp.where(problem.observed, 0, probe))[corner] == 0
    rounding = 4 * jnp.finfo(y.dtype).eps * jnp.max(jnp.abs(problem.y))
    counted = is_whole & (jnp.abs(basis.forward(problem.y)[corner]) > rounding)

    def left(v: Array) -> Array:
        return A.ridge(
            jnp.where(problem.observed, v, 0), _FAINT * problem.survey, tol=1e-3
        ).residual

    def sizes(v: Array) -> tuple[Array, ...]:
        """Everywhere; in the noisiest regions; where A fades out; and how much A could explain."""
        residual = left(v)
        details = basis.forward(residual)[corner]
        regions = jax.image.resize(abs2(details), (_REGIONS,) * y.ndim, "linear")
        explained = ratio(energy(A.adjoint(residual)), problem.survey * energy(residual))
        faint = left(residual)
        fading = robust_power(faint - left(faint), problem.observed)
        return robust_power(details, counted), jnp.quantile(regions, 0.9), fading, explained

    usual, most, fading, explained = jax.lax.map(sizes, jnp.stack([y, probe]))
    # Deblurring amplifies noise that it was not told of, so noise that is uneven over the image or
    # over frequency, as JPEG's is, counts at its worst.
    power = energy(y) / jnp.maximum(problem.count, 1)
    worst = jnp.maximum(0.8 * ratio(*most), 0.85 * ratio(*fading) - _LEAK * power)
    usual = jnp.where(jnp.any(counted), usual, 0)
    found = jnp.maximum(ratio(*usual), jnp.where(explained[1] < 10 * _FAINT, worst, 0))
    return jnp.minimum(found, power)
