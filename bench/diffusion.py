"""DiffPIR against HQS, with a DDPM and with `pretrained()`. Arguments pick from the tasks.

`agreement` reads outputs.npz in the current folder, which bench/diffusers_peer.py writes.
"""

import sys

import jax
import numpy as np
from skimage import data as photos
from skimage.transform import resize

import jamp
from bench import data
from bench.imaging import pictures
from jamp import denoisers, likelihoods, operators
from tests.problems.images import psnr

MODEL = "google/ddpm-cifar10-32"


def agreement() -> None:
    model, peer = denoisers.Diffusion(MODEL), np.load("outputs.npz")
    outputs = jax.jit(jax.vmap(model.network.__call__))(peer["inputs"], peer["steps"])
    print(f"largest difference from diffusers: {np.abs(outputs - peer['outputs']).max():.1e}")


def thumbnails() -> list[np.ndarray]:
    squares = (
        photos.astronaut()[:256, 100:356],
        photos.chelsea()[:, 75:375],
        photos.coffee()[:, 100:500],
    )
    return [resize(v, (32, 32), preserve_range=True).astype(np.float32) for v in squares]


def compare(name: str, A: operators.Operator, noise: float, images: list, d: object) -> None:
    rng, rows = np.random.default_rng(0), []
    for x in images:
        y = A @ x + noise * rng.standard_normal((A @ x).shape, np.float32)
        model = d, likelihoods.Gaussian(noise**2)
        samples = [jamp.solve(A, y, *model, jamp.DiffPIR(), key=jax.random.key(k)) for k in (0, 1)]
        scores = [psnr(sample.x, x) for sample in samples]
        apart, misfit = np.std(samples[0].x - samples[1].x), np.std(samples[0].z - y)
        best = psnr(jamp.solve(A, y, *model, jamp.HQS()).x, x)
        rows.append((np.mean(scores), best, best - min(scores), apart, misfit / noise))
    sampled, best, _, apart, misfit = np.mean(rows, axis=0)
    print(
        f"{name}: DiffPIR {sampled:.2f} dB, HQS {best:.2f}, worst gap {np.max(rows, 0)[2]:.2f}; "
        f"samples {apart:.1f} apart; misfit {misfit:.2f} of the noise",
        flush=True,
    )


def small() -> None:
    d, bell = denoisers.Diffusion(MODEL, value_range=(0, 255)), np.exp(-(np.arange(-3, 4) ** 2) / 2)
    seen, blur = np.random.default_rng(0).random((32, 32)) < 0.5, np.outer(bell, bell)
    compare("32, inpainting", operators.Mask(seen), 2.55, thumbnails(), d)
    compare(
        "32, deblurring", operators.Convolution(blur / blur.sum(), (32, 32)), 5.1, thumbnails(), d
    )


def large() -> None:
    d, seen = denoisers.pretrained(), np.random.default_rng(0).random((256, 256)) < 0.3
    compare("256, inpainting", operators.Mask(seen), 2.55, pictures(), d)
    compare(
        "256, deblurring", operators.Convolution(data.shake(2), (256, 256)), 7.65, pictures(), d
    )


if __name__ == "__main__":
    for task in (agreement, small, large):
        if task.__name__ in sys.argv:
            task()
