"""Operators that observe some entries of x, or of its Fourier, cosine or Hadamard transform."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jaxtyping import Int

from jamp._numerics.arrays import Shape, matmul
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_mask, as_shape
from jamp._numerics.cosine import (
    along_each_axis,
    cosine_transform,
    inverse_cosine_transform,
)
from jamp._numerics.types import LikeX, LikeZ, RealLikeX, RealLikeZ, ShapeLike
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

    indices: Int[Array, " M"]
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

    def forward(self, x: LikeX) -> LikeZ:
        return x.ravel().at[self.indices].get(unique_indices=True)

    def adjoint(self, y: LikeZ) -> LikeX:
        x = jnp.zeros(self.shape[1], y.dtype).at[self.indices].set(y, unique_indices=True)
        return x.reshape(self.size)

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return self.forward(v)


class _Transform(_Sampling):
    """Some or all coefficients of a unitary transform over every axis.

    Subclasses repeat `__init__`, or type checkers would derive one from the fields.
    """

    size: Shape = eqx.field(static=True)
    mask: Mask | None

    def __init__(self, shape: ShapeLike, mask: Any = None) -> None:
        self.size = as_shape(shape, "shape")
        self.mask = None if mask is None else Mask(mask)
        if self.mask is not None and self.mask.size != self.size:
            raise ValueError(f"mask has shape {self.mask.size}, but the spectrum has {self.size}")

    @abc.abstractmethod
    def _transform(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _inverse_transform(self, coefficients: Array) -> Array: ...

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        return self.size if self.mask is None else self.mask.output_shape

    @property
    def is_complex(self) -> bool:
        return False

    def forward(self, x: LikeX) -> LikeZ:
        return self._transform(x) if self.mask is None else self.mask.forward(self._transform(x))

    def adjoint(self, y: LikeZ) -> LikeX:
        return self._inverse_transform(y if self.mask is None else self.mask.adjoint(y))

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return jnp.full(self.output_shape, jnp.mean(v))


class Fourier(_Transform):
    """z = fftn(x, norm="ortho")[mask], unshifted; without a mask, z has x's shape.

    >>> (Fourier(4, [True, False, False, False]) @ [1, 1, 1, 1]).tolist()
    [(2+0j)]
    """

    def __init__(self, shape: ShapeLike, mask: Any = None) -> None:
        super().__init__(shape, mask)

    @property
    def is_complex(self) -> bool:
        return True

    def _transform(self, x: Array) -> Array:
        return jnp.fft.fftn(x, norm="ortho")

    def _inverse_transform(self, coefficients: Array) -> Array:
        return jnp.fft.ifftn(coefficients, norm="ortho")


class DCT(_Transform):
    """z = scipy.fft.dctn(x, norm="ortho")[mask], of type II; without a mask, z has x's shape.

    >>> (DCT(4, [True, False, False, False]) @ [1, 1, 1, 1]).round(3).tolist()
    [2.0]
    """

    def __init__(self, shape: ShapeLike, mask: Any = None) -> None:
        super().__init__(shape, mask)

    @property
    def has_squares(self) -> bool:
        return False

    def _transform(self, x: Array) -> Array:
        return along_each_axis(cosine_transform, x)

    def _inverse_transform(self, coefficients: Array) -> Array:
        return along_each_axis(inverse_cosine_transform, coefficients)


class Hadamard(_Transform):
    """z = (H x)[mask], for the Walsh-Hadamard matrix H of each axis, scaled to be orthonormal.

    The rows are in the order of `scipy.linalg.hadamard`. Each size must be a power of two.

    >>> (Hadamard(4) @ [1, -1, 1, -1]).tolist()
    [0.0, 2.0, 0.0, 0.0]
    """

    def __init__(self, shape: ShapeLike, mask: Any = None) -> None:
        super().__init__(shape, mask)

    def __check_init__(self) -> None:
        if any(size & (size - 1) for size in self.size):
            raise ValueError(f"Hadamard's shape must hold powers of two, not {self.size}")

    def _transform(self, x: Array) -> Array:
        # H is a Kronecker power, so small factors take turns on the bits of the flat index.
        remaining = x.size
        while remaining > 1:
            size = min(remaining, _HADAMARD_FACTOR)
            factor = jnp.asarray(scipy.linalg.hadamard(size) / size**0.5, x.dtype)
            x, remaining = matmul(x.reshape(-1, size), factor).T, remaining // size
        return x.reshape(self.size)

    def _inverse_transform(self, coefficients: Array) -> Array:
        return self._transform(coefficients)
