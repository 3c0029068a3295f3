"""Random ReLU networks, and measurements of their outputs."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from jamp import ensembles, layers, likelihoods, priors

SIZES, ACTIVE = (20, 100, 500), 0.4


def network(seed: int, sizes: tuple[int, ...] = SIZES) -> priors.Generative:
    """With biases that leave about a share `ACTIVE` of each layer above 0."""
    rng, stages, power = np.random.default_rng(seed), [], 1.0
    for inputs, outputs in itertools.pairwise(sizes):
        weight = rng.standard_normal((outputs, inputs)) / np.sqrt(inputs * power)
        stages += [
            layers.Linear(weight, ndtri(ACTIVE) + 0.1 * rng.standard_normal(outputs)),
            layers.ReLU(),
        ]
        power = 0.33
    return priors.Generative(stages)


def trial(seed: int, m: int, prior: priors.Generative, snr: float = 1e3) -> tuple:
    first, second, third = jax.random.split(jax.random.key(seed), 3)
    size = prior.sizes(())[1]
    A, x = ensembles.IID(m, size).sample(first), prior.sample(second, (size,))
    noise = likelihoods.Gaussian(jnp.mean((A @ x) ** 2) / snr)
    return A, x, noise.sample(third, A @ x), noise
