"""An equilibrated operator: rows and columns scaled to like norms, for many ridge solves."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import ratio, safe_sqrt, total
from jamp._numerics.types import MaskOfZ, RealLikeX, Scalar
from jamp.operators._base import Operator
from jamp.operators._factorized import Diagonalised, Factorized, diagonalise
from jamp.operators._gram import for_conjugate_gradients
from jamp.operators._matrices import is_small
from jamp.operators._properties import column_scales, nonzero_columns
from jamp.operators._spectrum import FLAT_SPREAD, Eigenvalues, unevenness
from jamp.operators._views import RealInput, Weighted


class Balanced(eqx.Module):
    """`operator` = diag(rows) A diag(1 / scales), with the eigenvalues of its Gram matrix.

    Its `ridge` is exact for orthonormal rows; else by an SVD, or by conjugate gradients.
    """

    operator: Operator
    rows: Array
    scales: RealLikeX  # 0 for a column of zeros
    eigenvalues: Eigenvalues

    @classmethod
    def of(
        cls,
        A: Weighted,
        nonzero_rows: MaskOfZ,
        dtype: DTypeLike,
        factorize: bool | None,
        with_rows: bool,
    ) -> "Balanced":
        count = total(nonzero_rows.astype(A.rows.dtype))
        rows, stored = jnp.ones_like(count), A.inner
        if A.has_orthonormal_rows:
            return cls(
                A, rows, nonzero_columns(A, dtype), Eigenvalues(rows[None], count[None], count)
            )

        svd = None
        if isinstance(stored, Factorized) and A.rows.ndim == 0 and factorize is not False:
            scales, svd = stored.scales * A.rows, (stored.vectors, stored.values)
        else:
            scales = column_scales(A, dtype)
        balanced = Weighted(stored, A.rows, ratio(A.columns, scales))
        if with_rows and not svd:
            norms = column_scales(balanced.H, dtype)
            if isinstance(stored, RealInput):  # a part that is 0 but for rounding must stay so
                norms = jnp.where(norms > 0, safe_sqrt(jnp.mean(norms**2, 0, keepdims=True)), 0)
            rows = ratio(ratio(total(norms), count), norms, 1.0)
            weights = jnp.broadcast_to(A.rows, rows.shape) * rows
            balanced = Weighted(stored, weights, balanced.columns)

        if not (svd or (is_small(stored) if factorize is None else factorize)):
            nonzero = nonzero_rows if A.is_wide else scales > 0
            solvable, eigenvalues = for_conjugate_gradients(balanced, nonzero, dtype)
            return cls(solvable, rows, scales, eigenvalues)
        vectors, values = svd or diagonalise(balanced, dtype)
        eigenvalues = Eigenvalues.listed(values, jnp.minimum(count, total(jnp.sign(scales))))
        return cls(Diagonalised(balanced, vectors, values), rows, scales, eigenvalues)

    @property
    def live_columns(self) -> Scalar:
        """The number of columns that are not 0; at least 1."""
        return jnp.maximum(total(jnp.sign(self.scales)), 1)

    def pooled(self, x_var: RealLikeX) -> Scalar:
        """The mean variance of `scales` times x."""
        return total(x_var * self.scales**2) / self.live_columns

    def mean_eigenvalue(self, count: Scalar) -> Scalar:
        """Over the `count` rows that are not 0."""
        return ratio(total(self.eigenvalues.counts * self.eigenvalues.values), count, 1.0)

    def white_gain(self, count: Scalar) -> Scalar:
        """The eigenvalue of A A^H, if it has about one; else 0."""
        (values, counts, _), mean = self.eigenvalues, self.mean_eigenvalue(count)
        spread = ratio(ratio(total(counts * values**2), count), mean**2) - 1
        is_flat = (spread + unevenness(self.scales**2) < FLAT_SPREAD) | (count == 1)
        return jnp.where(is_flat, mean * self.pooled(jnp.ones_like(self.scales)), 0)
