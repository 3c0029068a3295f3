"""A as the sampler sees it: flat, and if it is small, turned to its left singular vectors."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import abs2, energy, matmul, ratio, real_dtype, total
from jamp._numerics.devices import safe_to_batch
from jamp._numerics.types import Count, Scalar
from jamp.operators import Dense, Operator
from jamp.operators._matrices import SMALL


class Design(eqx.Module):
    """A dense part of x, of variance `floor_shape` times v, has the covariance v diag(eigenvalues)
    in these rows, and a mean square of v in y. Where those are unknown, they are 0."""

    A: Operator
    basis: Inexact[Array, "M rows"] | None
    eigenvalues: Float[Array, " rows"]
    energies: Float[Array, " N"]  # of the columns
    floor_shape: Float[Array, " N"]

    @classmethod
    def of(cls, A: Operator, count: Scalar, dtype: DTypeLike) -> "Design":
        if math.prod(A.shape) > SMALL:
            energies = jax.lax.stop_gradient(_column_energies(A, dtype))
            flat = float(A.has_orthonormal_rows)
            eigenvalues = jnp.full(A.shape[0], flat, energies.dtype)
            return cls(A, None, eigenvalues, energies, jnp.full_like(energies, flat))

        matrix = A.to_matrix(dtype)
        fixed = jax.lax.stop_gradient(matrix)
        energies = jnp.sum(abs2(fixed), axis=0)
        # No column may drown the others by its units, nor an empty one be blown up.
        shape = 1 / jnp.maximum(energies, usual_energies(energies)[1])
        shape *= ratio(count, total(shape * energies))
        scaled = fixed * jnp.sqrt(shape).astype(fixed.dtype)[None]
        basis, values = safe_to_batch(lambda v: jnp.linalg.svd(v, full_matrices=False)[:2])(scaled)
        return cls(Dense(matmul(basis.conj().T, matrix)), basis, values**2, energies, shape)

    def turned(self, y: Inexact[Array, "M L"]) -> tuple[Array, Array]:
        """y in these rows, and the part of it that lies outside them."""
        if self.basis is None:
            return y, jnp.zeros_like(y)
        inside = matmul(self.basis.conj().T, y)
        is_whole = self.basis.shape[0] == self.basis.shape[1]
        return inside, jnp.zeros_like(y) if is_whole else y - matmul(self.basis, inside)

    def column(self, index: Count, dtype: DTypeLike) -> Inexact[Array, " rows"]:
        if self.basis is not None and isinstance(self.A, Dense):
            return self.A.matrix[:, index]
        return _column_by_product(self.A, index, dtype)

    def adjoint(self, vectors: Inexact[Array, "k rows"]) -> Inexact[Array, "k N"]:
        return adjoint_of_each(self.A, vectors)

    def weighted_energies(self, weights: Float[Array, " rows"]) -> Float[Array, " N"]:
        if self.basis is None:  # the weights are then all alike
            return weights[0] * self.energies
        return self.A.squared_adjoint(weights)


def forward_of_each(A: Operator, xs: Inexact[Array, "k N"]) -> Inexact[Array, "k M"]:
    return jax.vmap(lambda x: A.forward(x.reshape(A.input_shape)).ravel())(xs)


def adjoint_of_each(A: Operator, zs: Inexact[Array, "k M"]) -> Inexact[Array, "k N"]:
    return jax.vmap(lambda z: A.adjoint(z.reshape(A.output_shape)).ravel())(zs)


def usual_energies(energies: Array) -> tuple[Scalar, Scalar]:
    """The median of those that are not 0; and the least that is a matter of units. Under that, a
    column is nearly empty."""
    logs = jnp.log(jnp.where(energies > 0, energies, jnp.nan))
    low, median, high = jnp.nan_to_num(
        jnp.nanquantile(logs, jnp.array([0.25, 0.5, 0.75], logs.dtype))
    )
    return jnp.exp(median), jnp.exp(median - jnp.maximum(1.5 * (high - low) - math.log(4), 0))


def _column_by_product(A: Operator, index: Count, dtype: DTypeLike) -> Inexact[Array, " M"]:
    unit = jax.nn.one_hot(index, A.shape[1], dtype=dtype)
    return A.forward(unit.reshape(A.input_shape)).ravel()


def _column_energies(A: Operator, dtype: DTypeLike) -> Array:
    """Exact, unlike `column_energies`, since the sampler subtracts nearly all of each."""
    if A.has_squares:
        return A.squared_adjoint(jnp.ones(A.output_shape, real_dtype(dtype))).ravel()

    def of_column(index: Count) -> Scalar:
        return energy(_column_by_product(A, index, dtype))

    return jax.lax.map(of_column, jnp.arange(A.shape[1]), batch_size=16)
