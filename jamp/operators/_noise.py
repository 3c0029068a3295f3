"""Noise estimates from the part of y that A cannot explain.

`largest` is the largest eigenvalue of A^H A, and x is a rough solution.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, ratio
from jamp._numerics.robust import robust_power
from jamp._numerics.types import LikeX, LikeZ, MaskOfZ, Scalar
from jamp.operators._base import Operator
from jamp.operators._nonlinear import linear_part
from jamp.operators._wavelet import Wavelet

_WEAK, _WEAKEST = 1e-3, 1e-5  # eigenvalues of A A^H, over the largest
_REGIONS = 4  # along each axis
_LEAK = 2e-4  # the share of y that a natural image has in A's stop band


def noise_by_deep_fit(
    A: Operator, y: LikeZ, nonzero_rows: MaskOfZ, largest: Scalar, x: LikeX
) -> tuple[Scalar, Scalar]:
    """An upper bound on the noise variance and a lower bound on the mean square error of x, from a
    ridge solve of tiny weight. If A has few strong directions, nothing else gives either."""
    y, A = y - A.forward(x), linear_part(A, x)
    probe = jnp.where(nonzero_rows, jax.random.normal(jax.random.key(0), y.shape, y.dtype), 0)

    def sizes(v: LikeZ) -> tuple[Scalar, Scalar]:
        fit = A.ridge(v, _WEAKEST * largest, tol=0.1)
        return energy(fit.residual), energy(fit.x) / x.size

    residuals, solutions = jax.lax.map(sizes, jnp.stack([y, probe]))
    noise_var = ratio(residuals[0], residuals[1], jnp.inf)
    return noise_var, solutions[0] - noise_var * solutions[1]


def noise_in_details(
    A: Operator, image: LikeZ, nonzero_rows: MaskOfZ, largest: Scalar, x: LikeX
) -> Scalar:
    """The noise variance, from the finest wavelet details of what A can least explain in an image.

    Donoho and Johnstone, Ideal spatial adaptation by wavelet shrinkage, 1994.
    """
    y, A = image - A.forward(x), linear_part(A, x)
    basis, corner = Wavelet(y.shape, "db2", 1), tuple(slice(-(size // 2), None) for size in y.shape)
    probe = jax.random.normal(jax.random.key(0), y.shape, y.dtype)
    # A detail says nothing if it spans a gap, or lies in a region that was blanked or clipped.
    is_whole = basis.forward(jnp.where(nonzero_rows, 0, probe))[corner] == 0
    rounding = 4 * jnp.finfo(y.dtype).eps * jnp.max(jnp.abs(image))
    counted = is_whole & (jnp.abs(basis.forward(image)[corner]) > rounding)

    def unexplained(v: LikeZ) -> LikeZ:
        return A.ridge(jnp.where(nonzero_rows, v, 0), _WEAK * largest, tol=1e-3).residual

    def sizes(v: LikeZ) -> tuple[Array, ...]:
        """The power overall, in the noisiest regions and in A's stop band; and the share that A
        could still explain."""
        residual = unexplained(v)
        details = basis.forward(residual)[corner]
        regions = jax.image.resize(abs2(details), (_REGIONS,) * y.ndim, "linear")
        explained = ratio(energy(A.adjoint(residual)), largest * energy(residual))
        weak = unexplained(residual)
        stop_band = robust_power(weak - unexplained(weak), nonzero_rows)
        return robust_power(details, counted), jnp.quantile(regions, 0.9), stop_band, explained

    typical, noisiest, stop_band, explained = jax.lax.map(sizes, jnp.stack([y, probe]))
    # Deblurring amplifies noise that it was not told of, so noise that is uneven over the image or
    # over frequency, as JPEG's is, counts at its worst.
    power = energy(y) / jnp.maximum(jnp.sum(nonzero_rows, dtype=largest.dtype), 1)
    worst = jnp.maximum(0.8 * ratio(*noisiest), 0.85 * ratio(*stop_band) - _LEAK * power)
    typical = jnp.where(jnp.any(counted), typical, 0)
    found = jnp.maximum(ratio(*typical), jnp.where(explained[1] < 10 * _WEAK, worst, 0))
    return jnp.minimum(found, power)
