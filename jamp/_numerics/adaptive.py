"""Quadrature, entry by entry, for a function of which nothing is known but its logarithm.

A fixed budget of panels is spent by splitting, each time, the panel whose integral is least sure.
That finds narrow peaks, kinks and jumps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import along_first_axis

# Clenshaw-Curtis on [0, 1]. It has a node on each edge, so that neighbours see the same peak,
# and every second node makes a coarser rule.
_POINTS = (1 - np.cos(np.pi * np.arange(9) / 8)) / 2


def _weights(points: np.ndarray) -> np.ndarray:
    degrees = np.arange(len(points))
    return np.linalg.solve(points ** degrees[:, None], 1 / (degrees + 1))


_WEIGHTS = _weights(_POINTS)
_ERROR = _WEIGHTS - np.insert(_weights(_POINTS[::2]), range(1, 5), 0)


class Rule(NamedTuple):
    """Along a first axis: each node stands for a cell from its start, as long as its weight."""

    nodes: Array
    log_weights: Array
    starts: Array

    def draw(self, key: Array, shares: Array, shape: tuple[int, ...]) -> Array:
        """Points that fall in each cell with the probability in `shares`."""
        quantile, within = jax.random.uniform(key, (2, *shape), shares.dtype)

        def one(shares: Array, starts: Array, logs: Array, quantile: Array, within: Array) -> Array:
            below = jnp.cumsum(shares)
            cell = jnp.searchsorted(below, (1 - quantile) * below[-1])
            return starts[cell] + within * jnp.exp(logs[cell])

        tables = (jnp.moveaxis(v, 0, -1) for v in (shares, self.starts, self.log_weights))
        with jax.numpy_rank_promotion("allow"):
            return jnp.vectorize(one, signature="(k),(k),(k),(),()->()")(*tables, quantile, within)


class _Panels(NamedTuple):
    """The first axis counts panels."""

    left: Array
    right: Array
    log_doubt: Array
    cut: Array  # where to split it


def _nodes(left: Array, right: Array) -> Array:
    points = along_first_axis(_POINTS, left)
    return left[None] * (1 - points) + right[None] * points


def _hidden_peak(logs: Array) -> Array:
    """The top of any parabola through three neighbours that peaks between them."""
    before, after = (
        along_first_axis(np.diff(_POINTS)[:-1], logs[0]),
        along_first_axis(np.diff(_POINTS)[1:], logs[0]),
    )
    rise, fall = (logs[1:-1] - logs[:-2]) / before, (logs[2:] - logs[1:-1]) / after
    bend = (rise - fall) / (before + after)
    slope = rise - bend * before
    place = slope / (2 * bend)
    inside = (bend > 0) & (bend < jnp.inf) & (place > -before) & (place < after)
    return jnp.max(jnp.where(inside, logs[1:-1] + slope * place / 2, -jnp.inf), axis=0)


def _assess(log_f: Callable[[Array], Array], left: Array, right: Array) -> _Panels:
    nodes = _nodes(left, right)
    logs = jax.vmap(jax.vmap(log_f))(nodes)
    top = jnp.maximum(jnp.max(logs, axis=0), jnp.finfo(logs.dtype).min / 2)
    error = jnp.abs(jnp.sum(along_first_axis(_ERROR, left) * jnp.exp(logs - top[None]), axis=0))
    peak = _hidden_peak(logs)
    doubt = jnp.maximum(jnp.log(error + 1e-12) + top, jnp.where(peak > top + 1, peak, -jnp.inf))
    divisible = right - left > 16 * jnp.finfo(logs.dtype).eps * jnp.abs(left + right)
    divisible &= jnp.any(logs > -jnp.inf, axis=0)
    # Beside the edge of a support, halving would take long to get there.
    cut = jnp.where(
        jnp.all(logs[1:] == -jnp.inf, axis=0) & (logs[0] > -jnp.inf), nodes[1], nodes[4]
    )
    cut = jnp.where(jnp.all(logs[:-1] == -jnp.inf, axis=0) & (logs[-1] > -jnp.inf), nodes[-2], cut)
    return _Panels(left, right, jnp.where(divisible, doubt + jnp.log(right - left), -jnp.inf), cut)


def adaptive_rule(log_f: Callable[[Array], Array], edges: Array, splits: int) -> Rule:
    """A rule that integrates exp(log_f) across `edges`, which lie along a first axis.

    `log_f` must not be NaN. The rule is a constant under differentiation.
    """
    edges = jnp.sort(jax.lax.stop_gradient(edges), axis=0)

    def frozen(t: Array) -> Array:
        return jax.lax.stop_gradient(log_f(t))

    first = _assess(frozen, edges[:-1], edges[1:])
    count = len(first.left) + splits
    index = along_first_axis(np.arange(count), edges[0])

    def split(panels: _Panels, spare: Array) -> tuple[_Panels, None]:
        found = jnp.any(panels.log_doubt > -jnp.inf, axis=0, keepdims=True)
        worst = jnp.argmax(jnp.where(found, panels.log_doubt, panels.right - panels.left), 0)[None]
        left, right, _, cut = (jnp.take_along_axis(v, worst, 0)[0] for v in panels)
        halves = _assess(frozen, jnp.stack([left, cut]), jnp.stack([cut, right]))
        is_worst = index == worst.astype(index.dtype)
        return _Panels(
            *(
                jnp.where(is_worst, new[:1], jnp.where(index == spare, new[1:], old))
                for old, new in zip(panels, halves, strict=True)
            )
        ), None

    def padded(values: Array, fill: Array) -> Array:
        return jnp.concatenate([values, jnp.broadcast_to(fill, (splits, *values.shape[1:]))])

    start = _Panels(
        *map(padded, first, (edges[:1], edges[:1], jnp.asarray(-jnp.inf, edges.dtype), edges[:1]))
    )
    (left, right, _, _), _ = jax.lax.scan(split, start, index.ravel()[-splits:])
    log_weights = jnp.log(along_first_axis(_WEIGHTS, left)) + jnp.log(right - left)[None]
    starts = (
        left[None] + along_first_axis(np.cumsum(_WEIGHTS) - _WEIGHTS, left) * (right - left)[None]
    )
    return Rule(*(jax.lax.collapse(v, 0, 2) for v in (_nodes(left, right), log_weights, starts)))
