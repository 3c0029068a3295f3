"""Operators that observe some entries of x, or of its Fourier, cosine or Hadamard transform."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jamp._numerics.arrays import Shape, matmul
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_mask, as_shape
from jamp.operators._base import Operator

_HADAMARD_FACTOR = 32


class _Sampling(Operator):
    @property
    def has_orthonormal_rows(self) -> bool:
        return True

    @property
    def has_squares(self) -> bool:
        return True


class Mask(_Sampling):
    """z = x[mask], for a boolean mask of x's shape. True means observed.

    >>> (Mask([True, False, True]) @ [1, 2, 3]).tolist()
    [1.0, 3.0]
    """

    indices: Any
    size: Shape = eqx.field(static=True)

    def __init__(self, mask: Any) -> None:
        if is_traced(mask):
            raise TypeError(
                "mask is traced, so the number of measurements is unknown: make the operator "
                "outside jit and vmap, or keep every measurement and pass mask= to solve"
            )
        mask = np.asarray(as_mask(np.asarray(mask), "mask"))
        if not mask.any():
            raise ValueError("mask observes nothing: True means observed")
        self.indices = jnp.asarray(np.flatnonzero(mask))
        self.size = mask.shape

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        return self.indices.shape

    @property
    def is_complex(self) -> bool:
        return False

    def forward(self, x: Array) -> Array:
        return x.ravel().at[self.indices].get(unique_indices=True)

    def adjoint(self, y: Array) -> Array:
        x = jnp.zeros(self.shape[1], y.dtype).at[self.indices].set(y, unique_indices=True)
        return x.reshape(self.size)

    def squared(self, v: Array) -> Array:
        return self.forward(v)


class _Transform(_Sampling):
    """Some or all coefficients of a unitary transform over every axis."""

    size: Shape = eqx.field(static=True)
    mask: Any  # a Mask, or None

    def __init__(self, shape: Any, mask: Any = None) -> None:
        self.size = as_shape(shape, "shape")
        self.mask = None if mask is None else Mask(mask)
        if self.mask is not None and self.mask.size != self.size:
            raise ValueError(f"mask has shape {self.mask.size}, but the spectrum has {self.size}")

    @abc.abstractmethod
    def _analyse(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _synthesise(self, coefficients: Array) -> Array: ...

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        return self.size if self.mask is None else self.mask.output_shape

    @property
    def is_complex(self) -> bool:
        return False

    def forward(self, x: Array) -> Array:
        return self._analyse(x) if self.mask is None else self.mask.forward(self._analyse(x))

    def adjoint(self, y: Array) -> Array:
        return self._synthesise(y if self.mask is None else self.mask.adjoint(y))

    def squared(self, v: Array) -> Array:
        return jnp.full(self.output_shape, jnp.mean(v))


class Fourier(_Transform):
    """z = fftn(x, norm="ortho")[mask], unshifted; without a mask, z has x's shape.

    >>> (Fourier(4, [True, False, False, False]) @ [1, 1, 1, 1]).tolist()
    [(2+0j)]
    """

    @property
    def is_complex(self) -> bool:
        return True

    def _analyse(self, x: Array) -> Array:
        return jnp.fft.fftn(x, norm="ortho")

    def _synthesise(self, coefficients: Array) -> Array:
        return jnp.fft.ifftn(coefficients, norm="ortho")


class DCT(_Transform):
    """z = scipy.fft.dctn(x, norm="ortho")[mask], of type II; without a mask, z has x's shape.

    >>> (DCT(4, [True, False, False, False]) @ [1, 1, 1, 1]).round(3).tolist()
    [2.0]
    """

    @property
    def has_squares(self) -> bool:
        return False

    def _analyse(self, x: Array) -> Array:
        return _along_each_axis(_cosine_transform, x)

    def _synthesise(self, coefficients: Array) -> Array:
        return _along_each_axis(_inverse_cosine_transform, coefficients)


def _along_each_axis(transform: Callable[[Array], Array], x: Array) -> Array:
    """Apply a real transform of the last axis to every axis, and to both parts of complex x."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(
            *jax.vmap(lambda v: _along_each_axis(transform, v))(jnp.stack([x.real, x.imag]))
        )
    for _ in x.shape:
        x = jnp.moveaxis(transform(x), -1, 0)
    return x


def _twiddles(n: int, dtype: Any) -> Array:
    """exp(-i pi k / 2n) up to k = n / 2, from two short tables: a long one is slow to compile."""
    side = math.isqrt(n // 2) + 1
    coarse, fine = (
        jnp.asarray(np.exp(-0.5j * np.pi * np.arange(side) * stride / n), dtype)
        for stride in (side, 1)
    )
    return jnp.outer(*jax.lax.optimization_barrier((coarse, fine))).ravel()[: n // 2 + 1]


def _cosine_transform(x: Array) -> Array:
    """By one real FFT of the same length (Makhoul, 1980)."""
    n = x.shape[-1]
    spectrum = jnp.fft.rfft(jnp.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], axis=-1))
    turned = spectrum * jnp.expand_dims(_twiddles(n, spectrum.dtype), range(x.ndim - 1))
    low, high = turned.real, -turned.imag[..., 1 : (n + 1) // 2]
    parts = [low[..., :1] / math.sqrt(2), low[..., 1:], high[..., ::-1]]
    return math.sqrt(2 / n) * jnp.concatenate(parts, axis=-1)


def _inverse_cosine_transform(coefficients: Array) -> Array:
    return jax.linear_transpose(_cosine_transform, coefficients)(coefficients)[0]


class Hadamard(_Transform):
    """z = (H x)[mask], for the Walsh-Hadamard matrix H of each axis, scaled to be orthonormal.

    The rows are in the order of `scipy.linalg.hadamard`. Each size must be a power of two.

    >>> (Hadamard(4) @ [1, -1, 1, -1]).tolist()
    [0.0, 2.0, 0.0, 0.0]
    """

    def __check_init__(self) -> None:
        if any(size & (size - 1) for size in self.size):
            raise ValueError(f"Hadamard's shape must hold powers of two, not {self.size}")

    def _analyse(self, x: Array) -> Array:
        # H is a Kronecker power, so small factors take turns on the bits of the flat index.
        remaining = x.size
        while remaining > 1:
            size = min(remaining, _HADAMARD_FACTOR)
            factor = jnp.asarray(scipy.linalg.hadamard(size) / size**0.5, x.dtype)
            x, remaining = matmul(x.reshape(-1, size), factor).T, remaining // size
        return x.reshape(self.size)

    def _synthesise(self, coefficients: Array) -> Array:
        return self._analyse(coefficients)
