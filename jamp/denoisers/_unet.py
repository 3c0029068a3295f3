"""The network behind `pretrained`."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import convolve

_WIDTHS = (64, 96, 128)  # at a half, a quarter and an eighth of the image's size
_BLOCKS = 2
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


def _local_mean(image: Array) -> Array:
    for _ in range(2):
        padded = jnp.pad(image, ((_WINDOW // 2,) * 2, (0, 0)), "symmetric")
        image = jnp.asarray(sum(padded[k : k + len(image)] for k in range(_WINDOW))).T / _WINDOW
    return image


class UNet(eqx.Module):
    """The noise in a grey image whose noise has variance 1, and whose sides are multiples of 8."""

    head: _Layer
    encoders: list[_Stage]
    downs: list[_Layer]
    ups: list[_Layer]
    decoders: list[_Stage]
    tail: _Layer

    def __init__(self, key: Array) -> None:
        keys = iter(jax.random.split(key, 16))
        pairs = list(itertools.pairwise(_WIDTHS))
        self.head = _Layer(next(keys), 4, _WIDTHS[0], 3)
        self.encoders = [_Stage(next(keys), width) for width in _WIDTHS]
        self.downs = [_Layer(next(keys), 4 * fine, coarse, 1) for fine, coarse in pairs]
        self.ups = [_Layer(next(keys), coarse, 4 * fine, 1, 0.3) for fine, coarse in pairs]
        self.decoders = [_Stage(next(keys), fine) for fine, _ in pairs]
        self.tail = _Layer(next(keys), _WIDTHS[0], 4, 3, 0)

    def __call__(self, image: Array) -> Array:
        x = self.encoders[0](self.head(_folded((image - _local_mean(image))[..., None])))
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(down(_folded(x)))
        for up, decoder in zip(self.ups[::-1], self.decoders[::-1], strict=True):
            x = decoder(_unfolded(up(x)) + skips.pop())
        return _unfolded(self.tail(x))[..., 0]
