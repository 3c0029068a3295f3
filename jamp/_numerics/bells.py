"""Quadrature, entry by entry, for a function with one peak of unknown width and skew.

Nodes lie along a first axis. They are held fixed under differentiation, which leaves the
derivative of the integral.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import along_first_axis
from jamp._numerics.tails import log_normal

Function = Callable[[Array], Array]

_OCTAVES = 40.0  # how far under its bound the extent of a bell may be


def _depth(dtype: np.dtype) -> float:
    """How far the logarithm falls before the rest of a bell is lost to rounding."""
    return 2 - math.log(jnp.finfo(dtype).eps)


def bell_rule(log_bell: Function, reach: Array, knot: Array) -> tuple[Array, Array, Array]:
    """Nodes, weights that sum to 1, and the log integral of exp(log_bell(t)).

    The peak is near t = 0 and the bell ends within `reach` of it. Two panels meet at `knot`, if
    that is well inside, so that a cliff there gets nodes of its own.
    """
    reach, knot = jax.lax.stop_gradient((reach, knot))
    single = reach.dtype == jnp.float32
    bounds, least = jnp.stack([-reach, reach]), log_bell(0 * reach) - _depth(reach.dtype)

    def bisect(inside: Array, step: Array) -> tuple[Array, None]:
        trial = inside * step
        return jnp.where(jax.vmap(log_bell)(trial) > least[None], trial, inside), None

    steps = 2 ** (_OCTAVES / 2 ** np.arange(1, 17 if single else 27))
    (low, high), _ = jax.lax.scan(bisect, bounds / 2**_OCTAVES, jnp.asarray(steps, reach.dtype))
    knot = jnp.where((low < knot) & (knot < high), knot, 0)

    points, weights = (
        along_first_axis(v, reach) for v in np.polynomial.legendre.leggauss(20 if single else 48)
    )
    halves = [(end - knot)[None] / 2 for end in (low, high)]
    nodes = jnp.concatenate([knot[None] + half * (1 + points) for half in halves])
    weights = jnp.concatenate([jnp.abs(half) * weights for half in halves])
    top = jax.lax.stop_gradient(least) + _depth(reach.dtype)
    weights *= jnp.exp(jax.vmap(log_bell)(nodes) - top[None])
    mass = jnp.sum(weights, axis=0)
    return nodes, weights / mass[None], jnp.log(mass) + top


class Expansion(NamedTuple):
    """A concave log f about `anchor`: log f(anchor + t) = value + slope t + bend(t)."""

    anchor: Array
    value: Array
    slope: Array
    bend: Function
    turn: Function  # the derivative of `bend`
    knot: Array  # where f has a shoulder


class Tilted(NamedTuple):
    log_evidence: Array
    mean: Array
    var: Array
    score: Array
    curvature: Array


def tilt(f: Expansion, p: Array, var: Array) -> Tilted:
    """The moments of f(z) N(z; p, var), whose peak is near the anchor.

    Everything is an offset from the anchor, so a bell narrower than its rounding still works.
    """
    rounding = 4 * jnp.finfo(p.dtype).eps * jnp.abs(f.anchor)
    centre = jax.lax.stop_gradient(jnp.clip(f.slope * var - (f.anchor - p), -rounding, rounding))
    offset = (f.anchor - p) + centre

    def log_bell(t: Array) -> Array:
        return f.bend(centre + t) + (f.slope - offset / var) * t - t * t / (2 * var)

    reach = 2 * jnp.sqrt(2 * _depth(p.dtype) * var)
    t, weights, log_mass = bell_rule(log_bell, reach, f.knot - f.anchor)
    shift = jnp.sum(weights * t, axis=0)
    spread, turns = t - shift[None], jax.vmap(lambda t: f.turn(centre + t))(t)
    new_var = jnp.sum(weights * spread**2, axis=0)

    # Where f is the weaker factor, the moments hardly change, and only its slope shows by how much.
    weak, turn = new_var > var / 2, jnp.sum(weights * turns, axis=0)
    covariance = jnp.sum(weights * spread * (turns - turn[None]), axis=0)
    return Tilted(
        f.value + f.slope * centre + log_normal(offset, var) + log_mass,
        f.anchor + (centre + shift),
        new_var,
        jnp.where(weak, f.slope + turn, (offset + shift) / var),
        jnp.where(weak, -covariance, 1 - new_var / var) / var,
    )
