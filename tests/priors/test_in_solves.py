"""Solves that learn each prior, and that share a support between columns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import priors
from tests.problems import distance, families, normal


def laplace(x, scale):
    return -jnp.abs(x) / scale


@pytest.mark.parametrize(
    ("truth", "learned"),
    [
        (priors.Laplace(3.0), priors.Laplace()),
        (priors.BernoulliExponential(0.4, 3.0), priors.BernoulliExponential()),
        (priors.Uniform(2.0, 5.0), priors.Uniform()),
        (priors.Discrete([-1, 3], [0.3, 0.7]), priors.Discrete([-1, 3])),
        (priors.LogDensity(laplace, scale=3.0), priors.LogDensity(laplace, scale=jamp.Learn(3e-3))),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_every_prior_learns_its_parameters(truth, learned):
    rng = np.random.default_rng(0)
    A, x = (
        families.iid(rng, 1500, 1000),
        eqx.filter_jit(truth.sample)(jax.random.key(0), (1000,)),
    )
    y = A @ np.asarray(x) + 0.1 * normal(rng, 1500)
    found = jamp.solve(A, y, learned, solver=jamp.GAMP()).prior
    for name in truth.specs():
        np.testing.assert_allclose(getattr(found, name), getattr(truth, name), rtol=0.12)


@pytest.mark.parametrize("family", ["complex", "condition_100"])
def test_a_shared_support_is_found_where_single_columns_fail(family):
    """In 0.3 measurements for each unknown, at a rate of 0.2, and in any units for each column."""
    rng = np.random.default_rng(0)
    A, units = families.FAMILIES[family](rng, 120, 400), np.geomspace(1, 1e3, 12)
    active = rng.random((400, 1)) < (0.2 if family == "complex" else 0.15)
    X = active * normal(rng, (400, 12), family == "complex")
    Y = (A @ X + 1e-3 * normal(rng, (120, 12), family == "complex")) * units
    solution = jamp.solve(A, Y, priors.GroupSparse())
    assert solution.converged.shape == ()
    assert distance(np.asarray(solution.x) / units, X) < 0.02
    assert np.array_equal(np.asarray(solution.support) > 0.5, X != 0)


def test_a_coupled_column_needs_measurements():
    mask = np.ones((4, 2), bool) & [True, False]
    with pytest.raises(ValueError, match="mask leaves no"):
        jamp.solve(np.eye(4), np.ones((4, 2)), priors.GroupSparse(), None, jamp.GAMP(), mask=mask)


def test_a_group_of_one_is_a_sparse_entry():
    r, group = jnp.linspace(-3, 3, 7), priors.GroupSparse(0.2, 0.5, 2.0)
    expected = priors.BernoulliGaussian(0.2, 0.5, 2.0)(r, 0.3)
    np.testing.assert_allclose(
        [group(r, 0.3), group(r[:, None], 0.3)[:, 0]], [expected] * 2, 1e-5, equal_nan=False
    )
