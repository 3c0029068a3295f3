"""State evolution against reference values, closed forms and simulation."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jamp
from bench import evolution
from jamp import ensembles, likelihoods, priors
from tests.problems import db, draw, normal, sparse

ROWS = json.loads((Path(__file__).parent / "data/state_evolution.json").read_text())
PRIOR, NOISE = priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(2e-4)
IID = ensembles.IID(500, 1000)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["kind"])
def test_reference_rows(row):
    assert evolution.distance_to_reference(row) < 0.01


@pytest.mark.parametrize("name", evolution.SIMULATIONS)
def test_simulation_follows_prediction(name):
    trajectory, fixed_point = evolution.distance_to_simulation(name)
    assert trajectory < 2
    assert fixed_point < 0.75


def test_amp_gamp_and_vamp_share_a_fixed_point_on_iid():
    amp, gamp, vamp = (
        jamp.state_evolution(IID, PRIOR, NOISE, solver(), steps=3)
        for solver in (jamp.AMP, jamp.GAMP, jamp.VAMP)
    )
    np.testing.assert_allclose([amp.fixed_point, vamp.fixed_point], gamp.fixed_point, rtol=1e-3)
    assert vamp.mse[2] < gamp.mse[2]
    np.testing.assert_allclose(gamp.overlap, 0.1 - gamp.mse, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_a_gaussian_prior_predicts_the_ridge_error_in_any_units(unit):
    values = np.array([3.0, 1.0, 0.2])
    model = priors.Gaussian(0.5 * unit, 2 * unit**2), likelihoods.Gaussian(0.3 * unit**2)
    found = jamp.state_evolution(ensembles.Spectrum(values, 3, 5), *model).fixed_point
    expected = np.mean(1 / (np.pad(values, (0, 2)) ** 2 / 0.3 + 1 / 2))
    assert float(found) / unit**2 == pytest.approx(expected, rel=1e-3)


def test_an_informed_start_finds_the_other_branch():
    hard, quiet = ensembles.IID(160, 1000), likelihoods.Gaussian(1e-8)
    assert jamp.state_evolution(hard, PRIOR, quiet).fixed_point > 1e-2
    assert jamp.state_evolution(hard, PRIOR, quiet, init=1e-8).fixed_point < 1e-7


def test_traced_sizes_and_gradients():
    def error(m):
        return jamp.state_evolution(ensembles.IID(m, 1000), PRIOR, NOISE).fixed_point

    below, above = jax.vmap(error)(np.array([490.0, 510.0]))
    assert float(jax.grad(error)(500.0)) == pytest.approx(float(above - below) / 20, rel=0.02)


@pytest.mark.parametrize("name", ["uneven_columns", "uneven_rows", "condition_100"])
def test_predictions_for_a_given_matrix(name):
    A, rng = draw(name, m=512, n=1024).A, np.random.default_rng(0)
    X = sparse(rng, (1024, 20))
    solution = jamp.solve(A, A @ X + 2e-4**0.5 * normal(rng, (512, 20)), PRIOR, NOISE)
    error = np.median(np.mean((np.asarray(solution.x) - X) ** 2, axis=0))
    assert abs(db(error / float(jamp.state_evolution(A, PRIOR, NOISE).fixed_point))) < 0.75


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((draw("condition_100").A, PRIOR, NOISE, jamp.GAMP()), "far from iid"),
        ((draw("nonzero_mean").A, PRIOR, NOISE, jamp.AMP()), "far from iid"),
        ((ensembles.Spectrum(np.ones(50), 50, 100), PRIOR, NOISE, jamp.GAMP()), "far from iid"),
        ((IID, priors.BernoulliGaussian(var=1.0), NOISE), "rate is not set"),
        ((IID, PRIOR, likelihoods.Gaussian()), "noise_var is not set"),
        ((IID, priors.Gaussian(var=np.ones(1000)), NOISE), "every entry"),
        ((IID, abs, NOISE), "prior must be"),
    ],
)
def test_what_cannot_be_predicted_is_refused(arguments, named):
    with pytest.raises((ValueError, TypeError), match=named):
        jamp.state_evolution(*arguments)
