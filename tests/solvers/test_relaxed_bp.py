"""Relaxed belief propagation on sparse graphs."""

import numpy as np
import pytest
import scipy.sparse

import jamp
from jamp import likelihoods, priors
from tests.problems import distance, normal, sparse


@pytest.mark.parametrize("is_complex", [False, True])
def test_relaxed_bp_is_exact_on_a_tree(is_complex):
    rng = np.random.default_rng(0)
    A = np.zeros((20, 41), complex if is_complex else float)
    for row in range(20):  # one old entry and two new ones close no loop
        A[row, [rng.integers(2 * row + 1), 2 * row + 1, 2 * row + 2]] = normal(rng, 3, is_complex)
    y, var, noise_var = normal(rng, 20, is_complex), rng.uniform(1, 3, 41), rng.uniform(0.1, 1, 20)
    model = priors.Gaussian(0.5, var), likelihoods.Gaussian(noise_var)
    solution = jamp.solve(A, y, *model, jamp.RelaxedBP(), tol=1e-6)
    covariance = np.linalg.inv(A.conj().T / noise_var @ A + np.diag(1 / var))
    assert distance(solution.x, covariance @ (A.conj().T @ (y / noise_var) + 0.5 / var)) < 1e-5
    assert distance(solution.var, np.diag(covariance)) < 1e-5


def test_relaxed_bp_solves_a_large_design_with_three_non_zeros_a_column():
    rng, n = np.random.default_rng(0), 100_000
    places = rng.integers(n // 2, size=3 * n), np.repeat(np.arange(n), 3)
    A, x = (
        scipy.sparse.csr_array((rng.choice([-1.0, 1], 3 * n), places), (n // 2, n)),
        sparse(rng, n),
    )
    solution = jamp.solve(A, A @ x + 0.01 * normal(rng, n // 2), solver=jamp.RelaxedBP())
    assert distance(solution.x, x) < 0.02
    assert float(solution.var.sum()) == pytest.approx(np.sum((solution.x - x) ** 2), rel=0.25)
