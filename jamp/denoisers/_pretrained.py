"""The denoiser that comes with jamp."""

import functools
from importlib import resources

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp import _weights
from jamp._numerics.convert import replaced
from jamp._numerics.types import Count, LikeX, VarOfX
from jamp.denoisers._image import ImageDenoiser, flipped, spread
from jamp.denoisers._unet import NoiseFinder

WEIGHTS = resources.files("jamp.denoisers") / "unet.safetensors"
WIDTHS = (64, 96, 128)

_SHARPEST = 35.0  # an image's standard deviation over that of its noise
_LARGEST_NOISE = 6.0


class Pretrained(ImageDenoiser):
    """See `pretrained`."""

    network: NoiseFinder
    views: int = eqx.field(static=True)

    def _denoise(self, image: Array) -> Array:
        # Under fainter noise than it was trained for, the score of an image hardly changes.
        excess = jnp.sqrt(jnp.maximum(spread(image) / _SHARPEST**2, 1))

        def noise(turn: Count) -> Array:
            return flipped(self.network(flipped(image / excess, turn)), turn)

        found = jnp.mean(jax.lax.map(noise, jnp.arange(self.views)), axis=0)
        return image - jnp.clip(found, -_LARGEST_NOISE, _LARGEST_NOISE) / excess

    def in_turn(self, r: LikeX, var: VarOfX, turn: Count) -> LikeX:
        return ImageDenoiser.in_turn(replaced(self, views=1), r, var, turn)


@functools.cache
def _network() -> NoiseFinder:
    with jax.ensure_compile_time_eval(), resources.as_file(WEIGHTS) as path:
        arrays = {name: v.astype("float32") for name, v in _weights.read(path)[0].items()}
        shapes = eqx.filter_eval_shape(NoiseFinder, jax.random.key(0), WIDTHS)
        like = jax.tree.map(lambda v: jnp.zeros(v.shape, v.dtype), shapes)
        return _weights.restored(like, arrays, path)


def pretrained(*, views: int = 4) -> Pretrained:
    """A network for grey images in any units, with noise from none up to their whole range.

    It averages `views` mirror images, 1 to 4, each at the cost of one pass. docs/model-card.md has
    its data and scores.

    >>> pretrained()(jnp.full((16, 16), 7.0), 1e-4).round(1)[0, 0].tolist()
    7.0
    """
    if views not in range(1, 5):
        raise ValueError(f"views must be 1, 2, 3 or 4, not {views!r}")
    return Pretrained(_network(), int(views))
