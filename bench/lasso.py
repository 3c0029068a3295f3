"""The l1 peer, given the best weight that hindsight can choose."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jamp.operators import Operator


@jax.jit
def fista(A: Operator, y: jax.Array, weight: float, norm2: float, steps: int) -> jax.Array:
    """Minimise |y - A x|^2 / 2 + weight |x|_1, where `norm2` bounds the squared norm of A."""

    def step(k: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, ahead = state
        r = ahead + A.adjoint(y - A.forward(ahead)) / norm2
        new = r * jnp.maximum(1 - weight / norm2 / jnp.abs(r), 0)
        return new, new + k / (k + 3) * (new - x)

    zeros = jnp.zeros(A.input_shape, y.dtype)
    return jax.lax.fori_loop(0, steps, step, (zeros, zeros))[0]


def best_lasso(
    A: Operator, y: np.ndarray, error: Callable[[np.ndarray], float], norm2: float = 1.0
) -> np.ndarray:
    weights = float(jnp.abs(A.H @ y).max()) * np.geomspace(1e-4, 0.5, 25)
    return min((np.asarray(fista(A, y, weight, norm2, 300)) for weight in weights), key=error)
