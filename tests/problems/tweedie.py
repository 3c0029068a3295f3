"""Laws with an exact posterior, and how far `Tweedie` is behind it."""

import jax
import numpy as np
from scipy.stats import invgamma

from jamp import denoisers, priors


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
