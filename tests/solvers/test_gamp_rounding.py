"""GAMP's rounded copy of a large matrix must not change its answer."""

import jax
import numpy as np
import pytest

import jamp
from jamp import likelihoods, operators, priors
from jamp.operators import _rounded
from tests.problems import distance, draw, ridge, true_model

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
