"""Denoisers written for NumPy or flax."""

from collections.abc import Callable
from typing import ClassVar, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import PyTree

from jamp._numerics.types import LikeX, Numbers, VarOfX
from jamp.denoisers._base import Adapter, checked_estimate, observation


class NumPy(Adapter):
    """`fn(r, var) -> x` on NumPy arrays, through a callback to the host; var is one number.

    It runs under `jit`, and under `vmap` one lane after another. It has no derivative. With
    `channels`, it gets all columns of y at once, as a last axis.

    >>> NumPy(lambda r, var: np.clip(r, 0, None))(jnp.array([-1.0, 2.0]), 1.0).tolist()
    [0.0, 2.0]
    """

    is_for_images: ClassVar[bool] = True

    fn: Callable[[np.ndarray, float], npt.ArrayLike] = eqx.field(static=True)

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        r, var = observation(r, var)

        def on_host(r: Numbers, var: Numbers) -> np.ndarray:
            return np.asarray(self.fn(np.array(r), float(var)), r.dtype)

        like = jax.ShapeDtypeStruct(r.shape, r.dtype)
        return jax.pure_callback(on_host, like, r, jnp.mean(var), vmap_method="sequential")


class _FlaxModule(Protocol):
    """A linen module, or the graph definition of an nnx one. The core never imports flax."""

    @property
    def apply(self) -> Callable[..., PyTree]: ...


class Flax(Adapter):
    """x = `module.apply(params, r, var)`, for a flax.linen module and its variables.

    An nnx model comes as `Flax(*nnx.split(model))`. A module whose call takes r alone needs
    `blind=True`. `channels` is as in `NumPy`. Gradients and `learn.fit` reach `params`.
    """

    is_for_images: ClassVar[bool] = True

    module: _FlaxModule = eqx.field(static=True)
    params: PyTree
    blind: bool = eqx.field(default=False, static=True, kw_only=True)

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        r, var = observation(r, var)
        inputs = (r,) if self.blind else (r, jnp.mean(var))
        if hasattr(self.module, "init"):
            return checked_estimate(self.module.apply(self.params, *inputs), r)
        return checked_estimate(self.module.apply(self.params)(*inputs)[0], r)
