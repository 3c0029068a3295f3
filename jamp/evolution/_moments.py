"""The few numbers that describe a message in a large problem."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Guess(NamedTuple):
    """An estimate u of a variable t. Under the true model, bias is 0 and var is the error."""

    error: Array  # E|t - u|^2
    bias: Array  # Re E[conj(u) (t - u)]
    power: Array  # E|u|^2
    var: Array  # the error that the solver believes in

    @classmethod
    def calibrated(cls, error: Array, whole: Array) -> "Guess":
        """A posterior mean, of a variable whose power is `whole`."""
        return cls(error, 0 * error, jnp.maximum(whole - error, 0), error)

    @classmethod
    def leaning(cls, error: Array, lean: Array, whole: Array, var: Array) -> "Guess":
        return cls(error, -lean - error, jnp.maximum(whole + 2 * lean + error, 0), var)

    @property
    def lean(self) -> Array:
        """Re E[conj(t) (u - t)]."""
        return -self.bias - self.error

    def in_units(self, variance: Array) -> "Guess":
        """With t and u both multiplied by the root of `variance`."""
        return Guess(*(variance * v for v in self))

    def stretched(self, factor: Array) -> "Guess":
        """With u alone multiplied by `factor`."""
        lost = 1 - factor
        return Guess(
            self.error + lost * (2 * self.bias + lost * self.power),
            factor * (self.bias + lost * self.power),
            factor**2 * self.power,
            factor**2 * self.var,
        )


class Noisy(NamedTuple):
    """gain t + N(0, noise), which the solver takes for t + N(0, var)."""

    gain: Array
    noise: Array
    var: Array
