"""Solves from magnitudes alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import likelihoods, priors
from tests.problems import distance, families, nonlinear, normal
from tests.problems.nonlinear import error, problem

SPARSE = priors.BernoulliGaussian()


def test_phase_retrieval():
    assert nonlinear.trials(nonlinear.phase_retrieval, 4)["learned"].max() < -30


def test_too_few_magnitudes_are_not_explained_as_noise():
    rng = np.random.default_rng(0)
    A, x = families.FAMILIES["complex"](rng, 300, 256), normal(rng, 256, is_complex=True)
    solution = jamp.solve(A, np.abs(A @ x), None, likelihoods.Magnitude(), jamp.VAMP(), steps=200)
    assert solution.var.sum() > 0.3 * np.sum(np.abs(x) ** 2)


def test_a_real_image_from_complex_magnitudes_has_a_positive_peak():
    _, A, x = problem(family="complex")
    x *= np.sign(x[np.argmax(np.abs(x))])
    solution = jamp.solve(
        A, np.abs(A @ x), SPARSE, likelihoods.Magnitude(), jamp.VAMP(), dtype=float
    )
    assert solution.x.dtype == np.float32
    assert distance(solution.x, x) < 1e-3


def test_a_log_density_of_magnitudes_gets_a_start_and_draws_magnitudes():
    _, A, x = problem(m=300, n=50, family="complex")
    model = likelihoods.LogDensity(lambda y, z: -((y - jnp.abs(z)) ** 2) / 2e-5)
    y = model.sample(jax.random.key(0), A @ x)
    assert np.std(np.asarray(y) - np.abs(A @ x)) == pytest.approx(1e-5**0.5, rel=0.15)
    assert error(jamp.solve(A, y, SPARSE, model, jamp.GAMP()), x, "phase") < -30
