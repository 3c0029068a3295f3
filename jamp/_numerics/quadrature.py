"""Quadrature for functions with features at several scales."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

REACH = 6.5
"""Standard deviations beyond which a bell is left out."""

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def bell_edges(centres: ArrayLike, deviations: Array, width: float, outward: bool = False) -> Array:
    """Edges of panels across each bell, `width` deviations apart; or across its upper half.

    Joined, they sample a wide bell finely where a narrow one takes over from it.
    """
    places = np.arange(0 if outward else -REACH, REACH + width / 2, width)
    centres, deviations = (v.reshape(-1, 1) for v in jnp.broadcast_arrays(centres, deviations))
    return (centres + deviations * jnp.asarray(places, deviations.dtype)[None]).ravel()


def panel_rule(*edges: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights between all of `edges`, in any order."""
    joined = jnp.sort(jnp.concatenate(edges))
    points, weights = (jnp.asarray(v, joined.dtype)[:, None] for v in (_POINTS, _WEIGHTS))
    left, half_width = joined[None, :-1], jnp.diff(joined)[None] / 2
    return (left + half_width * (1 + points)).ravel(), (half_width * weights).ravel()
