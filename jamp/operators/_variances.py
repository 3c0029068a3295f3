"""How variances pass through A: models of its squared magnitudes, |A|^2."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, setup_probes, total
from jamp._numerics.types import Flag, RealLikeX, RealLikeZ, Scalar
from jamp.operators._base import Operator
from jamp.operators._properties import Split, column_energies, row_energies
from jamp.operators._spectrum import SPREAD_PROBES, eigenvalue_spread

_IID_TOLERANCE = 0.1
_PROBES = 8


class VarianceModel(eqx.Module):
    """|A_ij|^2 = rows[i] columns[j], for A without its means. It costs no pass over A."""

    rows: RealLikeZ  # sums to 1
    columns: RealLikeX
    eigenvalue_spread: Scalar
    exact: Operator | None  # A, if the weights within a row or a column come from its own entries

    @classmethod
    def of(cls, A: Operator, means: Split, exact: bool = False) -> "VarianceModel":
        if exact and not A.has_squares:
            raise TypeError("exact_variances needs an operator that knows its squared entries")
        rows, columns = row_energies(A, means), column_energies(A, means)
        rows = ratio(rows, total(rows))
        return cls(rows, columns, eigenvalue_spread(A, means, rows, columns), A if exact else None)

    def forward(self, x_var: RealLikeX) -> RealLikeZ:
        """|A|^2 x_var."""
        if self.exact is not None:
            return self.rows * total(self.columns) * _average(self.exact.squared, x_var)
        return self.rows * total(self.columns * x_var)

    def adjoint(self, s_var: RealLikeZ) -> RealLikeX:
        """The transpose of |A|^2, times s_var."""
        if self.exact is not None:
            return self.columns * _average(self.exact.squared_adjoint, s_var)
        return self.columns * total(self.rows * s_var)

    def looks_iid(self) -> Flag:
        """Whether the singular values spread as those of independent entries do."""
        m, n = total(jnp.sign(self.rows)), total(jnp.sign(self.columns))
        expected = ratio(m, n) if self.rows.size <= self.columns.size else ratio(n, m)
        sampling = 4 / jnp.sqrt(SPREAD_PROBES * jnp.maximum(jnp.minimum(m, n), 1))
        return jnp.abs(ratio(self.eigenvalue_spread, expected) - 1) < _IID_TOLERANCE + 2 * sampling


def _average(squared: Callable[[Array], Array], v: Array) -> Array:
    """The mean of v along each row or column, weighted by the squared entries."""
    return ratio(squared(v), squared(jnp.ones_like(v)))


def propagated_variance(A: Operator, x_var: RealLikeX) -> RealLikeZ:
    """|A|^2 x_var; from random probes, if A does not know its squared entries."""
    if A.has_squares:
        return A.squared(x_var)
    probes = safe_sqrt(x_var)[None] * setup_probes(8, _PROBES, x_var.shape, x_var.dtype)
    return jnp.mean(jax.lax.map(lambda x: abs2(A.forward(x)), probes), axis=0)
