"""The order parameters of state evolution: the few moments that describe a large message."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jamp._numerics.types import Scalar


class ErrorMoments(NamedTuple):
    """The second moments of an estimate u of a variable t, which is x or z.

    Under the true model the Nishimori identities hold: bias is 0, and var is the error.
    """

    error: Scalar  # E|t - u|^2
    bias: Scalar  # Re E[conj(u) (t - u)]
    power: Scalar  # E|u|^2
    var: Scalar  # the error that the solver believes in

    @classmethod
    def bayes_optimal(cls, error: Scalar, true_power: Scalar) -> "ErrorMoments":
        """Of a posterior mean under the true model, where E|t|^2 is `true_power`."""
        return cls(error, 0 * error, jnp.maximum(true_power - error, 0), error)

    @classmethod
    def from_excess_overlap(
        cls, error: Scalar, excess: Scalar, true_power: Scalar, var: Scalar
    ) -> "ErrorMoments":
        return cls(error, -excess - error, jnp.maximum(true_power + 2 * excess + error, 0), var)

    @property
    def overlap(self) -> Scalar:
        """Re E[conj(t) u]."""
        return self.bias + self.power

    @property
    def excess_overlap(self) -> Scalar:
        """overlap - E|t|^2, which is Re E[conj(t) (u - t)], without cancellation."""
        return -self.bias - self.error

    def in_units(self, variance: Scalar) -> "ErrorMoments":
        """With t and u both multiplied by the root of `variance`."""
        return ErrorMoments(*(variance * v for v in self))

    def with_estimate_scaled(self, factor: Scalar) -> "ErrorMoments":
        """With u alone multiplied by `factor`."""
        lost = 1 - factor
        return ErrorMoments(
            self.error + lost * (2 * self.bias + lost * self.power),
            factor * (self.bias + lost * self.power),
            factor**2 * self.power,
            factor**2 * self.var,
        )


class ScalarChannel(NamedTuple):
    """The denoiser's input r = gain x + N(0, noise), which the solver takes for x + N(0, var)."""

    gain: Scalar
    noise: Scalar
    var: Scalar


class LayerVariances(NamedTuple):
    """ML-VAMP's state inside a generative prior, for the code and each layer's output."""

    forward: Float[Array, " layers"]  # the variances of the forward messages
    errors: Float[Array, " layers"]  # those of the posteriors
