"""A forward model that is not linear."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import complex_dtype, energy, times
from jamp._numerics.types import LikeX, LikeZ, Scalar, ShapeLike
from jamp.operators._base import Operator, Ridge, Wrapper
from jamp.operators._function import FromFunction

_GAUSS_NEWTON_STEPS = 2
_STRIDES = (1, 0.5, 0.2, 0.05, 0)


class Nonlinear(FromFunction):
    """z = fn(x), for a differentiable JAX function of real arrays of `shape`.

    Only the splitting solvers take it. They start from `init`, or from zeros, and fit the data by
    Gauss-Newton steps. `A @ B` applies a linear B first. Give large arrays to `fn` through
    `jax.tree_util.Partial`.

    >>> import jax.numpy as jnp
    >>> (Nonlinear(jnp.square, 2) @ [2, 3]).tolist()
    [4.0, 9.0]
    """

    def __init__(self, fn: Callable[[Array], Array], shape: ShapeLike) -> None:
        self._set_function(fn, shape, float)

    @property
    def is_complex(self) -> bool:
        return self.gives_complex

    @property
    def expects_real(self) -> bool:
        return True

    @property
    def is_linear(self) -> bool:
        return False

    def forward(self, x: LikeX) -> LikeZ:
        return self.fn(x).astype(complex_dtype(x.dtype) if self.gives_complex else x.dtype)

    def adjoint(self, y: LikeZ) -> LikeX:
        raise TypeError(
            "Nonlinear has no adjoint: solve with jamp.ADMM() or another splitting solver"
        )


class InUnits(Wrapper):
    """inner(unit x) / unit, which for a linear operator would be inner itself."""

    unit: Scalar
    point: LikeX  # where its gain was measured

    def forward(self, x: LikeX) -> LikeZ:
        return times(1 / self.unit, self.inner.forward(times(self.unit, x)))


class Linearised(Wrapper):
    """The derivative of `inner` at a point, where it has the value `value`."""

    value: LikeZ
    derivative: Callable[[Array], Array]

    def __init__(self, inner: Operator, point: LikeX) -> None:
        self.inner = inner
        self.value, self.derivative = jax.linearize(inner.forward, point)

    @property
    def is_linear(self) -> bool:
        return True

    def forward(self, x: LikeX) -> LikeZ:
        return self.derivative(x)

    def adjoint(self, y: LikeZ) -> LikeX:
        like = jax.ShapeDtypeStruct(self.input_shape, y.dtype)
        return jax.linear_transpose(self.derivative, like)(y)[0]


def linear_part(A: Operator, point: LikeX) -> Operator:
    """A itself, or if it is not linear, its derivative at `point`."""
    return A if A.is_linear else Linearised(A, point)


def gauss_newton(
    A: Operator, y: LikeZ, weight: Scalar, centre: LikeX, start: LikeX, tol: float
) -> Ridge:
    """A few steps with a line search, from `start`, on |y - A(x)|^2 + weight |x - centre|^2."""

    def cost(x: Array) -> Array:
        value = energy(y - A.forward(x)) + weight * energy(x - centre)
        return jnp.nan_to_num(value, nan=jnp.inf)

    def step(x: Array, _: None) -> tuple[Array, None]:
        J, strides = Linearised(A, x), jnp.asarray(_STRIDES, x.dtype)
        misfit, hint = y - J.value - J.forward(centre - x), Ridge(x - centre, y - J.value)
        move = centre + J.ridge(misfit, weight, hint, tol).x - x
        costs = jax.lax.stop_gradient(jax.lax.map(lambda s: cost(x + s * move), strides))
        is_good = costs <= (1 + 1e-3) * jnp.min(costs)
        return x + strides[jnp.argmax(is_good)] * move, None

    x, _ = jax.lax.scan(step, start, length=_GAUSS_NEWTON_STEPS)
    return Ridge(x, y - A.forward(x))
