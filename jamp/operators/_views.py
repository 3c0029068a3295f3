"""The forms in which solvers see a user's operator."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Inexact

from jamp._numerics.arrays import Shape, times
from jamp._numerics.krylov import Product
from jamp._numerics.types import LikeX, LikeZ, RealLikeX, RealLikeZ, Scalar
from jamp.operators._base import Wrapper


def _apply_weights(weights: Array, v: Array) -> Array:
    # Selecting, not only multiplying: a zero weight then stops a NaN, forwards and backwards.
    return times(weights, jnp.where(weights != 0, v, 0))


class Weighted(Wrapper):
    """diag(rows) A diag(columns). Each weight is a scalar or one per entry."""

    rows: Array
    columns: Array
    orthonormal: bool = eqx.field(static=True, default=False)

    @property
    def has_orthonormal_rows(self) -> bool:
        """Rows that a mask has zeroed do not count."""
        return self.orthonormal

    @property
    def is_periodic(self) -> bool:
        return self.inner.is_periodic and not (self.rows.ndim or self.columns.ndim)

    def forward(self, x: LikeX) -> LikeZ:
        return _apply_weights(self.rows, self.inner.forward(_apply_weights(self.columns, x)))

    def adjoint(self, y: LikeZ) -> LikeX:
        return _apply_weights(self.columns, self.inner.adjoint(_apply_weights(self.rows, y)))

    def to_matrix(self, dtype: DTypeLike = float) -> Inexact[Array, "M N"]:
        matrix = _apply_weights(self.rows.reshape(-1, 1), self.inner.to_matrix(dtype))
        return _apply_weights(self.columns.reshape(1, -1), matrix)

    def invert_gram(self, gram: Product, weight: Scalar | float, rhs: Array) -> Array | None:
        if self.orthonormal or self.rows.ndim or self.columns.ndim:
            return super().invert_gram(gram, weight, rhs)
        gain = self.rows * self.columns
        inverse = 1 / jnp.where(gain > 0, gain, 1)

        def plain(v: Array) -> Array:
            return times(inverse, times(inverse, v))

        return self.inner.invert_gram(
            lambda v: plain(gram(v)), plain(jnp.asarray(weight, gain.dtype)), plain(rhs)
        )

    def squared(self, v: RealLikeX) -> RealLikeZ:
        if not self.columns.ndim:  # outside, it leaves a constant v for XLA to fold
            return _apply_weights((self.rows * self.columns) ** 2, self.inner.squared(v))
        return _apply_weights(self.rows**2, self.inner.squared(_apply_weights(self.columns**2, v)))

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        return _apply_weights(
            self.columns**2, self.inner.squared_adjoint(_apply_weights(self.rows**2, v))
        )


def split_parts(z: Array) -> Array:
    """Complex measurements as two real ones each, scaled to keep the noise variance."""
    return math.sqrt(2) * jnp.stack([z.real, z.imag])


def join_parts(parts: Array) -> Array:
    return jax.lax.complex(parts[0], parts[1]) / math.sqrt(2)


class RealInput(Wrapper):
    """A complex operator on real x, as a real operator with outputs laid out by `split_parts`."""

    @property
    def output_shape(self) -> Shape:
        return (2, *self.inner.output_shape)

    @property
    def is_complex(self) -> bool:
        return False

    @property
    def has_squares(self) -> bool:
        return False

    @property
    def has_flat_entries(self) -> bool:
        return False

    def forward(self, x: LikeX) -> LikeZ:
        return split_parts(self.inner.forward(x))

    def adjoint(self, y: LikeZ) -> LikeX:
        return 2 * self.inner.adjoint(join_parts(y)).real
