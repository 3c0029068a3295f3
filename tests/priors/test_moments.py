"""Priors against exact values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jamp import denoisers, priors, testing
from tests.problems import moments

pytestmark = pytest.mark.small

PRIORS = {
    "gaussian": priors.Gaussian(0.3, 2.0),
    "sparse": priors.BernoulliGaussian(0.2, -0.5, 1.5),
    "mixture": priors.GaussianMixture([0.5, 0.3, 0.2], [0.0, 1.0, -2.0], [0.0, 0.1, 2.0]),
}


@pytest.mark.parametrize("kind", moments.kinds()[0])
def test_moments_match_the_reference(kind):
    moments.assert_exact(kind)


DENSITIES = {
    "laplace": lambda x, scale: -jnp.abs(x) / scale,
    "uniform": lambda x, low, high: jnp.where((low <= x) & (x <= high), 0, -jnp.inf),
}


@pytest.mark.parametrize("kind", DENSITIES)
def test_a_log_density_gives_the_reference_moments(kind):
    # A jump is placed only to the rounding of x.
    make = functools.partial(priors.LogDensity, DENSITIES[kind])
    moments.assert_exact(kind, make, evidence_tolerance=1e-2)


@pytest.mark.parametrize(
    "prior",
    [priors.Laplace(0.7), priors.LogDensity(lambda x: -jnp.abs(x) / 0.7)],
    ids=["Laplace", "LogDensity"],
)
def test_circular_laws_match_a_sum_over_the_plane(prior):
    r, var = np.array([0, 0.3 - 0.2j, 4j, -1 + 1j]), np.array([0.5, 0.02, 1, 30])
    axis = np.linspace(-12, 12, 801)
    x = (axis[:, None] + 1j * axis).reshape(-1, 1)
    weights = np.exp(-np.abs(x) / 0.7 - np.abs(x - r) ** 2 / var) / (2 * np.pi**2 * 0.7**2 * var)
    mean = (weights * x).sum(0) / weights.sum(0)
    spread = (weights * np.abs(x - mean) ** 2).sum(0) / weights.sum(0)
    posterior, evidence = jax.jit(lambda: (prior.posterior(r, var), prior.log_evidence(r, var)))()
    np.testing.assert_allclose(posterior.mean, mean, atol=1e-3)
    np.testing.assert_allclose(posterior.var, spread, rtol=2e-3)
    np.testing.assert_allclose(evidence, np.log(weights.sum(0) * 0.03**2), atol=2e-3)


CHECKED_PRIORS = {
    **{name: (prior, complex) for name, prior in PRIORS.items()},
    "laplace": (priors.Laplace(0.7), float),
    "complex laplace": (priors.Laplace(0.4), complex),
    "exponential": (priors.BernoulliExponential(0.3, 1.0), float),
    "discrete": (priors.Discrete([-1, 0, 2j], [0.2, 0.5, 0.3]), complex),
    "uniform": (priors.Uniform(-1, 2), float),
    "means per entry": (priors.Gaussian(np.linspace(-10, 10, 64), 1.0), float),
    "group rates": (priors.GroupSparse(np.linspace(0.1, 0.9, 64), var=0.1), complex),
    "group": (priors.GroupSparse(0.3, var=0.1), float),
    "density": (priors.LogDensity(lambda x: -3 * jnp.log1p(x**2)), float),
    "soft threshold": (denoisers.SoftThreshold(weight=1.0), float),
    "complex soft threshold": (denoisers.SoftThreshold(), complex),
}


@pytest.mark.parametrize("name", CHECKED_PRIORS)
def test_built_in_denoisers_pass_the_public_check(name):
    denoiser, dtype = CHECKED_PRIORS[name]
    testing.check_denoiser(denoiser, dtype=dtype)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("r", [0.7, 0.7 - 0.4j])
def test_moments_are_derivatives_of_the_evidence(name, r):
    prior, var, is_complex = PRIORS[name], 0.3, isinstance(r, complex)

    def evidence(v):
        return prior.log_evidence(jax.lax.complex(*v) if is_complex else v[0], var)

    point = jnp.array([r.real, r.imag])
    score = complex(*jax.grad(evidence)(point)) / (1 + is_complex)
    curvature = -jnp.trace(jax.hessian(evidence)(point)) / (1 + 3 * is_complex)
    expected = (r + var * score, var - var**2 * curvature, score, curvature)
    np.testing.assert_allclose(
        np.array(prior.posterior(r, var)), np.array(expected), rtol=1e-9, equal_nan=False
    )


def test_score_and_curvature_survive_a_tiny_variance():
    posterior = priors.Gaussian(0.0, 2.0).posterior(1.0, 1e-8)
    np.testing.assert_allclose([posterior.score, posterior.curvature], [-0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("name", "mean", "power", "zeros"),
    [("gaussian", 0.3, 2.09, 0), ("sparse", -0.1, 0.35, 0.8), ("mixture", -0.1, 1.53, 0.5)],
)
def test_samples_follow_the_law(name, mean, power, zeros, dtype):
    x = np.asarray(PRIORS[name].sample(jax.random.key(0), (400, 500), dtype))
    assert np.iscomplexobj(x) == (dtype is complex)
    found = [x.mean(), np.mean(np.abs(x) ** 2), np.mean(x == 0)]
    np.testing.assert_allclose(found, [mean, power, zeros], atol=0.025)
