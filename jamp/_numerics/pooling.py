"""Noisy estimates of several sizes that may all be one."""

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import ratio, safe_sqrt, total, totals

_MOST_SHRINKAGE = 3.0  # standard errors


def pooled_ratios(sizes: Array, precisions: Array) -> Array:
    """Each size over the usual one, drawn towards 1 as far as the `precisions` of their logarithms
    leave it open. A size of 0 is unknown.

    DerSimonian and Laird, Meta-analysis in clinical trials, 1986.
    """
    logs, precisions = jnp.log(jnp.where(sizes > 0, sizes, 1)), jnp.where(sizes > 0, precisions, 0)

    def about_mean(weights: Array) -> Array:
        return jnp.where(precisions > 0, logs - ratio(total(weights * logs), total(weights)), 0)

    terms = precisions * about_mean(precisions) ** 2, jnp.sign(precisions), precisions**2
    scatter, count, squares, whole = totals(*terms, precisions)
    between = ratio(jnp.maximum(scatter - count + 1, 0), whole - ratio(squares, whole))
    shares = 1 / (1 + between * precisions)
    own = about_mean(precisions * shares)
    limit = ratio(jnp.full_like(own, _MOST_SHRINKAGE), safe_sqrt(precisions))
    return jnp.exp(own - jnp.clip(shares * own, -limit, limit))
