"""Small and correlated problems, with the errors of cross-validated ridge and lasso."""

import warnings

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, RidgeCV

import jamp
from tests.problems.families import iid, nmse_db

M, N = 30, 50


def median_errors(correlation: float, non_zeros: int, seeds: int) -> np.ndarray:
    """In dB, at a signal-to-noise ratio of 20 dB: jamp's, ridge's and the lasso's."""
    peers = RidgeCV(np.logspace(-5, 2, 20), fit_intercept=False), LassoCV(fit_intercept=False)
    errors = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        A = iid(rng, M, N) @ linalg.cholesky(linalg.toeplitz(correlation ** np.arange(N)))
        x = rng.standard_normal(N) * (rng.permutation(N) < non_zeros)
        y = A @ x + 0.1 * np.std(A @ x) * rng.standard_normal(M)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            theirs = [peer.fit(A, y).coef_ for peer in peers]
        errors.append([nmse_db(v, x) for v in (np.asarray(jamp.solve(A, y).x), *theirs)])
    return np.median(errors, axis=0)
