"""What every layer provides."""

import abc
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.messages import Belief


class Layer(eqx.Module):
    """output = layer(input) + N(0, noise_var), on real vectors."""

    noise_var: eqx.AbstractVar[Array]

    @abc.abstractmethod
    def __call__(self, x: Array) -> Array:
        """The output without its noise."""

    @abc.abstractmethod
    def _noiseless(self, before: Belief, after: Belief) -> tuple[Belief, Belief]:
        """`posterior`, if there were no noise."""

    def prepared(self, dtype: DTypeLike) -> Self:
        """With the work done that calls of `posterior` can share."""
        return self

    def posterior(self, before: Belief, after: Belief) -> tuple[Belief, Belief]:
        """Of the input and of the output, if the input is N(`before`) and `after.mean` is the
        output plus noise of `after.var`."""
        noise_var = self.noise_var.astype(after.var.dtype)
        total = after.var + noise_var
        given, made = self._noiseless(before, Belief(after.mean, total))
        pull, rest = noise_var / total, after.var / total
        mean = made.mean + pull * (after.mean - made.mean)
        return given, Belief(
            mean, rest * (rest * made.var + jnp.broadcast_to(noise_var, rest.shape))
        )
