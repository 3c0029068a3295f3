"""A ridge solve that also gives the diagonals of its two hat matrices."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import abs2, matmul


class Leveraged(NamedTuple):
    """Each gain and its complement sum to 1. The smaller is computed without cancellation."""

    x: Inexact[Array, " N"]
    residual: Inexact[Array, " M"]
    x_gain: Float[Array, " N"]  # the diagonal of (B^H B + I)^-1 B^H B
    x_complement: Float[Array, " N"]
    z_gain: Float[Array, " M"]  # that of B (B^H B + I)^-1 B^H: the leverages
    z_complement: Float[Array, " M"]


def leveraged_ridge(B: Inexact[Array, "M N"], y: Inexact[Array, " M"]) -> Leveraged:
    """Minimise |y - B x|^2 + |x|^2, by QR: a Cholesky factor would square the condition number."""
    M, N = B.shape
    if M <= N:
        q = jnp.linalg.qr(jnp.concatenate([B.conj().T, jnp.eye(M, dtype=B.dtype)]))[0]
        modes = matmul(y.conj(), q[N:]).conj()
        x_gain, z_left = jnp.sum(abs2(q[:N]), axis=1), jnp.sum(abs2(q[N:]), axis=1)
        x, residual = matmul(q[:N], modes), matmul(q[N:], modes)
        return Leveraged(x, residual, x_gain, 1 - x_gain, 1 - z_left, z_left)
    q = jnp.linalg.qr(jnp.concatenate([B, jnp.eye(N, dtype=B.dtype)]))[0]
    modes = matmul(y.conj(), q[:M]).conj()
    x_gain = jnp.sum((q[M:] * matmul(B.conj().T, q[:M]).conj()).real, axis=1)
    x_left, z_gain = jnp.sum(abs2(q[M:]), axis=1), jnp.sum(abs2(q[:M]), axis=1)
    x, residual = matmul(q[M:], modes), y - matmul(q[:M], modes)
    return Leveraged(x, residual, x_gain, x_left, z_gain, 1 - z_gain)
