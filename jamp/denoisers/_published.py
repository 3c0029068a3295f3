"""Published networks, which load their authors' checkpoints."""

import os
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.convolution import convolve
from jamp._parameters import POSITIVE
from jamp.denoisers._checkpoints import read_checkpoint
from jamp.denoisers._image import ImageDenoiser, padded_to, spread, window_sums

_GREY = 0.45  # the mean of the images that they were trained on, which lie in [0, 1]
_CONTRAST = 0.22  # and about their standard deviation
_MARGIN = 0.1  # by which noise takes a mean of 5 by 5 pixels out of that range
_LOUDEST = 50 / 255  # the most noise that DRUNet was trained for


def _kernel(tensor: np.ndarray) -> Array:
    """From PyTorch's layout, with the outputs first."""
    return jnp.asarray(tensor.transpose(2, 3, 1, 0), jnp.float32)


def _within_range(x: Array) -> Array:
    """Shrunk and moved as little as brings its shades into about [0, 1]. DnCNN takes any others
    for noise, and faint noise scaled up to the size that it knows leaves most of them outside."""
    planes = jnp.pad(jnp.moveaxis(x, -1, 0), [(0, 0), (2, 2), (2, 2)], "symmetric")
    shades = window_sums(planes, 5) / 25
    low, high = jnp.min(shades), jnp.max(shades)
    shrink = 1 / jnp.maximum((high - low) / (1 + 2 * _MARGIN), 1)
    return shrink * x + jnp.clip(0, -_MARGIN - shrink * low, 1 + _MARGIN - shrink * high)


class DnCNN(ImageDenoiser):
    """A chain of convolutions that finds noise of one size, `trained_var`, in images in [0, 1].

    Any other noise is scaled towards that size. `source` is a safetensors or PyTorch file; or with
    `filename`, a folder or a repository of the Hugging Face hub. It takes KAIR's and deepinv's
    files, grey or colour. Zhang, Zuo, Chen, Meng and Zhang, Beyond a Gaussian denoiser, 2017.
    """

    kernels: list[Array]
    biases: list[Array]
    trained_var: Array
    predicts_noise: bool = eqx.field(static=True)

    def __init__(
        self,
        source: str | os.PathLike[str],
        filename: str | None = None,
        *,
        trained_var: float = (25 / 255) ** 2,
    ) -> None:
        tensors = read_checkpoint(source, filename)
        self.predicts_noise = "in_conv.weight" not in tensors  # deepinv's adds its output
        pattern = r"model\.(\d+)\.weight" if self.predicts_noise else r"conv_list\.(\d+)\.weight"
        found = sorted((int(m[1]), m[0]) for name in tensors if (m := re.fullmatch(pattern, name)))
        names = [name.removesuffix(".weight") for _, name in found]
        names = names if self.predicts_noise else ["in_conv", *names, "out_conv"]
        expected = {f"{name}.{part}" for name in names for part in ("weight", "bias")}
        if odd := sorted(expected ^ tensors.keys()) or not names:
            raise ValueError(f"{source} is not a DnCNN without batch normalisation: see {odd}")
        self.kernels = [_kernel(tensors[f"{name}.weight"]) for name in names]
        self.biases = [jnp.asarray(tensors[f"{name}.bias"], jnp.float32) for name in names]
        self.trained_var = jnp.asarray(POSITIVE.checked(trained_var, "DnCNN's trained_var"))

    @property
    def couples_columns(self) -> bool:  # type: ignore[override]
        return self.kernels[0].shape[2] > 1

    def _centre(self, mean: Array, deviation: Array) -> Array:
        """Nothing, as long as the scaled image has a brightness that the network knows."""
        white = deviation * jax.lax.rsqrt(self.trained_var).astype(mean.dtype)
        return mean - jnp.clip(mean, 0.1 * white, 0.8 * white)

    def _denoise(self, image: Array) -> Array:
        deviation = jnp.sqrt(self.trained_var).astype(image.dtype)
        x = _within_range(deviation * jnp.atleast_3d(image))
        for index, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = convolve(jax.nn.relu(x) if index else x, kernel) + bias.astype(x.dtype)[None, None]
        return image + (-1 if self.predicts_noise else 1) * x.reshape(image.shape) / deviation


class DRUNet(ImageDenoiser):
    """A residual U-Net without biases that is told the noise level; grey or colour.

    `source` and `filename` are as in `DnCNN`; by default, deepinv's grey weights. Images are
    brought to the brightness and contrast of those it was trained on.
    Zhang, Li, Zuo, Zhang, Van Gool and Timofte, Plug-and-play image
    restoration with deep denoiser prior, 2022.
    """

    kernels: dict[str, Array]
    blocks: int = eqx.field(static=True)

    def __init__(
        self,
        source: str | os.PathLike[str] = "deepinv/drunet",
        filename: str | None = None,
    ) -> None:
        if source == "deepinv/drunet":
            filename = filename or "drunet_deepinv_gray_finetune_26k.pth"
        tensors = read_checkpoint(source, filename)
        self.blocks = sum(name.startswith("m_body.") for name in tensors) // 2
        stages = [("m_body", 0)] + [
            (f"m_{way}{k}", int(way == "up")) for way in ("down", "up") for k in (1, 2, 3)
        ]
        names = ["m_head", "m_tail"]
        names += [f"m_down{k}.{self.blocks}" for k in (1, 2, 3)] + [f"m_up{k}.0" for k in (1, 2, 3)]
        names += [
            f"{stage}.{first + block}.res.{layer}"
            for stage, first in stages
            for block in range(self.blocks)
            for layer in (0, 2)
        ]
        if odd := sorted({f"{name}.weight" for name in names} ^ tensors.keys()):
            raise ValueError(f"{source} is not a DRUNet: see {odd[:3]}")
        self.kernels = {name: _kernel(tensors[f"{name}.weight"]) for name in names}

    @property
    def couples_columns(self) -> bool:  # type: ignore[override]
        return self.kernels["m_tail"].shape[3] > 1

    def network(self, image: Array, deviation: Array) -> Array:
        """The published function, of (H, W, channels) with sides that are multiples of 8."""
        kernels = self.kernels

        def stage(x: Array, name: str, first: int = 0) -> Array:
            for block in range(first, first + self.blocks):
                inner = jax.nn.relu(convolve(x, kernels[f"{name}.{block}.res.0"]))
                x += convolve(inner, kernels[f"{name}.{block}.res.2"])
            return x

        level = jnp.full_like(image[..., :1], deviation)
        skips = [convolve(jnp.concatenate([image, level], axis=-1), kernels["m_head"])]
        for k in (1, 2, 3):
            x = stage(skips[-1], f"m_down{k}")
            skips.append(convolve(x, kernels[f"m_down{k}.{self.blocks}"], stride=2))
        x = stage(skips[-1], "m_body")
        for k in (3, 2, 1):
            up = kernels[f"m_up{k}.0"].astype(x.dtype)  # transposed, so its inputs come last
            x = jnp.einsum("hwi,aboi->hawbo", x + skips.pop(), up, precision="highest")
            x = stage(x.reshape(2 * x.shape[0], 2 * x.shape[2], -1), f"m_up{k}", 1)
        return convolve(x + skips.pop(), kernels["m_tail"])

    def _denoise(self, image: Array) -> Array:
        deviation = _CONTRAST * jax.lax.rsqrt(
            jnp.maximum(spread(image) - 1, (_CONTRAST / _LOUDEST) ** 2)
        )
        x = self.network(padded_to(_GREY + deviation * jnp.atleast_3d(image), 8), deviation)
        return (x[: image.shape[0], : image.shape[1]].reshape(image.shape) - _GREY) / deviation
