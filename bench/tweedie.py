"""`Tweedie` against the Bayes denoiser. Arguments pick from the tasks at the end."""

import sys
import time

import jax
import matplotlib.pyplot as plt
import numpy as np

import jamp
from bench import data
from jamp import denoisers, ensembles, likelihoods
from tests.problems.tweedie import LAWS, gap


def laws() -> None:
    for name, (*_, noises) in LAWS.items():
        gaps = [[gap(name, var, 20_000, seed, 37.0 * seed) for seed in range(9)] for var in noises]
        print(f"{name:<18} median {np.median(gaps, 1).round(3)}, worst {np.max(gaps, 1).round(2)}")


def sizes() -> None:
    counts, (figure, axis) = (200, 1000, 5000, 20_000, 100_000), plt.subplots(figsize=(6, 3.6))
    for name in ("sparse", "binary", "skewed", "Student 3", "complex sparse", "QPSK"):
        gaps = [[gap(name, LAWS[name][2][0], n, seed) for seed in range(15)] for n in counts]
        axis.loglog(counts, np.median(gaps, 1), "o-", label=name)
    axis.set(xlabel="samples", ylabel="gap to the Bayes denoiser, dB")
    axis.legend()
    figure.savefig(data.FIGURES / "tweedie.png", dpi=90, bbox_inches="tight")


def speed() -> None:
    for size in (20_000, 200_000, 2_000_000):
        r = jax.random.laplace(jax.random.key(0), (size,))
        denoisers.Tweedie()(r, 0.1).block_until_ready()
        start = time.perf_counter()
        denoisers.Tweedie()(r, 0.1).block_until_ready()
        print(f"{size} samples: {time.perf_counter() - start:.3f} s")


def in_gamp() -> None:
    cases = {
        "sparse": 0.4,
        "skewed": 0.6,
        "rare levels": 0.2,
        "Laplace": 0.6,
        "complex sparse": 0.3,
    }
    for name, share in cases.items():
        prior, dtype, _ = LAWS[name]
        A = ensembles.IID(int(share * 10_000), 10_000, dtype=dtype).sample(jax.random.key(0))
        rows = []
        for seed in range(3):
            first, second = jax.random.split(jax.random.key(seed))
            x = prior.sample(first, (10_000,), dtype)
            snr = 15 if name == "rare levels" else 30
            noise = likelihoods.Gaussian(np.mean(abs(A @ x) ** 2) / 10 ** (snr / 10))
            y = noise.sample(second, A @ x)
            ours, bayes = (
                jamp.solve(A, y, d, noise, jamp.GAMP()) for d in (denoisers.Tweedie(), prior)
            )
            errors = [np.sum(abs(solution.x - x) ** 2) for solution in (ours, bayes)]
            rows.append(
                (10 * np.log10(errors[0] / errors[1]), ours.steps, ours.var.sum() / errors[0])
            )
        print(
            "{}: {:.2f} dB, {:.0f} steps, var over error {:.2f}".format(name, *np.median(rows, 0))
        )


if __name__ == "__main__":
    for task in (laws, sizes, speed, in_gamp):
        if task.__name__ in sys.argv or len(sys.argv) == 1:
            task()
