"""GAMP for a matrix whose rows and columns have means, which move all measurements together.

Vila, Schniter, Rangan, Krzakala and Zdeborova, Adaptive damping and mean removal for the
generalized approximate message passing algorithm, 2015, add two variables for them. Here those two
are solved for exactly.
"""

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import times
from jamp._numerics.types import LikeZ, RealLikeX, RealLikeZ
from jamp.operators._properties import Split, combine, coordinates


def fit_means(
    means: Split, p: LikeZ, s: LikeZ, s_var: RealLikeZ, old_s: LikeZ, x_var: RealLikeX
) -> tuple[LikeZ, LikeZ, RealLikeX]:
    """p and s once the means are fitted to y, and the precision that they add to each entry of r.

    Their two coordinates right^H x have covariance C, and y has the information G about them. They
    get an Onsager term of their own, and then a Newton step.
    """
    left, right = means
    C, G = _gram(right, x_var), _gram(left, jnp.maximum(s_var, 0))
    (a, b), (c, d) = jnp.eye(2, dtype=s.dtype) + _product(C, G)
    inverse = jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
    step = _product(_product(inverse, C), coordinates(left, s - old_s)[:, None])
    shift = step[0, 0] * left[0] + step[1, 0] * left[1]

    # This matters for a column that is nearly all mean, such as an intercept.
    def per_entry(precision: Array) -> RealLikeX:
        return combine(_pairs(right).conj(), precision.ravel()).real

    seen, most = per_entry(_product(G, inverse)), per_entry(G)
    added = jnp.minimum(seen / jnp.maximum(1 - x_var * seen, 1e-6), most)
    return p + shift, s - times(s_var, shift), jnp.maximum(added, 0)


def _pairs(vectors: Array) -> Array:
    return (vectors.conj()[:, None] * vectors[None]).reshape(-1, *vectors.shape[1:])


def _gram(vectors: Array, weights: Array) -> Array:
    return coordinates(_pairs(vectors).conj(), weights.astype(vectors.dtype)).reshape(2, 2)


def _product(a: Array, b: Array) -> Array:
    """a @ b for an inner size of two, written out so that it fuses with its neighbours."""
    return a[:, :1] * b[:1] + a[:, 1:] * b[1:]
