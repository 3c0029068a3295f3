"""Solves with every likelihood: quick versions of bench/nonlinear.py, conventions and bad data."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import jamp
from bench import families, nonlinear
from bench.nonlinear import error, fixed_energy
from jamp import likelihoods, priors
from tests.problems import distance, normal

SPARSE = priors.BernoulliGaussian()


def medians(scenario, count=5, **options):
    trials = nonlinear.trials(functools.partial(scenario, **options), count)
    return {name: np.median(errors) for name, errors in trials.items()}


def problem(m=600, n=200, family="iid", seed=0):
    rng = np.random.default_rng(seed)
    A, x = families.FAMILIES[family](rng, m, n), fixed_energy(rng, n, 0.1)
    return rng, A, x


def test_one_bit_reaches_its_prediction_and_converges_when_ill_conditioned():
    assert medians(nonlinear.one_bit, 9, ratio=2)["learned"] < -25.7 + 1.5
    assert medians(nonlinear.one_bit, 3, ratio=2, family=families.conditioned(30))["learned"] < -23


def test_a_quantised_array_channel_tunes_itself():
    found = medians(nonlinear.channel)
    assert found["learned"] < found["true parameters"] + 1 < -17


def test_phase_retrieval():
    assert nonlinear.trials(nonlinear.phase_retrieval, 4)["learned"].max() < -30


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


def test_outliers_are_learned():
    assert medians(nonlinear.outliers)["learned"] < -42


def test_labels_come_in_three_forms_and_x_has_unit_norm_in_any_units():
    _, A, x = problem()
    signs = np.sign(A @ x)
    first = jamp.solve(A, signs, SPARSE, likelihoods.Probit(0.0), jamp.GAMP())
    assert distance(first.x, x / np.linalg.norm(x)) < 0.1
    for y, unit in ((signs > 0, 1), ((signs > 0).astype(int), 1e-12), (signs.tolist(), 1e12)):
        again = jamp.solve(A * unit, y, SPARSE, likelihoods.Probit(0.0), jamp.GAMP())
        assert distance(again.x, first.x) < 1e-3
        assert float(jnp.linalg.norm(again.x)) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("noise_var", [None, 0.01])
def test_signs_of_a_whole_spectrum_settle_although_noise_looks_like_signal(noise_var):
    rng = np.random.default_rng(0)
    x = fixed_energy(rng, 2048, 0.015, is_complex=True)
    u = np.fft.fft(x, norm="ortho") + 0.02 * normal(rng, 2048, is_complex=True)
    y, model = np.sign(u.real) + 1j * np.sign(u.imag), likelihoods.Probit(noise_var)
    assert error(jamp.solve(jamp.operators.Fourier(2048), y, None, model), x, "scale") < -20


def test_a_given_noise_fixes_the_scale_of_a_learned_prior():
    rng, A, x = problem(m=3000)
    y = 50 * A @ x + 2 * normal(rng, 3000) > 0
    assert distance(jamp.solve(A, y, SPARSE, likelihoods.Probit(4.0), jamp.GAMP()).x, 50 * x) < 0.15


def test_separable_labels_leave_the_scale_finite_and_in_doubt():
    _, A, x = problem(m=3000)
    solution = jamp.solve(A, A @ x > 0, SPARSE, likelihoods.Probit(4.0), jamp.GAMP())
    assert error(solution, x, "scale") < -30
    assert 10 < float(jnp.std(solution.z)) / 2 < 1000
    assert solution.var.sum() > 0.1 * jnp.sum(solution.x**2)


def test_a_table_of_raw_features_is_classified():
    features, labels = load_breast_cancer(return_X_y=True)
    A, held_out = np.c_[np.ones(len(labels)), features], np.arange(len(labels)) % 4 == 0
    solver = jamp.VAMP(exact_variances=True)
    solution = jamp.solve(A, labels, None, likelihoods.Probit(), solver, mask=~held_out)
    assert np.mean((np.asarray(solution.z) > 0)[held_out] == labels[held_out]) > 0.92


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


def test_a_rare_label_is_no_missing_normaliser():
    model = likelihoods.LogDensity(lambda y, z, b: jax.nn.log_sigmoid((2 * y - 1) * (z + b)))
    model.check(np.arange(640) == 3, np.float32)
    with pytest.raises(ValueError, match="not normalised"):
        likelihoods.LogDensity(lambda y, z, b: y * z - b).check(np.arange(640) == 3, np.float32)


def test_far_outer_edges_change_nothing():
    _, A, x = problem()
    errors = []
    for far in (np.inf, 1e9):
        edges = [-far, -0.2, -0.1, 0, 0.1, 0.2, far]
        y, model = np.searchsorted(edges, A @ x), likelihoods.Quantized(edges)
        errors.append(error(jamp.solve(A, y, SPARSE, model, jamp.GAMP()), x))
    assert errors[1] == pytest.approx(errors[0], abs=0.2)
    assert errors[0] < -25


def cauchy(y, z, scale):
    return -jnp.log(scale + (y - z) ** 2 / scale)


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


@pytest.mark.usefixtures("float64")
def test_gradients_reach_a_quantisers_edges():
    rng, A, x = problem(m=100, n=50)
    y = np.searchsorted([-0.2, 0, 0.2], A @ x + 0.05 * normal(rng, 100))

    @jax.jit
    def loss(edge):
        model = likelihoods.Quantized(jnp.array([-0.2, 0, edge]), 0.05**2)
        return jnp.sum((jamp.solve(A, y, SPARSE, model, jamp.VAMP(0.8), steps=9, tol=0).x - x) ** 2)

    expected = float(loss(0.2 + 1e-6) - loss(0.2 - 1e-6)) / 2e-6
    assert float(jax.jacfwd(loss)(0.2)) == pytest.approx(expected, rel=1e-4)


def test_data_out_of_range_spoils_only_its_own_lane():
    _, A, x = problem()
    ys = np.stack([np.sign(A @ x)] * 2)
    ys[1, 3] = 2
    batch = jax.vmap(lambda y: jamp.solve(A, y, SPARSE, likelihoods.Probit(), jamp.GAMP()))(ys)
    assert batch.status.tolist() == [jamp.Status.CONVERGED, jamp.Status.INVALID_INPUT]
    assert np.isnan(batch.x[1]).all()


@pytest.mark.parametrize(
    ("likelihood", "y", "named"),
    [
        (likelihoods.Poisson(), [1, -2, 0], r"y\[1\] is -2.*counts"),
        (likelihoods.Poisson(), [1, 2, 0.5], r"y\[2\] is 0.5.*whole numbers"),
        (likelihoods.Poisson(), [1, 2, 1j], "real"),
        (likelihoods.Quantized([0, 1]), [0, 3, 2], r"y\[1\] is 3.*cell indices"),
        (likelihoods.Probit(), [1, 0, -1], "two kinds of label"),
        (likelihoods.Logistic(), [1, 2, 1], r"y\[1\] is 2.*two kinds of label"),
        (likelihoods.Magnitude(), [1, -1, 1], r"y\[1\] is -1.*magnitudes"),
        (likelihoods.LogDensity(lambda y, z, b: -abs(y - z) / b), [1, 2, 3], "not normalised"),
    ],
)
def test_data_out_of_range_is_refused_by_name(likelihood, y, named):
    with pytest.raises((ValueError, TypeError), match=named):
        jamp.solve(np.eye(3), y, None, likelihood)


def test_mismatched_kinds_are_refused_by_name():
    with pytest.raises(TypeError, match="needs a complex y"):
        jamp.solve(1j * np.eye(3), [0, 1, 1], None, likelihoods.Probit())
    with pytest.raises(TypeError, match="AMP needs Gaussian noise"):
        jamp.solve(np.eye(3), [0, 1, 1], None, likelihoods.Probit(), jamp.AMP())
    with pytest.raises(ValueError, match="integrable"):
        jamp.solve(np.eye(3), [0, 1, 1], priors.LogDensity(lambda x: jnp.log1p(abs(x))))
