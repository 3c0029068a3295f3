"""Solves from counts, and under noise that is not Gaussian."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jamp
from jamp import likelihoods, priors
from tests.problems import distance, nonlinear
from tests.problems.nonlinear import cauchy, error, fixed_energy, medians, problem


def test_zero_counts_help_and_leave_honest_error_bars():
    rng = np.random.default_rng(0)
    A, x = (rng.random((1000, 300)) < 0.05) * 1.0, 3 * np.abs(fixed_energy(rng, 300, 0.1))
    y, prior = rng.poisson(A @ x), priors.BernoulliExponential()
    poisson, gaussian = (
        jamp.solve(A, y, prior, model, jamp.GAMP())
        for model in (likelihoods.Poisson(), likelihoods.Gaussian())
    )
    assert error(poisson, x) < error(gaussian, x) - 0.5
    assert 0.2 < float(poisson.var.sum()) / np.sum((np.asarray(poisson.x) - x) ** 2) < 5


def test_both_solvers_agree_on_counts_of_a_log_rate_with_some_left_out():
    rng, A, x = problem()
    seen = np.arange(600) % 7 > 0
    y, prior = (
        np.where(seen, rng.poisson(np.exp(8 * A @ x)), -1),
        priors.BernoulliGaussian(0.1, var=1.0),
    )
    solvers = jamp.GAMP(), jamp.VAMP(exact_variances=True)
    gamp, exact = (
        jamp.solve(8 * A, y, prior, likelihoods.Poisson("log"), s, mask=seen) for s in solvers
    )
    assert distance(gamp.x, exact.x) < 0.3 * distance(exact.x, x) < 0.05


def test_outliers_are_learned():
    assert medians(nonlinear.outliers)["learned"] < -42


@pytest.mark.parametrize(
    ("truth", "learned"),
    [
        (likelihoods.Logistic(0.05), likelihoods.Logistic()),
        (likelihoods.Laplace(0.02), likelihoods.Laplace()),
        (likelihoods.LogDensity(cauchy, scale=0.01), likelihoods.LogDensity(cauchy)),
    ],
    ids=["Logistic", "Laplace", "LogDensity"],
)
def test_a_scale_is_learned(truth, learned):
    _, A, x = problem(m=1500)
    y = eqx.filter_jit(truth.sample)(jax.random.key(0), A @ x)
    solution = jamp.solve(A, y, priors.BernoulliGaussian(0.1, var=1.0), learned, jamp.GAMP())
    assert float(solution.likelihood.scale) == pytest.approx(float(truth.scale), rel=0.15)
    assert distance(solution.x, x) < 0.25
