"""Denoisers in an orthonormal wavelet basis."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import operators
from jamp._numerics.arrays import abs2, ratio, times
from jamp._numerics.types import LikeX, VarOfX
from jamp.denoisers._base import Denoiser, compiled
from jamp.denoisers._image import one_level
from jamp.denoisers._threshold import Penalty, soft

_SHIFTS = 4


def _bands(basis: operators.Wavelet) -> Array:
    """The number of each coefficient's band; 0 for the coarse one."""
    places = np.indices(basis.size, sparse=True)
    bands = np.zeros(basis.size, int)
    for level in range(basis.levels, 0, -1):
        halves = (
            place >= -(-size // 2**level) for place, size in zip(places, basis.size, strict=True)
        )
        corner = sum(is_far * 2**axis for axis, is_far in enumerate(halves))
        bands = np.where(corner > 0, corner + (level - 1) * 2 ** len(places), bands)
    return jnp.asarray(bands)


def _spun(shrink: Callable[..., Array], wavelet: str, levels: int | None, *images: Array) -> Array:
    """The mean of `shrink(basis, *images)` over shifts, since one basis leaves its grid behind."""
    shape, axes = images[0].shape, tuple(range(images[0].ndim))
    levels = operators.Wavelet(shape, wavelet, levels).levels
    padded = [
        jnp.pad(v, [(0, -size % 2**levels * (size > 1)) for size in shape], "symmetric")
        for v in images
    ]
    basis = operators.Wavelet(padded[0].shape, wavelet, levels)

    def shifted(by: Array) -> Array:
        return jnp.roll(shrink(basis, *(jnp.roll(v, by, axes) for v in padded)), -by, axes)

    return jnp.mean(jax.vmap(shifted)(jnp.arange(_SHIFTS)), axis=0)[tuple(map(slice, shape))]


class Wavelet(Penalty):
    """A soft threshold on the details of `operators.Wavelet`, over any number of axes.

    It cuts at `weight * var`, as the proximal map of their l1 norm, or at `alpha * sqrt(var)`.
    With neither, each band gets its own cut, and four shifts of the basis are averaged.
    Chang, Yu and Vetterli, Adaptive wavelet thresholding for image denoising and compression, 2000.

    >>> Wavelet(weight=9.0, wavelet="haar")(jnp.array([1.0, 3.0]), 1.0).round(3).tolist()
    [2.0, 2.0]
    """

    is_for_images: ClassVar[bool] = True

    wavelet: str = eqx.field(static=True, kw_only=True)
    levels: int | None = eqx.field(static=True, kw_only=True)
    adapts: bool = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        weight: Any = None,
        *,
        alpha: Any = None,
        wavelet: str = "db4",
        levels: int | None = None,
    ) -> None:
        self._set_cut(weight, alpha, 1.0)
        self.wavelet, self.levels, self.adapts = wavelet, levels, weight is None and alpha is None
        operators.Wavelet(2, wavelet, levels)  # checks both

    @compiled
    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        r, var = one_level(r, var)

        def shrink(basis: operators.Wavelet, r: Array) -> Array:
            bands = _bands(basis)
            coefficients, cut = basis.forward(r), jnp.broadcast_to(self.cut(var), r.shape)
            if self.adapts:
                sizes = abs2(coefficients).ravel()
                sums, counts = (
                    jax.ops.segment_sum(v, bands.ravel(), basis.levels * 2**r.ndim)
                    for v in (sizes, jnp.ones_like(sizes))
                )
                cut = (var * jax.lax.rsqrt(jnp.maximum(ratio(sums, counts) - var, var / 100)))[
                    bands
                ]
            return basis.adjoint(soft(coefficients, jnp.where(bands > 0, cut, 0)))

        return (
            _spun(shrink, self.wavelet, self.levels, r)
            if self.adapts
            else shrink(operators.Wavelet(r.shape, self.wavelet, self.levels), r)
        )


class Wiener(Denoiser):
    """Empirical Wiener filter: each wavelet coefficient of r times |c|^2 / (|c|^2 + var), where c
    is that coefficient of a `pilot`'s estimate; by default `Wavelet()`'s, in another basis.

    Ghael, Sayeed and Baraniuk, Improved wavelet denoising via empirical Wiener filtering, 1997.

    >>> round(float(Wiener()(jnp.full(8, 3.0), 1.0)[0]), 3)
    3.0
    """

    is_for_images: ClassVar[bool] = True

    pilot: Denoiser = eqx.field(default_factory=Wavelet)
    wavelet: str = eqx.field(default="db2", static=True, kw_only=True)

    @compiled
    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        r, var = one_level(r, var)
        return self._filter(self.pilot(r, var), var, r)

    def operator(self, r: Array, var: Array) -> operators.Operator:
        """The linear map W that this denoiser is at r: `W @ r` is its estimate."""
        r, var = one_level(r, var)
        apply = jax.tree_util.Partial(Wiener._filter, self, self.pilot(r, var), var)
        return operators.Function(apply, r.shape, r.dtype)

    def _filter(self, guide: Array, var: Array, r: Array) -> Array:
        def shrink(basis: operators.Wavelet, r: Array, guide: Array) -> Array:
            power = abs2(basis.forward(guide))
            gains = jnp.where(_bands(basis) > 0, power / (power + var), 1)
            return basis.adjoint(times(gains, basis.forward(r)))

        return _spun(shrink, self.wavelet, None, r, guide)
