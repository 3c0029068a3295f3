"""Where BiG-AMP starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._parameters import Values
from jamp.bilinear._problem import Bilinear, Model
from jamp.layers import Belief
from jamp.priors import Gaussian

_TIMID = 0.01  # a product that starts small grows along the data, and not along the draws
_RATE = 0.2  # of a sparse factor's non-zeros


class Start(NamedTuple):
    left: Belief
    right: Belief
    learned: tuple[Values, Values, Values]  # of both priors and of the likelihood


def _drawn(model: Model, key: Array, shape: tuple[int, int], dtype: Any) -> Belief:
    draws = times(1 / model.unit, model.law.sample(key, shape, dtype))
    return Belief(draws, jnp.full(shape, jnp.var(draws) + 1e-3 * jnp.mean(abs2(draws))))


def random_start(problem: Bilinear, key: Array) -> Start:
    """Draws from the priors. A dictionary starts as columns of the data."""
    (rows, columns), rank, dtype = (
        problem.entries.shape,
        len(problem.active),
        problem.z_proxy.dtype,
    )
    share, (first, second) = 1 / jnp.sum(problem.active), jax.random.split(key)
    one = jnp.ones_like(share)
    powers = (
        (share, one) if problem.left.has_scale and not problem.right.has_scale else (one, share)
    )
    learned = (
        problem.left.start(dtype, powers[0], _RATE * one),
        {"var": jnp.full((rank, 1), share)}
        if problem.is_free
        else problem.right.start(dtype, powers[1], _RATE * one),
        problem.likelihood.start(dtype, one),
    )
    left = _drawn(problem.left.at(learned[0]), first, (rows, rank), dtype)
    right = _drawn(problem.right.at(learned[1]), second, (rank, columns), dtype)
    if problem.anneals and isinstance(problem.left.law, Gaussian):
        picked = jax.random.choice(first, columns, (rank,), replace=rank > columns)
        atoms = problem.entries.times(problem.z_proxy, jax.nn.one_hot(picked, columns, dtype=dtype))
        sizes = safe_sqrt(jnp.mean(abs2(atoms), 0, keepdims=True))
        atoms = times(jnp.sqrt(jnp.mean(abs2(left.mean))), ratio(atoms, sizes))
        left = left._replace(mean=jnp.where(sizes > 0, atoms, left.mean))
        right = right._replace(mean=0 * right.mean)
    return Start(left, right._replace(mean=_TIMID * right.mean), learned)
