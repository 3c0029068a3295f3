"""Linear algebra from products with a matrix alone."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, inner, matmul, ratio, resolution, safe_sqrt, times
from jamp._numerics.batching import any_lane, select
from jamp._numerics.devices import safe_to_batch

Product = Callable[[Array], Array]

_MAX_STEPS = 500
_MEMORY = 0.3
_SETTLED = 3e-3


class _Search(NamedTuple):
    steps: Array
    x: Array
    residual: Array
    direction: Array
    size: Array
    gained: Array  # the squared energy norm of x
    recent: Array  # what the last few steps added to x, as a squared fraction of it


def _descend(product: Product, rhs: Array, tol: float, condition: Any) -> Array:
    """Conjugate gradients from zero.

    It stops on the size of its steps. A test on the residual would pass as soon as a few
    dominant directions were solved, so it counts only as far as `condition` rules those out.
    """
    scale = jnp.max(jnp.abs(rhs))  # cotangents come in any units
    rhs = ratio(rhs, scale)
    exhausted = (resolution(rhs.dtype) + (0.5 / condition) ** 2) * energy(rhs)

    def unfinished(s: _Search) -> Array:
        moving = (s.steps + 1).astype(s.recent.dtype) * s.recent > tol**2
        return moving & (s.size > exhausted) & (s.steps < _MAX_STEPS)

    def advance(s: _Search) -> _Search:
        image = product(s.direction)
        length = ratio(s.size, inner(s.direction, image))
        move, residual = times(length, s.direction), s.residual - times(length, image)
        x, size, gained = s.x + move, energy(residual), s.gained + length * s.size
        added = ratio(energy(move), energy(x)) + ratio(length * s.size, gained)
        direction = residual + times(ratio(size, s.size), s.direction)
        return _Search(
            s.steps + 1, x, residual, direction, size, gained, added + _MEMORY * s.recent
        )

    size = energy(rhs)
    start = _Search(jnp.int32(0), jnp.zeros_like(rhs), rhs, rhs, size, 0 * size, 1 + 0 * size)
    return times(scale, jax.lax.while_loop(unfinished, advance, start).x)


def solve_hermitian(product: Product, rhs: Array, inverse: Product) -> Array:
    """inverse(rhs), with the gradients of the exact solution of product(x) = rhs."""
    return jax.lax.custom_linear_solve(
        product, rhs, lambda _, b: inverse(b), lambda _, b: inverse(b.conj()).conj()
    )


def conjugate_gradient(
    product: Product,
    rhs: Array,
    hint: Array | None,
    tol: float,
    condition: Any = math.inf,
    quick: Product | None = None,
) -> Array:
    """Solve product(x) = rhs for a positive definite product, from the best multiple of `hint`.

    About `tol` of that start's error is left; up to half, if the `condition` number is small.
    The steps use `quick`, if that is given: a cheaper product, which may be off by less than that.
    """

    def solve(b: Array) -> Array:
        return solve_hermitian(product, b, lambda b: _descend(quick or product, b, tol, condition))

    if hint is None:
        return solve(rhs)
    hint = ratio(hint, jnp.max(jnp.abs(hint)))
    image = product(hint)
    length = ratio(inner(hint, rhs), inner(hint, image))
    return times(length, hint) + solve(rhs - times(length, image))


def _unit(x: Array) -> tuple[Array, Array]:
    norm = safe_sqrt(energy(x))
    return ratio(x, norm), norm


def gauss_rule(forward: Product, adjoint: Product, probe: Array, steps: int) -> tuple[Array, Array]:
    """Nodes and weights for the eigenvalues of adjoint(forward(.)), as `probe` sees them.

    Lanczos quadrature, by bidiagonalisation so that no singular value is squared early.
    """

    def advance(carry: Any) -> tuple[Any, tuple[Array, Array]]:
        u, v, beta, left = carry
        u, alpha = _unit(forward(v) - times(beta, u))
        v, beta = _unit(adjoint(u) - times(alpha, v))
        # The residual of conjugate gradients on the probe. Its square bounds the rule's error.
        left = jnp.minimum(left * ratio(beta, alpha), 1e10)
        return (u, v, beta, left), (alpha, jnp.where(left > _SETTLED, beta, 0))

    def step(carry: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        idle, active = (carry, (0 * carry[2],) * 2), carry[3] > _SETTLED
        return jax.lax.cond(
            any_lane(active), lambda: select(active, advance(carry), idle), lambda: idle
        )

    v, norm = _unit(probe)
    u = jnp.zeros_like(jax.eval_shape(forward, v))
    _, (alpha, beta) = jax.lax.scan(step, (u, v, 0 * norm, jnp.sign(norm)), length=steps)
    return safe_to_batch(_rule_of_bidiagonal)(*jax.lax.stop_gradient((alpha, beta)))


def _rule_of_bidiagonal(alpha: Array, beta: Array) -> tuple[Array, Array]:
    _, singular_values, right = jnp.linalg.svd(jnp.diag(alpha) + jnp.diag(beta[:-1], 1))
    return singular_values**2, right[:, 0] ** 2


def _lanczos(product: Product, probe: Array, steps: int) -> tuple[Array, Array, Array]:
    """A Krylov basis, and the eigenvalues and vectors of `product` in it; not differentiated."""

    def advance(carry: Any, _: None) -> tuple[Any, tuple[Array, Array, Array]]:
        before, v, beta = carry
        image = jax.lax.stop_gradient(product(v))
        alpha = inner(v, image)
        after, beta = _unit(image - times(alpha, v) - times(beta, before))
        return (v, after, beta), (v, alpha, beta)

    v, norm = _unit(probe)
    _, (basis, alpha, beta) = jax.lax.scan(advance, (0 * v, v, 0 * norm), length=steps)
    tridiagonal = jnp.diag(alpha) + jnp.diag(beta[:-1], 1) + jnp.diag(beta[:-1], -1)
    values, vectors = jnp.linalg.eigh(tridiagonal)
    return basis, values, vectors


def hermitian_gauss_rule(product: Product, probe: Array, steps: int) -> tuple[Array, Array]:
    """Like `gauss_rule`, for a product that cannot be taken apart."""
    _, values, vectors = _lanczos(product, probe, steps)
    return values, vectors[0] ** 2


def leading_eigenvector(product: Product, probe: Array, steps: int) -> Array:
    """The unit eigenvector of the largest eigenvalue."""
    basis, _, vectors = _lanczos(product, probe, steps)
    top = matmul(vectors[:, -1].astype(basis.dtype), basis.reshape(steps, -1))
    return _unit(top.reshape(probe.shape))[0]


def orthonormalise(vectors: Array) -> Array:
    """An orthonormal basis, along the first axis, of the span of `vectors`.

    Unlike QR, a dependent vector gives zeros and a finite gradient.
    """
    flat = vectors.reshape(len(vectors), -1)

    def add(index: Array, basis: Array) -> Array:
        v, _ = _unit(flat[index])
        for _ in range(2):  # once is not enough in floating point
            v = v - matmul(matmul(basis.conj(), v), basis)
        independent = energy(v) > resolution(v.dtype)
        return basis.at[index].set(jnp.where(independent, _unit(v)[0], 0))

    return jax.lax.fori_loop(0, len(flat), add, jnp.zeros_like(flat)).reshape(vectors.shape)
