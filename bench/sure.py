"""SURE against the real error on Set12's seven 256 by 256 pictures, and in an unfolded network."""

import itertools

import jax
import numpy as np

from bench import data
from bench.unfolding import M, N, scores
from jamp import denoisers, ensembles, learn
from tests.problems.unfolding import examples


def accuracy() -> None:
    kinds = denoisers.Wavelet(), denoisers.TotalVariation(), denoisers.pretrained(views=1)
    for denoiser, noise in itertools.product(kinds, (15.0, 25.0)):
        rng, ratios = np.random.default_rng(0), []
        for x in data.images("set12")[:7] * 4:
            r = x + noise * rng.standard_normal(x.shape, np.float32)
            ratios.append(
                learn.sure(denoiser, r, noise**2) / np.mean((denoiser(r, noise**2) - x) ** 2)
            )
        off = np.array(ratios) - 1
        print(
            f"{type(denoiser).__name__}, noise {noise}: median {np.median(abs(off)):.1%} off, "
            f"{off.mean():.1%} on average; {np.mean(abs(off) < 0.05):.0%} within 5%",
            flush=True,
        )


def unfolded() -> None:
    A = ensembles.IID(M, N).sample(jax.random.key(0))
    blank, options = learn.LDAMP(A, 10), {"steps": 300, "progress": False}
    alone = learn.fit(
        blank, (ys for ys, _ in examples(A, 2, 128)), loss=learn.layer_sure, **options
    )
    nets = blank, alone, learn.fit(blank, examples(A, 2, 128), **options)
    print(
        "LDAMP: untrained {:.1f} dB, by SURE {:.1f}, supervised {:.1f}".format(
            *(scores(v)[0] for v in nets)
        )
    )


if __name__ == "__main__":
    accuracy()
    unfolded()
