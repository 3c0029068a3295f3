"""What the linear half of a step does to the error, for each description of A."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import ratio, total
from jamp.operators._survey import Eigenvalues

_GROUPS = 16


class Mixing(eqx.Module):
    """The columns of A, as equally large groups of one squared norm each, and the rest of it."""

    columns: Array
    live: Array  # the fraction of columns that are not zero

    @abc.abstractmethod
    def noise_in_r(self, error: Array, noise_var: Array) -> Array:
        """r_var on a column of unit norm, given the mean of column * error of the input."""


def column_groups(energies: Array) -> tuple[Array, Array]:
    quantiles = (jnp.arange(_GROUPS, dtype=energies.dtype) + 0.5) / _GROUPS
    groups = jnp.nanquantile(jnp.where(energies > 0, energies, jnp.nan), quantiles)
    live = total(jnp.sign(energies))
    return groups * total(energies) / (live * jnp.mean(groups)), live / energies.size


def even_columns(dtype: Any) -> tuple[Array, Array]:
    return jnp.ones(1, dtype), jnp.ones((), dtype)


class Matched(Mixing):
    """AMP's and GAMP's matched filter. Each row's share of the energy is `rows` / M."""

    rows: Array
    load: Array  # N / M

    def noise_in_r(self, error: Array, noise_var: Array) -> Array:
        p_var = self.rows * self.load * self.live * error
        return 1 / jnp.mean(ratio(self.rows, p_var + noise_var))


class RidgeOnIID(Mixing):
    """VAMP's ridge solve under the Marchenko-Pastur law, in closed form."""

    load: Array

    def noise_in_r(self, error: Array, noise_var: Array) -> Array:
        weight = noise_var / error
        b = 1 + weight - self.load
        root = jnp.sqrt(b**2 + 4 * self.load * weight)
        unresolved = jnp.where(
            b > 0, 2 * weight / (root + jnp.abs(b)), (root - b) / (2 * self.load)
        )
        return noise_var + self.load * error * unresolved


class RidgeOnSpectrum(Mixing):
    """VAMP's ridge solve, for `count` live columns."""

    eigenvalues: Eigenvalues
    count: Array

    def noise_in_r(self, error: Array, noise_var: Array) -> Array:
        weight = noise_var / error
        return (
            error
            * self.eigenvalues.unresolved(weight, self.count)
            / self.eigenvalues.resolved(weight)
        )
