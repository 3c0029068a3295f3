"""The Fourier transform at arbitrary frequencies."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array

from jamp._numerics.arrays import Shape, complex_dtype, fold, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_numbers, as_shape, floating_dtype, to_device
from jamp.operators._base import Operator

_SHARPNESS = 2.3  # of the kernel, per tap, on a grid twice as fine as x


def _kernel(offset: Any, taps: int, xp: Any) -> Any:
    return xp.exp(
        _SHARPNESS * taps * (xp.sqrt(xp.maximum(1 - (2 * offset / taps) ** 2, 1e-12)) - 1)
    )


def _correction(size: int, grid: int, taps: int) -> np.ndarray:
    """The inverse of the kernel's own transform, at each sample of one axis."""
    nodes, weights = (v * taps / 2 for v in np.polynomial.legendre.leggauss(4 * taps))
    angles = 2 * np.pi * np.outer(np.arange(size) - size // 2, nodes) / grid
    return 1 / (np.cos(angles) @ (weights * _kernel(nodes, taps, np))) / math.sqrt(size)


class NonuniformFourier(Operator):
    """z[m] = sum_n x[n] exp(-2 pi i frequencies[m] . (n - shape // 2)) / sqrt(N).

    `frequencies` are in cycles per sample, with one for each axis of x along their last axis,
    which a vector x may leave out. Their other axes are z's shape. Give them in float64: they are
    rounded only once they are placed on the grid. `tolerance` is about the relative error.
    Barnett, Magland and af Klinteberg, A parallel nonuniform fast Fourier transform library based
    on an "exponential of semicircle" kernel, 2019.

    >>> round(abs(complex((NonuniformFourier(4, [0.1]) @ [0, 0, 2, 0])[0])), 3)
    1.0
    """

    corners: Array  # (M, axes): the first grid point under each frequency's kernel
    weights: Array  # (M, axes, taps)
    corrections: tuple[Array, ...]
    grid: Shape = eqx.field(static=True)
    points: Shape = eqx.field(static=True)

    def __init__(self, shape: Any, frequencies: Any, tolerance: float = 1e-5) -> None:
        shape, frequencies = as_shape(shape, "shape"), as_numbers(frequencies, "frequencies")
        if len(shape) == 1 and (frequencies.ndim < 2 or frequencies.shape[-1] != 1):
            frequencies = frequencies[..., None]
        if frequencies.ndim < 2 or frequencies.shape[-1] != len(shape) or not frequencies.size:
            raise ValueError(
                f"frequencies must have shape (M, {len(shape)}), not {frequencies.shape}"
            )
        if jnp.iscomplexobj(frequencies):
            raise TypeError("frequencies must be real, with one for each axis along their last")
        if not 1e-15 <= tolerance < 1:
            raise ValueError(f"tolerance must be between 1e-15 and 1, not {tolerance}")
        xp: Any = jnp if is_traced(frequencies) else np
        dtype = floating_dtype(frequencies.dtype)
        if xp is np and not np.isfinite(frequencies := np.asarray(frequencies, float)).all():
            raise ValueError("frequencies must be finite")

        taps = math.ceil(-math.log10(tolerance) - 1e-9) + 1
        self.points = frequencies.shape[:-1]
        self.grid = tuple(scipy.fft.next_fast_len(2 * max(size, taps)) for size in shape)
        grid = xp.asarray([self.grid], frequencies.dtype)
        places = frequencies.reshape(-1, len(shape)) * grid
        corners = xp.ceil(places - taps / 2)
        offsets = (corners - places)[..., None] + xp.arange(taps, dtype=places.dtype)[None, None]
        self.corners = jnp.asarray(corners % grid).astype(jnp.int32)
        self.weights = to_device(_kernel(offsets, taps, xp), dtype)
        self.corrections = tuple(
            to_device(_correction(*sizes, taps), dtype)
            for sizes in zip(shape, self.grid, strict=True)
        )

    @property
    def input_shape(self) -> Shape:
        return tuple(map(len, self.corrections))

    @property
    def output_shape(self) -> Shape:
        return self.points

    @property
    def is_complex(self) -> bool:
        return True

    @property
    def has_squares(self) -> bool:
        return True

    @property
    def has_flat_entries(self) -> bool:
        return True

    def squared(self, v: Array) -> Array:
        return jnp.full(self.points, jnp.mean(v))

    def forward(self, x: Array) -> Array:
        x, axes, taps = x.astype(complex_dtype(x.dtype)), range(x.ndim), self.weights.shape[-1]
        for axis, (correction, grid) in enumerate(zip(self.corrections, self.grid, strict=True)):
            # Padded one axis at a time, so that no transform runs over rows of zeros.
            x, half = jnp.moveaxis(x, axis, -1), len(correction) // 2
            x = times(correction.reshape(*[1] * (x.ndim - 1), -1), x)
            zeros = jnp.zeros((*x.shape[:-1], grid - len(correction)), x.dtype)
            x = jnp.fft.fft(jnp.concatenate([x[..., half:], zeros, x[..., :half]], axis=-1))
            x = jnp.moveaxis(jnp.concatenate([x, x[..., :taps]], axis=-1), -1, axis)

        layout = jax.lax.GatherDimensionNumbers(tuple(k + 1 for k in axes), (), tuple(axes))
        z = jax.lax.gather(x, self.corners, layout, (taps,) * x.ndim, mode="promise_in_bounds")
        for axis in axes:
            weights = self.weights[:, axis].reshape(-1, taps, *[1] * (z.ndim - 2))
            z = fold(jnp.add, jnp.moveaxis(times(weights, z), 1, 0))
        return z.reshape(self.points)

    def adjoint(self, y: Array) -> Array:
        y = y.astype(complex_dtype(y.dtype))
        like = jax.ShapeDtypeStruct(self.input_shape, y.dtype)
        return jax.linear_transpose(self.forward, like)(y.conj())[0].conj()
