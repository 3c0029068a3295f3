"""What `factorize` returns."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact

from jamp._engine import Status
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_numbers, replaced
from jamp._numerics.devices import compiled
from jamp._numerics.types import Count, Flag
from jamp.bilinear._prediction import Table
from jamp.likelihoods import Likelihood
from jamp.priors import Prior

_ESTIMATES = (
    "left", "right", "left_var", "right_var", "row_offsets", "column_offsets", "means", "variances"
)  # fmt: skip
_MESSAGES = {
    Status.CONVERGED: Status.CONVERGED.message,
    Status.MAX_STEPS: (
        "The run reached its step cap while the product was still moving. Raise steps, lower the "
        "rank, or try several restarts."
    ),
    Status.UNRELIABLE: (
        "The rank is more than a traced call can choose. Give it, or call factorize outside jit."
    ),
    Status.DIVERGED: (
        "The run diverged. Leave the damping out, or lower the rank. If you gave parameters, check "
        "their units or leave them out so that they are learned."
    ),
    Status.INVALID_INPUT: (
        "Y holds infinity or what its likelihood cannot give, nothing is observed, or a parameter "
        "is outside its range. Outside jit and vmap, the same call raises an error that says which."
    ),
}


class Factorization(eqx.Module):
    """The result of `factorize`: Y is about `product`, which is `left @ right` and the offsets.

    The factors are posterior means; NaN if the run failed.
    """

    left: Inexact[Array, "rows rank"]
    right: Inexact[Array, "rank columns"]
    left_var: Float[Array, "rows rank"]
    right_var: Float[Array, "rank columns"]
    row_offsets: Inexact[Array, " rows"]
    """Row i adds `row_offsets[i] * column_units[j]` to column j."""
    column_offsets: Inexact[Array, " columns"]
    """Column j adds `row_pattern[i] * column_offsets[j]` to row i. They include the mean."""
    row_pattern: Inexact[Array, " rows"]
    """1; but for a dictionary, the large part that its atoms share, if they do."""
    column_units: Float[Array, " columns"]
    """1, unless the columns differ so much in size that they must have units of their own."""
    noise_levels: Float[Array, " columns"]
    """The variance of each column's noise, over that of `likelihood`."""
    rank: int | Count
    """An integer. Under `jit` it is an array, and the components beyond it are zero."""
    left_prior: Prior
    """With learned parameters now fixed; so are the next two."""
    right_prior: Prior
    likelihood: Likelihood
    status: Count
    steps: Count
    history: Float[Array, " steps"]
    """The distance from a fixed point at each step."""
    means: Table = eqx.field(repr=False)
    variances: Table = eqx.field(repr=False)

    @property
    def product(self) -> Array:
        """The whole matrix, which is formed only now."""
        return self.means.whole()

    @property
    def product_var(self) -> Array:
        """The posterior variance of each of its entries."""
        return self.variances.whole()

    def at(self, rows: Any, columns: Any) -> Array:
        """`product[rows, columns]` for integer indices, without forming the rest."""
        rows, columns = jnp.broadcast_arrays(
            as_numbers(rows, "rows"), as_numbers(columns, "columns")
        )
        sizes = len(self.left), self.right.shape[1]
        for name, indices, size in zip(("rows", "columns"), (rows, columns), sizes, strict=True):
            if not (is_traced(indices) or np.all((-size <= indices) & (indices < size))):
                raise IndexError(f"{name} must be under {size}")
        return self.means.at(rows, columns)

    @compiled
    def failed_if(self, status: Count) -> "Factorization":
        """With that status and NaN factors, if it is a failure."""
        failed = status >= int(Status.DIVERGED)

        def blank(v: Array) -> Array:
            return jnp.where(failed, jnp.nan, v) if eqx.is_inexact_array(v) else v

        blanked = jax.tree.map(blank, {name: getattr(self, name) for name in _ESTIMATES})
        return replaced(self, status=jnp.where(failed, status, self.status), **blanked)

    @property
    def converged(self) -> Flag:
        return self.status == int(Status.CONVERGED)

    @property
    def message(self) -> str:
        """The status in words, with advice."""
        return _MESSAGES[Status(int(np.max(self.status)))]
