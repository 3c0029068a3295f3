"""What denoisers of images share."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, magnitude, resolution
from jamp._numerics.types import Count, LikeX, VarOfX
from jamp.denoisers._base import Denoiser, compiled, observation


def one_level(r: Array, var: Array) -> tuple[Array, Array]:
    """r as a floating array, and one variance for it that rounding does not drown."""
    r, var = observation(r, var)
    least = resolution(r.dtype) * jax.lax.stop_gradient(magnitude(r)) ** 2
    return r, jnp.maximum(jnp.mean(var), jnp.maximum(least, jnp.finfo(r.dtype).tiny ** 0.75))


def spread(r: Array) -> Array:
    return jnp.mean(abs2(r - jnp.mean(r)))


class ImageDenoiser(Denoiser):
    """Of real images of shape (H, W), or (H, W, channels) if it `couples_columns`.

    Any other last axis holds separate images, and a complex image is two real ones.
    """

    is_for_images: ClassVar[bool] = True

    @abc.abstractmethod
    def _denoise(self, image: Array) -> Array:
        """For noise of variance 1."""

    def _centre(self, mean: Array, deviation: Array) -> Array:
        """What is taken off the image first."""
        return mean

    @compiled
    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        r, rank = observation(r, 0.0)[0], 2 + self.couples_columns
        if r.ndim == rank + 1:
            return jax.vmap(self, -1, -1)(*observation(r, var))
        if r.ndim != rank:
            raise ValueError(
                f"{type(self).__name__} takes an image of {rank} axes, not shape {r.shape}. Give x "
                "its shape through the operator, as with operators.Dense(matrix, shape)"
            )
        if jnp.iscomplexobj(r):
            return jax.lax.complex(*jax.vmap(self, (0, None))(jnp.stack([r.real, r.imag]), var / 2))
        r, var = one_level(r, var)
        deviation = jnp.sqrt(var)
        centre = self._centre(jnp.mean(r), deviation)
        return centre + deviation * self._denoise((r - centre) / deviation)

    def in_turn(self, r: LikeX, var: VarOfX, turn: Count) -> LikeX:
        return flipped(self(flipped(r, turn), var), turn) if r.ndim > 1 else self(r, var)


def require_channels(denoiser: Denoiser, image: Array, channels: int) -> None:
    if image.ndim < 2 or jnp.atleast_3d(image).shape[2:] != (channels,):
        raise ValueError(
            f"this {type(denoiser).__name__} takes images of shape (H, W, {channels}), with the "
            f"channels last; not {image.shape}"
        )


def flipped(image: Array, turn: Array | int) -> Array:
    """One of four mirror images. Each undoes itself."""
    image = jnp.where(turn % 2 == 1, image[::-1], image)
    return jnp.where((turn + 1) % 4 >= 2, image[:, ::-1], image)


def padded_to(image: Array, multiple: int) -> Array:
    """Mirrored at the far ends, up to sides that are a `multiple`."""
    sides = [(0, -size % multiple) for size in image.shape[:2]]
    return jnp.pad(image, sides + [(0, 0)] * (image.ndim - 2), "symmetric")


def window_sums(x: Array, size: int) -> Array:
    """Over each `size` by `size` window that fits, in the last two axes."""
    for _ in range(2):
        count = x.shape[-2] - size + 1
        rows = (jax.lax.slice_in_dim(x, k, k + count, axis=-2) for k in range(size))
        x = jnp.swapaxes(sum(rows, jnp.zeros((), x.dtype)), -1, -2)
    return x
