"""Gaussian messages."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jamp._numerics.arrays import times

T = TypeVar("T")

UNINFORMED = 1e10
"""A variance that says nothing, about a variable of order one."""

MAX_ALPHA = 0.99
"""The largest divergence that `extrinsic` believes. At 1 a posterior has added nothing."""


class Belief(NamedTuple):
    """Independent Gaussians, one for each entry."""

    mean: Array
    var: Array

    def scaled(self, factor: Array) -> "Belief":
        """The belief about `factor` times the variable."""
        return Belief(times(factor, self.mean), self.var * factor * factor)


def extrinsic(posterior: Belief, incoming: Belief, max_alpha: float = MAX_ALPHA) -> Belief:
    """What `posterior` adds to `incoming`: the quotient of the two Gaussians.

    With the divergence alpha = posterior.var / incoming.var, its mean is the posterior's with the
    Onsager correction, (posterior.mean - alpha incoming.mean) / (1 - alpha).
    """
    alpha = jnp.minimum(posterior.var / incoming.var, max_alpha)
    odds = alpha / (1 - alpha)
    return Belief(posterior.mean + times(odds, posterior.mean - incoming.mean), odds * incoming.var)


def damp(old: T, new: T, damping: ArrayLike) -> T:
    """(1 - damping) old + damping new, for two arrays or like pytrees. A damping of 1 is none."""
    return jax.tree.map(lambda a, b: times(1 - damping, a) + times(damping, b), old, new)


def variance_of(precision: Array) -> Array:
    """1 / precision, but at most `UNINFORMED`."""
    return 1 / jnp.maximum(precision, 1 / UNINFORMED)
