"""Batches for training an unfolded network."""

from collections.abc import Iterator

import jax
import numpy as np


def examples(
    A: jax.Array, seed: int, size: int, snr: float = 1e4
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng, A = np.random.default_rng(seed), np.asarray(A)
    m, n = A.shape
    deviation = float(np.sqrt(0.1 * np.sum(A**2) / m / snr))
    while True:
        xs = rng.standard_normal((size, n), np.float32) * (rng.random((size, n)) < 0.1)
        yield xs @ A.T + deviation * rng.standard_normal((size, m), np.float32), xs
