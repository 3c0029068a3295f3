"""A dense layer."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from jamp._numerics.arrays import matmul
from jamp._numerics.convert import as_floating, replaced
from jamp._numerics.types import Scalar
from jamp._parameters import NON_NEGATIVE, REAL
from jamp.layers._base import Belief, Layer
from jamp.operators import Dense
from jamp.operators._factorized import Diagonalised, diagonalise


def _factorise(weight: Float[Array, "outputs inputs"], dtype: DTypeLike) -> Diagonalised:
    matrix = Dense(weight.astype(dtype))
    return Diagonalised(matrix, *diagonalise(matrix, dtype))


def _variances(matrix: Diagonalised, before: Scalar, after: Scalar) -> tuple[Scalar, Scalar]:
    values, (outputs, inputs) = matrix.values, matrix.shape
    kept = before * (after / (after + values * before))
    unseen = before * (inputs - len(values))
    return (unseen + jnp.sum(kept)) / inputs, jnp.sum(values * kept) / outputs


class Linear(Layer):
    """weight @ x + bias + N(0, noise_var), for a weight of (outputs, inputs).

    >>> Linear([[1, 2], [3, 4], [5, 6]], 1)(jnp.ones(2)).tolist()
    [4.0, 8.0, 12.0]
    """

    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"]
    noise_var: Scalar
    factorised: Diagonalised | None

    def __init__(self, weight: Any, bias: Any = None, *, noise_var: ArrayLike = 0.0) -> None:
        self.weight = REAL.checked(as_floating(weight, "Linear's weight"), "Linear's weight")
        if self.weight.ndim != 2 or not self.weight.size:
            raise ValueError(f"Linear's weight must be a matrix, not of shape {self.weight.shape}")
        bias = REAL.checked(as_floating(0.0 if bias is None else bias, "bias"), "Linear's bias")
        if np.shape(bias) not in ((), self.weight.shape[:1]):
            raise ValueError(
                f"Linear's bias has shape {bias.shape}, but its weight has {self.weight.shape}, "
                "which must be (outputs, inputs)"
            )
        self.bias = jnp.broadcast_to(bias, self.weight.shape[:1])
        self.noise_var, self.factorised = NON_NEGATIVE.one(noise_var, "Linear's noise_var"), None

    def __call__(self, x: Array) -> Array:
        return matmul(self.weight.astype(x.dtype), x) + self.bias.astype(x.dtype)

    def prepared(self, dtype: DTypeLike) -> Self:
        return replaced(self, factorised=_factorise(self.weight, dtype))

    def _matrix(self) -> Diagonalised:
        """Costs an SVD, unless the layer is `prepared`."""
        return self.factorised or _factorise(self.weight, self.weight.dtype)

    def variances(self, before: Scalar, after: Scalar) -> tuple[Scalar, Scalar]:
        """The mean posterior variances of input and output, without the layer's noise."""
        return _variances(self._matrix(), before, after)

    def _noiseless(self, before: Belief, after: Belief) -> tuple[Belief, Belief]:
        """With one variance for the input and one for the output."""
        matrix = self._matrix()
        prior, noise = jnp.mean(before.var), 1 / jnp.mean(1 / after.var)
        least = 10 * jnp.finfo(noise.dtype).eps * matrix.values[0]
        ridge = matrix.ridge(after.mean - self(before.mean), jnp.maximum(noise / prior, least))
        means = before.mean + ridge.x, self(before.mean + ridge.x)
        given, made = map(jnp.full_like, means, _variances(matrix, prior, noise))
        return Belief(means[0], given), Belief(means[1], made)
