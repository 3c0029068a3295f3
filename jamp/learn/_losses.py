"""Losses for `fit`. Each is a function of the model, a batch and a key."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, magnitude, ratio, resolution


def log_error(model: Any, batch: Any, key: Array | None = None) -> Array:
    """10 log10(sum |model(y) - x|^2 / sum |x|^2) over a batch `(ys, xs)`.

    The logarithm keeps gradients of one size while the error falls by decades.
    """
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise TypeError("each batch must be a pair (ys, xs); for one batch, pass [(ys, xs)]")
    ys, xs = map(jnp.asarray, batch)
    if ys.shape[:1] != xs.shape[:1] or not xs.ndim:
        raise ValueError(
            f"ys has shape {ys.shape} and xs has {xs.shape}, but the first axis of both must "
            "count the examples"
        )
    estimates = jax.vmap(model)(ys)
    if estimates.shape != xs.shape:
        raise ValueError(f"xs has shape {xs.shape}, but the model gives {estimates.shape}")
    with jax.numpy_dtype_promotion("standard"):
        errors = estimates - xs
    xs = xs.astype(errors.dtype)
    unit = magnitude(xs)
    unit = jnp.where(unit == 0, 1, unit).astype(xs.dtype)
    return 10 * jnp.log10(
        ratio(energy(errors / unit), energy(xs / unit), jnp.nan) + resolution(xs.dtype)
    )
