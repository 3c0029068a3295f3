"""`Tweedie` against the Bayes denoiser. Arguments pick from the tasks at the end."""

import sys
import time

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import invgamma

import jamp
from bench import data
from jamp import denoisers, ensembles, likelihoods, priors


def _qam(side: int) -> np.ndarray:
    levels = np.linspace(-1, 1, side)
    return (levels[:, None] + 1j * levels).ravel()


def _student(degrees: float) -> priors.GaussianMixture:
    """As a mixture over the quantiles of its variance, which has an exact posterior."""
    edges = np.geomspace(1e-5, 1, 40)
    vars_ = invgamma(degrees / 2, scale=degrees / 2).isf(np.sqrt(edges[1:] * edges[:-1]))
    return priors.GaussianMixture(np.diff(edges) / np.diff(edges).sum(), 0 * vars_, vars_)


# Each law with its type, and two noise variances.
LAWS = {
    "sparse": (priors.BernoulliGaussian(0.1, var=1.0), float, (0.1, 0.001)),
    "very sparse": (priors.BernoulliGaussian(0.02, var=1.0), float, (0.1, 0.001)),
    "binary": (priors.Discrete([-1.0, 1.0], [0.5, 0.5]), float, (0.5, 0.15)),
    "rare levels": (priors.Discrete([-2.0, 0.0, 1.0], [0.02, 0.93, 0.05]), float, (0.3, 0.05)),
    "skewed": (priors.BernoulliExponential(0.3, 1.0), float, (0.3, 0.003)),
    "uniform": (priors.Uniform(0.0, 1.0), float, (0.1, 0.001)),
    "Laplace": (priors.Laplace(1.0), float, (2.0, 0.01)),
    "Student 3": (_student(3), float, (2.0, 0.01)),
    "Cauchy": (_student(1), float, (4.0, 0.1)),
    "complex sparse": (priors.BernoulliGaussian(0.1, var=1.0), complex, (0.1, 0.001)),
    "QPSK": (priors.Discrete(_qam(2), np.full(4, 1 / 4)), complex, (1.0, 0.3)),
    "16-QAM": (priors.Discrete(_qam(4), np.full(16, 1 / 16)), complex, (0.1, 0.035)),
    "complex Student 3": (_student(3), complex, (2.0, 0.01)),
}


def gap(name: str, var: float, size: int, seed: int, offset: float = 0.0) -> float:
    """In dB of the Bayes denoiser's error."""
    (prior, dtype, _), (first, second) = LAWS[name], jax.random.split(jax.random.key(seed))
    x = prior.sample(first, (size,), dtype)
    r = x + var**0.5 * jax.random.normal(second, x.shape, x.dtype)
    ours, bayes = denoisers.Tweedie()(r + offset, var) - offset, prior(r, var)
    return float(10 * np.log10(np.sum(abs(ours - x) ** 2) / np.sum(abs(bayes - x) ** 2)))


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
