"""An unknown sign or phase, given evidence of strength k for one direction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import i0e, i1e

_SERIES = (1073 / 1024, 13 / 32, 25 / 128, 1 / 8, 1 / 8, 1 / 2, 0)  # of 1 - I1/I0 in 1/k


class Alignment(NamedTuple):
    """For u = +-1 or a unit complex number, uniform beforehand and then weighted by exp(k Re u)."""

    log_scaled: Array  # log E exp(k Re u) - k, before weighting
    per_strength: Array  # E[u] / k, which is smooth at k = 0
    doubt: Array  # 1 - E[u]


def alignment(k: Array, is_complex: bool) -> Alignment:
    small = k < jnp.finfo(k.dtype).eps ** 0.25
    safe = jnp.where(small, 1, k)
    if not is_complex:
        per_strength = jnp.where(small, 1 - k * k / 3, jnp.tanh(safe) / safe)
        return Alignment(
            jnp.log((1 + jnp.exp(-2 * k)) / 2), per_strength, 2 * jax.nn.sigmoid(-2 * k)
        )
    limit = 20 if k.dtype == jnp.float32 else 300
    near, far = jnp.minimum(safe, limit), jnp.maximum(k, limit)
    doubt = jnp.polyval(jnp.asarray(_SERIES, k.dtype), 1 / far)
    mean = jnp.where(k >= limit, 1 - doubt, i1e(near) / i0e(near))
    per_strength = jnp.where(small, 1 / 2 - k * k / 16, mean / safe)
    return Alignment(
        jnp.log(i0e(k)), per_strength, jnp.where(k >= limit, doubt, 1 - k * per_strength)
    )
