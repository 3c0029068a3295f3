"""How often the default's `var` is far from its real error. The argument is the number of rows."""

import itertools
import sys
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

import jamp
from tests.problems import db
from tests.problems.coherent import noisy


def matrices(rng: Generator, m: int, n: int) -> Iterator[np.ndarray]:
    offsets = np.linspace(0, n - 1, m)[:, None] - np.arange(n)
    yield rng.standard_normal((m, n))
    yield np.exp(-(offsets**2) / 8)
    yield rng.standard_normal((m, n)) * (abs(offsets) <= 8)
    yield np.kron(rng.standard_normal((m // 20, n // 20)), rng.standard_normal((20, 20)))
    yield np.cos(np.pi * np.outer(rng.uniform(0, n / 4, m), np.arange(n) + 0.5) / n)
    yield signal.lfilter([1], [1, -0.9], rng.standard_normal((m, n)), axis=1)
    yield rng.standard_normal((m, n)) * (rng.random((m, n)) < 6 / n)
    yield fft.dct(np.eye(n), norm="ortho", axis=0)


def signals(rng: Generator, n: int) -> Iterator[np.ndarray]:
    support = rng.random(n) < 0.06
    yield rng.standard_normal(n) * support
    yield rng.standard_normal(n) * np.repeat(rng.permutation(n // 8) < 0.06 * n / 8, 8)
    yield rng.normal(1, 0.1, n) * support
    yield rng.choice([-1, 1], n) * 1000 ** -rng.random(n) * support
    yield rng.standard_normal(n)


def main(m: int) -> None:
    rng, rows = np.random.default_rng(0), []
    for A in matrices(rng, m, 2 * m):
        for x, snr in itertools.product(signals(rng, 2 * m), (-5, 10, 30)):
            with warnings.catch_warnings(action="ignore", category=jamp.ConvergenceWarning):
                found = jamp.solve(A, noisy(rng, A @ x, snr))
            rows.append((found.converged, db(np.sum((found.x - x) ** 2) / found.var.sum())))
    converged, excess = (np.array(v) for v in zip(*rows, strict=True))
    counts = converged & (excess > 6), converged & (excess < -6), ~converged
    print(f"| {m} by {2 * m} |", " | ".join(str(v.sum()) for v in counts), "|")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
