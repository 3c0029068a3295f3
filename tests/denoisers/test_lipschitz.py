"""The network with a bounded slope, and the measure of any denoiser's slope."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import denoisers, likelihoods, operators
from jamp.denoisers._lipschitz import normalised
from tests.problems import white

KEY = jax.random.key(0)


@pytest.mark.parametrize("bound", [1.0, 0.8])
def test_the_bounded_network_keeps_its_bound_and_its_rate(bound):
    rng, blank = np.random.default_rng(0), denoisers.Lipschitz(KEY, 3, 4, bound=bound)
    wild = jax.tree.map(lambda v: v + 0.3 * rng.standard_normal(v.shape, np.float32), blank)
    r = white(1, 12, 12)
    jacobian = np.reshape(jax.jacfwd(wild)(r, 1.0), (144, 144))
    assert 0.99 * bound < np.linalg.norm(jacobian, 2) <= bound * (1 + 1e-5)
    assert 0.97 * bound < denoisers.lipschitz_constant(wild, r, 1.0) < 1.001 * bound

    # The singular values of A run from 0.6 to 1, and the step is 1 / 1.02.
    A = operators.Convolution([[0.1, 0.8, 0.1]], r.shape)
    solver = jamp.ProximalGradient(0.5, accelerated=False, level=1.0)
    run = jamp.solve(A, r, wild, likelihoods.Gaussian(1.0), solver, steps=10, tol=0, save=jnp.ravel)
    moves = np.linalg.norm(np.diff(run.history, axis=0), axis=1)
    assert np.all(moves[1:] <= bound * (1 - 0.36 / 1.02) * moves[:-1])


def test_filters_are_normalised_as_operators():
    kernels = np.asarray(normalised(jnp.asarray(white(0, 5, 5, 3))))
    peak = np.max(np.sum(np.abs(np.fft.fft2(kernels, (1000, 1000), (0, 1))) ** 2, axis=-1))
    assert 0.95 < peak <= 1


def test_the_constant_of_a_linear_denoiser_is_its_norm():
    matrix = white(0, 6, 6) + 1j * white(1, 6, 6)
    found = denoisers.lipschitz_constant(
        lambda r, var: matrix @ r, 0 * matrix[0], 1, of_residual=True
    )
    assert float(found) == pytest.approx(np.linalg.norm(matrix - np.eye(6), 2), rel=1e-3)
    denoiser = denoisers.NumPy(lambda r, var: r * np.arange(4) / 2)
    assert float(denoisers.lipschitz_constant(denoiser, np.ones(4), 1.0)) == pytest.approx(
        1.5, 1e-3
    )
