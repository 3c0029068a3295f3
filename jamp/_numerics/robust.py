"""A variance that outliers do not sway."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import chi2

from jamp._numerics.arrays import abs2, ratio
from jamp._numerics.types import Scalar

_MIDDLE = (0.3, 0.7)


def robust_power(values: Array, counted: Array) -> Scalar:
    """The variance of Gaussian values, from those of middling size. The median alone would put its
    whole gradient on one."""
    squares = jnp.sort(jnp.where(counted, abs2(values), jnp.inf).ravel())
    count, (low, high) = jnp.sum(counted, dtype=squares.dtype), _MIDDLE
    ranks = jnp.arange(squares.size, dtype=squares.dtype)
    weights = jnp.maximum(jnp.minimum(ranks + 1, high * count) - jnp.maximum(ranks, low * count), 0)
    parts = 1 + jnp.iscomplexobj(values)
    usual = float(np.mean(chi2(parts).ppf(np.linspace(low, high)))) / parts
    middling = jnp.sum(weights * jnp.where(weights > 0, squares, 0))
    return ratio(middling, usual * jnp.sum(weights), jnp.inf)
