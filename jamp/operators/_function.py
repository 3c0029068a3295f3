"""An operator from a linear function."""

from collections.abc import Callable
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import PyTree

from jamp._numerics.arrays import Shape, complex_dtype, real_dtype
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_pytree_function, as_shape
from jamp._numerics.types import LikeX, LikeZ, ShapeLike
from jamp.operators._adjoint_check import require_true_adjoint
from jamp.operators._base import Operator


def _dtype_like(like: Array, is_complex: bool) -> np.dtype:
    return complex_dtype(like.dtype) if is_complex else real_dtype(like.dtype)


class FromFunction(Operator):
    """An operator whose shapes are read from a JAX function."""

    fn: Callable[[Array], Array]
    sizes: tuple[Shape, Shape] = eqx.field(static=True)
    gives_complex: bool = eqx.field(static=True)

    def _set_function(
        self, fn: Callable[[Array], Array], shape: ShapeLike, dtype: DTypeLike
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function, not {type(fn).__name__}")
        shape = as_shape(shape, "shape")
        z = jax.eval_shape(lambda: fn(jnp.zeros(shape, dtype)))
        if not isinstance(z, jax.ShapeDtypeStruct):
            raise TypeError("fn must return one array")
        self.fn, self.sizes = as_pytree_function(fn), (z.shape, shape)
        self.gives_complex = bool(jnp.issubdtype(z.dtype, jnp.complexfloating))

    @property
    def input_shape(self) -> Shape:
        return self.sizes[1]

    @property
    def output_shape(self) -> Shape:
        return self.sizes[0]


class Function(FromFunction):
    """z = fn(x), for a linear JAX function of arrays of `shape`. The adjoint is its transpose.

    `dtype` says whether `fn` takes real or complex arrays; by default, complex if it returns
    them. Give large arrays to `fn` through `jax.tree_util.Partial`, not a closure, so that they
    are not compiled in. An `adjoint` of your own replaces the transpose, and is checked.

    >>> (Function(jnp.cumsum, 3).H @ [1, 1, 1]).tolist()
    [3.0, 2.0, 1.0]
    """

    own_adjoint: Callable[[Array], Array] | None
    takes_complex: bool = eqx.field(static=True)

    def __init__(
        self,
        fn: Callable[[Array], Array],
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        *,
        adjoint: Callable[[Array], Array] | None = None,
    ) -> None:
        given_complex = dtype is not None and jnp.issubdtype(dtype, jnp.complexfloating)
        self._set_function(fn, shape, complex if given_complex else float)
        self.takes_complex = self.gives_complex if dtype is None else bool(given_complex)
        self.own_adjoint = None if adjoint is None else as_pytree_function(adjoint)
        self._check_linear()
        if adjoint is not None:
            require_true_adjoint(self)

    def _check_linear(self) -> None:
        a, b = np.random.default_rng(0).standard_normal((2, *self.input_shape), np.float32)
        factor = -2j if self.takes_complex else -2.0
        images = [self.forward(jnp.asarray(x)) for x in (a, b, a + factor * b)]
        if is_traced(images):
            return
        first, second, both = map(np.asarray, images)
        if np.abs(both - first - factor * second).max() > 1e-2 * np.abs(both).max():
            over = " over the complex numbers; if x is real, pass dtype=float" * self.takes_complex
            raise ValueError(f"fn is not linear{over}")

    @property
    def is_complex(self) -> bool:
        return self.takes_complex or self.gives_complex

    @property
    def expects_real(self) -> bool:
        return self.gives_complex and not self.takes_complex

    def _call(self, x: Array) -> Array:
        x = x.astype(_dtype_like(x, self.takes_complex))
        return self.fn(x).astype(_dtype_like(x, self.is_complex))

    def _call_adjoint(self, y: Array) -> Array:
        like = jax.ShapeDtypeStruct(self.input_shape, _dtype_like(y, self.takes_complex))
        y = y.astype(_dtype_like(y, self.is_complex))
        if self.own_adjoint is not None:
            x = jnp.asarray(self.own_adjoint(y))
            return (x if self.takes_complex else x.real).astype(like.dtype)
        return jax.linear_transpose(self._call, like)(y.conj())[0].conj()

    # A function of real arrays extends to complex ones by linearity.
    def forward(self, x: LikeX) -> LikeZ:
        if self.takes_complex or not jnp.iscomplexobj(x):
            return self._call(x)
        return self._call(x.real).astype(x.dtype) + 1j * self._call(x.imag).astype(x.dtype)

    def adjoint(self, y: LikeZ) -> LikeX:
        if self.takes_complex or not (self.gives_complex or jnp.iscomplexobj(y)):
            return self._call_adjoint(y)
        y = y.astype(complex_dtype(y.dtype))
        parts = (y, -1j * y) if self.gives_complex else (y.real, y.imag)
        return jax.lax.complex(*map(self._call_adjoint, parts))


class _LineaxOperator(Protocol):
    def mv(self, x: Array, /) -> Array: ...

    def in_structure(self) -> PyTree[jax.ShapeDtypeStruct]: ...


def _lineax_product(operator: _LineaxOperator, x: Array) -> Array:
    return operator.mv(x)


def from_lineax(operator: _LineaxOperator) -> Function:
    """A lineax operator from one array to one array. `solve` calls this by itself."""
    if not isinstance(like := operator.in_structure(), jax.ShapeDtypeStruct):
        raise TypeError("a lineax operator must take one array, not a tree of them")
    return Function(jax.tree_util.Partial(_lineax_product, operator), like.shape, like.dtype)
