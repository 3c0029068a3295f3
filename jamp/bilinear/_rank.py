"""The rank that the data show."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.batching import is_traced
from jamp.bilinear._fit import Settings, fit
from jamp.bilinear._problem import Task, with_default_priors
from jamp.bilinear._result import Factorization

_FIRST_SIZE = 24
_GAP = 3.0
_TO_DETERMINE, _TO_PREDICT = 1.5, 3.0  # entries for each degree of freedom


def most_rank(rows: Any, columns: Any, count: Any) -> Any:
    """The rank r at which r (rows + columns - r) numbers are as many as `count`."""
    half = (rows + columns) / 2
    return count / (half + abs(half**2 - count) ** 0.5)


def _as_rank(value: Any, size: int) -> Array:
    return jnp.clip(jnp.asarray(value).astype(jnp.int32), 1, size)


def _strong(strengths: Array) -> tuple[Array, Array]:
    """How many components stand above the noise, and whether a clear gap follows them."""
    count, padded = jnp.sum(strengths > 1, dtype=jnp.int32), jnp.pad(strengths, 1, "edge")
    return count, (padded[count] > _GAP * padded[count + 1]) | (count == 0)


def at_chosen_rank(task: Task, settings: Settings) -> Factorization:
    """Fit as many components as the data determine, cut at a gap in their sizes, and fit again.

    With no gap, it keeps those above the noise or as many as still predict well, whichever is more.
    Inside a trace, sizes follow from the shape alone, and are at most `_FIRST_SIZE`.
    """
    (rows, columns, count), plain = task.entries.extent(), with_default_priors(task)
    is_known, (m, n) = not is_traced((task, settings)), task.entries.shape
    most = most_rank(rows, columns, count / _TO_DETERMINE)
    largest = max(int(most if is_known else most_rank(m, n, m * n / _TO_DETERMINE)), 1)

    size = min(_FIRST_SIZE, largest)
    wide = fit(plain, size, _as_rank(most, size), settings)
    while is_known and size < largest and np.asarray(wide.strengths)[-1] > 1:
        size = min(2 * size, largest)
        wide = fit(plain, size, _as_rank(most, size), settings)

    strong, has_gap = _strong(wide.strengths)
    useful = _as_rank(most_rank(rows, columns, count / _TO_PREDICT), size)
    rank = _as_rank(jnp.where(has_gap, strong, jnp.maximum(strong, useful)), size)
    size = int(rank) if is_known else size
    found = fit(task, size, rank, settings, wide.ends if task.is_free else None).result
    return found.failed_if(wide.result.status)
