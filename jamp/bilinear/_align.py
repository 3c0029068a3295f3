"""The basis in which a variance for each entry describes two Gaussian factors best.

A matrix can move between them without changing their product, and steps alone hardly move it. On
the principal axes, a strong component no longer slows the weak ones, and spare ones fade.
Luttinen and Ilin, Transformations in variational Bayesian factor analysis to speed up learning,
2010.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, matmul, resolution, safe_sqrt, times
from jamp._numerics.batching import constant
from jamp.bilinear._state import Factor

_SEED = 1e-3
_DORMANT = 0.3  # the least variance of a component, over that of its noise; so that it can return


def aligned(left: Factor, right: Factor, active: Array) -> tuple[Factor, Factor]:
    """With white columns on the left, and on the right uncorrelated rows of falling power."""
    (a, a_var), (b, b_var) = constant((left[:2], right[:2]))
    idle = jnp.diag(1 - active).astype(a.dtype)
    white = (matmul(a.conj().T, a) + jnp.diag(jnp.sum(a_var, 0)).astype(a.dtype)) / len(a)
    root = jnp.linalg.cholesky(white + idle + 1e-6 * jnp.eye(len(idle), dtype=a.dtype), upper=True)
    spread = jnp.hstack([matmul(root, b), times(safe_sqrt(jnp.sum(b_var, 1))[None], root)])
    axes = jnp.linalg.eigh(matmul(spread, spread.conj().T) - idle)[1][:, ::-1]
    into, back = matmul(axes.conj().T, root), jax.scipy.linalg.solve_triangular(root, axes)

    left = left._replace(
        mean=matmul(left.mean, back),
        var=matmul(left.var, abs2(back)),
        mean_bar=matmul(left.mean_bar, back),
    )
    mean, var = matmul(into, right.mean), matmul(abs2(into), right.var)
    floor = jnp.maximum(_DORMANT * jnp.median(right.r_var[0]), resolution(var.dtype))
    powers = jnp.maximum(jnp.mean(abs2(mean) + var, 1, keepdims=True), floor)
    return left, Factor(mean, var, matmul(into, right.mean_bar), right.r_var, {"var": powers})


def reseeded(left: Array, active: Array) -> Array:
    """With a trace of each component that has faded, from which it can grow again."""
    faded = active * jnp.exp(-jnp.mean(abs2(constant(left)), 0) / _SEED**2 / 10)
    return left + times(
        _SEED * faded[None], jax.random.normal(jax.random.key(1), left.shape, left.dtype)
    )


def singular_values(left: Array, right: Array) -> Array:
    """Of left @ right, without forming it."""
    first, second = (jnp.linalg.qr(constant(v), mode="r") for v in (left, right.T))
    return jnp.linalg.svd(matmul(first, second.T), compute_uv=False)
