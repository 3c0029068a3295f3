"""Operators for assembling others: a diagonal, and a stack."""

import functools
import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import Shape, abs2, ratio, safe_sqrt
from jamp._numerics.convert import as_floating
from jamp._numerics.types import LikeX, LikeZ, RealLikeX, RealLikeZ
from jamp.operators._base import Operator
from jamp.operators._matrices import as_operator


class Diagonal(Operator):
    """z = weights * x, for weights of x's shape: random signs, a coded mask, a window.

    `unitary=True` keeps only their signs or phases. A product with a transform then has
    orthonormal rows, which spares VAMP its conjugate gradients.

    >>> (Diagonal([1, -2]) @ [3, 4]).tolist()
    [3.0, -8.0]
    """

    weights: LikeX
    unitary: bool = eqx.field(static=True)

    def __init__(self, weights: Any, *, unitary: bool = False) -> None:
        self.weights, self.unitary = as_floating(weights, "weights"), unitary

    @property
    def _entries(self) -> Array:
        weights = self.weights
        return ratio(weights, safe_sqrt(abs2(weights)), 1.0) if self.unitary else weights

    @property
    def input_shape(self) -> Shape:
        return self.weights.shape

    @property
    def output_shape(self) -> Shape:
        return self.weights.shape

    @property
    def is_complex(self) -> bool:
        return jnp.iscomplexobj(self.weights)

    @property
    def has_orthonormal_rows(self) -> bool:
        return self.unitary

    @property
    def has_squares(self) -> bool:
        return True

    def forward(self, x: LikeX) -> LikeZ:
        with jax.numpy_dtype_promotion("standard"):
            return self._entries * x

    def adjoint(self, y: LikeZ) -> LikeX:
        return self.forward(y.conj()).conj()

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return abs2(self._entries) * v


class Stack(Operator):
    """z = the outputs of several operators on the same x, flattened and joined end to end.

    >>> (Stack([[1, 1]], Diagonal([1, 2])) @ [3, 4]).tolist()
    [7.0, 3.0, 8.0]
    """

    parts: tuple[Operator, ...]

    def __init__(self, *parts: Any) -> None:
        if len(parts) == 1 and isinstance(parts[0], list | tuple):
            parts = tuple(parts[0])
        self.parts = tuple(map(as_operator, parts))
        if len(shapes := {part.input_shape for part in self.parts}) != 1:
            raise ValueError(f"Stack needs operators that take one shape, not {sorted(shapes)}")

    @property
    def input_shape(self) -> Shape:
        return self.parts[0].input_shape

    @property
    def output_shape(self) -> Shape:
        return (sum(part.shape[0] for part in self.parts),)

    @property
    def is_complex(self) -> bool:
        return any(part.is_complex for part in self.parts)

    @property
    def is_explicit(self) -> bool:
        return all(part.is_explicit for part in self.parts)

    @property
    def has_squares(self) -> bool:
        return all(part.has_squares for part in self.parts)

    @property
    def expects_real(self) -> bool:
        return any(part.expects_real for part in self.parts)

    @property
    def is_linear(self) -> bool:
        return all(part.is_linear for part in self.parts)

    def _joined(self, method: str, x: Array) -> Array:
        with jax.numpy_dtype_promotion("standard"):
            return jnp.concatenate([getattr(part, method)(x).ravel() for part in self.parts])

    def _summed(self, method: str, y: Array) -> Array:
        pieces = jnp.split(y, list(itertools.accumulate(p.shape[0] for p in self.parts[:-1])))
        terms = [
            getattr(part, method)(piece.reshape(part.output_shape))
            for part, piece in zip(self.parts, pieces, strict=True)
        ]
        with jax.numpy_dtype_promotion("standard"):
            return functools.reduce(jnp.add, terms)

    def forward(self, x: LikeX) -> LikeZ:
        return self._joined("forward", x)

    def adjoint(self, y: LikeZ) -> LikeX:
        return self._summed("adjoint", y)

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return self._joined("squared", v)

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        return self._summed("squared_adjoint", v)
