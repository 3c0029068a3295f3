"""Where A does not mix x and the sampler cannot serve, an answer is right or is flagged."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jamp
from jamp import likelihoods
from tests.problems import db, normal
from tests.problems.coherent import noisy

pytestmark = pytest.mark.filterwarnings("ignore::jamp.ConvergenceWarning")


def test_runs_of_non_zeros_under_correlated_columns():
    rng = np.random.default_rng(0)
    A = lfilter([1], [1, -0.8], normal(rng, (800, 1600)), axis=1)
    for run, snr in ((8, 5), (8, 25), (8, 45), (1, 25)):
        x = normal(rng, 1600) * np.repeat(rng.permutation(1600 // run) < 128 // run, run)
        found = jamp.solve(A, noisy(rng, A @ x, snr))
        is_true = db(np.sum((found.x - x) ** 2) / found.var.sum()) < 6
        assert (is_true or not found.converged) if run > 1 else (is_true and found.converged)


def test_magnitudes_of_sums_of_few_entries():
    rng = np.random.default_rng(0)
    x = normal(rng, 200) * (rng.permutation(200) < 16)
    for share in (0.03, 0.03, 0.1, 1):
        A = normal(rng, (400, 200)) * (rng.random((400, 200)) < share)
        found = jamp.solve(A, abs(noisy(rng, A @ x, 30)), likelihood=likelihoods.Magnitude())
        error = min(np.sum((found.x - sign * x) ** 2) for sign in (1, -1))
        assert error < 4 * found.var.sum() or not found.converged
    assert found.converged
