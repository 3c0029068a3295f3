"""One small network under each loss: Train400 with noise 25 drawn once, scored on BSD68.

Arguments: a folder for the networks, which are trained only if they are not there, and names.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import optax

from bench import data
from bench.imaging import deblurred
from jamp import denoisers, learn
from tests.problems.images import psnr
from tests.problems.noisy_training import LOSSES, NOISE

STEPS, RATE, COUNT, SIDE = 8000, 5e-3, 8, 48


def patches(looks: np.ndarray, count: int = COUNT) -> Iterator[tuple[np.ndarray, ...]]:
    """Turned and mirrored, from an array of shape (pictures, H, W, looks)."""
    rng = np.random.default_rng(1)

    def patch() -> np.ndarray:
        top, left = rng.integers(looks.shape[1] - SIDE + 1, size=2)
        cut = looks[rng.integers(len(looks)), top : top + SIDE, left : left + SIDE]
        return np.rot90(cut, rng.integers(4))[:: rng.choice([1, -1])]

    while True:
        yield tuple(np.stack([patch() for _ in range(count)]).transpose(3, 0, 1, 2))


def trained(model: object, loss: object, used: list[int], steps: int = STEPS) -> object:
    clean, rng = np.stack(data.images("train400")), np.random.default_rng(0)
    noisy = clean + NOISE * rng.standard_normal((2, *clean.shape), np.float32)
    batches = patches(np.stack([*noisy, clean], axis=-1)[..., used])
    start, muon = time.perf_counter(), optax.contrib.muon(optax.linear_schedule(RATE, 0, steps))
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), muon)
    model = learn.fit(model, batches, steps=steps, loss=loss, optimizer=optimizer, progress=False)
    print(f"trained in {(time.perf_counter() - start) / 60:.1f} minutes")
    return model


def score(denoiser: object, pictures: list[np.ndarray]) -> float:
    rng = np.random.default_rng(2)
    looks = (x + NOISE * rng.standard_normal(x.shape, np.float32) for x in pictures)
    return np.mean([psnr(denoiser(r, NOISE**2), x) for r, x in zip(looks, pictures, strict=True)])


def main() -> None:
    for name in sys.argv[2:] or LOSSES:
        blank, path = denoisers.UNet(jax.random.key(0)), Path(sys.argv[1], f"{name}.safetensors")
        if not path.exists():
            learn.save(path, trained(blank, *LOSSES[name]))
        network = learn.load(path, blank)
        sharp = [np.mean(deblurred(noise, network)) for noise in (2.55, 7.65)]
        print(
            f"{name}: BSD68 {score(network, data.images('bsd68')):.2f} dB; deblurring "
            f"{sharp[0]:.2f} at noise 2.55, {sharp[1]:.2f} at 7.65",
            flush=True,
        )


if __name__ == "__main__":
    main()
