"""Relative squared errors, up to what a bilinear problem leaves open."""

import numpy as np
import numpy.typing as npt
from scipy.optimize import linear_sum_assignment

from jamp._numerics.convert import as_numbers

__all__ = ["error_up_to_basis", "error_up_to_permutation", "error_up_to_scale"]


def _pair(
    estimate: npt.ArrayLike, truth: npt.ArrayLike, ndim: int | None
) -> tuple[np.ndarray, np.ndarray]:
    a, b = (np.asarray(as_numbers(*v), complex) for v in ((estimate, "estimate"), (truth, "truth")))
    if a.shape != b.shape if ndim is None else (a.ndim, b.ndim, a.shape[:1]) != (2, 2, b.shape[:1]):
        wanted = "one shape" if ndim is None else "two axes, and as many rows"
        raise ValueError(f"estimate and truth must have {wanted}, not {a.shape} and {b.shape}")
    if not (np.isfinite(a).all() and np.isfinite(b).all() and b.any()):
        raise ValueError("estimate and truth must be finite, and truth not all 0")
    return a, b


def _missed(basis: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sum(np.abs(basis @ np.linalg.lstsq(basis, truth)[0] - truth) ** 2))


def error_up_to_scale(estimate: npt.ArrayLike, truth: npt.ArrayLike) -> float:
    """min |c estimate - truth|^2 / |truth|^2, over one complex c: for gains, and X under them.

    >>> round(error_up_to_scale([2j, 0], [1, 1]), 3)
    0.5
    """
    a, b = _pair(estimate, truth, None)
    return _missed(a.reshape(-1, 1), b.ravel()) / float(np.sum(np.abs(b) ** 2))


def error_up_to_permutation(estimate: npt.ArrayLike, truth: npt.ArrayLike) -> float:
    """The same, with the columns in their best order and a c for each: for a dictionary.

    `estimate` may have spare columns. A column of `truth` that gets none counts in full.

    >>> round(error_up_to_permutation([[0, 3], [-2, 0]], [[1, 0], [0, 1]]), 3)
    0.0
    """
    a, b = _pair(estimate, truth, 2)
    sizes = np.linalg.norm(a, axis=0)
    matches = np.abs((a / np.where(sizes > 0, sizes, 1)).conj().T @ b)
    found, true = linear_sum_assignment(matches**2, maximize=True)
    missed = sum(_missed(a[:, [i]], b[:, j]) for i, j in zip(found, true, strict=True))
    missed += np.sum(np.abs(np.delete(b, true, axis=1)) ** 2)
    return float(missed / np.sum(np.abs(b) ** 2))


def error_up_to_basis(estimate: npt.ArrayLike, truth: npt.ArrayLike) -> float:
    """min |estimate T - truth|^2 / |truth|^2, over matrices T: for the left factor of a low rank.

    >>> round(error_up_to_basis([[1, 1], [1, -1], [0, 0]], [[1], [0], [1]]), 3)
    0.5
    """
    a, b = _pair(estimate, truth, 2)
    return _missed(a, b) / float(np.sum(np.abs(b) ** 2))
