"""A stored Gram matrix, which makes a step of conjugate gradients one pass over a smaller array."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Inexact

from jamp._numerics.arrays import matmul, real_dtype, setup_probes, times
from jamp._numerics.batching import any_lane, constant, replace_if
from jamp._numerics.devices import on_one_cpu
from jamp._numerics.krylov import Product, conjugate_gradient, hermitian_gauss_rule
from jamp._numerics.types import Flag, LikeZ, Scalar
from jamp.operators._base import Operator, Ridge, Wrapper, ridge_by
from jamp.operators._matrices import Dense
from jamp.operators._spectrum import (
    Eigenvalues,
    estimate_eigenvalues,
    sampled_eigenvalues,
    smaller_gram_rule,
)
from jamp.operators._views import Weighted

_LARGEST_SIDE = 4096
_LEAST_CONDITION = 30.0  # under this, the steps saved do not pay for the matrix
_TRIAL_STEPS = 8
_GRAM_ERROR = 0.01
_BLOCKS = 6


class _StoredGram(Wrapper):
    """An operator whose conjugate gradients multiply by `gram`."""

    gram: Inexact[Array, "K K"]  # K = min(M, N)
    least_weight: Scalar  # under this, the rounding of `gram` matters; infinite if it is not formed

    def ridge(
        self,
        y: LikeZ,
        weight: Scalar | float,
        hint: Ridge | None = None,
        tol: float = 1e-6,
        condition: Scalar | float = math.inf,
    ) -> Ridge:
        needs_exact = any_lane(self.least_weight > weight)

        def stored(v: Array) -> Array:
            return Dense(self.gram).forward(v).reshape(v.shape) + times(weight, v)

        def solve(gram: Product, rhs: Array, start: Array | None) -> Array:
            approximate = functools.partial(jax.lax.cond, needs_exact, gram, stored)
            return conjugate_gradient(gram, rhs, start, tol, condition, approximate)

        return ridge_by(solve, self, y, weight, hint)


def for_conjugate_gradients(
    A: Weighted, nonzero: Array, dtype: DTypeLike
) -> tuple[Operator, Eigenvalues]:
    """`A`, with the smaller of its Gram matrices if it is dense and needs many steps; and its
    eigenvalues. `nonzero` marks the rows or columns that count, on that side."""
    if not (isinstance(A.inner, Dense) and nonzero.size <= _LARGEST_SIDE and on_one_cpu()):
        return A, estimate_eigenvalues(A, nonzero, dtype)
    fixed, matrix = constant((A, A.inner.matrix))

    def formed() -> tuple[Array, Eigenvalues]:
        gram = _gram(fixed, matrix, dtype if A.is_complex else real_dtype(dtype))
        rule = functools.partial(hermitian_gauss_rule, Dense(gram).forward)
        return gram, sampled_eigenvalues(rule, nonzero.ravel(), dtype)

    def unformed() -> tuple[Array, Eigenvalues]:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(formed))

    is_ill_conditioned = _is_ill_conditioned(fixed, nonzero, dtype)
    gram, eigenvalues = jax.lax.cond(any_lane(is_ill_conditioned), formed, unformed)
    rounding = jnp.finfo(dtype).eps * jnp.max(eigenvalues.values)
    least_weight = jnp.where(is_ill_conditioned, rounding / _GRAM_ERROR, jnp.inf)
    is_inaccurate = ~(jnp.min(eigenvalues.values) > least_weight)
    eigenvalues = replace_if(
        is_inaccurate, lambda: estimate_eigenvalues(A, nonzero, dtype), eigenvalues
    )
    return _StoredGram(A, gram, least_weight), eigenvalues


def _is_ill_conditioned(A: Weighted, nonzero: Array, dtype: DTypeLike) -> Flag:
    probe = jnp.where(nonzero, setup_probes(7, 1, nonzero.shape, dtype)[0], 0)
    nodes, weights = smaller_gram_rule(A, probe, _TRIAL_STEPS)
    return jnp.max(nodes) > _LEAST_CONDITION * jnp.min(jnp.where(weights > 0, nodes, jnp.inf))


def _gram(A: Weighted, matrix: Inexact[Array, "M N"], dtype: DTypeLike) -> Inexact[Array, "K K"]:
    """The smaller Gram matrix of A, whose unweighted entries are `matrix`. Forming only the lower
    blocks takes little over half of the work, and no copy of A."""
    side, axis = min(A.shape), int(not A.is_wide)
    height = math.ceil(side / _BLOCKS)
    shapes = A.output_shape, A.input_shape
    weights = [jnp.broadcast_to(*v).ravel() for v in zip((A.rows, A.columns), shapes, strict=True)]

    def strip(start: Array) -> Array:
        """Rows of A or A^H, whichever is wide. The last strip overlaps the one before."""
        own = list(weights)
        own[axis] = jax.lax.dynamic_slice_in_dim(own[axis], start, height)
        entries = jax.lax.dynamic_slice_in_dim(matrix, start, height, axis)
        part = Weighted(Dense(entries), own[0], own[1]).to_matrix(dtype)
        return part if A.is_wide else part.conj().T

    def fill(gram: Array, corner: Array) -> tuple[Array, None]:
        block = matmul(strip(corner[0]), strip(corner[1]).conj().T)
        gram = jax.lax.dynamic_update_slice(gram, block, corner)
        return jax.lax.dynamic_update_slice(gram, block.conj().T, corner[::-1]), None

    corners = height * np.transpose(np.tril_indices(_BLOCKS))
    return jax.lax.scan(fill, jnp.zeros((side, side), dtype), jnp.asarray(corners))[0]
