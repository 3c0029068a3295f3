"""Operators that store their entries."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Inexact, Int

from jamp._numerics.arrays import Shape, abs2, complex_dtype, matmul, sum_rows, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_floating, as_numbers, as_shape, floating_dtype
from jamp._numerics.devices import is_on_mesh, on_one_cpu
from jamp._numerics.types import LikeX, LikeZ, RealLikeX, RealLikeZ, ShapeLike
from jamp.operators._base import Operator
from jamp.operators._function import from_lineax

SMALL = 2**20
"""The most entries of a matrix that jamp forms or factorises unasked."""

_SMALL_ON_A_MESH = 2**16
_SUMMED_AT_ONCE = 2**23


def is_small(A: Operator) -> bool:
    """Whether to form and factorise A unasked, which would gather a sharded one."""
    return A.is_explicit and math.prod(A.shape) <= (_SMALL_ON_A_MESH if is_on_mesh(A) else SMALL)


def _check_matrix_shape(shape: Shape) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(
            f"A must be a matrix with at least one row and column, not of shape {shape}; "
            "for a batch of matrices, use jax.vmap"
        )


class _Matrix(Operator):
    @property
    def is_explicit(self) -> bool:
        return True

    @property
    def has_squares(self) -> bool:
        return True


class Dense(_Matrix):
    """z = matrix @ x, for a matrix of shape (M, N). With `shape`, x is an image, flattened.

    >>> (Dense([[1, 2], [3, 4]]).H @ [1, 0]).tolist()
    [1.0, 2.0]
    """

    matrix: Inexact[Array, "M N"]
    size: Shape | None = eqx.field(static=True)

    def __init__(self, matrix: Any, shape: ShapeLike | None = None) -> None:
        self.matrix = as_floating(matrix, "A")
        _check_matrix_shape(self.matrix.shape)
        self.size = None if shape is None else as_shape(shape, "shape")
        if math.prod(self.input_shape) != self.matrix.shape[1]:
            raise ValueError(f"shape is {self.size}, but A has {self.matrix.shape[1]} columns")

    @property
    def input_shape(self) -> Shape:
        return self.size or self.matrix.shape[1:]

    @property
    def output_shape(self) -> Shape:
        return self.matrix.shape[:1]

    @property
    def is_complex(self) -> bool:
        return jnp.iscomplexobj(self.matrix)

    def _as_real_pair(self, v: Array) -> bool:
        """A real matrix acts on both parts of a complex vector, so it is never copied."""
        return jnp.iscomplexobj(v) and not self.is_complex

    def _promoted(self, v: Array) -> Array:
        return v.astype(complex_dtype(v.dtype)) if self.is_complex else v

    def forward(self, x: LikeX) -> LikeZ:
        x = x.ravel()
        if self._as_real_pair(x):
            return jax.lax.complex(*matmul(self.matrix, jnp.stack([x.real, x.imag], 1)).T)
        return matmul(self.matrix, self._promoted(x))

    def adjoint(self, y: LikeZ) -> LikeX:
        # y @ A, because inside a loop A.T @ y is up to 15 times slower.
        if self._as_real_pair(y):
            x = jax.lax.complex(*matmul(jnp.stack([y.real, y.imag]), self.matrix))
        else:
            x = matmul(self._promoted(y).conj(), self.matrix).conj()
        return x.reshape(self.input_shape)

    def to_matrix(self, dtype: DTypeLike = float) -> Inexact[Array, "M N"]:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        return self.matrix.astype(complex_dtype(dtype) if self.is_complex else dtype)

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return jnp.sum(_weighted_squares(v.reshape(1, -1), self.matrix), axis=1)

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        if self.matrix.size > _SUMMED_AT_ONCE and on_one_cpu():
            return sum_rows(_weighted_squares, v, self.matrix).reshape(self.input_shape)
        return jnp.sum(_weighted_squares(v[:, None], self.matrix), axis=0).reshape(self.input_shape)


def _weighted_squares(weights: Array, entries: Array) -> Array:
    # In this order a sum fuses into one pass; XLA would store |A|^2 to use it twice.
    return (times(weights, entries) * entries.conj()).real


class Sparse(_Matrix):
    """z = matrix @ x for any scipy.sparse matrix, at a cost linear in its non-zeros.

    >>> (Sparse(2 * scipy.sparse.eye(2)) @ [1, 3]).tolist()
    [2.0, 6.0]
    """

    values: Inexact[Array, " entries"]
    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    size: tuple[int, int] = eqx.field(static=True)

    def __init__(self, matrix: Any) -> None:
        _check_matrix_shape(np.shape(matrix))
        entries = scipy.sparse.coo_array(matrix, copy=True)
        entries.sum_duplicates()
        self.values = as_floating(entries.data, "A")
        self.rows, self.columns = (jnp.asarray(index) for index in entries.coords)
        self.size = (int(entries.shape[0]), int(entries.shape[1]))

    @property
    def input_shape(self) -> Shape:
        return self.size[1:]

    @property
    def output_shape(self) -> Shape:
        return self.size[:1]

    @property
    def is_complex(self) -> bool:
        return jnp.iscomplexobj(self.values)

    def _apply(self, values: Array, v: Array, transposed: bool = False) -> Array:
        to, source = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        with jax.numpy_dtype_promotion("standard"):
            terms = values * v[source]
        return jax.ops.segment_sum(terms, to, self.size[transposed])

    def forward(self, x: LikeX) -> LikeZ:
        return self._apply(self.values, x)

    def adjoint(self, y: LikeZ) -> LikeX:
        return self._apply(self.values.conj(), y, transposed=True)

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return self._apply(abs2(self.values), v)

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        return self._apply(abs2(self.values), v, transposed=True)


def as_operator(A: Any) -> Operator:
    """`A` itself, or the operator for an array, a scipy.sparse matrix or a lineax operator."""
    if isinstance(A, Operator):
        return A
    if scipy.sparse.issparse(A):
        return Dense(A.toarray()) if np.prod(A.shape) <= SMALL else Sparse(A)
    if hasattr(A, "in_structure"):
        return from_lineax(A)
    if callable(A):
        raise TypeError(
            "A is a function: wrap one written in JAX as jamp.operators.Function(fn, shape, dtype)"
        )
    return Dense(A)


def as_sparse(A: Any) -> Operator:
    """Like `as_operator`, but keeping only the non-zeros of a matrix whose entries are known."""
    A = A.matrix if isinstance(A, Dense) and A.size is None else A
    if scipy.sparse.issparse(A):
        return Sparse(A)
    if isinstance(A, Operator) or callable(A) or is_traced(A):
        return as_operator(A)
    matrix = np.asarray(as_numbers(A, "A"))
    return Sparse(matrix.astype(floating_dtype(matrix.dtype)))
