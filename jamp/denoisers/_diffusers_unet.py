"""The function that diffusers' `UNet2DModel` computes, from its configuration and tensors."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import matmul
from jamp._numerics.convolution import convolve

_OLD_NAMES = {
    ".query.": ".to_q.",
    ".key.": ".to_k.",
    ".value.": ".to_v.",
    ".proj_attn.": ".to_out.0.",
}
# The values that are implemented; diffusers' default comes first.
_CHOICES = {
    "_class_name": ("UNet2DModel",),
    "act_fn": ("silu", "swish"),
    "attn_norm_num_groups": (None,),
    "class_embed_type": (None,),
    "downsample_padding": (1, 0),
    "downsample_type": ("conv",),
    "mid_block_scale_factor": (1,),
    "mid_block_type": ("UNetMidBlock2D",),
    "num_class_embeds": (None,),
    "resnet_time_scale_shift": ("default",),
    "time_embedding_type": ("positional",),
    "upsample_type": ("conv",),
}
_UNUSED = {"dropout", "num_train_timesteps", "sample_size", "time_embedding_dim"}


def refuse(field: str, value: object, wanted: object) -> ValueError:
    return ValueError(f"the checkpoint's {field} is {value!r}, but Diffusion supports {wanted}")


class Layout(NamedTuple):
    """The fields of the configuration that matter, with diffusers' defaults."""

    add_attention: bool = True
    attention_head_dim: int | None = 8
    block_out_channels: tuple[int, ...] = (224, 448, 672, 896)
    center_input_sample: bool = False
    down_block_types: tuple[str, ...] = ("DownBlock2D", *["AttnDownBlock2D"] * 3)
    downsample_padding: int = 1
    flip_sin_to_cos: bool = True
    freq_shift: float = 0
    in_channels: int = 3
    layers_per_block: int = 2
    norm_eps: float = 1e-5
    norm_num_groups: int = 32
    out_channels: int = 3
    up_block_types: tuple[str, ...] = (*["AttnUpBlock2D"] * 3, "UpBlock2D")

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Layout":
        for field, value in config.items():
            if value not in _CHOICES.get(field, (value,)):
                raise refuse(field, value, " or ".join(map(repr, _CHOICES[field])))
            if field not in {*_CHOICES, *_UNUSED, *cls._fields} and not field.startswith("_"):
                raise refuse(field, value, "no such field")
        given: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in config.items()
        }
        layout = cls(**{field: given[field] for field in given.keys() & set(cls._fields)})
        for field, plain in (("down_block_types", "DownBlock2D"), ("up_block_types", "UpBlock2D")):
            kinds = getattr(layout, field)
            if set(kinds) - {plain, f"Attn{plain}"} or len(kinds) != len(layout.block_out_channels):
                raise refuse(field, kinds, f"{plain} or Attn{plain} for each of block_out_channels")
        if layout.out_channels != layout.in_channels:
            raise refuse("out_channels", layout.out_channels, "as many as in_channels")
        if layout.norm_num_groups is None:
            raise refuse("norm_num_groups", None, "a number")
        return layout


class _Pass:
    """One evaluation, which notes the tensors that it reads."""

    def __init__(self, tensors: dict[str, Array], layout: Layout, dtype: DTypeLike) -> None:
        self.tensors, self.layout, self.dtype, self.read = tensors, layout, dtype, set[str]()

    def weights(self, name: str) -> tuple[Array, Array]:
        self.read |= {f"{name}.weight", f"{name}.bias"}
        weight, bias = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        return weight.astype(self.dtype), bias.astype(self.dtype)

    def linear(self, name: str, x: Array) -> Array:
        weight, bias = self.weights(name)
        return matmul(x, weight) + bias[None]

    def conv(self, name: str, x: Array) -> Array:
        kernel, bias = self.weights(name)
        return convolve(x, kernel) + bias[None, None]

    def halved(self, name: str, x: Array) -> Array:
        kernel, bias = self.weights(name)
        if self.layout.downsample_padding:  # the zeros then come first, and not last
            return convolve(x[::-1, ::-1], kernel[::-1, ::-1], 2)[::-1, ::-1] + bias[None, None]
        return convolve(x, kernel, 2) + bias[None, None]

    def norm(self, name: str, x: Array) -> Array:
        groups = x.reshape(x.shape[0] * x.shape[1], self.layout.norm_num_groups, -1)
        groups -= jnp.mean(groups, (0, 2), keepdims=True)
        groups *= jax.lax.rsqrt(jnp.mean(groups**2, (0, 2), keepdims=True) + self.layout.norm_eps)
        gain, bias = self.weights(name)
        return groups.reshape(x.shape) * gain[None, None] + bias[None, None]

    def residual(self, name: str, x: Array, time: Array) -> Array:
        h = self.conv(f"{name}.conv1", jax.nn.silu(self.norm(f"{name}.norm1", x)))
        h += self.linear(f"{name}.time_emb_proj", time)[None]
        h = self.conv(f"{name}.conv2", jax.nn.silu(self.norm(f"{name}.norm2", h)))
        return h + (x if x.shape == h.shape else self.conv(f"{name}.conv_shortcut", x))

    def attention(self, name: str, x: Array) -> Array:
        h = self.norm(f"{name}.group_norm", x).reshape(-1, x.shape[-1])
        width = self.layout.attention_head_dim or x.shape[-1]
        q, k, v = (
            self.linear(f"{name}.to_{part}", h).reshape(len(h), -1, width).swapaxes(0, 1)
            for part in "qkv"
        )
        h = matmul(jax.nn.softmax(matmul(q, k.mT) / math.sqrt(width)), v).swapaxes(0, 1)
        return x + self.linear(f"{name}.to_out.0", h.reshape(len(h), -1)).reshape(x.shape)

    def embedded(self, step: Array) -> Array:
        half = self.layout.block_out_channels[0] // 2
        rates = 1e4 ** (-np.arange(half) / (half - self.layout.freq_shift))
        angles = jnp.asarray(step, self.dtype) * jnp.asarray(rates[None], self.dtype)
        waves = [jnp.sin(angles), jnp.cos(angles)][:: -1 if self.layout.flip_sin_to_cos else 1]
        hidden = jax.nn.silu(self.linear("time_embedding.linear_1", jnp.hstack(waves)))
        return jax.nn.silu(self.linear("time_embedding.linear_2", hidden))

    def __call__(self, image: Array, step: Array) -> Array:
        layout, time = self.layout, self.embedded(step)
        last = len(layout.block_out_channels) - 1

        def layer(block: str, kind: str, index: int, x: Array) -> Array:
            x = self.residual(f"{block}.resnets.{index}", x, time)
            return self.attention(f"{block}.attentions.{index}", x) if "Attn" in kind else x

        skips = [self.conv("conv_in", 2 * image - 1 if layout.center_input_sample else image)]
        for depth, kind in enumerate(layout.down_block_types):
            for index in range(layout.layers_per_block):
                skips.append(layer(f"down_blocks.{depth}", kind, index, skips[-1]))
            if depth < last:
                skips.append(self.halved(f"down_blocks.{depth}.downsamplers.0.conv", skips[-1]))
        x = layer("mid_block", "Attn" * layout.add_attention, 0, skips[-1])
        x = layer("mid_block", "", 1, x)
        for depth, kind in enumerate(layout.up_block_types):
            for index in range(layout.layers_per_block + 1):
                x = layer(f"up_blocks.{depth}", kind, index, jnp.dstack([x, skips.pop()]))
            if depth < last:
                x = self.conv(f"up_blocks.{depth}.upsamplers.0.conv", x.repeat(2, 0).repeat(2, 1))
        return self.conv("conv_out", jax.nn.silu(self.norm("conv_norm_out", x)))


class DiffusersUNet(eqx.Module):
    """`network(image, step)`, for one image of (H, W, channels) whose sides are a `multiple`."""

    tensors: dict[str, Array]
    layout: Layout = eqx.field(static=True)

    def __init__(self, layout: Layout, tensors: dict[str, np.ndarray]) -> None:
        self.layout, self.tensors = layout, {}
        for name, tensor in tensors.items():
            for old, new in _OLD_NAMES.items():
                name = name.replace(old, new)
            moved = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
            self.tensors[name] = jnp.asarray(moved, jnp.float32)

        dry = _Pass(self.tensors, layout, jnp.float32)
        image = jnp.zeros((self.multiple, self.multiple, layout.in_channels), jnp.float32)
        try:
            jax.eval_shape(dry, image, 0.0)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the weights do not fit the configuration: {error!r}") from error
        if unread := sorted(self.tensors.keys() - dry.read):
            raise ValueError(f"the weights do not fit the configuration, which has no {unread[0]}")

    @property
    def multiple(self) -> int:
        return 2 ** (len(self.layout.block_out_channels) - 1)

    def __call__(self, image: Array, step: Array) -> Array:
        return _Pass(self.tensors, self.layout, image.dtype)(jnp.asarray(image), step)
