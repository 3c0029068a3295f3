"""A splitting solver's step towards the data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy
from jamp.operators import Operator, Ridge
from jamp.operators._nonlinear import Linearised
from jamp.solvers._messages import Messages

_CG_TOLERANCE = 0.01
_GAUSS_NEWTON_STEPS = 2
_STRIDES = (1, 0.5, 0.2, 0.05, 0)


class Data(NamedTuple):
    """Minimise |y - A x|^2 + weight |x - target|^2, and then denoise at `level`."""

    A: Operator
    y: Array
    largest: Array  # eigenvalue of A^H A
    weight: Array
    level: Array


def data_step(old: Messages, data: Data, target: Array) -> Ridge:
    A = data.A
    if A.is_linear:
        hint = Ridge(A.adjoint(old.s), old.s)
        fit = A.ridge(data.y - A.forward(target), data.weight, hint, _CG_TOLERANCE)
        return Ridge(target + fit.x, fit.residual)

    def cost(x: Array) -> Array:
        value = energy(data.y - A.forward(x)) + data.weight * energy(x - target)
        return jnp.nan_to_num(value, nan=jnp.inf)

    def gauss_newton(x: Array, _: None) -> tuple[Array, None]:
        J, strides = Linearised(A, x), jnp.asarray(_STRIDES, x.dtype)
        misfit = data.y - J.value - J.forward(target - x)
        hint = Ridge(x - target, data.y - J.value)
        move = target + J.ridge(misfit, data.weight, hint, _CG_TOLERANCE).x - x
        costs = jax.lax.stop_gradient(jax.lax.map(lambda s: cost(x + s * move), strides))
        is_good = costs <= (1 + 1e-3) * jnp.min(costs)
        return x + strides[jnp.argmax(is_good)] * move, None

    x, _ = jax.lax.scan(gauss_newton, old.x, length=_GAUSS_NEWTON_STEPS)
    return Ridge(x, data.y - A.forward(x))
