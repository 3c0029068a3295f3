"""A forward model that is not linear."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jamp._numerics.arrays import complex_dtype, times
from jamp.operators._base import Operator, Wrapper
from jamp.operators._function import FromFunction


class Nonlinear(FromFunction):
    """z = fn(x), for a differentiable JAX function of real arrays of `shape`.

    Only the splitting solvers take it. They start from `init`, or from zeros, and fit the data by
    Gauss-Newton steps. `A @ B` applies a linear B first. Give large arrays to `fn` through
    `jax.tree_util.Partial`.

    >>> import jax.numpy as jnp
    >>> (Nonlinear(jnp.square, 2) @ [2, 3]).tolist()
    [4.0, 9.0]
    """

    def __init__(self, fn: Callable[[Array], Array], shape: Any) -> None:
        self._adopt(fn, shape, float)

    @property
    def is_complex(self) -> bool:
        return self.gives_complex

    @property
    def expects_real(self) -> bool:
        return True

    @property
    def is_linear(self) -> bool:
        return False

    def forward(self, x: Array) -> Array:
        return self.fn(x).astype(complex_dtype(x.dtype) if self.gives_complex else x.dtype)

    def adjoint(self, y: Array) -> Array:
        raise TypeError(
            "Nonlinear has no adjoint: solve with jamp.ADMM() or another splitting solver"
        )


class InUnits(Wrapper):
    """inner(unit x) / unit, which for a linear operator would be inner itself."""

    unit: Array

    def forward(self, x: Array) -> Array:
        return times(1 / self.unit, self.inner.forward(times(self.unit, x)))


class Linearised(Wrapper):
    """The derivative of `inner` at a point, where it has the value `value`."""

    value: Array
    derivative: Callable[[Array], Array]

    def __init__(self, inner: Operator, point: Array) -> None:
        self.inner = inner
        self.value, self.derivative = jax.linearize(inner.forward, point)

    @property
    def is_linear(self) -> bool:
        return True

    def forward(self, x: Array) -> Array:
        return self.derivative(x)

    def adjoint(self, y: Array) -> Array:
        like = jax.ShapeDtypeStruct(self.input_shape, y.dtype)
        return jax.linear_transpose(self.derivative, like)(y)[0]
