"""What diffusers computes, as a reference for `denoisers.Diffusion`. Needs torch, and not jamp.

`python bench/diffusers_peer.py FOLDER` writes the small random models of tests/data/diffusion.
With a repository of the hub as a second argument, it writes that model's outputs instead.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

SMALL = {"block_out_channels": (4, 8), "norm_num_groups": 2, "layers_per_block": 1}
MODELS = {
    "colour": (
        {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "attention_head_dim": 2}
        | {"up_block_types": ("AttnUpBlock2D", "UpBlock2D")},
        {"beta_schedule": "squaredcos_cap_v2", "prediction_type": "v_prediction"},
    ),
    "grey": (
        {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
        | {"in_channels": 1, "out_channels": 1, "attention_head_dim": None}
        | {"downsample_padding": 0, "flip_sin_to_cos": False, "freq_shift": 1},
        {},
    ),
}


@torch.no_grad()
def record(unet: UNet2DModel, scheduler: DDPMScheduler, side: int, path: Path) -> None:
    """With the channels last: inputs, the network's outputs, and the clean images they imply."""
    steps, rows = (0, 40, 300, 900), []
    for step in steps:
        clean = torch.rand(1, unet.config.in_channels, side, side) - 0.5
        noisy = scheduler.add_noise(clean, torch.randn_like(clean), torch.tensor([step]))
        output = unet(noisy, step).sample
        rows.append([noisy, output, scheduler.step(output, step, noisy).pred_original_sample])
    inputs, outputs, estimates = np.array(rows)[:, :, 0].transpose(1, 0, 3, 4, 2)
    kept = scheduler.alphas_cumprod.numpy()[list(steps)]
    np.savez(path, steps=steps, kept=kept, inputs=inputs, outputs=outputs, estimates=estimates)


def main() -> None:
    torch.manual_seed(0)
    if len(sys.argv) > 2:
        parts = (kind.from_pretrained(sys.argv[2]) for kind in (UNet2DModel, DDPMScheduler))
        return record(*parts, 32, Path(sys.argv[1], "outputs.npz"))
    for name, (network, noise) in MODELS.items():
        unet, scheduler = UNet2DModel(**SMALL, **network).eval(), DDPMScheduler(**noise)
        for weight in unet.parameters():  # norms start as the identity, which would hide a fault
            weight.data += 0.1 * torch.randn_like(weight)
        folder = Path(sys.argv[1], name)
        for part in [DDPMPipeline(unet, scheduler)] if name == "colour" else [unet, scheduler]:
            part.save_pretrained(folder)
        record(unet, scheduler, 8, folder / "outputs.npz")


if __name__ == "__main__":
    main()
