"""Linear algebra from products with a matrix alone."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import energy, inner, matmul, ratio, resolution, safe_sqrt, times
from jamp._numerics.batching import any_lane, select
from jamp._numerics.devices import safe_to_batch
from jamp._numerics.types import Count, Flag, Scalar

Vector: TypeAlias = Inexact[Array, "*n"]
Product: TypeAlias = Callable[[Array], Array]
GaussRule: TypeAlias = tuple[Float[Array, " steps"], Float[Array, " steps"]]  # nodes and weights

_MAX_STEPS = 500
_MEMORY = 0.3
_SETTLED = 3e-3


class _CGState(NamedTuple):
    steps: Count
    x: Vector
    residual: Vector
    direction: Vector
    size: Scalar  # |residual|^2
    energy_norm: Scalar  # x^H product(x)
    recent_change: Scalar  # what the last few steps added to x, as a squared fraction of it


def _cg_from_zero(product: Product, rhs: Vector, tol: float, condition: Scalar | float) -> Vector:
    """Conjugate gradients from zero.

    It stops on the size of its steps. A test on the residual would pass as soon as a few
    dominant directions were solved, so it counts only as far as `condition` rules those out.
    """
    scale = jnp.max(jnp.abs(rhs))  # cotangents come in any units
    rhs = ratio(rhs, scale)
    exhausted = (resolution(rhs.dtype) + (0.5 / condition) ** 2) * energy(rhs)

    def unfinished(s: _CGState) -> Flag:
        moving = (s.steps + 1).astype(s.recent_change.dtype) * s.recent_change > tol**2
        return moving & (s.size > exhausted) & (s.steps < _MAX_STEPS)

    def advance(s: _CGState) -> _CGState:
        image = product(s.direction)
        length = ratio(s.size, inner(s.direction, image))
        move, residual = times(length, s.direction), s.residual - times(length, image)
        x, size, energy_norm = s.x + move, energy(residual), s.energy_norm + length * s.size
        added = ratio(energy(move), energy(x)) + ratio(length * s.size, energy_norm)
        direction = residual + times(ratio(size, s.size), s.direction)
        return _CGState(
            s.steps + 1,
            x,
            residual,
            direction,
            size,
            energy_norm,
            added + _MEMORY * s.recent_change,
        )

    size = energy(rhs)
    start = _CGState(jnp.int32(0), jnp.zeros_like(rhs), rhs, rhs, size, 0 * size, 1 + 0 * size)
    return times(scale, jax.lax.while_loop(unfinished, advance, start).x)


def solve_hermitian(product: Product, rhs: Vector, inverse: Product) -> Vector:
    """inverse(rhs), with the gradients of the exact solution of product(x) = rhs."""
    return jax.lax.custom_linear_solve(
        product, rhs, lambda _, b: inverse(b), lambda _, b: inverse(b.conj()).conj()
    )


def conjugate_gradient(
    product: Product,
    rhs: Vector,
    hint: Vector | None,
    tol: float,
    condition: Scalar | float = math.inf,
    approximate: Product | None = None,
) -> Vector:
    """Solve product(x) = rhs for a positive definite product, from the best multiple of `hint`.

    About `tol` of that start's error is left; up to half, if the `condition` number is small.
    The steps use `approximate`, if given: a cheaper product, whose error must be under that.
    """

    def solve(b: Vector) -> Vector:
        return solve_hermitian(
            product, b, lambda b: _cg_from_zero(approximate or product, b, tol, condition)
        )

    if hint is None:
        return solve(rhs)
    hint = ratio(hint, jnp.max(jnp.abs(hint)))
    image = product(hint)
    length = ratio(inner(hint, rhs), inner(hint, image))
    return times(length, hint) + solve(rhs - times(length, image))


def _normalised(x: Vector) -> tuple[Vector, Scalar]:
    norm = safe_sqrt(energy(x))
    return ratio(x, norm), norm


class _Bidiagonal(NamedTuple):
    """The state of Golub-Kahan bidiagonalisation."""

    u: Inexact[Array, "*m"]
    v: Vector
    beta: Scalar
    residual: Scalar  # of conjugate gradients on the probe; its square bounds the rule's error


def gauss_rule(forward: Product, adjoint: Product, probe: Vector, steps: int) -> GaussRule:
    """Nodes and weights for the eigenvalues of adjoint(forward(.)), as `probe` sees them.

    Lanczos quadrature, by bidiagonalisation so that no singular value is squared early.
    """

    def advance(carry: _Bidiagonal) -> tuple[_Bidiagonal, tuple[Scalar, Scalar]]:
        u, v, beta, residual = carry
        u, alpha = _normalised(forward(v) - times(beta, u))
        v, beta = _normalised(adjoint(u) - times(alpha, v))
        residual = jnp.minimum(residual * ratio(beta, alpha), 1e10)
        return _Bidiagonal(u, v, beta, residual), (alpha, jnp.where(residual > _SETTLED, beta, 0))

    def step(carry: _Bidiagonal, _: None) -> tuple[_Bidiagonal, tuple[Scalar, Scalar]]:
        idle, active = (carry, (0 * carry.beta,) * 2), carry.residual > _SETTLED
        return jax.lax.cond(
            any_lane(active), lambda: select(active, advance(carry), idle), lambda: idle
        )

    v, norm = _normalised(probe)
    u = jnp.zeros_like(jax.eval_shape(forward, v))
    start = _Bidiagonal(u, v, 0 * norm, jnp.sign(norm))
    _, (alpha, beta) = jax.lax.scan(step, start, length=steps)
    return safe_to_batch(_rule_of_bidiagonal)(*jax.lax.stop_gradient((alpha, beta)))


def _rule_of_bidiagonal(alpha: Float[Array, " steps"], beta: Float[Array, " steps"]) -> GaussRule:
    _, singular_values, right = jnp.linalg.svd(jnp.diag(alpha) + jnp.diag(beta[:-1], 1))
    return singular_values**2, right[:, 0] ** 2


_LanczosState: TypeAlias = tuple[Vector, Vector, Scalar]  # the last two basis vectors, and beta


def _lanczos(
    product: Product, probe: Vector, steps: int
) -> tuple[Inexact[Array, " steps *n"], Float[Array, " steps"], Float[Array, "steps steps"]]:
    """A Krylov basis, and the eigenvalues and vectors of `product` in it; not differentiated."""

    def advance(
        carry: _LanczosState, _: None
    ) -> tuple[_LanczosState, tuple[Vector, Scalar, Scalar]]:
        before, v, beta = carry
        image = jax.lax.stop_gradient(product(v))
        alpha = inner(v, image)
        after, beta = _normalised(image - times(alpha, v) - times(beta, before))
        return (v, after, beta), (v, alpha, beta)

    v, norm = _normalised(probe)
    _, (basis, alpha, beta) = jax.lax.scan(advance, (0 * v, v, 0 * norm), length=steps)
    tridiagonal = jnp.diag(alpha) + jnp.diag(beta[:-1], 1) + jnp.diag(beta[:-1], -1)
    values, vectors = jnp.linalg.eigh(tridiagonal)
    return basis, values, vectors


def hermitian_gauss_rule(product: Product, probe: Vector, steps: int) -> GaussRule:
    """Like `gauss_rule`, for a product that cannot be taken apart."""
    _, values, vectors = _lanczos(product, probe, steps)
    return values, vectors[0] ** 2


def leading_eigenvector(product: Product, probe: Vector, steps: int) -> Vector:
    """The unit eigenvector of the largest eigenvalue."""
    basis, _, vectors = _lanczos(product, probe, steps)
    top = matmul(vectors[:, -1].astype(basis.dtype), basis.reshape(steps, -1))
    return _normalised(top.reshape(probe.shape))[0]


def orthonormalise(vectors: Inexact[Array, " k *n"]) -> Inexact[Array, " k *n"]:
    """An orthonormal basis, along the first axis, of the span of `vectors`.

    Unlike QR, a dependent vector gives zeros and a finite gradient.
    """
    flat = vectors.reshape(len(vectors), -1)

    def add(index: Array, basis: Array) -> Array:
        v, _ = _normalised(flat[index])
        for _ in range(2):  # once is not enough in floating point
            v = v - matmul(matmul(basis.conj(), v), basis)
        independent = energy(v) > resolution(v.dtype)
        return basis.at[index].set(jnp.where(independent, _normalised(v)[0], 0))

    return jax.lax.fori_loop(0, len(flat), add, jnp.zeros_like(flat)).reshape(vectors.shape)
