"""A U-Net to train, and the network behind `pretrained`."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, times
from jamp._numerics.convert import as_count, as_key, as_shape
from jamp._numerics.convolution import convolve
from jamp._numerics.types import Count, LikeX, VarOfX
from jamp.denoisers._image import ImageDenoiser, padded_to, require_channels, window_sums

_BLOCKS = 2
_PATCH, _MOST_REMOVED = 7, 1.5
_WINDOW = 15  # of the local mean that the network does not see


class _Layer(eqx.Module):
    """A convolution of an image whose channels come last. Its kernel is stored as a matrix."""

    weight: Array
    bias: Array
    size: int = eqx.field(static=True)

    def __init__(self, key: Array, inputs: int, outputs: int, size: int, gain: float = 1) -> None:
        fan = size * size * inputs
        self.weight = gain / fan**0.5 * jax.random.normal(key, (fan, outputs), jnp.float32)
        self.bias, self.size = jnp.zeros(outputs, jnp.float32), size

    def __call__(self, x: Array) -> Array:
        kernel = self.weight.reshape(self.size, self.size, x.shape[-1], -1)
        return convolve(x, kernel) + self.bias.astype(x.dtype)[None, None]


class _Stage(eqx.Module):
    """Residual blocks."""

    blocks: list[tuple[_Layer, _Layer]]

    def __init__(self, key: Array, width: int) -> None:
        self.blocks = [
            (_Layer(first, width, width, 3), _Layer(second, width, width, 3, 0.1))
            for first, second in jax.random.split(key, (_BLOCKS, 2))
        ]

    def __call__(self, x: Array) -> Array:
        for first, second in self.blocks:
            x += second(jax.nn.silu(first(x)))
        return x


def _folded(x: Array) -> Array:
    """Each 2 by 2 patch as one pixel."""
    h, w, _ = x.shape
    return x.reshape(h // 2, 2, w // 2, 2, -1).swapaxes(1, 2).reshape(h // 2, w // 2, -1)


def _unfolded(x: Array) -> Array:
    h, w, _ = x.shape
    return x.reshape(h, w, 2, 2, -1).swapaxes(1, 2).reshape(2 * h, 2 * w, -1)


def _local_mean(image: Array, side: int = _WINDOW) -> Array:
    planes = jnp.pad(jnp.moveaxis(image, -1, 0), [(0, 0)] + [(side // 2,) * 2] * 2, "symmetric")
    return jnp.moveaxis(window_sums(planes, side), 0, -1) / side**2


class NoiseFinder(eqx.Module):
    """The noise in an image whose noise has variance 1."""

    head: _Layer
    encoders: list[_Stage]
    downs: list[_Layer]
    ups: list[_Layer]
    decoders: list[_Stage]
    tail: _Layer

    def __init__(self, key: Array, widths: Sequence[int], channels: int = 1) -> None:
        keys = iter(jax.random.split(key, 4 * len(widths)))
        pairs = list(itertools.pairwise(widths))
        self.head = _Layer(next(keys), 4 * channels, widths[0], 3)
        self.encoders = [_Stage(next(keys), width) for width in widths]
        self.downs = [_Layer(next(keys), 4 * fine, coarse, 1) for fine, coarse in pairs]
        self.ups = [_Layer(next(keys), coarse, 4 * fine, 1, 0.3) for fine, coarse in pairs]
        self.decoders = [_Stage(next(keys), fine) for fine, _ in pairs]
        self.tail = _Layer(next(keys), widths[0], 4 * channels, 3, 0)

    def __call__(self, image: Array) -> Array:
        x = padded_to(jnp.atleast_3d(image), 2 ** len(self.encoders))
        x = self.encoders[0](self.head(_folded(x - _local_mean(x))))
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(down(_folded(x)))
        for up, decoder in zip(self.ups[::-1], self.decoders[::-1], strict=True):
            x = decoder(_unfolded(up(x)) + skips.pop())
        return _unfolded(self.tail(x))[: image.shape[0], : image.shape[1]].reshape(image.shape)


class UNet(ImageDenoiser):
    """A residual U-Net for `learn.fit`, in any units. Untrained, it returns its input.

    `widths` counts its features at a half of the image's size, a quarter, and so on. With more than
    one of `channels`, it takes them together, along a last axis.
    Ronneberger, Fischer and Brox, U-Net: convolutional networks for biomedical image
    segmentation, 2015.

    >>> UNet(jax.random.key(0))(jnp.eye(3), 1.0).round(2)[1].tolist()
    [0.0, 1.0, 0.0]
    """

    network: NoiseFinder
    channels: int = eqx.field(static=True)

    def __init__(self, key: Array, widths: Sequence[int] = (32, 48), *, channels: int = 1) -> None:
        self.channels = as_count(channels, "channels")
        if not (widths := as_shape(widths, "widths")):
            raise ValueError("widths must hold at least one number")
        self.network = NoiseFinder(as_key(key), widths, self.channels)

    @property
    def couples_columns(self) -> bool:  # type: ignore[override]
        return self.channels > 1

    def _denoise(self, image: Array) -> Array:
        require_channels(self, image, self.channels)
        return image - self.network(image)

    def in_turn(self, r: LikeX, var: VarOfX, turn: Count) -> LikeX:
        """A run takes it far from the noise that it was trained for. There it must not take more
        from a patch than the noise holds."""
        removed = r - super().in_turn(r, var, turn)
        power = _local_mean(jnp.atleast_3d(abs2(removed)), _PATCH).reshape(r.shape)
        return r - times(1 / jnp.maximum(power / (_MOST_REMOVED * jnp.mean(var)), 1), removed)
