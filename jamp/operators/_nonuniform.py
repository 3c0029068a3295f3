"""The Fourier transform at arbitrary frequencies."""

import functools
import math
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array
from jaxtyping import Float, Int

from jamp._numerics.arrays import Shape, complex_dtype, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_numbers, as_shape, floating_dtype, to_device
from jamp._numerics.types import Count, LikeX, LikeZ, Numbers, RealLikeX, RealLikeZ, ShapeLike
from jamp.operators._base import Operator

_SHARPNESS = 2.3  # of the kernel, per tap, on a grid twice as fine as x


def _kernel(offset: Numbers, taps: int, xp: ModuleType) -> Numbers:
    return xp.exp(
        _SHARPNESS * taps * (xp.sqrt(xp.maximum(1 - (2 * offset / taps) ** 2, 1e-12)) - 1)
    )


def _deapodisation(size: int, grid: int, taps: int) -> np.ndarray:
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

    corners: Int[Array, "M axes"]  # the first grid point under each frequency's kernel
    weights: Float[Array, "M axes taps"]
    corrections: tuple[Array, ...]
    grid: Shape = eqx.field(static=True)
    points: Shape = eqx.field(static=True)

    def __init__(self, shape: ShapeLike, frequencies: Any, tolerance: float = 1e-5) -> None:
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
        xp: ModuleType = jnp if is_traced(frequencies) else np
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
            to_device(_deapodisation(*sizes, taps), dtype)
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

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return jnp.full(self.points, jnp.mean(v))

    def _deapodised(self, x: Array) -> Array:
        return times(
            functools.reduce(
                jnp.multiply, jnp.meshgrid(*self.corrections, indexing="ij", sparse=True)
            ),
            x,
        )

    def _interpolate(self, flat: Array, axis: int, index: Array) -> Array:
        """The weighted sum over the taps of this axis and the later ones."""
        if axis == len(self.grid):
            return flat.at[index].get(mode="promise_in_bounds")

        def tap(k: Count | int) -> Array:
            place = self.corners[:, axis] + k
            place = jnp.where(place < self.grid[axis], place, place - self.grid[axis])
            later = self._interpolate(flat, axis + 1, index * self.grid[axis] + place)
            return times(self.weights[:, axis, k], later)

        taps = self.weights.shape[-1]
        if axis < len(self.grid) - 1:  # one axis written out fuses well; more compile slowly
            return jnp.sum(jax.lax.map(tap, jnp.arange(taps, dtype=index.dtype)), axis=0)
        return functools.reduce(jnp.add, map(tap, range(taps)))

    def forward(self, x: LikeX) -> LikeZ:
        x = self._deapodised(x.astype(complex_dtype(x.dtype)))
        padded = jnp.pad(
            x, [(0, grid - size) for grid, size in zip(self.grid, x.shape, strict=True)]
        )
        spectrum = jnp.fft.fftn(jnp.roll(padded, [-(size // 2) for size in x.shape], range(x.ndim)))
        return self._interpolate(spectrum.ravel(), 0, 0 * self.corners[:, 0]).reshape(self.points)

    def adjoint(self, y: LikeZ) -> LikeX:
        # Written out, because scattering whole windows is twice as fast as the transpose.
        y, axes, taps = y.ravel(), tuple(range(len(self.grid))), self.weights.shape[-1]
        windows = jnp.ones(y.size, self.weights.dtype)
        for axis in axes:
            windows = windows[..., None] * self.weights[:, axis].reshape(-1, *[1] * axis, taps)
        y = y.reshape(-1, *[1] * len(axes))
        spread = jax.lax.complex(y.real * windows, y.imag * windows)
        layout = jax.lax.ScatterDimensionNumbers(tuple(axis + 1 for axis in axes), (), axes)
        zeros = jnp.zeros([grid + taps for grid in self.grid], spread.dtype)
        spectrum = jax.lax.scatter_add(
            zeros, self.corners, spread, layout, mode="promise_in_bounds"
        )
        for axis, grid in enumerate(self.grid):
            before = (slice(None),) * axis
            spectrum = spectrum.at[(*before, slice(taps))].add(
                spectrum[(*before, slice(grid, None))]
            )
        x = jnp.fft.ifftn(spectrum[tuple(map(slice, self.grid))]) * math.prod(self.grid)
        x = jnp.roll(x, [size // 2 for size in self.input_shape], axes)
        return self._deapodised(x[tuple(map(slice, self.input_shape))])
