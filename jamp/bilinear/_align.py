"""Rotation of two Gaussian factors onto their principal axes, which speeds up BiG-AMP.

A T and T^-1 B have the same product for any T, and steps alone hardly change it. On the principal
axes a variance for each entry describes the factors best, a strong component no longer slows the
weak ones, and spare ones fade.
Luttinen and Ilin, Transformations in variational Bayesian factor analysis to speed up learning,
2010.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, matmul, resolution, safe_sqrt, times
from jamp._numerics.batching import constant
from jamp.bilinear._state import Factor

_SEED_SIZE = 1e-3
_LEAST_VAR = 0.3  # of a component's prior, over its r_var; so that one that has faded can return


def aligned(left: Factor, right: Factor, active: Array) -> tuple[Factor, Factor]:
    """The same product, with white columns on the left and uncorrelated rows of falling power on
    the right."""
    (a, a_var), (b, b_var) = constant((left[:2], right[:2]))
    inactive = jnp.diag(1 - active).astype(a.dtype)
    gram = (matmul(a.conj().T, a) + jnp.diag(jnp.sum(a_var, 0)).astype(a.dtype)) / len(a)
    root = jnp.linalg.cholesky(
        gram + inactive + 1e-6 * jnp.eye(len(inactive), dtype=a.dtype), upper=True
    )
    right_root = jnp.hstack([matmul(root, b), times(safe_sqrt(jnp.sum(b_var, 1))[None], root)])
    axes = jnp.linalg.eigh(matmul(right_root, right_root.conj().T) - inactive)[1][:, ::-1]
    inverse, rotation = matmul(axes.conj().T, root), jax.scipy.linalg.solve_triangular(root, axes)

    left = left._replace(
        mean=matmul(left.mean, rotation),
        var=matmul(left.var, abs2(rotation)),
        mean_bar=matmul(left.mean_bar, rotation),
    )
    mean, var = matmul(inverse, right.mean), matmul(abs2(inverse), right.var)
    floor = jnp.maximum(_LEAST_VAR * jnp.median(right.r_var[0]), resolution(var.dtype))
    powers = jnp.maximum(jnp.mean(abs2(mean) + var, 1, keepdims=True), floor)
    return left, Factor(mean, var, matmul(inverse, right.mean_bar), right.r_var, {"var": powers})


def reseeded(left: Array, active: Array) -> Array:
    """`left`, plus a little noise in each component that has faded, from which it can regrow."""
    faded = active * jnp.exp(-jnp.mean(abs2(constant(left)), 0) / _SEED_SIZE**2 / 10)
    return left + times(
        _SEED_SIZE * faded[None], jax.random.normal(jax.random.key(1), left.shape, left.dtype)
    )


def singular_values(left: Array, right: Array) -> Array:
    """The singular values of left @ right, without forming it."""
    first, second = (jnp.linalg.qr(constant(v), mode="r") for v in (left, right.T))
    return jnp.linalg.svd(matmul(first, second.T), compute_uv=False)
