"""The ways in which a large problem is made cheaper must not change its answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jamp
from bench.families import gap_db
from jamp import likelihoods, operators, priors
from jamp._numerics.arrays import total
from jamp.operators import _rounded
from jamp.operators._gram import for_conjugate_gradients
from jamp.operators._properties import Split, column_energies
from jamp.operators._views import Weighted
from tests.problems import distance, draw, ridge, sparse, true_model

pytestmark = pytest.mark.small

SIZE = {"m": 250, "n": 500}


@pytest.fixture(autouse=True, scope="module")
def _round_small_matrices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_rounded, "_LEAST_ENTRIES", 0)
        yield


def gamp(A, y, *model, **options):
    return jamp.solve(A, y, *model, solver=jamp.GAMP(), **options)


def unrounded(A):
    return operators.Stack(operators.Dense(A))


def test_only_a_dense_matrix_is_rounded():
    p = draw(**SIZE)
    for A, is_rounded in ((operators.Dense(p.A), True), (unrounded(p.A), False)):
        assert ("i8[250,500]" in str(jax.make_jaxpr(gamp)(A, p.y))) == is_rounded


@pytest.mark.parametrize(
    "name", ["iid", "large_mean", "uneven_rows", "uneven_zero_one", "heavy_tails", "tiny_units"]
)
def test_rounding_leaves_the_answer_and_its_steps(name):
    p = draw(name, **SIZE)
    found, expected = (gamp(A, p.y, *true_model(p)) for A in (p.A, unrounded(p.A)))
    assert found.converged
    assert distance(found.x, expected.x) < 0.05 * distance(expected.x, p.x)
    assert found.steps <= expected.steps + 3


def test_rounding_leaves_a_noiseless_answer_exact():
    p = draw(**SIZE)
    assert distance(gamp(p.A, p.A @ p.x, true_model(p)[0], likelihoods.Gaussian(0.0)).x, p.x) < 1e-5


@pytest.mark.usefixtures("float64")
def test_rounding_leaves_ridge_regression_and_its_gradient():
    p, seen = draw(**SIZE), np.arange(250) % 7 > 0
    model = priors.Gaussian(var=2.0), likelihoods.Gaussian(0.5)
    A = np.where(seen[:, None], p.A, 1e3)
    assert (
        distance(gamp(A, p.y, *model, mask=seen, tol=1e-11).x, ridge(p.A[seen], p.y[seen], 0.25))
        < 1e-9
    )

    def first(y):
        return gamp(p.A, y, *model, tol=1e-10, gradient="implicit").x[0]

    assert distance(jax.grad(first)(p.y), ridge(p.A, np.eye(250), 0.25)[0]) < 1e-6


def test_a_rounded_run_resumes_and_batches():
    p = draw(**SIZE)
    model, other = true_model(p), p.A @ np.roll(p.x, 1) + p.y - p.A @ p.x
    batch = jax.vmap(lambda y: gamp(p.A, y, *model).x)(np.stack([p.y, other]))
    first = gamp(p.A, p.y, *model)
    assert distance(first.x, batch[0]) < 5e-4
    assert distance(gamp(p.A, other, *model, init=first).x, batch[1]) < 5e-4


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
    p = draw("condition_10000", **SIZE)
    found, factorised = (
        jamp.solve(p.A, p.y, *true_model(p), jamp.VAMP(factorize=v)).x for v in (False, True)
    )
    assert gap_db(np.asarray(found), p) < gap_db(np.asarray(factorised), p) + 1


def test_a_long_sum_has_all_its_terms():
    assert total(jnp.ones(2**19 + 7)) == 2**19 + 7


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
