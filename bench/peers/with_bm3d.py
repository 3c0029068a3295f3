"""BM3D by its authors."""

import bm3d
import numpy as np
import scipy.ndimage

from bench.peers.contest import Contender, Problem


def restore(problem: Problem) -> Contender:
    """For a blur, inside DPIR's loop, since `bm3d_deblurring` takes over a minute."""
    y, noise = problem["y"], float(problem["noise"])
    if "kernel" not in problem:
        return Contender(lambda share, _: bm3d.bm3d(y, share * noise), (0.9, 1.0, 1.1))
    impulse = np.zeros_like(y)
    impulse[0, 0] = 1
    blur = np.fft.fft2(scipy.ndimage.convolve(impulse, problem["kernel"], mode="wrap"))

    def run(strength: float, steps: int) -> np.ndarray:
        x = y
        for level in np.geomspace(49 / 255, noise, steps):
            weight = strength * (noise / level) ** 2
            fit = (blur.conj() * np.fft.fft2(y) + weight * np.fft.fft2(x)) / (
                abs(blur) ** 2 + weight
            )
            x = bm3d.bm3d(np.fft.ifft2(fit).real, level)
        return x

    return Contender(run, (0.45, 0.65), (3, 5, 8))
