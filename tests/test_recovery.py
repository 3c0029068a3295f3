"""The quality of the defaults: quick versions of the measurements under bench/."""

import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from bench import families, small
from jamp import likelihoods, operators, priors
from tests.problems import db, distance, draw, normal, sparse, true_model

SIZE = {"m": 400, "n": 800}


def median_gap(name, solve, seeds=5, **size):
    problems = [draw(name, seed, **(size or SIZE)) for seed in range(seeds)]
    return np.median([families.gap_db(np.asarray(solve(p.A, p.y).x), p) for p in problems])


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


@pytest.mark.parametrize(
    "name", ["zero_one", "row_and_column_means", "uneven_rows", "uneven_zero_one", "convolution"]
)
def test_gamp_handles_means_uneven_scales_and_mild_structure(name):
    assert median_gap(name, lambda A, y: jamp.solve(A, y, solver=jamp.GAMP())) <= 2.5


def test_exact_variances_follow_blocks():
    solver = jamp.GAMP(exact_variances=True)
    assert median_gap("blocks", lambda A, y: jamp.solve(A, y, solver=solver)) <= 2.5


def test_an_intercept_column_gets_its_own_small_variance():
    p = draw(**SIZE)
    A, x = np.c_[np.ones(len(p.A)), p.A[:, 1:]], np.r_[2.0, p.x[1:]]
    solution = jamp.solve(A, A @ x + p.y - p.A @ p.x, solver=jamp.GAMP())
    assert distance(solution.x, x) < 0.01
    assert float(solution.var[0]) == pytest.approx(p.noise_var / len(A), rel=1)


def test_the_choice_is_made_per_lane_inside_jit():
    problems = [draw(name) for name in ("iid", "condition_100", "zero_one")]
    A, y = (np.stack([getattr(p, name) for p in problems]) for name in "Ay")
    batch = jax.jit(jax.vmap(jamp.solve))(A, y)
    assert batch.used_vamp.tolist() == [False, True, False]
    assert all(distance(x, p.x) < 0.03 for x, p in zip(batch.x, problems, strict=True))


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


@pytest.mark.parametrize("solver", [jamp.GAMP(), jamp.VAMP()], ids=["GAMP", "VAMP"])
def test_em_matches_the_true_parameters_from_any_start(solver):
    p = draw(m=1000, n=2000)
    A = operators.Factorized(p.A) if isinstance(solver, jamp.VAMP) else operators.Dense(p.A)

    def error(prior, likelihood):
        return families.nmse_db(np.asarray(jamp.solve(A, p.y, prior, likelihood, solver).x), p.x)

    known = error(*true_model(p))
    assert error(priors.BernoulliGaussian(), None) < known + 0.1
    for rate, var, noise in itertools.product([0.001, 0.9], [1e-3, 1e3], [1e-3, 1e3]):
        prior = priors.BernoulliGaussian(jamp.Learn(rate), var=jamp.Learn(var))
        assert error(prior, likelihoods.Gaussian(jamp.Learn(noise * p.noise_var))) < known + 0.3


def test_given_parameters_stay_and_means_can_be_learned():
    rng = np.random.default_rng(0)
    A = draw(**SIZE).A
    x = (rng.random(800) < 0.2) * (3 + 0.5 * normal(rng, 800))
    prior = priors.BernoulliGaussian(rate=0.25, mean=jamp.Learn())
    learned = jamp.solve(A, A @ x + 0.01 * normal(rng, 400), prior).prior
    assert learned.rate == 0.25
    np.testing.assert_allclose(
        [learned.mean, learned.var], [x[x != 0].mean(), x[x != 0].var()], rtol=0.02
    )

    signs = rng.choice([-1.0, 1.0], 400)
    solution = jamp.solve(
        A.T, A.T @ signs, priors.GaussianMixture(means=jamp.Learn(), components=2)
    )
    np.testing.assert_allclose(solution.prior.means, [-1, 1], atol=1e-3)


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
