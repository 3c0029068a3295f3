"""Denoisers from scores, and the one that fits its score to the noisy data."""

import jax
import numpy as np
import pytest

import jamp
from jamp import denoisers, priors
from tests.problems import db, distance, draw, sparse, true_model, tweedie, white

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "name", ["very sparse", "rare levels", "skewed", "Cauchy", "complex sparse", "16-QAM"]
)
def test_tweedie_is_near_the_bayes_denoiser_at_any_offset(name):
    for var in tweedie.LAWS[name][2]:
        assert np.median([tweedie.gap(name, var, 20_000, k, 500.0 * k) for k in range(3)]) < 0.1


def test_an_outlier_leaves_tweedie_alone():
    x = sparse(np.random.default_rng(0), 20_000)
    r = x + 0.1 * white(1, x.size)
    errors = [
        np.sum((denoisers.Tweedie()(np.r_[v, r[1:]], 0.01) - np.r_[v, x[1:]]) ** 2)
        for v in (0, 1e3, 1e5)
    ]
    assert db(np.max(errors) / errors[0]) < 0.1


def test_tweedie_takes_uneven_noise_any_units_and_no_spread():
    prior, x = priors.BernoulliGaussian(0.1, var=1.0), sparse(np.random.default_rng(0), 20_000)
    var = np.geomspace(1e-3, 1, x.size)
    r = x + np.sqrt(var) * white(1, x.size)
    found = denoisers.Tweedie().posterior(1e-9 * r, 1e-18 * var)
    error = np.sum((1e9 * found.mean - x) ** 2)
    assert db(error / np.sum((prior(r, var) - x) ** 2)) < 0.1
    assert 1e18 * float(found.var.sum()) == pytest.approx(float(error), rel=0.15)
    assert distance(denoisers.Tweedie()(r, 0.0), r) < 1e-5
    np.testing.assert_allclose(denoisers.Tweedie()(0 * r + 3, 1.0), 3, rtol=1e-5)


@pytest.mark.parametrize("solver", [jamp.GAMP(), jamp.VAMP(factorize=False)], ids=["GAMP", "VAMP"])
def test_tweedie_stands_for_the_true_prior(solver):
    p = draw(m=1000, n=2000)
    found = jamp.solve(p.A, p.y, denoisers.Tweedie(), solver=solver)
    assert found.converged
    assert distance(found.x, p.x) < 1.06 * distance(jamp.solve(p.A, p.y, *true_model(p)).x, p.x)


@pytest.mark.parametrize("dtype", [float, complex])
def test_scores_and_denoisers_turn_into_each_other(dtype):
    prior, r = priors.BernoulliGaussian(0.2, var=2.0), jax.random.normal(KEY, (50,), dtype)
    expected = prior(r, 0.3)
    assert distance(denoisers.Score.of_log_density(prior.log_evidence)(r, 0.3), expected) < 1e-5
    plain = denoisers.as_denoiser(lambda r, var: prior(r, var))
    assert distance(denoisers.Score(plain.score)(r, 0.3), expected) < 1e-5
    faint = denoisers.Score(lambda r, var: -r).posterior(r, 1e-12)
    assert distance(faint.score, -r) == 0
