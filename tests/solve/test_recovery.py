"""Recovery by a named solver, and by EM: quick versions of the measurements under bench/."""

import functools
import itertools

import numpy as np
import pytest

import jamp
from jamp import likelihoods, operators, priors
from tests.problems import (
    distance,
    draw,
    families,
    median_gap,
    nonlinear,
    normal,
    true_model,
)

SIZE = {"m": 400, "n": 800}


@pytest.mark.parametrize(
    "name", ["zero_one", "row_and_column_means", "uneven_rows", "uneven_zero_one", "convolution"]
)
def test_gamp_handles_means_uneven_scales_and_mild_structure(name):
    assert median_gap(name, lambda A, y: jamp.solve(A, y, solver=jamp.GAMP())) <= 2.5


def test_exact_variances_follow_blocks():
    solver = jamp.GAMP(exact_variances=True)
    assert median_gap("blocks", lambda A, y: jamp.solve(A, y, solver=solver)) <= 2.5


def test_an_intercept_column_gets_its_own_small_variance():
    p = draw(**SIZE)
    A, x = np.c_[np.ones(len(p.A)), p.A[:, 1:]], np.r_[2.0, p.x[1:]]
    solution = jamp.solve(A, A @ x + p.y - p.A @ p.x, solver=jamp.GAMP())
    assert distance(solution.x, x) < 0.01
    on_support = A[:, x != 0]
    genie = p.noise_var * np.linalg.inv(on_support.T @ on_support)[0, 0]
    assert 0.9 * genie < solution.var[0] < 1.5 * genie  # doubt about the support only adds to it


@pytest.mark.parametrize("solver", [jamp.GAMP(), jamp.VAMP()], ids=["GAMP", "VAMP"])
def test_em_matches_the_true_parameters_from_any_start(solver):
    p = draw(m=1000, n=2000)
    A = operators.Factorized(p.A) if isinstance(solver, jamp.VAMP) else operators.Dense(p.A)

    def error(prior, likelihood):
        return families.nmse_db(np.asarray(jamp.solve(A, p.y, prior, likelihood, solver).x), p.x)

    known = error(*true_model(p))
    assert error(priors.BernoulliGaussian(), None) < known + 0.1
    for rate, var, noise in itertools.product([0.001, 0.9], [1e-3, 1e3], [1e-3, 1e3]):
        prior = priors.BernoulliGaussian(jamp.Learn(rate), var=jamp.Learn(var))
        assert error(prior, likelihoods.Gaussian(jamp.Learn(noise * p.noise_var))) < known + 0.3


def test_given_parameters_stay_and_means_can_be_learned():
    rng = np.random.default_rng(0)
    A = draw(**SIZE).A
    x = (rng.random(800) < 0.2) * (3 + 0.5 * normal(rng, 800))
    prior = priors.BernoulliGaussian(rate=0.25, mean=jamp.Learn())
    learned = jamp.solve(A, A @ x + 0.01 * normal(rng, 400), prior).prior
    assert learned.rate == 0.25
    np.testing.assert_allclose(
        [learned.mean, learned.var], [x[x != 0].mean(), x[x != 0].var()], rtol=0.02
    )

    signs = rng.choice([-1.0, 1.0], 400)
    solution = jamp.solve(
        A.T, A.T @ signs, priors.GaussianMixture(means=jamp.Learn(), components=2)
    )
    np.testing.assert_allclose(solution.prior.means, [-1, 1], atol=1e-3)


@pytest.mark.parametrize("fraction", [0.3, 0.01, 0.001])
def test_soft_thresholding_reaches_the_lasso(fraction):
    errors = nonlinear.trials(functools.partial(nonlinear.lasso, fraction=fraction), 3)
    assert np.max(list(errors.values())) < -60
