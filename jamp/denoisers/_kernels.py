"""Denoisers that average similar pixels: x = W(r) r, for W = diag(K 1)^-1 K and a symmetric K."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import Shape, times
from jamp._numerics.convert import as_count
from jamp._numerics.types import LikeX, LikeZ
from jamp._parameters import POSITIVE, Parameter
from jamp.denoisers._image import ImageDenoiser, one_level, window_sums
from jamp.operators import Operator


class _Kernel(ImageDenoiser):
    radius: eqx.AbstractVar[int]

    @property
    def _margin(self) -> int:
        """How far around two pixels `_weights` looks."""
        return 0

    @abc.abstractmethod
    def _weights(self, squares: Array, offset: Array) -> Array:
        """Between the pixels that are `offset` apart, given their squared differences."""

    def _sums(self, guide: Array, values: Array) -> Array:
        """K values, along a first axis of `values`. `guide` has noise of variance 1."""
        radius, margin = self.radius, self._margin
        wide = jnp.pad(guide, radius + margin, "symmetric")
        values = jnp.pad(values, [(0, 0)] + [(radius, radius)] * 2)
        around = tuple(size + 2 * margin for size in guide.shape)
        here = jax.lax.dynamic_slice(wide, (radius, radius), around)

        def add(sums: Array, corner: Array) -> tuple[Array, None]:
            there = jax.lax.dynamic_slice(wide, corner, around)
            weights = self._weights((here - there) ** 2, (corner - radius).astype(guide.dtype))
            return sums + times(
                weights[None], jax.lax.dynamic_slice(values, (0 * corner[0], *corner), sums.shape)
            ), None

        corners = jnp.asarray(np.indices((2 * radius + 1,) * 2).reshape(2, -1).T)
        start = jnp.zeros((len(values), *guide.shape), values.dtype)
        return jax.lax.scan(jax.checkpoint(add), start, corners)[0]

    def _denoise(self, image: Array) -> Array:
        sums, totals = self._sums(image, jnp.stack([image, jnp.ones_like(image)]))
        return sums / totals

    def operator(self, r: Array, var: Array) -> Operator:
        """The linear map W that this denoiser is at a real image r: `W @ r` is its estimate."""
        r, var = one_level(r, var)
        if r.ndim != 2 or jnp.iscomplexobj(r):
            raise ValueError(f"operator needs one real image, not {r.dtype} of shape {r.shape}")
        guide = r / jnp.sqrt(var)
        return _Averaging(self, guide, self._sums(guide, jnp.ones_like(r)[None])[0])


class _Averaging(Operator):
    kernel: _Kernel
    guide: Array
    totals: Array

    @property
    def input_shape(self) -> Shape:
        return self.guide.shape

    @property
    def output_shape(self) -> Shape:
        return self.guide.shape

    @property
    def is_complex(self) -> bool:
        return False

    def forward(self, x: LikeX) -> LikeZ:
        return times(1 / self.totals, self.kernel._sums(self.guide, x[None])[0])

    def adjoint(self, y: LikeZ) -> LikeX:
        return self.kernel._sums(self.guide, times(1 / self.totals, y)[None])[0]


class Bilateral(_Kernel):
    """K = exp(-(distance / width)^2 / 2 - (difference / (contrast sqrt(var)))^2 / 2).

    It reaches as far as `radius`.
    Tomasi and Manduchi, Bilateral filtering for gray and color images, 1998.

    >>> edge = jnp.repeat(jnp.array([[0.0, 100.0]]), 2, axis=1)
    >>> Bilateral()(edge, 1.0).round().astype(int).tolist()
    [[0, 0, 100, 100]]
    """

    width: Parameter
    contrast: Parameter
    radius: int = eqx.field(static=True)

    def __init__(self, width: Any = 1.7, contrast: Any = 2.4, *, radius: int = 4) -> None:
        self.width = POSITIVE.checked(width, "Bilateral's width")
        self.contrast = POSITIVE.checked(contrast, "Bilateral's contrast")
        self.radius = as_count(radius, "radius")

    def _weights(self, squares: Array, offset: Array) -> Array:
        width, contrast = (jnp.asarray(v, squares.dtype) for v in (self.width, self.contrast))
        return jnp.exp(-(jnp.sum(offset**2) / width**2 + squares / contrast**2) / 2)


class NonLocalMeans(_Kernel):
    """K = exp(-max(d - 2 var, 0) / (contrast^2 var)), within `radius`, for the mean squared
    difference d of two patches of side `patch`; averaged over the patches that cover both pixels.

    Buades, Coll and Morel, Non-local means denoising, 2011.

    >>> edge = jnp.repeat(jnp.array([[0.0, 100.0]]), 2, axis=1)
    >>> NonLocalMeans()(edge, 1.0).round().astype(int).tolist()
    [[0, 0, 100, 100]]
    """

    contrast: Parameter
    patch: int = eqx.field(static=True)
    radius: int = eqx.field(static=True)

    def __init__(self, contrast: Any = 0.6, *, patch: int = 5, radius: int = 7) -> None:
        self.contrast = POSITIVE.checked(contrast, "NonLocalMeans' contrast")
        self.patch, self.radius = as_count(patch, "patch"), as_count(radius, "radius")

    @property
    def _margin(self) -> int:
        return self.patch - 1

    def _weights(self, squares: Array, offset: Array) -> Array:
        excess = jnp.maximum(window_sums(squares, self.patch) / self.patch**2 - 2, 0)
        contrast = jnp.asarray(self.contrast, squares.dtype)
        return window_sums(jnp.exp(-excess / contrast**2), self.patch)
