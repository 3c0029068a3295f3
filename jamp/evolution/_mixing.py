"""What the linear half of a step does to the error, in GAMP and in VAMP."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.messages import MAX_ALPHA
from jamp.evolution._channel import Scores
from jamp.evolution._moments import Guess, Noisy
from jamp.operators._spectrum import Eigenvalues

_LEAST_WEIGHT = 1e-14


class Mixed(NamedTuple):
    r: Noisy  # for a column of unit norm
    from_residual: Array  # r.var, for a solver that takes it from its residual
    z: Guess  # the last guess of z, which EM refits the likelihood to
    coupling: Array  # this half's part of the free energy per column, for complex x


class Mixing(eqx.Module):
    """A, with its columns scaled to unit norm. Guesses of x are of x times those norms."""

    ratio: Array  # M / N, without rows and columns that are zero

    @abc.abstractmethod
    def spread(self, x: Guess) -> Guess:
        """The guess of z that comes of x alone."""

    def spread_var(self, var: Array) -> Array:
        """The variance of z that comes of this one of x."""
        return self.spread(Guess(var, var, var, var)).var

    @abc.abstractmethod
    def seen(self, x: Guess, z: Guess) -> Guess:
        """The guess of z that the likelihood meets, given the one that the last step left."""

    @abc.abstractmethod
    def mix(self, x: Guess, z: Guess, scores: Scores, power: Array, noise: Array | None) -> Mixed:
        """For x of the given `power`. `noise` is the true variance, if the model is white."""

    @abc.abstractmethod
    def passed_on(self, denoised: Guess, r: Noisy, power: Array) -> Guess:
        """What the next step starts from."""


class MatchedFilter(Mixing):
    """AMP and GAMP. Rangan, Generalized approximate message passing, 2011."""

    def spread(self, x: Guess) -> Guess:
        return x.in_units(1 / self.ratio)

    def seen(self, x: Guess, z: Guess) -> Guess:
        return self.spread(x)

    def mix(self, x: Guess, z: Guess, scores: Scores, power: Array, noise: Array | None) -> Mixed:
        var = 1 / scores.curvature
        r = Noisy(scores.gain, scores.power * var * var, var)
        return Mixed(r, r.noise, z, -x.var / var)

    def passed_on(self, denoised: Guess, r: Noisy, power: Array) -> Guess:
        return denoised


class RidgeSolve(Mixing):
    """VAMP. The eigenvalues' counts are per column. Fletcher, Rangan and Schniter, Inference in
    deep networks in high dimensions, 2018."""

    eigenvalues: Eigenvalues

    @property
    def _mean_eigenvalue(self) -> Array:
        return jnp.sum(self.eigenvalues.counts * self.eigenvalues.values) / self.ratio

    def spread(self, x: Guess) -> Guess:
        return x.in_units(self._mean_eigenvalue)

    def seen(self, x: Guess, z: Guess) -> Guess:
        return z

    def mix(self, x: Guess, z: Guess, scores: Scores, power: Array, noise: Array | None) -> Mixed:
        (values, counts, rank), excess = self.eigenvalues, scores.gain - 1
        z_power = power * self._mean_eigenvalue

        # The likelihood stands for measurements gain z + N(0, noise).
        def miss(guess: Guess, power: Array) -> Array:
            return guess.error + excess * (excess * power - 2 * guess.lean)

        if noise is None:
            noise = jnp.maximum(scores.power / scores.curvature**2 - miss(z, z_power), 0)
        weight = jnp.maximum(scores.kept / scores.curvature / x.var, _LEAST_WEIGHT)
        believed = weight * x.var
        taken, left = values / (values + weight), weight / (values + weight)
        resolved = jnp.sum(counts * taken)

        def balance(size: Array) -> tuple[Array, Array, Array]:
            """Over `size` modes: the means of `taken` and `left`, and their variance."""
            a, b = resolved / size, self.eigenvalues.unresolved(weight, size) / size
            spread = jnp.sum(counts * (taken * b - left * a) ** 2) + (size - rank) * a * a
            return a, b, spread / size

        a, b, spread = balance(jnp.ones_like(rank))
        through = jnp.sum(counts * taken / (values + weight))
        r = Noisy(scores.gain, (miss(x, power) * spread + noise * through) / a / a, x.var * b / a)

        a, b, spread = balance(self.ratio)
        shares = counts * values * (left / b) / self.ratio
        lean = jnp.sum(shares) * (x.lean - excess * power)
        error = noise * (spread / b) / b + miss(x, power) * jnp.sum(shares * left / b)
        error += excess * (excess * z_power + 2 * lean)
        new_z = Guess.leaning(error, lean + excess * z_power, z_power, believed * a / b)

        modes = jnp.sum(counts * jnp.log1p(values / weight))
        coupling = modes - jnp.log1p(x.var / r.var) - self.ratio * jnp.log1p(z.var / believed)
        residual = miss(x, power) * jnp.sum(shares * left) + noise * (b + spread / b)
        return Mixed(r, r.var * residual / believed, new_z, coupling)

    def passed_on(self, denoised: Guess, r: Noisy, power: Array) -> Guess:
        """Only what the denoiser added to r."""
        true_alpha, excess = denoised.var / r.var, r.gain - 1
        alpha = jnp.minimum(true_alpha, MAX_ALPHA)
        error = denoised.error + alpha * (alpha - 2 * true_alpha) * r.noise
        error += alpha * excess * (alpha * excess * power - 2 * denoised.lean)
        lean = (denoised.lean - alpha * excess * power) / (1 - alpha)
        return Guess.leaning(error / (1 - alpha) ** 2, lean, power, alpha * r.var / (1 - alpha))
