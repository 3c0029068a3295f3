"""The initialisation of BiG-AMP."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._numerics.messages import Belief
from jamp._parameters import Values
from jamp.bilinear._offsets import first_offsets
from jamp.bilinear._problem import BilinearProblem, ScaledModel
from jamp.bilinear._state import Noise, Offsets
from jamp.priors import Gaussian, Prior

_FIRST_SCALE = 0.01  # a product that starts small grows along the data, and not along the draws
_FIRST_RATE = 0.2  # of a sparse factor's non-zeros


class Start(NamedTuple):
    left: Belief
    right: Belief
    learned: tuple[Values, Values]  # of both priors
    offsets: Offsets | None
    noise: Noise


def _drawn(
    model: ScaledModel[Prior], key: Array, shape: tuple[int, int], dtype: DTypeLike
) -> Belief:
    draws = times(1 / model.unit, model.law.sample(key, shape, dtype))
    return Belief(draws, jnp.full(shape, jnp.var(draws) + 1e-3 * jnp.mean(abs2(draws))))


def random_start(problem: BilinearProblem, key: Array) -> Start:
    """Draws from the priors. A dictionary starts as columns of the data."""
    (rows, columns), rank = problem.entries.shape, len(problem.active)
    dtype = problem.z_proxy.dtype
    share, (first, second) = 1 / jnp.sum(problem.active), jax.random.split(key)
    one = jnp.ones_like(share)
    powers = (
        (share, one)
        if problem.left.law.learns_scale and not problem.right.law.learns_scale
        else (one, share)
    )
    learned = (
        problem.left.start(dtype, powers[0], _FIRST_RATE * one),
        {"var": jnp.full((rank, 1), share)}
        if problem.has_default_priors
        else problem.right.start(dtype, powers[1], _FIRST_RATE * one),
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
    levels = jnp.ones_like(problem.columns.scales) if problem.has_column_units else None
    return Start(
        left,
        right._replace(mean=_FIRST_SCALE * right.mean),
        learned,
        first_offsets(problem) if problem.has_offsets else None,
        Noise(problem.likelihood.start(dtype, one), levels),
    )
