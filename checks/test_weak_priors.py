"""Learned parameters where the data hardly fix them."""

import numpy as np
import pytest
import scipy.fft
from scipy.special import expit

import jamp
from jamp import likelihoods, priors
from tests.problems import db, distance, normal
from tests.problems.coherent import noisy


def test_em_does_not_declare_a_faint_signal_absent():
    rng = np.random.default_rng(0)
    A, X = normal(rng, (100, 200)), normal(rng, (200, 24)) * (rng.random((200, 24)) < 0.1)
    found = jamp.solve(A, A @ X + 14 * normal(rng, (100, 24)), solver=jamp.GAMP())
    assert np.all(db(np.sum((found.x - X) ** 2, 0) / found.var.sum(0)) < 6)


@pytest.mark.filterwarnings("ignore::jamp.ConvergenceWarning")
def test_a_noise_that_a_dense_signal_hides_does_not_vanish():
    rng = np.random.default_rng(0)
    A, X = normal(rng, (100, 200)), normal(rng, (200, 24))
    found = jamp.solve(A, A @ X + 2**0.5 * normal(rng, (100, 24)), solver=jamp.GAMP())
    assert np.min(found.likelihood.noise_var) > 0.1


def test_labels_that_can_be_separated_give_calibrated_predictions():
    rng = np.random.default_rng(0)
    A, X = normal(rng, (2060, 12)), 2 * normal(rng, (12, 12))
    labels = rng.random((2060, 12)) < expit(A @ X)
    found = jamp.solve(A[:60], labels[:60], likelihood=likelihoods.Logistic())
    logits = A[60:] @ np.asarray(found.x) / np.asarray(found.likelihood.scale)
    ours, best = (
        np.logaddexp(0, np.where(labels[60:], -z, z)).mean() for z in (logits, A[60:] @ X)
    )
    assert ours < 2.5 * best


def test_probabilities_from_16_symbols_cost_little():
    rng, levels = np.random.default_rng(0), np.array([-3.0, -1, 1, 3])
    values = (levels[:, None] + 1j * levels).ravel()
    A, X = normal(rng, (32, 16), True), rng.choice(values, (16, 200))
    Y, noise = A @ X + 2 * normal(rng, (32, 200), True), likelihoods.Gaussian(4.0)
    learned, given = (
        jamp.solve(A, Y, priors.Discrete(values, probs), noise, jamp.VAMP(), steps=30)
        for probs in (None, np.full(16, 1 / 16))
    )
    assert np.min(learned.prior.probs) > 1e-3
    assert distance(learned.x, X) < 1.05 * distance(given.x, X)


def test_near_and_far_users_share_one_noise():
    rng = np.random.default_rng(0)
    A = normal(rng, (120, 400), True) / 120**0.5
    powers = (rng.permutation(400) < 70) * 10 ** -rng.uniform(0, 3, 400)
    X = powers[:, None] ** 0.5 * normal(rng, (400, 12), True)
    Y = A @ X + 0.03 * normal(rng, (120, 12), True)
    genie = (A * powers).conj().T @ np.linalg.solve(A * powers @ A.conj().T + 9e-4 * np.eye(120), Y)
    found = jamp.solve(A, Y, priors.GroupSparse(), solver=jamp.GAMP())
    assert distance(found.x, X) < 1.15 * distance(genie, X)
    assert np.ptp(found.likelihood.noise_var) < 1e-6
    assert found.likelihood.noise_var[0] == pytest.approx(9e-4, rel=0.25)


def test_under_a_large_transform_the_floor_is_noise_or_in_doubt():
    rng, A = np.random.default_rng(0), jamp.operators.DCT(4096)
    x = normal(rng, 4096) * (rng.random(4096) < 0.02)
    for snr in (10, 0):
        y = noisy(rng, scipy.fft.dct(x, norm="ortho"), snr)
        r = scipy.fft.idct(y, norm="ortho")
        oracle = priors.BernoulliGaussian(0.02, var=1.0)(r, np.var(r - x))
        found = jamp.solve(A, y)
        assert found.converged
        assert distance(found.x, x) < 1.12 * distance(oracle, x)
    dense = normal(rng, 4096)
    found = jamp.solve(A, noisy(rng, scipy.fft.dct(dense, norm="ortho"), 0))
    assert abs(db(np.sum((found.x - dense) ** 2) / found.var.sum())) < 3
