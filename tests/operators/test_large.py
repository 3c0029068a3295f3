"""The ways in which a large operator is made cheaper must not change the answer."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jamp
from jamp import operators
from jamp.operators._gram import for_conjugate_gradients
from jamp.operators._properties import Split, column_energies
from jamp.operators._views import Weighted
from tests.problems import distance, draw, ridge, sparse, true_model
from tests.problems.families import gap_db

pytestmark = pytest.mark.small


@pytest.mark.parametrize(("shape", "kind"), [((60, 90), 1), ((90, 60), 1j)])
def test_a_stored_gram_matrix_gives_the_ridge_solve(shape, kind):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.random(shape) + kind * rng.random(shape), False)
    values = np.geomspace(1, 0.05, 60)
    matrix, y = left * values @ right, rng.standard_normal(shape[0])
    A = Weighted(operators.Dense(matrix), jnp.ones(()), jnp.ones(()))
    stored, eigenvalues = for_conjugate_gradients(A, jnp.ones(60, bool), A.inner.matrix.dtype)

    np.testing.assert_allclose(np.linalg.eigvalsh(stored.gram)[::-1], values**2, atol=1e-6)
    expected = np.sum(values**2 / (values**2 + 0.01))
    assert float(eigenvalues.resolved(0.01)) == pytest.approx(expected, rel=0.05)
    for weight in (0.01, 1e-7):  # the second is under the rounding of the stored matrix
        assert distance(stored.ridge(jnp.asarray(y), weight).x, ridge(matrix, y, weight)) < 2e-4


def test_a_stored_gram_matrix_does_not_blur_a_wide_spectrum():
    p = draw("condition_10000", m=250, n=500)
    found, factorised = (
        jamp.solve(p.A, p.y, *true_model(p), jamp.VAMP(factorize=v)).x for v in (False, True)
    )
    assert gap_db(np.asarray(found), p) < gap_db(np.asarray(factorised), p) + 1


@pytest.mark.parametrize("spread", [1, 30])
def test_many_columns_are_measured_even_or_not(spread):
    gains = np.geomspace(1, spread, 2**17, dtype=np.float32)
    A = operators.Hadamard(gains.size) @ operators.Diagonal(gains)
    found = column_energies(A, Split.none(A, np.float32))
    assert np.std(np.log(found / gains**2)) < (0.01 if spread == 1 else 0.2)
    assert np.mean(found / gains**2) == pytest.approx(1, rel=0.03)


def test_a_long_transform_is_solved():
    rng, n = np.random.default_rng(0), 2**18 + 2
    x, seen = sparse(rng, n), rng.random(n) < 0.5
    gains = rng.uniform(0.7, 1.4, n)
    y = scipy.fft.dct(gains * x, norm="ortho")[seen] + 0.003 * rng.standard_normal(seen.sum())
    solution = jamp.solve(operators.DCT(n, seen) @ operators.Diagonal(gains), y)
    assert solution.converged
    assert distance(solution.x, x) < 0.008
