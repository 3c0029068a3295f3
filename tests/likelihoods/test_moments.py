"""Likelihoods against exact values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jamp import likelihoods, testing
from tests.problems import moments

pytestmark = pytest.mark.small


@pytest.mark.parametrize("kind", moments.kinds()[1])
def test_moments_match_the_reference(kind):
    moments.assert_exact(kind)


DENSITIES = {
    "poisson_exp": lambda y, z: y * z - jnp.exp(z) - jax.lax.lgamma(y + 1),
    "logistic": lambda y, z, scale: jax.nn.log_sigmoid(y * z / scale),
    "laplace_noise": lambda y, z, scale: -abs(y - z) / scale - jnp.log(2 * scale),
}


@pytest.mark.parametrize("kind", DENSITIES)
def test_a_log_density_gives_the_reference_moments(kind):
    # Large counts cancel in the function.
    make = functools.partial(likelihoods.LogDensity, DENSITIES[kind])
    moments.assert_exact(kind, make, evidence_tolerance=1e-2)


CHECKED_LIKELIHOODS = {
    "gaussian": (likelihoods.Gaussian(0.1), {"dtype": complex}),
    "laplace": (likelihoods.Laplace(0.3), {}),
    "mixture": (likelihoods.GaussianMixture([0.9, 0.1], [0, 1], [0.01, 10]), {"dtype": complex}),
    "probit": (likelihoods.Probit(0.1), {"dtype": complex}),
    "logistic": (likelihoods.Logistic(0.5), {"dtype": complex}),
    "quantized": (likelihoods.Quantized([-1, 0, 1], 0.01), {"dtype": complex}),
    "poisson": (likelihoods.Poisson(), {"mean": 6.0}),
    "poisson log": (likelihoods.Poisson("log"), {}),
    "magnitude": (likelihoods.Magnitude(0.05), {}),
    "complex magnitude": (likelihoods.Magnitude(0.05), {"dtype": complex}),
    "density": (likelihoods.LogDensity(lambda y, z: -3 * jnp.log1p((y - z) ** 2)), {}),
    "labels": (likelihoods.LogDensity(lambda y, z: -jax.nn.softplus(-y * z), outcomes=[-1, 1]), {}),
}


@pytest.mark.parametrize("name", CHECKED_LIKELIHOODS)
def test_built_in_likelihoods_pass_the_public_check(name):
    likelihood, options = CHECKED_LIKELIHOODS[name]
    testing.check_likelihood(likelihood, **options)


def test_likelihood_scores_survive_a_tiny_variance():
    """They tend to the slope and curvature of the log density."""
    cases = [
        (likelihoods.Poisson(), 3.0, 2.0, 0.5, 0.75),
        (likelihoods.Poisson("log"), 3.0, 0.0, 2.0, 1.0),
        (likelihoods.Poisson("log", approximate=True), 3.0, 0.0, 2.0, 1.0),
        (likelihoods.Logistic(2.0), 1.0, 0.0, 0.25, 1 / 16),
        (likelihoods.LogDensity(lambda y, z: -((y - z) ** 4)), 1.0, 0.5, 0.5, 3.0),
    ]
    for model, y, p, score, curvature in cases:
        found = jax.jit(lambda y, p, model=model: model.posterior(y, p, 1e-8))(y, p)
        np.testing.assert_allclose([found.score, found.curvature], [score, curvature], rtol=2e-3)


def test_the_laplace_approximation_is_close_for_large_counts_only():
    y, p, var = np.array([200.0, 0]), np.array([190.0, -4]), np.array([100.0, 1])
    exact, rough = (
        jax.jit(likelihoods.Poisson(approximate=a).posterior)(y, p, var) for a in (False, True)
    )
    np.testing.assert_allclose([rough.mean[0], rough.var[0]], [exact.mean[0], exact.var[0]], 5e-3)
    assert rough.var[1] > 10 * exact.var[1]


def test_noise_is_a_total_variance():
    y = likelihoods.Gaussian(4.0).sample(jax.random.key(0), jnp.ones(100_000, complex))
    assert np.var(np.asarray(y)) == pytest.approx(4, rel=0.02)
