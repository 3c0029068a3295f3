"""Sparse recovery on the matrices that break message passing, and the bound to compare with.

Every problem has a Bernoulli-Gaussian signal (rate 0.1, unit variance) and white noise 40 dB
under the centred measurements. The score is the gap in dB to a genie that knows the support,
the signal variance and the noise variance. No estimator beats the genie on average.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import fft, linalg

Family = Callable[[Generator, int, int], np.ndarray]


class Problem(NamedTuple):
    A: np.ndarray
    y: np.ndarray
    x: np.ndarray
    noise_var: float


def normal(rng: Generator, shape: int | tuple[int, ...], is_complex: bool = False) -> np.ndarray:
    if is_complex:
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)
    return rng.standard_normal(shape)


def iid(rng: Generator, m: int, n: int) -> np.ndarray:
    return rng.standard_normal((m, n)) / np.sqrt(m)


def conditioned(kappa: float) -> Family:
    def family(rng: Generator, m: int, n: int) -> np.ndarray:
        u, _, vt = np.linalg.svd(iid(rng, m, n), full_matrices=False)
        s = np.geomspace(1, 1 / kappa, min(m, n))
        return (u * s * np.sqrt(n) / np.linalg.norm(s)) @ vt

    return family


FAMILIES: dict[str, Family] = {
    "iid": iid,
    "complex": lambda rng, m, n: (iid(rng, m, n) + 1j * iid(rng, m, n)) / np.sqrt(2),
    "condition_100": conditioned(100),
    "condition_1000": conditioned(1000),
    "nonzero_mean": lambda rng, m, n: iid(rng, m, n) + 0.1,
    "zero_one": lambda rng, m, n: (rng.random((m, n)) < 0.5).astype(float),
    "correlated_columns": lambda rng, m, n: (
        iid(rng, m, n) @ linalg.cholesky(linalg.toeplitz(0.8 ** np.arange(n)))
    ),
    "rank_deficient": lambda rng, m, n: iid(rng, m, 3 * m // 4) @ iid(rng, 3 * m // 4, n),
    "partial_dct": lambda rng, m, n: fft.dct(np.eye(n), norm="ortho", axis=0)[
        rng.permutation(n)[:m]
    ],
    "uneven_columns": lambda rng, m, n: iid(rng, m, n) * rng.permutation(np.geomspace(0.2, 2, n)),
    "tiny_units": lambda rng, m, n: iid(rng, m, n) * 1e-8,
    "huge_units": lambda rng, m, n: iid(rng, m, n) * 1e8,
}


def _dominant(rng: Generator, m: int, n: int, rank: int, strength: float) -> np.ndarray:
    return iid(rng, m, n) + strength * rng.standard_normal((m, rank)) @ iid(rng, rank, n) / m**0.5


def _correlation(size: int, rho: float) -> np.ndarray:
    return linalg.cholesky(linalg.toeplitz(rho ** np.arange(size)))


def _uneven(rng: Generator, size: int, spread: float) -> np.ndarray:
    return rng.permutation(np.geomspace(1 / spread, 1, size))


def _rows_of(rng: Generator, m: int, square: np.ndarray) -> np.ndarray:
    return square[rng.permutation(len(square))[:m]]


def _banded(rng: Generator, m: int, n: int) -> np.ndarray:
    distance = np.abs(np.arange(m)[:, None] / m - np.arange(n) / n)
    return iid(rng, m, n) * (np.minimum(distance, 1 - distance) < 0.1)


MORE_FAMILIES: dict[str, Family] = {
    "signs": lambda rng, m, n: np.sign(iid(rng, m, n)),
    "large_mean": lambda rng, m, n: rng.standard_normal((m, n)) + 100,
    "row_and_column_means": lambda rng, m, n: iid(rng, m, n) + iid(rng, m, 1) * 3 + iid(rng, 1, n),
    "uneven_rows": lambda rng, m, n: iid(rng, m, n) * _uneven(rng, m, 30)[:, None],
    "very_uneven_columns": lambda rng, m, n: iid(rng, m, n) * _uneven(rng, n, 100),
    "uneven_zero_one": lambda rng, m, n: (rng.random((m, n)) < 0.5) * _uneven(rng, n, 10),
    "uneven_conditioned": lambda rng, m, n: conditioned(100)(rng, m, n) * _uneven(rng, n, 10),
    "dominant_1": lambda rng, m, n: _dominant(rng, m, n, 1, 10),
    "dominant_5": lambda rng, m, n: _dominant(rng, m, n, 5, 10),
    "dominant_50": lambda rng, m, n: _dominant(rng, m, n, 50, 10),
    "faint_outlier": lambda rng, m, n: _dominant(rng, m, n, 1, 0.1),
    "condition_10000": conditioned(1e4),
    "correlated_0.95": lambda rng, m, n: iid(rng, m, n) @ _correlation(n, 0.95),
    "correlated_both": lambda rng, m, n: (
        _correlation(m, 0.8).T @ iid(rng, m, n) @ _correlation(n, 0.6)
    ),
    "repeated_rows": lambda rng, m, n: iid(rng, 3 * m // 4, n)[np.arange(m) % (3 * m // 4)],
    "heavy_tails": lambda rng, m, n: rng.standard_t(2.5, (m, n)),
    "cauchy": lambda rng, m, n: rng.standard_cauchy((m, n)),
    "log_normal": lambda rng, m, n: rng.lognormal(0, 1.5, (m, n)),
    "sparse_gaussian": lambda rng, m, n: iid(rng, m, n) * (rng.random((m, n)) < 20 / m),
    "sparse_binary": lambda rng, m, n: (rng.random((m, n)).argsort(0) < 8).astype(float),
    "banded": _banded,
    "blocks": lambda rng, m, n: linalg.block_diag(*(k * iid(rng, m // 2, n // 2) for k in (1, 5))),
    "convolution": lambda rng, m, n: linalg.circulant(rng.standard_normal(n))[:m],
    "short_filter": lambda rng, m, n: linalg.circulant(
        np.pad(rng.standard_normal(32), (0, n - 32))
    )[:: n // m],
    "partial_fourier": lambda rng, m, n: _rows_of(rng, m, linalg.dft(n, "sqrtn")),
    "off_grid_fourier": lambda rng, m, n: np.exp(
        2j * np.pi * np.outer(rng.random(m), np.arange(n))
    ),
    "kronecker": lambda rng, m, n: np.kron(iid(rng, 16, 16), iid(rng, m // 16, n // 16)),
    "tall_conditioned": lambda rng, m, n: conditioned(1000)(rng, n, m),
}


def draw(family: Family, seed: int, m: int = 512, n: int = 1024) -> Problem:
    rng = np.random.default_rng(seed)
    A = family(rng, m, n)
    is_complex = np.iscomplexobj(A)
    x = (rng.random(A.shape[1]) < 0.1) * normal(rng, A.shape[1], is_complex)
    z = A @ x
    noise_var = float(np.var(z)) * 1e-4
    return Problem(A, z + np.sqrt(noise_var) * normal(rng, len(z), is_complex), x, noise_var)


def nmse_db(estimate: ArrayLike, x: ArrayLike) -> float:
    estimate, x = np.asarray(estimate), np.asarray(x)
    return float(10 * np.log10(np.sum(np.abs(estimate - x) ** 2) / np.sum(np.abs(x) ** 2)))


def genie(p: Problem) -> np.ndarray:
    support = np.flatnonzero(p.x)
    B = p.A[:, support]
    estimate = np.zeros_like(p.x)
    estimate[support] = np.linalg.solve(
        B.conj().T @ B + p.noise_var * np.eye(len(support)), B.conj().T @ p.y
    )
    return estimate


def gap_db(estimate: np.ndarray, p: Problem) -> float:
    """How far an estimate is behind the genie; infinite where it is not finite."""
    if not np.all(np.isfinite(estimate)):
        return np.inf
    return nmse_db(estimate, p.x) - nmse_db(genie(p), p.x)
