"""Problems and scores that the tests share with each other and with bench/.

One shape for most of them saves compiling.
"""

from pathlib import Path

import numpy as np

import jamp
from jamp import likelihoods, priors
from tests.problems import families
from tests.problems.families import normal

DATA = Path(__file__).parents[1] / "data"
M, N = 150, 300


def draw(name="iid", seed=0, m=M, n=N):
    return families.draw((families.FAMILIES | families.MORE_FAMILIES)[name], seed, m, n)


def median_gap(name, solve, seeds=5, m=400, n=800):
    """To the genie, in dB."""
    problems = [draw(name, seed, m, n) for seed in range(seeds)]
    return np.median([families.gap_db(np.asarray(solve(p.A, p.y).x), p) for p in problems])


def true_model(problem):
    return priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(problem.noise_var)


def distance(estimate, truth):
    """The relative error."""
    estimate, truth = np.asarray(estimate, complex), np.asarray(truth, complex)
    assert estimate.shape == truth.shape
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def db(ratio):
    return 10 * np.log10(np.asarray(ratio, float))


def white(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def sparse(rng, shape, rate=0.1, is_complex=False):
    return (rng.random(shape) < rate) * normal(rng, shape, is_complex)


def ridge(A, y, weight):
    return np.linalg.solve(A.conj().T @ A + weight * np.eye(A.shape[1]), A.conj().T @ y)


SOLVERS = {
    "default": None,
    "AMP": jamp.AMP(),
    "GAMP": jamp.GAMP(),
    "VAMP": jamp.VAMP(),
    "VAMP-products": jamp.VAMP(factorize=False),
    "VAMP-entrywise": jamp.VAMP(exact_variances=True),
    "RelaxedBP": jamp.RelaxedBP(),
}
