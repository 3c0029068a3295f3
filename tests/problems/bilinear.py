"""Matrices to complete, sparse codes, and arrays with unknown gains."""

import numpy as np

from tests.problems.families import normal


def low_rank(
    seed: int, share: float, snr: float = np.inf, shape=(500, 500), rank=10, is_complex=False
) -> tuple[np.ndarray, np.ndarray]:
    """The whole matrix, and a `share` of it in noise."""
    rng = np.random.default_rng(seed)
    Z = normal(rng, (shape[0], rank), is_complex) @ normal(rng, (rank, shape[1]), is_complex)
    Y = Z + Z.std() * 10 ** (-snr / 20) * normal(rng, shape, is_complex)
    return Z, np.where(rng.random(shape) < share, Y, np.nan)


def sparse_codes(
    seed: int, atoms=20, samples=300, used=5, is_complex=False
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    D = normal(rng, (atoms, atoms), is_complex)
    X = normal(rng, (atoms, samples), is_complex) * (rng.random((atoms, samples)).argsort(0) < used)
    return D / np.linalg.norm(D, axis=0), X


def thinned_array(seed: int, sensors=128, cells=256, targets=10, snapshots=16, snr=40.0) -> tuple:
    rng = np.random.default_rng(seed)
    places = rng.choice(cells, sensors, replace=False)
    A = np.exp(-2j * np.pi * np.outer(places, np.arange(cells)) / cells) / np.sqrt(sensors)
    X = normal(rng, (cells, snapshots), True) * (
        rng.random((cells, snapshots)).argsort(0) < targets
    )
    gains = rng.uniform(0.7, 1.3, sensors) * np.exp(1j * rng.uniform(-1, 1, sensors) * np.pi / 4)
    Z = gains[:, None] * (A @ X)
    return A, X, gains, Z + Z.std() * 10 ** (-snr / 20) * normal(rng, Z.shape, True)
