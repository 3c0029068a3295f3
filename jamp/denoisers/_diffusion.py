"""A diffusion model as a denoiser."""

import json
import os
from pathlib import Path
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.types import LikeX, VarOfX
from jamp.denoisers._base import Denoiser, compiled
from jamp.denoisers._checkpoints import located, read_checkpoint
from jamp.denoisers._diffusers_unet import DiffusersUNet, Layout, refuse
from jamp.denoisers._image import one_level, padded_to, require_channels, window_sums

_SCHEDULERS = ("DDPMScheduler", "DDIMScheduler", "PNDMScheduler")
_PREDICTIONS = ("epsilon", "v_prediction", "sample")
_WINDOW = 4
_SLACK = 0.08  # how far an image may stray from its range, in the mean square


def _deviations(config: dict[str, Any]) -> tuple[float, ...]:
    """Of the noise in each step, over the size of the image in it."""
    if config.get("_class_name", _SCHEDULERS[0]) not in _SCHEDULERS:
        raise refuse("scheduler's _class_name", config["_class_name"], _SCHEDULERS)
    if config.get("rescale_betas_zero_snr"):
        raise refuse("rescale_betas_zero_snr", True, False)
    count = config.get("num_train_timesteps", 1000)
    first, last = config.get("beta_start", 1e-4), config.get("beta_end", 0.02)
    kept = np.cos((np.arange(count + 1) / count + 0.008) / 1.008 * np.pi / 2) ** 2
    schedules = {
        "linear": np.linspace(first, last, count),
        "scaled_linear": np.linspace(first**0.5, last**0.5, count) ** 2,
        "squaredcos_cap_v2": np.minimum(1 - kept[1:] / kept[:-1], 0.999),
    }
    name, betas = config.get("beta_schedule", "linear"), config.get("trained_betas")
    if betas is None and name not in schedules:
        raise refuse("beta_schedule", name, tuple(schedules))
    betas = schedules[name] if betas is None else np.array(betas)
    return tuple(np.sqrt(1 / np.cumprod(1 - betas) - 1).tolist())


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a configuration: {error}") from error


class Diffusion(Denoiser):
    """x = r - sqrt(var) noise, as a DDPM finds it at the step whose noise has that size.

    `source` is a folder, or a repository of the Hugging Face hub, with a diffusers `UNet2DModel`
    and its scheduler. Images have shape (H, W, channels), or (H, W) for a grey model, and
    `value_range` holds their black and white. An image far outside it gives NaN.
    `network(image, step)` is diffusers' function. Ho, Jain and Abbeel, Denoising diffusion
    probabilistic models, 2020.
    """

    is_for_images: ClassVar[bool] = True
    is_diffusion: ClassVar[bool] = True
    is_real: ClassVar[bool] = True
    advice: ClassVar[str] = (
        " Diffusion fails on an image far outside its value_range, by default (-1, 1): give that "
        "of yours, such as value_range=(0, 255)."
    )

    network: DiffusersUNet
    deviations: tuple[float, ...] = eqx.field(static=True, repr=False)
    prediction: str = eqx.field(static=True)
    value_range: tuple[float, float] = eqx.field(static=True)

    def __init__(
        self, source: str | os.PathLike[str], *, value_range: tuple[float, float] = (-1, 1)
    ) -> None:
        if np.shape(value_range) != (2,) or not -np.inf < value_range[0] < value_range[1] < np.inf:
            raise ValueError(f"value_range must be black and then white, not {value_range}")
        self.value_range = float(value_range[0]), float(value_range[1])

        def found(part: str, *names: str) -> Path:
            return located(source, *(f"{at}{name}" for name in names for at in ("", f"{part}/")))

        layout = Layout.of(_settings(found("unet", "config.json")))
        scheduler = _settings(found("scheduler", "scheduler_config.json"))
        self.deviations = _deviations(scheduler)
        self.prediction = scheduler.get("prediction_type", "epsilon")
        if self.prediction not in _PREDICTIONS:
            raise refuse("prediction_type", self.prediction, _PREDICTIONS)
        weights = found("unet", *(f"diffusion_pytorch_model.{v}" for v in ("safetensors", "bin")))
        self.network = DiffusersUNet(layout, read_checkpoint(weights, None))

    @property
    def couples_columns(self) -> bool:  # type: ignore[override]
        return self.network.layout.in_channels > 1

    @compiled
    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        if jnp.iscomplexobj(r):
            raise TypeError("Diffusion takes real images: give solve dtype=float")
        r, var = one_level(r, var)
        require_channels(self, r, self.network.layout.in_channels)
        low, high = self.value_range
        centre, half = (high + low) / 2, (high - low) / 2
        image, deviation = jnp.atleast_3d(r - centre) / half, jnp.sqrt(var) / half
        x = jnp.clip(self._denoise(image, deviation), -1, 1)
        smooth = window_sums(jnp.moveaxis(padded_to(image, _WINDOW), -1, 0), _WINDOW) / _WINDOW**2
        stray = jnp.mean(jnp.maximum(jnp.abs(smooth) - 1, 0) ** 2)
        x = jnp.where(stray > (2 * deviation / _WINDOW) ** 2 + _SLACK**2, jnp.nan, x)
        return centre + half * x.reshape(r.shape)

    def _denoise(self, image: Array, deviation: Array) -> Array:
        known = jnp.asarray(self.deviations, image.dtype)
        step = jnp.interp(
            jnp.log(deviation), jnp.log(known), jnp.arange(len(known), dtype=known.dtype)
        )
        # Under less noise than its first step has, the score of an image hardly changes.
        told = jnp.maximum(deviation, known[0])
        kept = jax.lax.rsqrt(1 + told**2)
        output = self.network(padded_to(kept * image, self.network.multiple), step)
        output = output[: image.shape[0], : image.shape[1]]
        correction = {
            "epsilon": told * output,
            "v_prediction": told * kept * (output + told * kept * image),
            "sample": image - output,
        }[self.prediction]
        return image - (deviation / told) ** 2 * correction
