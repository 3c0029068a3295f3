"""The noise that measurements show where A cannot explain them.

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

_FAINT, _FAINTEST = 1e-3, 1e-5  # eigenvalues of A A^H, over the largest
_REGIONS = 4  # along each axis
_LEAK = 2e-4  # the share of y that a natural image has where A fades out


def noise_by_deep_fit(
    A: Operator, y: LikeZ, is_live: MaskOfZ, largest: Scalar, x: LikeX
) -> tuple[Scalar, Scalar]:
    """From a ridge solve that is hardly damped: the most noise that y can hold, and the least mean
    square error of x. Where A has few strong directions, nothing else shows either."""
    y, A = y - A.forward(x), linear_part(A, x)
    probe = jnp.where(is_live, jax.random.normal(jax.random.key(0), y.shape, y.dtype), 0)

    def sizes(v: LikeZ) -> tuple[Scalar, Scalar]:
        fit = A.ridge(v, _FAINTEST * largest, tol=0.1)
        return energy(fit.residual), energy(fit.x) / x.size

    left, found = jax.lax.map(sizes, jnp.stack([y, probe]))
    noise_var = ratio(left[0], left[1], jnp.inf)
    return noise_var, found[0] - noise_var * found[1]


def noise_in_details(
    A: Operator, image: LikeZ, is_live: MaskOfZ, largest: Scalar, x: LikeX
) -> Scalar:
    """The usual size of an image's finest details, in the part of it that A can least explain.

    Donoho and Johnstone, Ideal spatial adaptation by wavelet shrinkage, 1994.
    """
    y, A = image - A.forward(x), linear_part(A, x)
    basis, corner = Wavelet(y.shape, "db2", 1), tuple(slice(-(size // 2), None) for size in y.shape)
    probe = jax.random.normal(jax.random.key(0), y.shape, y.dtype)
    # A detail says nothing if it spans a gap, or lies in a region that was blanked or clipped.
    is_whole = basis.forward(jnp.where(is_live, 0, probe))[corner] == 0
    rounding = 4 * jnp.finfo(y.dtype).eps * jnp.max(jnp.abs(image))
    counted = is_whole & (jnp.abs(basis.forward(image)[corner]) > rounding)

    def left(v: LikeZ) -> LikeZ:
        return A.ridge(jnp.where(is_live, v, 0), _FAINT * largest, tol=1e-3).residual

    def sizes(v: LikeZ) -> tuple[Array, ...]:
        """Everywhere; in the noisiest regions; where A fades out; and how much A could explain."""
        residual = left(v)
        details = basis.forward(residual)[corner]
        regions = jax.image.resize(abs2(details), (_REGIONS,) * y.ndim, "linear")
        explained = ratio(energy(A.adjoint(residual)), largest * energy(residual))
        faint = left(residual)
        fading = robust_power(faint - left(faint), is_live)
        return robust_power(details, counted), jnp.quantile(regions, 0.9), fading, explained

    usual, most, fading, explained = jax.lax.map(sizes, jnp.stack([y, probe]))
    # Deblurring amplifies noise that it was not told of, so noise that is uneven over the image or
    # over frequency, as JPEG's is, counts at its worst.
    power = energy(y) / jnp.maximum(jnp.sum(is_live, dtype=largest.dtype), 1)
    worst = jnp.maximum(0.8 * ratio(*most), 0.85 * ratio(*fading) - _LEAK * power)
    usual = jnp.where(jnp.any(counted), usual, 0)
    found = jnp.maximum(ratio(*usual), jnp.where(explained[1] < 10 * _FAINT, worst, 0))
    return jnp.minimum(found, power)
