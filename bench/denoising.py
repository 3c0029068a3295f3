"""PSNR of each denoiser, at noise out of 255. Arguments: a set of images, a noise, and names."""

import sys
import time

import numpy as np
from skimage import restoration

from bench import data
from jamp import denoisers
from tests.problems.images import psnr


def scikit_tv(weight: float):
    return lambda r, var: restoration.denoise_tv_chambolle(r, weight * var**0.5)


def scikit_means(h: float, patch: int, distance: int):
    return lambda r, var: restoration.denoise_nl_means(
        r, patch, distance, h * var**0.5, sigma=var**0.5
    )


DENOISERS = {
    "pretrained": denoisers.pretrained,
    "pretrained, 1 view": lambda: denoisers.pretrained(views=1),
    "pretrained, 4 views": lambda: denoisers.pretrained(views=4),
    "DnCNN": lambda: denoisers.DnCNN(data.folder("dncnn") / "dncnn_25.safetensors"),
    "BM3D": denoisers.BM3D,
    "NonLocalMeans": denoisers.NonLocalMeans,
    "TotalVariation": denoisers.TotalVariation,
    "Wiener": denoisers.Wiener,
    "Wavelet": denoisers.Wavelet,
    "Bilateral": denoisers.Bilateral,
    **{f"scikit-image TV {w}": lambda w=w: scikit_tv(w) for w in (0.6, 0.7, 0.8, 0.9, 1.0)},
    **{
        f"scikit-image NLM {options}": lambda options=options: scikit_means(*options)
        for options in ((0.6, 5, 6), (0.8, 5, 6), (0.5, 7, 11))
    },
}


def main() -> None:
    images, noise, wanted = data.images(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
    for name, make in DENOISERS.items():
        if not wanted or any(
            name == part or (part.endswith(" ") and name.startswith(part)) for part in wanted
        ):
            rng, denoiser, scores, times = np.random.default_rng(0), make(), [], []
            for x in images:
                r, start = x + noise * rng.standard_normal(x.shape, np.float32), time.perf_counter()
                scores.append(psnr(np.asarray(denoiser(r, noise**2)), x))
                times.append((time.perf_counter() - start) / x.size * 256**2)
            print(
                f"{name:<32} {np.mean(scores):.2f} dB, {np.median(times):.3f} s for 256 by 256",
                flush=True,
            )


if __name__ == "__main__":
    main()
