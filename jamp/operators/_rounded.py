"""An 8-bit copy of a large matrix, for products that memory bandwidth limits.

A x = A x0 + rounded(A) (x - x0), where A x0 is the last exact product. That is renewed whenever x
is far from x0 beside the run's step, which keeps the fixed point exact.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int, PyTree

from jamp._numerics.arrays import energy, ratio, safe_sqrt, sum_rows
from jamp._numerics.devices import on_one_cpu
from jamp._numerics.types import Flag, LikeX, LikeZ, Scalar
from jamp.operators import Dense
from jamp.operators._properties import Split, combine, coordinates
from jamp.operators._views import Weighted

_LEAST_ENTRIES = 2**24  # a smaller matrix stays in the cache as it is
_MOST_ENTRIES = 10**8  # beside a larger one, memory is scarcer than time
_MOST_COLUMNS = 2**17  # so that no sum overflows 32 bits
_MAX_LEVEL, _OUT_OF_RANGE = 127, -128
_QUANTUM = 6.5 / _MAX_LEVEL  # in standard deviations of an entry
_MAX_DISTANCE = 25  # from x0, in steps of the run. Over it, rounding adds up to 0.4 of a step


class ExactProduct(NamedTuple):
    """A point and its exact image."""

    point: Array
    image: Array


def pays_to_round(A: Weighted, dtype: DTypeLike) -> bool:
    m, n = A.shape
    is_real = isinstance(A.inner, Dense) and not jnp.issubdtype(dtype, jnp.complexfloating)
    fits = _LEAST_ENTRIES <= m * n <= _MOST_ENTRIES and n <= _MOST_COLUMNS
    return is_real and fits and on_one_cpu()


class Rounded(eqx.Module):
    """A = means + diag(rows) levels diag(columns), but for rounding."""

    means: Split
    rows: Float[Array, " M"]
    levels: Int[Array, "M N"]
    columns: Float[Array, " N"]
    is_in_range: Flag  # every entry fits in 8 bits

    @classmethod
    def of(cls, A: Weighted, means: Split, rows: Array, columns: Array) -> "Rounded":
        """For entries of variance rows[i] columns[j] about their means."""
        A, means, rows, columns = jax.lax.stop_gradient((A, means, rows, columns))
        rows, columns = safe_sqrt(rows), _QUANTUM * safe_sqrt(columns).ravel()
        remainder = A.to_matrix(rows.dtype)
        for left, right in zip(*means, strict=True):
            remainder -= left[:, None] * right.reshape(1, -1)
        per_row, per_column = (ratio(jnp.ones_like(v), v) for v in (rows, columns))
        levels = jnp.rint(remainder * per_row[:, None] * per_column[None])
        levels = jnp.where(jnp.abs(levels) <= _MAX_LEVEL, levels, _OUT_OF_RANGE).astype(jnp.int8)
        return cls(means, rows, levels, columns, levels.min() > _OUT_OF_RANGE)

    def products_at_zero(self) -> tuple[ExactProduct, ExactProduct]:
        """Of A and of its adjoint."""
        z, x = (jnp.zeros_like(v[0]) for v in self.means)
        return ExactProduct(x, z), ExactProduct(z, x)

    def forward(self, x: LikeX) -> LikeZ:
        # XLA multiplies integers fast if there are two columns, so x gets two digits.
        weighted = self.columns * x.ravel()
        unit = jnp.max(jnp.abs(weighted)) / _MAX_LEVEL
        high = jnp.rint(ratio(weighted, unit))
        low = jnp.rint(2 * _MAX_LEVEL * (ratio(weighted, unit) - high))
        digits = jnp.stack([high, low], axis=1).astype(jnp.int8)
        sums = jnp.matmul(self.levels, digits, preferred_element_type=jnp.int32).astype(x.dtype)
        remainder = unit * self.rows * (sums[:, 0] + sums[:, 1] / (2 * _MAX_LEVEL))
        return remainder + combine(self.means.left, coordinates(self.means.right, x))

    def adjoint(self, s: LikeZ) -> LikeX:
        remainder = sum_rows(
            lambda v, levels: v * levels.astype(v.dtype), self.rows * s, self.levels
        )
        from_means = combine(self.means.right, coordinates(self.means.left, s))
        return (self.columns * remainder).reshape(from_means.shape) + from_means

    def apply(
        self, A: Weighted, x: LikeX, squared_step: Scalar, memo: ExactProduct
    ) -> tuple[LikeZ, ExactProduct]:
        """A x and the next memo. The error is small beside A times the run's step."""
        distance = energy(self.columns * (x - memo.point).ravel())
        is_near = self.is_in_range & (distance <= (_MAX_DISTANCE * _QUANTUM) ** 2 * squared_step)
        return _product(Weighted.forward, Rounded.forward, (A, self, x, is_near, memo))

    def apply_adjoint(
        self, A: Weighted, s: LikeZ, squared_step: Scalar, memo: ExactProduct
    ) -> tuple[LikeX, ExactProduct]:
        distance = energy(self.rows * (s - memo.point))
        is_near = self.is_in_range & (distance <= _MAX_DISTANCE**2 * squared_step)
        return _product(Weighted.adjoint, Rounded.adjoint, (A, self, s, is_near, memo))


_Exact: TypeAlias = Callable[[Weighted, Array], Array]
_Approximate: TypeAlias = Callable[[Rounded, Array], Array]
_Operands: TypeAlias = tuple[Weighted, Rounded, Array, Flag, ExactProduct]
_Result: TypeAlias = tuple[Array, ExactProduct]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _product(exact: _Exact, approximate: _Approximate, operands: _Operands) -> _Result:
    """Derivatives and batches use A itself: a batch reads it once for all of its lanes."""

    @jax.custom_batching.custom_vmap
    def one_lane(operands: _Operands) -> _Result:
        _, rounded, v, is_near, memo = operands
        return jax.lax.cond(
            is_near,
            lambda: (memo.image + approximate(rounded, v - memo.point), memo),
            lambda: _exact_product(exact, operands),
        )

    @one_lane.def_vmap
    def all_lanes(
        lanes: int, batched: list[PyTree[bool]], operands: _Operands
    ) -> tuple[_Result, PyTree[bool]]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
        out = jax.vmap(functools.partial(_exact_product, exact), (axes,))(operands)
        return out, jax.tree.map(lambda _: True, out)

    return one_lane(operands)


@_product.defjvp
def _product_jvp(
    exact: _Exact, approximate: _Approximate, primals: tuple[_Operands], tangents: PyTree
) -> tuple[_Result, PyTree]:
    return jax.jvp(functools.partial(_exact_product, exact), primals, tangents)


def _exact_product(exact: _Exact, operands: _Operands) -> _Result:
    A, _, v, _, _ = operands
    image = exact(A, v)
    return image, ExactProduct(v, image)
