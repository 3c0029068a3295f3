"""Sparse recovery in spgl1, celer and scikit-learn. Each gets A in the layout that it wants."""

import celer
import numpy as np
import spgl1
from sklearn import linear_model

from bench.peers.contest import Contender, Problem

_WEIGHTS = np.geomspace(0.35, 2.8, 7)  # in standard deviations of the noise in A^T y


def basis_pursuit(problem: Problem) -> Contender:
    A, y = problem["A"], problem["y"]
    misfit = float(problem["noise"]) * len(y) ** 0.5

    def run(share: float, tol: float) -> np.ndarray:
        return spgl1.spg_bpdn(A, y, share * misfit, opt_tol=tol)[0]

    return Contender(run, (0.3, 0.45, 0.6, 0.75, 0.9), (0.3, 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4))


def _lasso(model: type, problem: Problem) -> Contender:
    A, y = np.asfortranarray(problem.pop("A")), problem["y"]

    def run(weight: float, tol: float) -> np.ndarray:
        alpha = float(weight * problem["noise"] / len(y))
        return model(alpha, tol=tol, fit_intercept=False).fit(A, y).coef_

    return Contender(run, _WEIGHTS.round(2).tolist(), (1e-2, 3e-3, 1e-3, 3e-4, 1e-4))


def celer_lasso(problem: Problem) -> Contender:
    return _lasso(celer.Lasso, problem)


def scikit_lasso(problem: Problem) -> Contender:
    return _lasso(lambda *v, **k: linear_model.Lasso(*v, **k, copy_X=False), problem)


def matching_pursuit(problem: Problem) -> Contender:
    A, y, count = np.asfortranarray(problem.pop("A")), problem["y"], np.count_nonzero(problem["x"])

    def run(share: float, _: None) -> np.ndarray:
        return linear_model.orthogonal_mp(A, y, n_nonzero_coefs=round(share * count))

    return Contender(run, (0.94, 0.96, 0.98, 1.0, 1.02))
