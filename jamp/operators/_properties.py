"""Measuring an operator from a few products: its size, and its row and column energies."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import scipy.special
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Inexact

from jamp._numerics.arrays import (
    abs2,
    energy,
    magnitude,
    matmul,
    ratio,
    real_dtype,
    real_parts,
    resolution,
    safe_sqrt,
    setup_probes,
    total,
)
from jamp._numerics.batching import replace_if
from jamp._numerics.krylov import Product, orthonormalise
from jamp._numerics.types import LikeX, LikeZ, MaskOfZ, RealLikeX, RealLikeZ, Scalar
from jamp.operators._base import Operator

_ENERGY_PROBES, _FIRST_PROBES = 64, 4
_MANY_ENTRIES = 2**17
_EVEN_SPREAD = 0.01  # a variance of logarithms
_NEGLIGIBLE = 0.01  # a share of |A|^2 that is not worth a pass over A
_LEAST_SIDE_FOR_MEANS = 16
_DOMINANT_DIRECTIONS = 32
_DIRECTION_BUDGET = 2**23  # numbers held for dominant directions, which caps them on huge operators


class RoughNorms(NamedTuple):
    """Estimates of the row norms and the rms column norm."""

    row_norms: RealLikeZ  # in units of `gain`, but exactly 0 for a zero row
    gain: Scalar  # the rms column norm; 0 if the operator is zero or not finite


def outline(A: Operator, dtype: DTypeLike) -> RoughNorms:
    """Rough norms of A, from one product with a random probe."""
    image = jax.lax.stop_gradient(A.forward(setup_probes(0, 1, A.input_shape, dtype)[0]))
    m, n = A.shape
    gain = magnitude(image) * (m / n) ** 0.5
    gain = jnp.where(jnp.isfinite(gain), 1.0 if A.has_orthonormal_rows else gain, 0)
    return RoughNorms(jnp.abs(ratio(image, gain)), gain)


def coordinates(basis: Inexact[Array, " k *n"], v: LikeX) -> Inexact[Array, " k"]:
    """The inner products of v with the vectors along the first axis of `basis`."""
    return matmul(basis.reshape(len(basis), -1).conj(), v.ravel())


def combine(basis: Inexact[Array, " k *n"], coefficients: Inexact[Array, " k"]) -> LikeX:
    """sum_k coefficients[k] basis[k]."""
    return matmul(coefficients, basis.reshape(len(basis), -1)).reshape(basis.shape[1:])


class Split(NamedTuple):
    """A low-rank part of A, such as its means: A = sum_k left[k] right[k]^H + remainder.

    `left` is orthonormal, and orthogonal to the range of the remainder.
    """

    left: Inexact[Array, " k *m"]
    right: Inexact[Array, " k *n"]

    @classmethod
    def none(cls, A: Operator, dtype: DTypeLike, count: int = 1) -> "Split":
        """A low-rank part of 0."""
        return cls(
            *(jnp.zeros((count, *shape), dtype) for shape in (A.output_shape, A.input_shape))
        )

    @classmethod
    def along(cls, A: Operator, directions: Inexact[Array, " k *m"]) -> "Split":
        """The projection of A on the span of `directions`."""
        left = orthonormalise(directions)
        return cls(left, jax.vmap(A.adjoint)(left))

    @classmethod
    def of_means(cls, A: Operator, nonzero_rows: MaskOfZ, dtype: DTypeLike) -> "Split":
        """The row and column means, if A is large enough to estimate them."""
        if min(A.shape) < _LEAST_SIDE_FOR_MEANS:
            return cls.none(A, dtype, count=2)
        count = total(nonzero_rows.astype(real_dtype(dtype)))
        constant = ratio(nonzero_rows.astype(dtype), safe_sqrt(count))
        sums = rest = A.forward(jnp.ones(A.input_shape, dtype))
        for _ in range(2):  # once is not enough in floating point
            rest = rest - constant * total(constant * rest)
        size = jnp.where(energy(rest) > resolution(dtype) * energy(sums), energy(rest), 0)
        left = jnp.stack([constant, ratio(rest, safe_sqrt(size))])
        return cls(left, jax.vmap(A.adjoint)(left))

    def remove(self, z: LikeZ) -> LikeZ:
        """z, projected off the span of `left`."""
        return z - combine(self.left, coordinates(self.left, z))


def _estimate_energies(product: Product, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """The mean |product(probe)|^2, with as much of its spread removed as sampling explains."""
    like = jax.eval_shape(product, jnp.zeros(shape, dtype))

    def probed(keys: Array, sums: Array) -> Array:
        def add(sums: Array, key: Array) -> tuple[Array, None]:
            return sums + abs2(product(jax.random.normal(key, shape, dtype))), None

        return jax.lax.scan(add, sums, keys)[0]

    keys = jax.random.split(jax.random.key(0), _ENERGY_PROBES)
    zeros = jnp.zeros(like.shape, real_dtype(dtype))
    if like.size < _MANY_ENTRIES:
        return _shrink_to_mean(probed(keys, zeros) / _ENERGY_PROBES)
    # So many entries show after a few probes whether they are all alike.
    sums = probed(keys[:_FIRST_PROBES], zeros)
    nonzero, _, _, spread = _log_moments(sums)
    freedom = _FIRST_PROBES * len(real_parts(jnp.zeros((), dtype)))
    is_uneven = spread > float(scipy.special.polygamma(1, freedom / 2)) + _EVEN_SPREAD
    even = jnp.where(
        nonzero, ratio(total(sums), total(nonzero.astype(sums.dtype))) / _FIRST_PROBES, 0
    )
    return replace_if(
        is_uneven,
        lambda: _shrink_to_mean(probed(keys[_FIRST_PROBES:], sums) / _ENERGY_PROBES),
        even,
    )


def _log_moments(energies: Array) -> tuple[Array, Array, Array, Array]:
    """Which are not zero; their logarithms; and the mean and variance of those."""
    nonzero = energies > resolution(energies.dtype) * jnp.mean(energies)
    logs = jnp.log(jnp.where(nonzero, energies, 1))
    count = jnp.sum(nonzero, dtype=logs.dtype)
    centre = ratio(jnp.sum(logs), count)
    return nonzero, logs, centre, ratio(jnp.sum(jnp.where(nonzero, logs - centre, 0) ** 2), count)


def _shrink_to_mean(energies: Array) -> Array:
    """James-Stein shrinkage of the logarithms, by their sampling variance."""
    nonzero, logs, centre, spread = _log_moments(energies)
    sampling = 2 / _ENERGY_PROBES
    kept = ratio(jnp.maximum(spread - sampling, 0), spread)
    return jnp.where(nonzero, jnp.exp(centre + sampling / 2 + kept * (logs - centre)), 0)


def _floored_difference(whole: Array, removed: Array) -> Array:
    """whole - removed, kept above the rounding error of the two."""
    return jnp.maximum(whole - removed, 30 * jnp.finfo(whole.dtype).eps * whole)


def column_energies(A: Operator, split: Split) -> RealLikeX:
    """The squared column norms of A without its low-rank part."""
    dtype = split.left.dtype
    if not A.has_squares:
        return _estimate_energies(lambda z: A.adjoint(split.remove(z)), A.output_shape, dtype)
    whole = A.squared_adjoint(jnp.ones(A.output_shape, real_dtype(dtype)))
    return _floored_difference(whole, jnp.sum(abs2(split.right), axis=0))


def nonzero_columns(A: Operator, dtype: DTypeLike) -> RealLikeX:
    """1 for each column that is not zero, else 0."""
    if A.has_squares:
        return jnp.sign(column_energies(A, Split.none(A, dtype)))
    sizes = jnp.sum(abs2(jax.vmap(A.adjoint)(setup_probes(5, 2, A.output_shape, dtype))), axis=0)
    return (sizes > resolution(dtype) * jnp.mean(sizes)).astype(sizes.dtype)


def row_energies(A: Operator, split: Split) -> RealLikeZ:
    """The squared row norms of A without its low-rank part."""
    dtype = split.left.dtype
    if not A.has_squares:
        return _estimate_energies(lambda x: split.remove(A.forward(x)), A.input_shape, dtype)
    whole = A.squared(jnp.ones(A.input_shape, real_dtype(dtype)))

    def without_split() -> Array:
        images = jax.vmap(A.forward)(split.right)
        overlap = images + jax.vmap(split.remove)(images)
        return _floored_difference(whole, jnp.sum((split.left.conj() * overlap).real, axis=0))

    return replace_if(energy(split.right) > _NEGLIGIBLE * total(whole), without_split, whole)


def column_scales(A: Operator, dtype: DTypeLike) -> RealLikeX:
    """The column norms of A with its dominant directions capped; 0 for a zero column.

    Plain norms would mostly reflect a few dominant directions, which say little about any one
    entry. So those are capped at the level of the rest, except for what a column holds alone.
    """
    m, n = A.shape
    count = min(_DOMINANT_DIRECTIONS, min(m, n) // 8, _DIRECTION_BUDGET // max(m, n))
    if count == 0 or A.has_flat_entries:
        return safe_sqrt(column_energies(A, Split.none(A, dtype)))

    def power_step(_: int, state: tuple[Array, Split]) -> tuple[Array, Split]:
        split = Split.along(A, jax.vmap(A.forward)(state[0]))
        return orthonormalise(split.right), split

    start = setup_probes(1, count, A.input_shape, dtype), Split.none(A, dtype, count)
    directions, split = jax.lax.fori_loop(0, 2, power_step, start)
    remainder = column_energies(A, split)
    whole = remainder + jnp.sum(abs2(split.right), axis=0)
    leverage = jnp.sum(abs2(directions), axis=0)
    level = jnp.sum(remainder) / (min(m, n) - count)
    capped = (remainder + level * leverage) / jnp.maximum(1 - leverage, jnp.finfo(dtype).eps ** 2)
    nonzero = whole > resolution(dtype) ** 2
    return safe_sqrt(jnp.where(nonzero, jnp.minimum(capped, whole), 0))
