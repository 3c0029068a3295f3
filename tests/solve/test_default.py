"""The quality of the defaults: quick versions of the measurements under bench/."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import likelihoods, operators, priors
from tests.problems import (
    db,
    distance,
    draw,
    families,
    median_gap,
    normal,
    small,
    sparse,
)


@pytest.mark.parametrize(
    "name",
    [*families.FAMILIES, "large_mean", "uneven_rows", "dominant_1", "blocks", "short_filter"],
)
def test_the_default_is_near_the_genie(name):
    assert median_gap(name, jamp.solve, m=512, n=1024) <= 2.5


@pytest.mark.parametrize("name", ["condition_100", "zero_one", "rank_deficient", "uneven_columns"])
def test_products_alone_are_enough(name):
    def solve(A, y):
        function = jax.tree_util.Partial(jnp.matmul, jnp.asarray(A))
        return jamp.solve(operators.Function(function, A.shape[1], float), y)

    assert median_gap(name, solve) <= 2.5


def test_large_matrices_are_never_factorised_or_copied():
    A, y = jax.ShapeDtypeStruct((1000, 2000), "f4"), jax.ShapeDtypeStruct((1000,), "f4")
    lowered = jax.jit(jamp.solve).lower(A, y)
    assert "geqrf" not in lowered.as_text()
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 4 * 1000 * 2000


def test_a_factorisation_is_reused_and_shared():
    p = draw("condition_100")
    A, solver = operators.Factorized(p.A * 1e-9), jamp.VAMP()
    assert distance(jamp.solve(A, p.y).x * 1e-9, jamp.solve(p.A, p.y).x) < 1e-3

    def decompositions(A):
        solve = jax.vmap(lambda y: jamp.solve(A, y, solver=solver).x)
        text = jax.jit(solve).lower(np.stack([p.y] * 7)).as_text()
        return [line for line in text.splitlines() if "custom_call" in line and "gesdd" in line]

    assert not decompositions(A)
    assert ["<7x" in line for line in decompositions(p.A)] == [False]


SIGNALS = {
    "sparse": lambda rng, n: sparse(rng, n),
    "compressible": lambda rng, n: normal(rng, n) * np.where(rng.random(n) < 0.1, 1, 0.05),
    "dense": lambda rng, n: rng.laplace(size=n),
}


@pytest.mark.parametrize("kind", SIGNALS)
def test_variances_sum_to_the_error(kind):
    claimed = real = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        A, x = families.iid(rng, 512, 1024), SIGNALS[kind](rng, 1024)
        solution = jamp.solve(A, A @ x + 0.03 * np.std(A @ x) * normal(rng, 512))
        claimed += float(solution.var.sum())
        real += np.sum((np.asarray(solution.x) - x) ** 2)
    assert abs(db(claimed / real)) < 1


def test_support_and_r_mean_what_they_say():
    p = draw(m=512, n=1024)
    solution = jamp.solve(p.A, p.y)
    assert np.mean(np.abs(np.asarray(solution.support) - (p.x != 0))) < 0.005
    scores = (np.asarray(solution.r) - p.x) / np.sqrt(np.asarray(solution.r_var))
    assert np.var(scores) == pytest.approx(1, abs=0.15)
    assert distance(solution.prior(solution.r, solution.r_var), solution.x) < 1e-4


def test_clutter_under_fourier_measurements_is_kept_as_signal():
    rng = np.random.default_rng(0)
    shape = (64, 64)
    x = normal(rng, shape, True) + 7 * sparse(rng, shape, 0.02, True)
    mask, spectrum = rng.random(shape) < 0.5, np.fft.fft2(x, norm="ortho")
    A, y = operators.Fourier(shape, mask), spectrum[mask]
    oracle = priors.GaussianMixture([0.98, 0.02], vars=[1.0, 50.0]), likelihoods.Gaussian(0.0)
    best = distance(jamp.solve(A, y, *oracle).x, x)
    assert distance(jamp.solve(A, y).x, x) < 1.02 * best < 0.9 * distance(A.H @ y, x)


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("non_zeros", [5, 50])
def test_small_problems_keep_up_with_cross_validation(correlation, non_zeros):
    ours, *theirs = small.median_errors(correlation, non_zeros, seeds=9)
    assert ours < min(theirs) + 1


def test_the_demo_achieves_what_it_predicts():
    text = subprocess.check_output([sys.executable, "-m", "jamp"], text=True)
    errors = {
        line.split()[0]: float(line.split()[-2])
        for line in text.splitlines()
        if line.endswith(" dB")
    }
    assert errors["achieved"] < -30
    assert abs(errors["self-estimated"] - errors["achieved"]) < 1
    assert abs(errors["predicted"] - errors["achieved"]) < 1
