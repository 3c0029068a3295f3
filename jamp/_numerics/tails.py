"""The standard normal on an interval, accurate in float32 however far out or narrow that is."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import along_first_axis, fold, safe_sqrt
from jamp._numerics.batching import where

LOG_ROOT_2PI = math.log(2 * math.pi) / 2

_TAIL = 3.0  # from here on, a continued fraction
_FLAT = 3.0  # a cell over which the log density varies by less than this is integrated directly
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)


class Truncated(NamedTuple):
    """t ~ N(0, 1), given that it is above `a`. Quantities that cancel come both ways."""

    log_scaled: Array  # the log mass, plus max(a, 0)^2 / 2
    mean: Array
    excess: Array  # mean - a
    var: Array
    shrinkage: Array  # 1 - var


def log_normal(offset: Array, var: Array) -> Array:
    """The log density of a real N(0, var) at `offset`."""
    return -offset * offset / (2 * var) - jnp.log(var) / 2 - LOG_ROOT_2PI


def above(a: Array) -> Truncated:
    """Given t > a."""
    near, far = jnp.clip(a, -40, _TAIL), jnp.maximum(a, _TAIL)
    mass = jax.lax.erfc(near / math.sqrt(2)) / 2
    mean = jnp.exp(-(near**2) / 2 - LOG_ROOT_2PI) / mass
    shrinkage = mean * (mean - near)
    log_scaled = jnp.log(mass) + jnp.maximum(near, 0) ** 2 / 2
    body = Truncated(log_scaled, mean, mean - a, 1 - shrinkage, shrinkage)

    # mean = a + 1 / (a + 2 / (a + 3 / ...)), from a remainder that is its own continuation.
    depth = 10 if a.dtype == jnp.float32 else 50
    rest = 2 * (depth + 0.5) / (far + jnp.hypot(far, 2 * math.sqrt(depth + 0.5)))
    for k in range(depth, 1, -1):
        rest = k / (far + rest)
    excess = 1 / (far + rest)
    var = excess * (rest - excess)
    tail = Truncated(-jnp.log(far + excess) - LOG_ROOT_2PI, far + excess, excess, var, 1 - var)
    return where(a >= _TAIL, tail, body)


def _narrow(a: Array, width: Array) -> Truncated:
    """By Gauss-Legendre quadrature about the middle of the cell."""
    nodes, weights = (along_first_axis(v, a) for v in (_NODES, _WEIGHTS))
    half = width / 2
    middle, t = a + half, nodes * half[None]
    weights = weights * jnp.exp(-t * (middle[None] + t / 2))
    mass = fold(jnp.add, weights)
    offset = fold(jnp.add, weights * t) / mass
    var = fold(jnp.add, weights * t**2) / mass - offset**2
    fall = jnp.where(a > 0, half * (a + half / 2), middle**2 / 2)
    log_scaled = jnp.log(mass * half) - fall - LOG_ROOT_2PI
    return Truncated(log_scaled, middle + offset, half + offset, var, 1 - var)


def _wide(a: Array, b: Array, width: Array) -> Truncated:
    """As the tail above a, less the tail above b."""
    both = above(jnp.stack([a, b]))
    whole, cut = (Truncated(*(v[k] for v in both)) for k in range(2))
    fall = jnp.where(a > 0, width * (a + b), b**2) / 2
    share = jnp.exp(jnp.minimum(cut.log_scaled - whole.log_scaled - fall, -0.1))
    odds = share / (1 - share)
    gap = jnp.where(a > 0, width + cut.excess - whole.excess, cut.mean - whole.mean)
    lost = odds * (cut.var - whole.var) + (safe_sqrt(odds * (1 + odds)) * gap) ** 2
    return Truncated(
        whole.log_scaled + jnp.log1p(-share),
        whole.mean - odds * gap,
        whole.excess - odds * gap,
        whole.var - lost,
        whole.shrinkage + lost,
    )


def between(a: Array, b: Array, width: Array) -> Truncated:
    """Given a < t < b, where a + b >= 0. `width` is b - a, before either was rounded."""
    flat = width * jnp.minimum(b, 1e15) < _FLAT
    narrow = _narrow(jnp.where(flat, a, 0), jnp.where(flat, width, 1))
    return where(flat, narrow, _wide(a, b, width))


class Cell(NamedTuple):
    """u ~ N(mean, var), given that it lies in a cell."""

    log_mass: Array
    mean: Array
    var_kept: Array  # its variance, as a fraction of the one before
    score: Array
    curvature: Array


def _cell(mean: Array, deviation: Array, edge: Array, side: Array, t: Truncated) -> Cell:
    a = side * (edge - mean) / deviation
    new_mean = jnp.where(
        a > -1, edge + side * deviation * t.excess, mean + side * deviation * t.mean
    )
    log_mass = t.log_scaled - jnp.maximum(a, 0) ** 2 / 2
    return Cell(log_mass, new_mean, t.var, side * t.mean / deviation, t.shrinkage / deviation**2)


def half_line(mean: Array, var: Array, side: Array) -> Cell:
    """Given that u has the sign `side`."""
    deviation = jnp.sqrt(var)
    return _cell(mean, deviation, jnp.zeros_like(mean), side, above(-side * mean / deviation))


def cell(mean: Array, var: Array, low: Array, high: Array) -> Cell:
    """Given low < u < high, where either may be infinite."""
    deviation = jnp.sqrt(var)
    rising = (high == jnp.inf) | (low - mean >= mean - high)
    side = jnp.where(rising, 1, -1).astype(mean.dtype)
    near, far = jnp.where(rising, low, high), jnp.where(rising, high, low)
    has_near, has_far = jnp.isfinite(near), jnp.isfinite(far)
    near = jnp.where(has_near, near, mean - 40 * side * deviation)
    far = jnp.where(has_far, far, 0)
    a = side * (near - mean) / deviation
    b = jnp.where(has_far, side * (far - mean) / deviation, jnp.abs(a) + 40)
    width = jnp.where(has_far, side * (far - near) / deviation, b - a + 40)
    return _cell(mean, deviation, near, side, between(a, b, width))
