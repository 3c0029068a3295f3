"""Losses for `fit`. Each is a function of the model, a batch and a key."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jamp._engine import at_step
from jamp._numerics.arrays import energy, magnitude, ratio, resolution
from jamp._numerics.batching import constant
from jamp._numerics.types import Scalar
from jamp.denoisers import Denoiser
from jamp.learn._denoising import unpack_batch
from jamp.learn._leaves import unwrap
from jamp.learn._stein import training_risk
from jamp.learn._unfolded import LDAMP


def log_error(model: Callable[[Array], Array], batch: PyTree, key: Array | None = None) -> Scalar:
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


def layer_sure(model: LDAMP, batch: PyTree, key: Array) -> Scalar:
    """For an `LDAMP` and a batch of measurements alone: the mean over its layers of `sure` on each
    denoiser's input, over that input's variance.

    The inputs count as constants, since a layer that could shape them would learn to fool SURE.
    """
    if not isinstance(model, LDAMP):
        raise TypeError(
            f"layer_sure needs learn.LDAMP, not {type(model).__name__}: with a trained matrix, "
            "the errors are not Gaussian noise of a known variance"
        )
    (ys,), model = unpack_batch(batch, ("ys",), "layer_sure"), unwrap(model)
    inputs = jax.vmap(lambda y: constant(model).solve(y, save=("r", "r_var")).history)(ys)

    def of_layer(layer: Array) -> Array:
        def of_example(r: Array, r_var: Array, key: Array) -> Array:
            var = 1 / jnp.mean(1 / r_var)
            return training_risk(cast(Denoiser, at_step(model.denoiser, layer)), r, var, key) / var

        keys = jax.random.split(jax.random.fold_in(key, layer), len(ys))
        return jnp.mean(
            jax.vmap(of_example)(inputs["r"][:, layer], inputs["r_var"][:, layer], keys)
        )

    return jnp.mean(jax.lax.map(of_layer, jnp.arange(model.layers)))
