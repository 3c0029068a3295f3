"""Sums and conjugate gradients, where the plain versions go wrong."""

import jax.numpy as jnp
import numpy as np
import pytest

from jamp import operators
from jamp._numerics.arrays import total
from tests.problems import distance, normal, ridge

pytestmark = pytest.mark.small


def test_a_long_sum_has_all_its_terms():
    assert total(jnp.ones(2**19 + 7)) == 2**19 + 7


def test_conjugate_gradients_see_past_a_dominant_direction():
    rng = np.random.default_rng(0)
    A, y = normal(rng, (60, 100)) + 30, 1000 + normal(rng, 60)
    assert (
        distance(operators.Dense(A).ridge(jnp.asarray(y), 1.0, tol=0.01).x, ridge(A, y, 1)) < 0.01
    )
