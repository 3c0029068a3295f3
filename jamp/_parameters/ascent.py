"""Learning parameters that have no update in closed form."""

from collections.abc import Callable, Collection
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jamp._numerics.arrays import from_real_parts, ratio, real_parts, safe_sqrt
from jamp._parameters.declaration import Parametric, Values

Model = TypeVar("Model", bound=Parametric)

_STRIDES = (0, 1 / 16, 1 / 4, 1, 4, 16, 64, 512)


def ascend(
    model: Model, names: Collection[str], evidence: Callable[[Model, bool], Array]
) -> Values:
    """Raise sum(evidence(model, for_gradient)) by a Fisher-scoring step and a search along it.

    The search strides far, because nothing says whether a parameter is a place or a scale.
    """
    start, unravel = ravel_pytree({name: real_parts(getattr(model, name)) for name in names})

    def values_at(point: Array) -> Values:
        return jax.tree.map(from_real_parts, unravel(point))

    def at(point: Array, for_gradient: bool) -> Array:
        moved = model.with_values(values_at(point))
        return jnp.where(moved.is_valid(), evidence(moved, for_gradient).ravel(), -jnp.inf)

    slopes = jax.jacfwd(at)(start, True)
    sizes = safe_sqrt(jnp.sum(slopes**2, axis=0))
    slopes = ratio(slopes, sizes[None])
    information = jnp.einsum("ni,nj->ij", slopes, slopes, precision="highest")
    information += 1e-3 * jnp.eye(len(start), dtype=start.dtype)
    step = ratio(jnp.linalg.solve(information, jnp.sum(slopes, axis=0)), sizes)
    step /= jnp.maximum(1, 2 * jnp.max(ratio(jnp.abs(step), jnp.abs(start))))

    strides = jnp.asarray(np.array(_STRIDES), start.dtype)
    tried = jax.lax.stop_gradient(jax.lax.map(lambda s: at(start + s * step, False), strides))
    gains = jnp.sum(tried - tried[:1], axis=1)
    # Near the top, rounding decides the gains; the plain step then keeps its derivative.
    gains = jnp.where(
        jnp.isfinite(gains), gains + 0.01 * (strides == 1).astype(gains.dtype), -jnp.inf
    )
    return values_at(start + strides[jnp.argmax(gains)] * step)
