"""Measurements that are not Gaussian: bits, quantisers, magnitudes, counts and outliers.

Each scenario draws a problem from a generator, and returns errors in dB by name.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator
from scipy import linalg
from sklearn.linear_model import Lasso

import jamp
from jamp import denoisers, likelihoods, priors
from tests.problems.families import FAMILIES, Family, iid, nmse_db, normal

Errors = dict[str, float]


def fixed_energy(rng: Generator, n: int, rate: float, is_complex: bool = False) -> np.ndarray:
    """Exactly `rate * n` non-zeros, of mean square exactly 1."""
    x = normal(rng, n, is_complex) * (rng.permutation(n) < rate * n)
    return x * np.sqrt(rate * n) / np.linalg.norm(x)


def problem(m: int = 600, n: int = 200, family: str = "iid", seed: int = 0) -> tuple:
    """The generator, A, and a sparse x of unit mean square over its non-zeros."""
    rng = np.random.default_rng(seed)
    A, x = FAMILIES[family](rng, m, n), fixed_energy(rng, n, 0.1)
    return rng, A, x


def cauchy(y: jax.Array, z: jax.Array, scale: jax.Array) -> jax.Array:
    return -jnp.log(scale + (y - z) ** 2 / scale)


def error(solution: jamp.Solution, x: np.ndarray, up_to: str = "") -> float:
    """After the best "scale" or "phase", if the data cannot fix that."""
    estimate = np.asarray(solution.x, complex)
    if up_to:
        overlap = np.vdot(estimate, x)
        estimate *= np.sign(overlap) if up_to == "phase" else overlap / np.vdot(estimate, estimate)
    return nmse_db(estimate, x)


def one_bit(rng: Generator, ratio: int, family: Family = iid, n: int = 1000) -> Errors:
    A, x = family(rng, ratio * n, n), fixed_energy(rng, n, 0.05)
    return {"learned": error(jamp.solve(A, A @ x > 0, None, likelihoods.Probit()), x, "scale")}


def channel(rng: Generator, antennas: int = 16, delays: int = 16, symbols: int = 48) -> Errors:
    """An array hears QPSK pilots through 13 paths, each at one angle and delay, at 15 dB, and
    keeps 2 bits of each part."""
    pilots = np.exp(0.5j * np.pi * (rng.integers(4, size=symbols + delays) + 0.5)) / symbols**0.5
    delayed = linalg.toeplitz(pilots[delays:], pilots[delays:0:-1])
    A = np.kron(linalg.dft(antennas, "sqrtn"), delayed)
    x = fixed_energy(rng, antennas * delays, 0.05, is_complex=True)
    power = 0.05 * delays / symbols
    noise_var, edges = power * 10**-1.5, np.sqrt(power / 2) * np.array([-1.0, 0, 1])
    u = A @ x + np.sqrt(noise_var) * normal(rng, len(A), is_complex=True)
    y = np.searchsorted(edges, u.real) + 1j * np.searchsorted(edges, u.imag)
    true = priors.BernoulliGaussian(0.05, var=1.0), likelihoods.Quantized(edges, noise_var)
    return {
        "learned": error(jamp.solve(A, y, None, likelihoods.Quantized(edges)), x),
        "true parameters": error(jamp.solve(A, y, *true), x),
    }


def phase_retrieval(rng: Generator, n: int = 256) -> Errors:
    A, x = FAMILIES["complex"](rng, 4 * n, n), normal(rng, n, is_complex=True)
    solution = jamp.solve(A, np.abs(A @ x), None, likelihoods.Magnitude())
    return {"learned": error(solution, x, "phase")}


def counts(rng: Generator, m: int = 1000, n: int = 300) -> Errors:
    """A tenth of A and of x is not zero, and about half of the counts are."""
    A = (rng.random((m, n)) < 0.1) * rng.random((m, n))
    x = 2 * (rng.random(n) < 0.1) * rng.exponential(size=n)
    y, prior = rng.poisson(A @ x), priors.BernoulliExponential()
    models = {"Poisson": likelihoods.Poisson(), "Gaussian": likelihoods.Gaussian()}
    return {name: error(jamp.solve(A, y, prior, model), x) for name, model in models.items()}


def outliers(rng: Generator, m: int = 500, n: int = 1000) -> Errors:
    """Noise at 40 dB, of which a tenth is 1000 times as large."""
    A, x = iid(rng, m, n), fixed_energy(rng, n, 0.05)
    noise = 0.01 * np.std(A @ x) * normal(rng, m) * np.where(rng.random(m) < 0.1, 1000, 1)
    return {"learned": error(jamp.solve(A, A @ x + noise, None, likelihoods.GaussianMixture()), x)}


def lasso(rng: Generator, fraction: float, m: int = 250, n: int = 500) -> Errors:
    """The distance to scikit-learn's answer, at this fraction of the weight that gives 0."""
    A = iid(rng, m, n)
    y = A @ fixed_energy(rng, n, 0.1) + 0.025 * normal(rng, m)
    weight = fraction * np.abs(A.T @ y).max()
    peer = Lasso(weight / m, fit_intercept=False, tol=1e-10, max_iter=100_000).fit(A, y).coef_
    model = denoisers.SoftThreshold(weight=weight / 0.01), likelihoods.Gaussian(0.01)
    solvers = {"AMP": jamp.AMP(), "VAMP": jamp.VAMP()}
    return {name: error(jamp.solve(A, y, *model, solver), peer) for name, solver in solvers.items()}


def trials(scenario: Callable[[Generator], Errors], count: int) -> dict[str, np.ndarray]:
    runs = [scenario(np.random.default_rng(seed)) for seed in range(count)]
    return {name: np.array([run[name] for run in runs]) for name in runs[0]}


def medians(scenario: Callable[..., Errors], count: int = 5, **options: object) -> Errors:
    found = trials(functools.partial(scenario, **options), count)
    return {name: np.median(errors) for name, errors in found.items()}
