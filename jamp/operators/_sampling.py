"""Operators that observe some entries of x, or of its spectrum."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import Shape
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_mask, as_shape
from jamp.operators._base import Operator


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


class Fourier(_Sampling):
    """z = fftn(x, norm="ortho")[mask], unshifted; without a mask, z has x's shape.

    >>> (Fourier(4, [True, False, False, False]) @ [1, 1, 1, 1]).tolist()
    [(2+0j)]
    """

    size: Shape = eqx.field(static=True)
    mask: Mask | None

    def __init__(self, shape: Any, mask: Any = None) -> None:
        self.size = as_shape(shape, "shape")
        self.mask = None if mask is None else Mask(mask)
        if self.mask is not None and self.mask.size != self.size:
            raise ValueError(f"mask has shape {self.mask.size}, but the spectrum has {self.size}")

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        return self.size if self.mask is None else self.mask.output_shape

    @property
    def is_complex(self) -> bool:
        return True

    def forward(self, x: Array) -> Array:
        spectrum = jnp.fft.fftn(x, norm="ortho")
        return spectrum if self.mask is None else self.mask.forward(spectrum)

    def adjoint(self, y: Array) -> Array:
        return jnp.fft.ifftn(y if self.mask is None else self.mask.adjoint(y), norm="ortho")

    def squared(self, v: Array) -> Array:
        return jnp.full(self.output_shape, jnp.mean(v))
