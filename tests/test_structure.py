"""Solves with the other priors, with sparse graphs and with fast transforms."""

import functools
import math
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jamp
from bench import families, nonlinear
from jamp import likelihoods, operators, priors
from tests.problems import distance, normal, sparse


@pytest.mark.parametrize("fraction", [0.3, 0.01, 0.001])
def test_soft_thresholding_reaches_the_lasso(fraction):
    errors = nonlinear.trials(functools.partial(nonlinear.lasso, fraction=fraction), 3)
    assert max(map(max, errors.values())) < -60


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
    np.testing.assert_allclose([group(r, 0.3), group(r[:, None], 0.3)[:, 0]], [expected] * 2, 1e-5)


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
