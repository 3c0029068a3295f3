"""Imaging in deepinv, with the DnCNN weights that jamp's entry has."""

import os
from pathlib import Path

import deepinv
import torch
from deepinv import optim
from safetensors.torch import load_file

from bench.peers.contest import Contender, Problem

_TRAINED_NOISE = 25 / 255

torch.set_grad_enabled(False)


class _DnCNN(deepinv.models.Denoiser):
    """KAIR's network, which predicts the noise. Any other noise is scaled to the one it knows."""

    def __init__(self) -> None:
        super().__init__()
        self.network = deepinv.models.DnCNN(1, 1, depth=17, pretrained=None)
        tensors = load_file(Path(os.environ["JAMP_DATA"]) / "dncnn/dncnn_25.safetensors")
        layers = [self.network.in_conv, *self.network.conv_list, self.network.out_conv]
        for k, layer in enumerate(layers):
            sign = -1 if layer is layers[-1] else 1
            layer.weight.copy_(sign * tensors[f"model.{2 * k}.weight"])
            layer.bias.copy_(sign * tensors[f"model.{2 * k}.bias"])
        self.network.to(memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor, sigma: float) -> torch.Tensor:
        gain, mean = _TRAINED_NOISE / sigma, x.mean()
        return mean + (self.network(0.45 + gain * (x - mean)) - 0.45) / gain


def _tensor(problem: Problem, name: str) -> torch.Tensor:
    return torch.from_numpy(problem[name])[None, None]


def _blur(problem: Problem) -> deepinv.physics.BlurFFT:
    return deepinv.physics.BlurFFT((1, *problem["y"].shape), _tensor(problem, "kernel"))


def dncnn(problem: Problem) -> Contender:
    """For a blur, DPIR: half-quadratic splitting at a falling level."""
    y, noise, denoiser = _tensor(problem, "y"), float(problem["noise"]), _DnCNN()
    if "kernel" not in problem:
        return Contender(lambda *_: denoiser(y, noise))
    blur = _blur(problem)

    def run(strength: float, steps: int) -> torch.Tensor:
        levels = torch.logspace(0, 1, steps, base=noise / (49 / 255)) * 49 / 255
        stepsize = (levels / noise) ** 2 / strength
        solver = optim.HQS(
            optim.L2(),
            optim.PnP(denoiser),
            stepsize=stepsize.tolist(),
            sigma_denoiser=levels.tolist(),
            max_iter=steps,
        )
        return solver(y, blur)

    return Contender(run, (0.16, 0.23, 0.33, 0.47), (3, 5, 8, 12))


def total_variation(problem: Problem) -> Contender:
    y, blur = _tensor(problem, "y"), _blur(problem)

    def run(setting: tuple[float, float], steps: int) -> torch.Tensor:
        weight, stepsize = setting
        prior = optim.TVPrior(n_it_max=10)
        solver = optim.ADMM(optim.L2(), prior, weight, stepsize=stepsize, max_iter=steps)
        return solver(y, blur, init=(y, 0 * y))  # by default the dual would start as A^T y too

    settings = [(w, s) for w in (4e-4, 7e-4, 1.2e-3, 2e-3) for s in (40, 100, 250, 600)]
    return Contender(run, settings, (3, 6, 12, 25, 50))
