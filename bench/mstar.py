"""Measured SAR images of vehicles, from a random half of their spectrum. Draws a figure."""

import functools

import matplotlib.pyplot as plt
import numpy as np

import jamp
from bench.data import FIGURES, mstar_chips
from bench.lasso import best_lasso
from tests.problems.families import nmse_db

SIZE = 96
MASKS = 5
SHOWN = ("BTR70_HB03787.004", "T72_HB03787.015")


def recover(chip: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The image of the central spectrum, which is all that the radar filled, and its estimates."""
    band = slice((len(chip) - SIZE) // 2, (len(chip) + SIZE) // 2)
    spectrum = np.fft.ifftshift(np.fft.fftshift(np.fft.fft2(chip, norm="ortho"))[band, band])
    image = np.fft.ifft2(spectrum, norm="ortho")
    mask = np.random.default_rng(seed).permutation(SIZE**2).reshape(SIZE, SIZE) < SIZE**2 // 2
    A, y = jamp.operators.Fourier(image.shape, mask), spectrum[mask]
    return {
        "whole spectrum": image,
        "zero filling": np.asarray(A.H @ y),
        "l1, best weight": best_lasso(A, y, functools.partial(nmse_db, x=image)),
        "jamp, no options": np.asarray(jamp.solve(A, y).x),
    }


def draw(rows: list[dict[str, np.ndarray]]) -> None:
    figure, axes = plt.subplots(len(rows), 4, figsize=(9, 2.5 * len(rows)), layout="constrained")
    for row, images in zip(axes, rows, strict=True):
        truth = images["whole spectrum"]
        for axis, (name, image) in zip(row, images.items(), strict=True):
            level = 20 * np.log10(np.abs(image) / np.abs(truth).max() + 1e-6)
            axis.imshow(level, cmap="gray", vmin=-40, vmax=0)
            error = "" if image is truth else f": {nmse_db(image, truth):.1f} dB"
            axis.set_title(name + error, fontsize=10)
            axis.set_axis_off()
    figure.savefig(FIGURES / "mstar.png", dpi=90)


def main() -> None:
    print("| Chip | Zero filling | l1, best weight | jamp |\n|---|---|---|---|")
    runs = {name: [recover(c, seed) for seed in range(MASKS)] for name, c in mstar_chips().items()}
    errors = {}
    for name, trials in runs.items():
        images = (list(trial.values()) for trial in trials)
        errors[name] = np.mean([[nmse_db(v, truth) for v in rest] for truth, *rest in images], 0)
    errors["mean"] = np.mean(list(errors.values()), axis=0)
    for name, values in errors.items():
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in values)} |")
    draw([runs[name][0] for name in SHOWN])


if __name__ == "__main__":
    main()
