"""Quadrature for functions with features at several scales."""

import jax.numpy as jnp
import numpy as np
from jax import Array

_REACH = np.linspace(-6.5, 6.5, 27)  # panel edges, in standard deviations
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def multiscale_rule(centres: Array, deviations: Array) -> tuple[Array, Array]:
    """Nodes and weights on the real line that resolve a bell at each centre and deviation.

    Every bell cuts the line into panels of its own width, so a wide one is also sampled finely
    where a narrow one takes over from it.
    """
    reach, points, weights = (
        jnp.asarray(v, centres.dtype)[None] for v in (_REACH, _POINTS, _WEIGHTS)
    )
    edges = jnp.sort((centres[:, None] + deviations[:, None] * reach).ravel())
    left, half_width = edges[:-1, None], jnp.diff(edges)[:, None] / 2
    return (left + half_width * (1 + points)).ravel(), (half_width * weights).ravel()
