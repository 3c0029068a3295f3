"""One factorisation that serves every regularised solve."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import abs2, complex_dtype, matmul, ratio, times
from jamp._numerics.devices import compiled, safe_to_batch
from jamp._numerics.krylov import Product, solve_hermitian
from jamp._numerics.types import RealLikeX, Scalar
from jamp.operators._base import Operator, Wrapper
from jamp.operators._matrices import as_operator
from jamp.operators._properties import column_scales, outline
from jamp.operators._views import Weighted


def diagonalise(A: Operator, dtype: DTypeLike) -> tuple[Inexact[Array, "K K"], Float[Array, " K"]]:
    """Eigenvectors (as columns) and descending eigenvalues of the smaller Gram matrix."""
    matrix = A.to_matrix(dtype)
    tall = matrix.conj().T if A.is_wide else matrix
    # The vectors have no derivative where singular values repeat, and nothing needs one.
    triangle = jnp.linalg.qr(jax.lax.stop_gradient(tall), mode="r")
    vectors = safe_to_batch(lambda v: jnp.linalg.svd(v)[2])(triangle).conj().T
    return vectors, jnp.sum(abs2(matmul(tall, vectors)), axis=0)


class Diagonalised(Wrapper):
    """An operator whose `ridge` is exact, given what `diagonalise` returned for it."""

    vectors: Inexact[Array, "K K"]  # K = min(M, N)
    values: Float[Array, " K"]

    def invert_gram(self, gram: Product, weight: Scalar | float, rhs: Array) -> Array:
        vectors = self.vectors.astype(rhs.dtype)

        def inverse(b: Array) -> Array:
            modes = matmul(b.ravel().conj(), vectors).conj()
            return matmul(vectors, times(1 / (self.values + weight), modes)).reshape(b.shape)

        return solve_hermitian(gram, rhs, inverse)


class Factorized(Wrapper):
    """`A` with the singular value decomposition that VAMP needs, for reuse across solves.

    It holds min(M, N)^2 numbers beside A. A solve with a mask, a noise variance per measurement,
    or real x under complex measurements sees another matrix, and cannot use it.

    >>> import jamp
    >>> A = Factorized(jamp.ensembles.IID(40, 20).sample(jax.random.key(0)))
    >>> bool(jamp.solve(A, A @ jnp.ones(20)).converged)
    True
    """

    scales: RealLikeX
    vectors: Inexact[Array, "K K"]  # K = min(M, N)
    values: Float[Array, " K"]

    def __init__(self, A: Any) -> None:
        self.inner = as_operator(A)
        self.scales, self.vectors, self.values = _factorise(self.inner)

    @property
    def expects_real(self) -> bool:
        return self.inner.expects_real


@compiled
def _factorise(A: Operator) -> tuple[Array, Array, Array]:
    stored = [leaf.dtype for leaf in jax.tree.leaves(A) if eqx.is_inexact_array(leaf)]
    dtype = np.result_type(*stored or [jnp.result_type(float)])
    dtype = complex_dtype(dtype) if A.is_complex else dtype
    gain = outline(A, dtype).gain
    inverse_gain = ratio(jnp.ones_like(gain), gain)
    scales = column_scales(Weighted(A, inverse_gain, jnp.sign(gain)), dtype)
    balanced = Weighted(A, inverse_gain, ratio(jnp.ones_like(scales), scales))
    return gain * scales, *diagonalise(balanced, dtype)
