"""Data that a likelihood cannot have given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import likelihoods, priors
from tests.problems.nonlinear import problem

SPARSE = priors.BernoulliGaussian()


def test_a_rare_label_is_no_missing_normaliser():
    model = likelihoods.LogDensity(lambda y, z, b: jax.nn.log_sigmoid((2 * y - 1) * (z + b)))
    model.check(np.arange(640) == 3, np.float32)
    with pytest.raises(ValueError, match="not normalised"):
        likelihoods.LogDensity(lambda y, z, b: y * z - b).check(np.arange(640) == 3, np.float32)


def test_data_out_of_range_spoils_only_its_own_lane():
    _, A, x = problem()
    ys = np.stack([np.sign(A @ x)] * 2)
    ys[1, 3] = 2
    batch = jax.vmap(lambda y: jamp.solve(A, y, SPARSE, likelihoods.Probit(), jamp.GAMP()))(ys)
    assert batch.status.tolist() == [jamp.Status.CONVERGED, jamp.Status.INVALID_INPUT]
    assert np.isnan(batch.x[1]).all()


@pytest.mark.parametrize(
    ("likelihood", "y", "named"),
    [
        (likelihoods.Poisson(), [1, -2, 0], r"y\[1\] is -2.*counts"),
        (likelihoods.Poisson(), [1, 2, 0.5], r"y\[2\] is 0.5.*whole numbers"),
        (likelihoods.Poisson(), [1, 2, 1j], "real"),
        (likelihoods.Quantized([0, 1]), [0, 3, 2], r"y\[1\] is 3.*cell indices"),
        (likelihoods.Probit(), [1, 0, -1], "two kinds of label"),
        (likelihoods.Logistic(), [1, 2, 1], r"y\[1\] is 2.*two kinds of label"),
        (likelihoods.Magnitude(), [1, -1, 1], r"y\[1\] is -1.*magnitudes"),
        (likelihoods.LogDensity(lambda y, z, b: -abs(y - z) / b), [1, 2, 3], "not normalised"),
    ],
)
def test_data_out_of_range_is_refused_by_name(likelihood, y, named):
    with pytest.raises((ValueError, TypeError), match=named):
        jamp.solve(np.eye(3), y, None, likelihood)


def test_mismatched_kinds_are_refused_by_name():
    with pytest.raises(TypeError, match="needs a complex y"):
        jamp.solve(1j * np.eye(3), [0, 1, 1], None, likelihoods.Probit())
    with pytest.raises(TypeError, match="AMP needs Gaussian noise"):
        jamp.solve(np.eye(3), [0, 1, 1], None, likelihoods.Probit(), jamp.AMP())
    with pytest.raises(ValueError, match="integrable"):
        jamp.solve(np.eye(3), [0, 1, 1], priors.LogDensity(lambda x: jnp.log1p(abs(x))))
