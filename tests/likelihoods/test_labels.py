"""Solves from signs, labels and the cells of a quantiser."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import jamp
from jamp import likelihoods, priors
from tests.problems import distance, families, nonlinear, normal
from tests.problems.nonlinear import error, fixed_energy, medians, problem

SPARSE = priors.BernoulliGaussian()


def test_one_bit_reaches_its_prediction_and_converges_when_ill_conditioned():
    assert medians(nonlinear.one_bit, 9, ratio=2)["learned"] < -25.7 + 1.5
    assert medians(nonlinear.one_bit, 3, ratio=2, family=families.conditioned(30))["learned"] < -23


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


def test_far_outer_edges_change_nothing():
    _, A, x = problem()
    errors = []
    for far in (np.inf, 1e9):
        edges = [-far, -0.2, -0.1, 0, 0.1, 0.2, far]
        y, model = np.searchsorted(edges, A @ x), likelihoods.Quantized(edges)
        errors.append(error(jamp.solve(A, y, SPARSE, model, jamp.GAMP()), x))
    assert errors[1] == pytest.approx(errors[0], abs=0.2)
    assert errors[0] < -25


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
