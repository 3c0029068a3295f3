"""Imaging operators and fast transforms, alone and in solves."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, signal

import jamp
from jamp import likelihoods, operators
from tests.problems import distance, normal, ridge, sparse
from tests.problems.images import KERNEL

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "mirror", "nearest", "constant", "valid"])
def test_convolution_is_scipys(mode):
    kernel, x = RNG.standard_normal((4, 3)), RNG.standard_normal((9, 7))
    A = operators.Convolution(kernel, x.shape, mode)
    expected = (
        signal.convolve(x, kernel, mode)
        if mode == "valid"
        else ndimage.convolve(x, kernel, mode=mode)
    )
    assert distance(A @ x, expected) < 1e-5
    assert np.vdot(A.H @ expected, x) == pytest.approx(np.vdot(expected, expected), rel=1e-4)


@pytest.mark.parametrize(
    "A",
    [
        operators.Convolution(normal(RNG, (7, 3), True), (6, 5)),
        operators.Downsample(2, (6, 8)) @ operators.Convolution(KERNEL, (6, 8)),
        operators.MultiCoilFourier(normal(RNG, (4, 5, 3), True)),
    ],
    ids=["convolution", "downsampling", "coils"],
)
def test_exact_solves(A):
    jamp.testing.check_operator(A)
    y = normal(RNG, A.output_shape)
    found = A.ridge(jnp.asarray(y), 1e-2, tol=1e9).x  # at which conjugate gradients take no step
    assert (
        distance(found.ravel(), ridge(np.asarray(A.to_matrix(), complex), y.ravel(), 1e-2)) < 1e-3
    )


def test_an_image_that_is_sparse_in_wavelets():
    rng, shape = np.random.default_rng(0), (32, 32)
    A = operators.Fourier(shape, rng.random(shape) < 0.4) @ operators.Diagonal(
        rng.choice([-1, 1], shape), unitary=True
    )
    A, coefficients = A @ operators.Wavelet(shape, "haar", 2).H, sparse(rng, shape, is_complex=True)
    assert distance(jamp.solve(A, A @ coefficients).x, coefficients) < 1e-3


def test_missing_lines_of_a_spectrum_with_bright_scatterers_in_clutter():
    """A small SAR scene: half of the pulses, each a ray of frequencies, must predict the rest."""
    rng, shape = np.random.default_rng(0), (96, 96)
    angles, radii = np.linspace(-0.04, 0.04, 88)[:, None], np.linspace(11, 11.85, 80)
    frequencies = np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)
    x = (
        normal(rng, shape, True)
        + 10 * sparse(rng, shape, 0.03, True)
        + 100 * sparse(rng, shape, 1e-3, True)
    )
    kept = rng.random(88) < 0.5
    A, rest = (operators.NonuniformFourier(shape, frequencies[pulses]) for pulses in (kept, ~kept))
    apply = jax.jit(lambda A, x: A @ x)
    assert distance(apply(rest, jamp.solve(A, apply(A, x)).x), apply(rest, x)) < 0.45


def test_matrix_free_operators_never_form_a_matrix():
    n = 2**16
    A = operators.Stack(operators.DCT(n, np.arange(n) % 4 == 0), operators.Hadamard(n))
    solve = jax.jit(lambda A, y: jamp.solve(A, y, None, likelihoods.Probit()).x)
    text = solve.lower(A, jnp.ones(A.output_shape)).as_text()
    shapes = re.findall(r"tensor<((?:\d+x)+)", text)
    assert max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes) < 200 * n
