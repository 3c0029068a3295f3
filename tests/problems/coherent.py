"""Three spikes under designs whose columns are nearly alike, beside a cross-validated lasso."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import jamp

M, N = 48, 96
_ROWS, _COLUMNS = np.linspace(0, 1, M)[:, None], np.linspace(0, 1, N)

DESIGNS: dict[str, Callable[[Generator], np.ndarray]] = {
    "Cosines on a fine grid": lambda rng: np.cos(np.pi * _ROWS * np.arange(N) / 3),
    "Gaussian blur": lambda rng: np.exp(-(((_ROWS - _COLUMNS) / 0.04) ** 2)),
    "Steps": lambda rng: 1.0 * (_COLUMNS <= _ROWS),
    "Random walks": lambda rng: rng.standard_normal((M, N)).cumsum(1) / np.arange(1, N + 1) ** 0.5,
}


class Ratios(NamedTuple):
    """Of squared errors that are summed over the seeds, in dB."""

    z_over_lasso: float
    z_over_stated: float
    x_over_stated: float


def noisy(rng: Generator, z: np.ndarray, snr: float) -> np.ndarray:
    return z + z.std() * 10 ** (-snr / 20) * rng.standard_normal(len(z))


def spikes(rng: Generator, count: int) -> np.ndarray:
    return (rng.permutation(N) < count) * rng.choice([-1, 1], N) * rng.uniform(1, 2, N)


def ratios(design: str, snr: float, seeds: int) -> Ratios:
    lasso, sums = LassoCV(fit_intercept=False, cv=KFold(5, shuffle=True, random_state=0)), []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        A, x = DESIGNS[design](rng), spikes(rng, 3)
        y = noisy(rng, A @ x, snr)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            peer = lasso.fit(A, y).predict(A)
        found = jamp.solve(A, y)
        errors = [np.sum(np.square(v)) for v in (found.z - A @ x, found.x - x, peer - A @ x)]
        sums.append([*errors, np.sum(found.z_var), np.sum(found.var)])
    z, x, theirs, z_var, x_var = 10 * np.log10(np.sum(sums, axis=0))
    return Ratios(z - theirs, z - z_var, x - x_var)
