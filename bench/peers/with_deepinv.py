"""Imaging in deepinv, with the DnCNN weights that jamp's entry has."""

import os
from collections.abc import Callable
from pathlib import Path

import deepinv
import torch
from deepinv import optim
from safetensors.torch import load_file

from bench.peers.contest import Contender, Problem

torch.set_grad_enabled(False)


def _network() -> deepinv.models.DnCNN:
    """KAIR's weights predict the noise, where deepinv's class adds its output."""
    network = deepinv.models.DnCNN(1, 1, depth=17, pretrained=None)
    tensors = load_file(Path(os.environ["JAMP_DATA"]) / "dncnn/dncnn_25.safetensors")
    for k, layer in enumerate([network.in_conv, *network.conv_list, network.out_conv]):
        sign = -1 if layer is network.out_conv else 1
        layer.weight.copy_(sign * tensors[f"model.{2 * k}.weight"])
        layer.bias.copy_(sign * tensors[f"model.{2 * k}.bias"])
    return network.to(memory_format=torch.channels_last)


def _tensor(problem: Problem, name: str) -> torch.Tensor:
    return torch.from_numpy(problem[name])[None, None]


def _deblurring(problem: Problem) -> Callable[..., torch.Tensor]:
    y = _tensor(problem, "y")
    blur = deepinv.physics.BlurFFT(y.shape[1:], _tensor(problem, "kernel"))

    def admm(prior: optim.Prior, weight: float, stepsize: float, steps: int) -> torch.Tensor:
        solver = optim.ADMM(optim.L2(), prior, weight, stepsize=stepsize, max_iter=steps)
        return solver(y, blur, init=(y, 0 * y))  # by default the dual would start as A^T y too

    return admm


def dncnn(problem: Problem) -> Contender:
    network = _network()
    if "kernel" not in problem:
        return Contender(lambda *_: network(_tensor(problem, "y")))
    admm = _deblurring(problem)
    return Contender(lambda *v: admm(optim.PnP(network), 1.0, *v), (60, 90, 130), (3, 5, 8))


def total_variation(problem: Problem) -> Contender:
    admm = _deblurring(problem)
    settings = [(w, s) for w in (4e-4, 7e-4, 1.2e-3) for s in (100, 250, 600, 1500)]
    return Contender(
        lambda setting, steps: admm(optim.TVPrior(n_it_max=10), *setting, steps),
        settings,
        (3, 6, 12, 25, 50),
    )
