"""Rank selection for `factorize`."""

from typing import TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import Status
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import replaced
from jamp._numerics.types import Count, Flag, Scalar
from jamp.bilinear._fit import Fit, Settings, factorization, fit
from jamp.bilinear._problem import Request, with_default_priors
from jamp.bilinear._result import Factorization

Number = TypeVar("Number", float, Array)

_FIRST_SIZE = 24
_GAP = 3.0  # a ratio of neighbouring singular values
_TARGET_ERROR = 1e-6  # without noise, spare components make the last decades slow
_MAX_LEVERAGE = 0.05
_NO_ERROR = 1e-8
# Entries for each degree of freedom: to determine a fit barely, safely, and so that it predicts.
_BARELY, _SAFELY, _TO_PREDICT = 1.15, 1.5, 3.0


def _max_rank(rows: Number, columns: Number, count: Number) -> Number:
    """The rank r at which the degrees of freedom, r (rows + columns - r), equal `count`."""
    half = (rows + columns) / 2
    return count / (half + abs(half**2 - count) ** 0.5)


def _as_rank(value: Array, size: int) -> Count:
    return jnp.clip(jnp.asarray(value).astype(jnp.int32), 1, size)


def _above_noise(strengths: Array) -> tuple[Count, Flag]:
    """How many components stand above the noise, and whether a clear gap follows them."""
    count = jnp.sum(strengths > 1, dtype=jnp.int32)
    padded = jnp.concatenate([jnp.ones_like(strengths[:1]), strengths, strengths[-1:]])
    return count, padded[count] > _GAP * padded[count + 1]


def _leverage(found: Fit) -> float:
    """The largest share of a component that one row or column holds."""
    factors = np.asarray(found.warm_start.left.mean), np.asarray(found.warm_start.right.mean).T
    bases = (np.linalg.qr(np.nan_to_num(v))[0] for v in factors)
    return max(float(np.max(np.sum(np.abs(basis) ** 2, axis=1))) for basis in bases)


def _oversized_fit(
    request: Request, settings: Settings, extent: tuple[Array, ...], is_concrete: bool
) -> tuple[Fit, Scalar]:
    """A fit with components to spare, if the data can determine that many; and the rank that they
    could determine, if tracing has capped the size."""
    (rows, columns, count), (m, n) = extent, request.entries.shape
    safe, most = (_max_rank(rows, columns, count / v) for v in (_SAFELY, _BARELY))
    if not is_concrete:
        size = min(_FIRST_SIZE, max(int(_max_rank(m, n, m * n / _SAFELY)), 1))
        return fit(request, size, _as_rank(safe, size), settings, is_trial=True), safe
    size = max(min(_FIRST_SIZE, int(safe)), 1)
    oversized = fit(request, size, jnp.int32(size), settings, is_trial=True)
    while size < int(most) and np.asarray(oversized.strengths)[-1] > 1:
        size = min(2 * size, int(safe) if size < int(safe) else int(most))
        larger = fit(request, size, jnp.int32(size), settings, is_trial=True)
        if int(larger.status) >= Status.DIVERGED:
            break
        oversized = larger
    return oversized, jnp.zeros(())


def at_chosen_rank(request: Request, settings: Settings) -> Factorization:
    """Fit more components than needed, cut at a gap in their sizes, and fit again.

    With no gap, it keeps those above the noise or as many as still predict well, whichever is more.
    Inside a trace, sizes follow from the shape alone, and are at most `_FIRST_SIZE`.
    """
    plain, is_concrete = with_default_priors(request), not is_traced((request, settings))
    rows, columns, count = extent = request.entries.extent()
    oversized, possible_rank = _oversized_fit(
        plain._replace(target_error=np.array(_TARGET_ERROR)), settings, extent, is_concrete
    )
    size = widest = len(oversized.strengths)
    strong, has_gap = _above_noise(oversized.strengths)
    useful = _max_rank(rows, columns, count / _TO_PREDICT).astype(jnp.int32) - int(
        plain.has_offsets
    )
    rank = jnp.where(has_gap, strong, jnp.maximum(strong, useful))
    rank = jnp.clip(rank, 0 if plain.has_offsets else 1, size)  # offsets alone may be all there is

    is_capped = (strong == size) & (possible_rank >= size + 1)
    size = max(int(rank), 1) if is_concrete else size
    best = fit(plain, size, rank, settings, oversized.warm_start)
    # A loud row or column can have taken a component for itself, which a smaller fit shows.
    while is_concrete and has_gap and size > 1 and _leverage(best) > _MAX_LEVERAGE:
        exact = plain._replace(target_error=np.array(0.0))  # as it has been compiled
        smaller = fit(exact, widest, jnp.int32(size - 1), settings, is_trial=True)
        is_as_good = smaller.error < jnp.maximum(1.05 * best.error, _NO_ERROR)
        if not (int(smaller.status) == Status.CONVERGED and is_as_good):
            break
        size, rank = size - 1, rank - 1
        best = fit(plain, size, rank, settings, smaller.warm_start)
    if request.has_default_priors:
        found = cast(Factorization, best.result)
    else:
        found = factorization(request, size, rank, settings)
    status = jnp.where(is_capped, jnp.maximum(found.status, int(Status.UNRELIABLE)), found.status)
    return replaced(found, status=status).failed_if(oversized.status)
