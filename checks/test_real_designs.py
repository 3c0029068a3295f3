"""The default on designs whose columns are coherent, and on signals that are faint or dense."""

import numpy as np
import pytest
import scipy.fft

import jamp
from tests.problems import db, distance, draw, normal
from tests.problems.coherent import DESIGNS, M, N, noisy, ratios, spikes


@pytest.mark.parametrize("snr", [5, 30])
@pytest.mark.parametrize("design", DESIGNS)
def test_it_predicts_as_well_as_a_tuned_lasso_and_knows_its_error(design, snr):
    found = ratios(design, snr, seeds=8)
    assert found.z_over_lasso < 0.5
    assert abs(found.z_over_stated) < 3
    assert found.x_over_stated < 4


@pytest.mark.parametrize("rate", [0.1, 1])
def test_a_faint_signal_is_not_declared_absent(rate):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        A, x = normal(rng, (M, N)), normal(rng, N) * (rng.random(N) < rate)
        found = jamp.solve(A, noisy(rng, A @ x, -5))
        assert db(np.sum((found.x - x) ** 2) / found.var.sum()) < 6


def test_the_units_of_a_column_and_the_size_of_an_intercept_do_not_matter():
    rng = np.random.default_rng(0)
    A, x = DESIGNS["Cosines on a fine grid"](rng), spikes(rng, 3) * (np.arange(N) > 0)
    y, units = noisy(rng, A @ x, 25), 10 ** rng.uniform(-3, 3, N)
    assert distance(jamp.solve(A * units, y + 300).z - 300, A @ x) < 0.04


def test_cosines_and_steps_are_told_apart_without_noise():
    A = np.c_[scipy.fft.idct(np.eye(M), norm="ortho", axis=0), np.tri(M)]
    for seed in range(4):
        x = spikes(np.random.default_rng(seed), 6)
        x[[0, M]] = 0  # one column, twice
        assert distance(jamp.solve(A, A @ x).x, x) < 0.01


def test_a_few_weak_cosines_are_denoised_better_than_by_a_soft_threshold():
    rng, A, errors = np.random.default_rng(0), jamp.operators.DCT(256), []
    for _ in range(4):
        x = (rng.permutation(256) < 5) * rng.choice([-1.0, 1.0], 256)
        y = noisy(rng, scipy.fft.dct(x, norm="ortho"), 0)
        r = scipy.fft.idct(y, norm="ortho")
        soft = np.sign(r) * np.maximum(abs(r) - 1.7 * np.std(r - x), 0)
        errors.append([distance(v, x) for v in (jamp.solve(A, y).x, soft)])
    ours, theirs = np.mean(errors, axis=0)
    assert ours < theirs


def test_message_passing_stands_where_a_is_random_and_the_signal_clear():
    p = draw(m=256, n=512)
    found = jamp.solve(p.A, p.y)
    assert found.solver == "GAMP"
    assert abs(db(np.sum((found.z - p.A @ p.x) ** 2) / found.z_var.sum())) < 2
