"""A dense layer."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import matmul
from jamp._numerics.convert import as_floating, replaced
from jamp._parameters import NON_NEGATIVE, REAL
from jamp.layers._base import Belief, Layer
from jamp.operators import Dense
from jamp.operators._factorized import Diagonalised, diagonalise


class Linear(Layer):
    """weight @ x + bias + N(0, noise_var), for a weight of (outputs, inputs).

    >>> Linear([[1, 2], [3, 4], [5, 6]], 1)(jnp.ones(2)).tolist()
    [4.0, 8.0, 12.0]
    """

    weight: Array
    bias: Array
    noise_var: Array
    factorised: Diagonalised | None

    def __init__(self, weight: Any, bias: Any = None, *, noise_var: Any = 0.0) -> None:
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

    def prepared(self, dtype: Any) -> Self:
        matrix = Dense(self.weight.astype(dtype))
        return replaced(self, factorised=Diagonalised(matrix, *diagonalise(matrix, dtype)))

    @property
    def _matrix(self) -> Diagonalised:
        return self.factorised or self.prepared(self.weight.dtype).factorised  # type: ignore[return-value]

    def variances(self, before: Array, after: Array) -> tuple[Array, Array]:
        """The mean posterior variances of input and output, without the layer's noise."""
        values, (outputs, inputs) = self._matrix.values, self.weight.shape
        kept = before * (after / (after + values * before))
        unseen = before * (inputs - len(values))
        return (unseen + jnp.sum(kept)) / inputs, jnp.sum(values * kept) / outputs

    def _noiseless(self, before: Belief, after: Belief) -> tuple[Belief, Belief]:
        """With one variance for the input and one for the output."""
        prior, noise = jnp.mean(before.var), 1 / jnp.mean(1 / after.var)
        least = 10 * jnp.finfo(noise.dtype).eps * self._matrix.values[0]
        ridge = self._matrix.ridge(
            after.mean - self(before.mean), jnp.maximum(noise / prior, least)
        )
        means = before.mean + ridge.x, self(before.mean + ridge.x)
        given, made = map(jnp.full_like, means, self.variances(prior, noise))
        return Belief(means[0], given), Belief(means[1], made)
