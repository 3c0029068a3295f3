"""A large matrix in 8 bits an entry, for products that memory would otherwise hold up.

A run's vectors settle, so each product is an exact one at a nearby point, plus the rounded matrix
times the way from there. That point follows the run, which keeps its fixed point exact.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, ratio, safe_sqrt, sum_rows
from jamp._numerics.devices import on_one_cpu
from jamp.operators import Dense
from jamp.operators._properties import Split, combine, coordinates
from jamp.operators._views import Weighted

_LEAST_ENTRIES = 2**24  # a smaller matrix stays in the cache as it is
_MOST_ENTRIES = 10**8  # beside a larger one, memory is scarcer than time
_MOST_COLUMNS = 2**17  # so that no sum overflows 32 bits
_TOP, _OUT_OF_RANGE = 127, -128
_QUANTUM = 6.5 / _TOP  # in standard deviations of an entry
_REACH = 25  # in steps of the run. Over that way, rounding adds up to 0.4 of a step


class ExactProduct(NamedTuple):
    """A point and its exact image."""

    point: Array
    image: Array


def pays_to_round(A: Weighted, dtype: Any) -> bool:
    m, n = A.shape
    is_real = isinstance(A.inner, Dense) and not jnp.issubdtype(dtype, jnp.complexfloating)
    fits = _LEAST_ENTRIES <= m * n <= _MOST_ENTRIES and n <= _MOST_COLUMNS
    return is_real and fits and on_one_cpu()


class Rounded(eqx.Module):
    """A = means + diag(rows) levels diag(columns), but for rounding."""

    means: Split
    rows: Array
    levels: Array
    columns: Array
    is_faithful: Array  # no entry is out of range

    @classmethod
    def of(cls, A: Weighted, means: Split, rows: Array, columns: Array) -> "Rounded":
        """For entries of variance rows[i] columns[j] about their means."""
        A, means, rows, columns = jax.lax.stop_gradient((A, means, rows, columns))
        rows, columns = safe_sqrt(rows), _QUANTUM * safe_sqrt(columns).ravel()
        bulk = A.to_matrix(rows.dtype)
        for left, right in zip(*means, strict=True):
            bulk -= left[:, None] * right.reshape(1, -1)
        per_row, per_column = (ratio(jnp.ones_like(v), v) for v in (rows, columns))
        levels = jnp.rint(bulk * per_row[:, None] * per_column[None])
        levels = jnp.where(jnp.abs(levels) <= _TOP, levels, _OUT_OF_RANGE).astype(jnp.int8)
        return cls(means, rows, levels, columns, levels.min() > _OUT_OF_RANGE)

    def products_at_zero(self) -> tuple[ExactProduct, ExactProduct]:
        """Of A and of its adjoint."""
        z, x = (jnp.zeros_like(v[0]) for v in self.means)
        return ExactProduct(x, z), ExactProduct(z, x)

    def forward(self, x: Array) -> Array:
        # XLA multiplies integers fast if there are two columns, so x gets two digits.
        weighted = self.columns * x.ravel()
        unit = jnp.max(jnp.abs(weighted)) / _TOP
        high = jnp.rint(ratio(weighted, unit))
        low = jnp.rint(2 * _TOP * (ratio(weighted, unit) - high))
        digits = jnp.stack([high, low], axis=1).astype(jnp.int8)
        sums = jnp.matmul(self.levels, digits, preferred_element_type=jnp.int32).astype(x.dtype)
        bulk = unit * self.rows * (sums[:, 0] + sums[:, 1] / (2 * _TOP))
        return bulk + combine(self.means.left, coordinates(self.means.right, x))

    def adjoint(self, s: Array) -> Array:
        bulk = sum_rows(lambda v, levels: v * levels.astype(v.dtype), self.rows * s, self.levels)
        from_means = combine(self.means.right, coordinates(self.means.left, s))
        return (self.columns * bulk).reshape(from_means.shape) + from_means

    def apply(
        self, A: Weighted, x: Array, stride: Array, memo: ExactProduct
    ) -> tuple[Array, ExactProduct]:
        """A x, to within a part of A times a step of the squared length `stride`."""
        way = energy(self.columns * (x - memo.point).ravel())
        is_near = self.is_faithful & (way <= (_REACH * _QUANTUM) ** 2 * stride)
        return _product(Weighted.forward, Rounded.forward, (A, self, x, is_near, memo))

    def apply_adjoint(
        self, A: Weighted, s: Array, stride: Array, memo: ExactProduct
    ) -> tuple[Array, ExactProduct]:
        way = energy(self.rows * (s - memo.point))
        is_near = self.is_faithful & (way <= _REACH**2 * stride)
        return _product(Weighted.adjoint, Rounded.adjoint, (A, self, s, is_near, memo))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _product(exact: Callable, rough: Callable, operands: Any) -> tuple[Array, ExactProduct]:
    """Derivatives and batches use A itself: a batch reads it once for all of its lanes."""

    @jax.custom_batching.custom_vmap
    def one_lane(operands: Any) -> tuple[Array, ExactProduct]:
        _, rounded, v, is_near, memo = operands
        return jax.lax.cond(
            is_near,
            lambda: (memo.image + rough(rounded, v - memo.point), memo),
            lambda: _renewed(exact, operands),
        )

    @one_lane.def_vmap
    def all_lanes(lanes: int, batched: list[Any], operands: Any) -> Any:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
        out = jax.vmap(functools.partial(_renewed, exact), (axes,))(operands)
        return out, jax.tree.map(lambda _: True, out)

    return one_lane(operands)


@_product.defjvp
def _product_jvp(exact: Callable, rough: Callable, primals: Any, tangents: Any) -> Any:
    return jax.jvp(functools.partial(_renewed, exact), primals, tangents)


def _renewed(exact: Callable, operands: Any) -> tuple[Array, ExactProduct]:
    A, _, v, _, _ = operands
    image = exact(A, v)
    return image, ExactProduct(v, image)
