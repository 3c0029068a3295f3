"""State evolution against reference values, closed forms and simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jamp
from jamp import denoisers, ensembles, likelihoods, priors
from tests.problems import db, draw, evolution, normal, sparse
from tests.problems.evolution import BINARY, NONE, SIMULATIONS

PRIOR, NOISE = priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(2e-4)
IID = ensembles.IID(500, 1000)


@pytest.mark.parametrize("as_wrong_model", [False, True])
def test_reference_trajectories(as_wrong_model):
    for row in evolution.TRAJECTORIES:
        assert evolution.distance_to_reference(row, as_wrong_model) < 0.01, row


def test_thresholds_for_any_method():
    perceptron = jamp.threshold(BINARY, likelihoods.Probit(0.0), optimal=True)
    assert float(perceptron) == pytest.approx(1.245, abs=1e-3)
    assert float(jamp.threshold(PRIOR, NONE, optimal=True)) == pytest.approx(0.1, abs=1e-3)
    with pytest.raises(ValueError, match="no threshold"):
        jamp.threshold(PRIOR, likelihoods.Gaussian(0.05))


@pytest.mark.parametrize("alpha", [0.8, 1.6, 2.2])
def test_a_soft_threshold_fails_at_its_risk(alpha):
    tails = (1 + alpha**2) * stats.norm.sf(alpha) - alpha * stats.norm.pdf(alpha)
    found = jamp.threshold(denoisers.SoftThreshold(alpha=alpha), NONE, truth=(PRIOR, NONE))
    assert float(found) == pytest.approx(0.1 * (1 + alpha**2) + 1.8 * tails, abs=3e-3)


@pytest.mark.parametrize("by_example", [False, True])
def test_entries_that_a_does_not_see_keep_their_start(by_example):
    A, law = draw(m=500, n=1000).A * (np.arange(1000) % 2), priors.BernoulliGaussian(0.1, 3.0, 1.0)
    x = law.sample(jax.random.key(0), (1000,))
    found = jamp.state_evolution(
        A, PRIOR, NOISE, jamp.GAMP(), truth=(x if by_example else law, NOISE)
    )
    expected = np.mean(np.square(x[::2])) / 2 if by_example else 0.5
    assert float(found.fixed_point) == pytest.approx(expected, rel=1e-2)


def test_a_threshold_has_a_gradient():
    def least(rate):
        return jamp.threshold(priors.BernoulliGaussian(rate, var=1.0), NONE)

    expected = float(least(0.21) - least(0.19)) / 0.02
    assert float(jax.grad(least)(0.2)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "name",
    [
        "AMP",
        "GAMP, EM, quantised",
        "GAMP, magnitudes",
        "GAMP, function",
        "VAMP, wrong linear",
        "VAMP, EM",
    ],
)
def test_simulation_follows_prediction(name):
    trajectory, fixed_point = evolution.distance_to_simulation(
        SIMULATIONS[name], 1000 if "V" in name else 2000
    )
    assert trajectory < 2
    assert fixed_point < 0.75


@pytest.mark.parametrize(
    "name",
    [
        *("mixture prior", "non-negative", "uniform", "LogDensity prior", "logistic", "outliers"),
        *("counts", "LogDensity channel", "complex Laplace", "complex mean", "complex 16-QAM"),
        *("complex quantised", "complex magnitudes"),
    ],
)
def test_one_step_against_sampling_its_two_scalar_channels(name):
    case = SIMULATIONS[f"GAMP, {name}"]
    prior, likelihood, keys = *case[:2], jax.random.split(jax.random.key(0), 5)
    size = 4000 if "LogDensity" in name else 100_000

    @jax.jit
    def sampled():
        x = prior.sample(keys[0], (size,), case.dtype)
        p, error, noise = jax.random.normal(keys[1], (3, size), x.dtype)
        start = jnp.var(x) / 4
        p_var = start / case.ratio
        p *= jnp.sqrt(jnp.mean(jnp.abs(x) ** 2) / case.ratio - p_var).astype(x.dtype)
        y = likelihood.sample(keys[2], p + jnp.sqrt(p_var).astype(x.dtype) * error)
        s = likelihood.message(y, p, p_var)
        if name == "counts":  # zero counts make the solver's model a wrong one
            gain = jnp.mean(s.score * error) / jnp.sqrt(p_var) / jnp.mean(s.curvature)
            var, level = (
                1 / jnp.mean(s.curvature),
                jnp.mean(s.score**2) / jnp.mean(s.curvature) ** 2,
            )
            return start, jnp.mean((prior(gain * x + jnp.sqrt(level) * noise, var) - x) ** 2)
        var = 1 / jnp.mean(s.curvature)
        return start, jnp.mean(prior.posterior(x + jnp.sqrt(var).astype(x.dtype) * noise, var).var)

    start, expected = sampled()
    A = ensembles.IID(1000 * case.ratio, 1000, case.dtype)
    found = jamp.state_evolution(A, prior, likelihood, steps=1, init=start)
    assert abs(db(found.mse[0] / expected)) < 0.2


def test_free_energy_is_the_entropy_of_gaussian_measurements():
    values, model = (
        np.array([3.0, 1.0, 0.2]),
        (priors.Gaussian(0.5, 2.0), likelihoods.Gaussian(0.3)),
    )
    found = jamp.state_evolution(ensembles.Spectrum(values, 3, 5), *model).free_energy
    expected = stats.norm(scale=np.sqrt(2 * values**2 + 0.3)).entropy().sum() / 5
    assert float(found) == pytest.approx(expected, rel=1e-4)


def test_soft_threshold_gradient_sees_the_onsager_term():
    def error(alpha):
        lasso = denoisers.SoftThreshold(weight=alpha)
        return jnp.log(jamp.state_evolution(IID, lasso, NOISE, truth=(PRIOR, NOISE)).fixed_point)

    assert float(jax.grad(error)(200.0)) == pytest.approx(
        float(error(205.0) - error(195.0)) / 10, rel=0.01
    )


def test_an_error_that_blows_up_is_infinite():
    lasso, narrow = denoisers.SoftThreshold(alpha=0.1), ensembles.IID(100, 1000)
    found = jamp.state_evolution(narrow, lasso, NOISE, truth=(PRIOR, NOISE))
    assert np.isfinite(found.mse[0])
    assert found.fixed_point == np.inf


def test_amp_gamp_and_vamp_share_a_fixed_point_on_iid():
    amp, gamp, vamp = (
        jamp.state_evolution(IID, PRIOR, NOISE, solver(), steps=3)
        for solver in (jamp.AMP, jamp.GAMP, jamp.VAMP)
    )
    np.testing.assert_allclose([amp.fixed_point, vamp.fixed_point], gamp.fixed_point, rtol=1e-3)
    assert float(vamp.free_energy) == pytest.approx(float(gamp.free_energy), abs=1e-4)
    assert vamp.mse[2] < gamp.mse[2]
    np.testing.assert_allclose(gamp.overlap, 0.1 - gamp.mse, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_a_gaussian_prior_predicts_the_ridge_error_in_any_units(unit):
    values = np.array([3.0, 1.0, 0.2])
    model = priors.Gaussian(0.5 * unit, 2 * unit**2), likelihoods.Gaussian(0.3 * unit**2)
    found = jamp.state_evolution(ensembles.Spectrum(values, 3, 5), *model).fixed_point
    expected = np.mean(1 / (np.pad(values, (0, 2)) ** 2 / 0.3 + 1 / 2))
    assert float(found) / unit**2 == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("noise_var", [1e-8, 0.0])
def test_the_informed_branch_has_less_free_energy_where_it_is_the_best(noise_var):
    hard, quiet = ensembles.IID(180, 1000), likelihoods.Gaussian(noise_var)
    reached, informed = (jamp.state_evolution(hard, PRIOR, quiet, init=v) for v in (None, 1e-8))
    assert informed.fixed_point < 1e-7 < 1e-2 < reached.fixed_point
    assert -np.inf < informed.free_energy < reached.free_energy
    assert jamp.state_evolution(hard, PRIOR, quiet, optimal=True).fixed_point < 1e-7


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
        ((IID, PRIOR, likelihoods.Gaussian(np.ones(500))), "every entry"),
        ((IID, priors.Gaussian(1j, 1.0), NOISE), "dtype=complex"),
        ((IID, abs, NOISE), "prior must be"),
    ],
)
def test_what_cannot_be_predicted_is_refused(arguments, named):
    with pytest.raises((ValueError, TypeError), match=named):
        jamp.state_evolution(*arguments)
