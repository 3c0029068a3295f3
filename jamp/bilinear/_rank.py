"""The rank that the data show."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import Status
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import replaced
from jamp.bilinear._fit import Fit, Settings, fit
from jamp.bilinear._problem import Task, with_default_priors
from jamp.bilinear._result import Factorization

_FIRST_SIZE = 24
_GAP = 3.0
_ENOUGH = 1e-6  # without noise, spare components make the last decades slow
_LOUD = 0.05
_EXACT = 1e-8
_BARELY, _SAFELY, _TO_PREDICT = 1.15, 1.5, 3.0  # entries for each degree of freedom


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


def _leverage(found: Factorization) -> float:
    """The largest share of a component that one row or column holds."""
    bases = (np.linalg.qr(np.nan_to_num(v))[0] for v in (found.left, found.right.T))
    return max(float(np.max(np.sum(np.abs(basis) ** 2, axis=1))) for basis in bases)


def _wide_fit(
    task: Task, settings: Settings, extent: tuple[Array, ...], is_known: bool
) -> tuple[Fit, Array]:
    """With components to spare, if the data can determine that many; and the rank that they could
    determine, if a trace has capped the size."""
    (rows, columns, count), (m, n) = extent, task.entries.shape
    safe, most = (most_rank(rows, columns, count / v) for v in (_SAFELY, _BARELY))
    if not is_known:
        size = min(_FIRST_SIZE, max(int(most_rank(m, n, m * n / _SAFELY)), 1))
        return fit(task, size, _as_rank(safe, size), settings), safe
    size = max(min(_FIRST_SIZE, int(safe)), 1)
    wide = fit(task, size, jnp.int32(size), settings)
    while size < int(most) and np.asarray(wide.strengths)[-1] > 1:
        size = min(2 * size, int(safe) if size < int(safe) else int(most))
        wider = fit(task, size, jnp.int32(size), settings)
        if int(wider.result.status) >= Status.DIVERGED:
            break
        wide = wider
    return wide, jnp.zeros(())


def at_chosen_rank(task: Task, settings: Settings) -> Factorization:
    """Fit more components than needed, cut at a gap in their sizes, and fit again.

    With no gap, it keeps those above the noise or as many as still predict well, whichever is more.
    Inside a trace, sizes follow from the shape alone, and are at most `_FIRST_SIZE`.
    """
    plain, is_known = with_default_priors(task), not is_traced((task, settings))
    rows, columns, count = extent = task.entries.extent()
    wide, room = _wide_fit(plain._replace(enough=_ENOUGH), settings, extent, is_known)
    size = len(wide.strengths)
    strong, has_gap = _strong(wide.strengths)
    useful = _as_rank(most_rank(rows, columns, count / _TO_PREDICT), size)
    rank = _as_rank(jnp.where(has_gap, strong, jnp.maximum(strong, useful)), size)

    is_capped = (strong == size) & (room >= size + 1)
    size = int(rank) if is_known else size
    best = fit(plain, size, rank, settings, wide.ends)
    # A loud row or column can have taken a component for itself, which a smaller fit shows.
    while is_known and has_gap and size > 1 and _leverage(best.result) > _LOUD:
        smaller = fit(plain, size - 1, jnp.int32(size - 1), settings)
        is_as_good = smaller.error < jnp.maximum(1.05 * best.error, _EXACT)
        if not (smaller.result.converged and is_as_good):
            break
        best, size, rank = smaller, size - 1, rank - 1
    found = (best if task.is_free else fit(task, size, rank, settings)).result
    status = jnp.where(is_capped, jnp.maximum(found.status, int(Status.UNRELIABLE)), found.status)
    return replaced(found, status=status).failed_if(wide.result.status)
