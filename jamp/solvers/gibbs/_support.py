"""The Gaussian posterior of x on one support, kept up to date as single entries come and go.

The support has K slots. With the noise whitened, the amplitudes solve a least-squares problem in
the columns of the slots, stacked on diag(1 / sqrt(variances)). Its orthonormal basis is updated,
since normal equations would square the condition number.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact, Int, PyTree

from jamp._numerics.arrays import abs2, matmul, ratio, safe_sqrt, times
from jamp._numerics.types import Count, Flag, Scalar
from jamp.solvers.gibbs._design import Design

EMPTY = -1


class Fit(NamedTuple):
    """For the covariance C of y on this support. s and q are the sparsity and quality of Tipping
    and Faul, Fast marginal likelihood maximisation for sparse Bayesian models, 2003."""

    basis: Inexact[Array, "K stacked"]  # a row of zeros for an empty slot
    inverse: Inexact[Array, "K K"]  # the amplitudes of each vector of the basis, as columns
    target: Inexact[Array, "stacked L"]  # y, stacked on the prior's means over its deviations
    s: Float[Array, " N"]  # a_j^H C^-1 a_j
    q: Inexact[Array, "L N"]  # a_j^H C^-1 (y - its mean)

    @property
    def means(self) -> Inexact[Array, "K L"]:
        return matmul(self.inverse, matmul(self.basis.conj(), self.target))

    @property
    def variances(self) -> Float[Array, " K"]:
        return jnp.sum(abs2(self.inverse), axis=1)


class Whitened(NamedTuple):
    """A and y, with each row divided by the deviation of its noise."""

    design: Design
    weights: Float[Array, " rows"]
    y: Inexact[Array, "rows L"]
    energies: Float[Array, " N"]

    @classmethod
    def of(cls, design: Design, y: Array, variances: Float[Array, " rows"]) -> "Whitened":
        weights = jax.lax.rsqrt(variances)
        return cls(
            design, weights, times(weights[:, None], y), design.weighted_energies(weights**2)
        )

    def column(self, index: Count) -> Array:
        column = self.design.column(jnp.maximum(index, 0), self.y.dtype)
        return times(jnp.where(index == EMPTY, 0, self.weights), column)

    def adjoint(self, stacked: Array) -> Array:
        return self.design.adjoint(times(self.weights[None], stacked[:, : len(self.weights)]))

    def fit(
        self, atoms: Int[Array, " K"], means: Array, variances: Array
    ) -> tuple[Fit, Scalar, Scalar]:
        """From scratch; with (y - mean)^H C^-1 (y - mean), and log det C less the noise's part."""
        is_full, dtype = atoms != EMPTY, self.y.dtype
        roots = jnp.where(is_full, jax.lax.rsqrt(variances), 1)
        stacked = jnp.hstack([jax.vmap(self.column)(atoms), jnp.diag(roots).astype(dtype)])
        basis, inverse = _orthonormalised(stacked)
        log_det = -jnp.sum(jnp.log(abs2(times(roots, jnp.diagonal(inverse)))))
        basis = jnp.where(is_full[:, None], basis, 0)
        inverse = jnp.where(is_full[:, None] & is_full[None], inverse, 0)

        centres = jnp.where(is_full, times(roots, means), 0)[:, None]
        target = jnp.vstack([self.y, jnp.broadcast_to(centres, (len(atoms), self.y.shape[1]))])
        residual = target
        for _ in range(2):  # once is not enough in floating point
            residual -= matmul(basis.T, matmul(basis.conj(), residual))
        s = self.energies - jnp.sum(abs2(self.adjoint(basis)), 0)
        fit = Fit(basis, inverse, target, s, self.adjoint(residual.T))
        return fit, jnp.sum(abs2(residual)), log_det

    def without(self, fit: Fit, slot: Count) -> Fit:
        """A reflection makes one vector of the basis the part that only this slot spans."""
        basis, inverse, target, s, q = fit
        is_slot = jnp.arange(len(basis)) == slot
        own = inverse[slot].conj()
        own = ratio(own, safe_sqrt(jnp.sum(abs2(own))))
        direction = matmul(own, basis)
        (seen,), share = self.adjoint(direction[None]), matmul(direction.conj(), target)

        mirror = own + jnp.where(is_slot, ratio(own[slot], jnp.abs(own[slot]), 1.0), 0)
        mirror = times(jax.lax.rsqrt(jnp.sum(abs2(mirror)) / 2), mirror)
        basis -= mirror.conj()[:, None] * matmul(mirror, basis)[None]
        inverse -= matmul(inverse, mirror)[:, None] * mirror.conj()[None]
        is_row = jnp.arange(len(target)) == len(self.y) + slot
        return Fit(
            jnp.where(is_slot[:, None] | is_row[None], 0, basis),
            jnp.where(is_slot[:, None] | is_slot[None], 0, inverse),
            jnp.where(is_row[:, None], 0, target),
            s + abs2(seen),
            q + share[:, None] * seen[None],
        )

    def with_atom(self, fit: Fit, slot: Count, atom: Count, mean: Array, variance: Scalar) -> Fit:
        """Into an empty slot, by Gram-Schmidt. An atom that is `EMPTY` changes nothing."""
        basis, inverse, target, s, q = fit
        is_slot: Flag = (jnp.arange(len(basis)) == slot) & (atom != EMPTY)
        prior_row = jnp.where(is_slot, jax.lax.rsqrt(variance), 0).astype(basis.dtype)
        target += jnp.concatenate([0 * self.y[:, 0], prior_row * mean])[:, None]
        stacked = jnp.concatenate([self.column(atom), prior_row])
        basis, inverse, direction = _extended(basis, inverse, stacked, is_slot)
        (seen,), share = self.adjoint(direction[None]), matmul(direction.conj(), target)
        return Fit(basis, inverse, target, s - abs2(seen), q - share[:, None] * seen[None])


def _extended(
    basis: Array, inverse: Array, vector: Array, is_slot: Flag
) -> tuple[Array, Array, Array]:
    """A step of Gram-Schmidt into one empty slot, or none; and the direction that it adds."""
    along = jnp.zeros_like(is_slot, basis.dtype)
    for _ in range(2):  # once is not enough in floating point
        parts = matmul(basis.conj(), vector)
        vector, along = vector - matmul(parts, basis), along + parts
    length = safe_sqrt(jnp.sum(abs2(vector)))
    direction = ratio(vector, length)
    amplitudes = ratio(is_slot.astype(basis.dtype) - matmul(inverse, along), length)
    basis = jnp.where(is_slot[:, None], direction[None], basis)
    return basis, jnp.where(is_slot[None], amplitudes[:, None], inverse), direction


def _orthonormalised(vectors: Inexact[Array, "K stacked"]) -> tuple[Array, Array]:
    """Q and the inverse of R. Batches of LAPACK's QR can deadlock jaxlib 0.10 on few cores."""

    def extend(state: tuple[Array, Array], new: tuple[Array, Flag]) -> tuple[PyTree, None]:
        return _extended(*state, *new)[:2], None

    slots = jnp.eye(len(vectors), dtype=bool)
    start = jnp.zeros_like(vectors), jnp.zeros_like(slots, vectors.dtype)
    return jax.lax.scan(extend, start, (vectors, slots))[0]
