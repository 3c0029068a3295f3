"""Whether the entries of x disturb each other as message passing assumes: all alike, and little."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, ratio
from jamp._numerics.types import LikeX, Scalar

COHERENT = 0.5
"""A squared correlation at which two columns can pass for each other."""


def crosstalk(
    respond: Callable[[LikeX], LikeX], shape: Shape, dtype: DTypeLike, count: int = 32
) -> Scalar:
    """The largest squared leak of `count` entries into the others, or 0 if chance explains it.

    `respond` takes an x to a linear estimate of it from A x, with A's columns made alike. Under a
    random A the leaks are Gaussian, so that the largest of n has about 2 log(n) times their mean
    square. Coherent columns leak far more.
    """
    size = math.prod(shape)
    places = np.unique(np.linspace(0, size - 1, count).astype(int))
    points = jax.nn.one_hot(places, size, dtype=dtype)
    spread = jax.vmap(lambda x: abs2(respond(x.reshape(shape))).ravel())(points)
    own = spread[np.arange(len(places)), places]
    leaks = jax.lax.stop_gradient(jnp.where(points != 0, 0, ratio(spread, own[:, None])))
    gaussian = 3 * math.log(leaks.size) * jnp.mean(leaks)
    return jnp.where(jnp.max(leaks) < jnp.minimum(gaussian, COHERENT), 0, jnp.max(leaks))
