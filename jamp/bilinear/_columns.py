"""The level and the units of each column of Y, which are taken off before a fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import abs2, energy, ratio, safe_sqrt, setup_probes, times, total
from jamp._numerics.batching import constant, select
from jamp._numerics.convert import replaced
from jamp._numerics.pooling import pooled_ratios
from jamp.bilinear._entries import Entries

_POWER_STEPS = 10
_DOMINANCE = 10.0  # of one direction's power over the others'; random atoms give about 5
_LEAST_REACH = 0.25  # the share of the columns that an offset of whole rows must matter to


class Columns(NamedTuple):
    """The fit sees Y / scales - pattern @ centres. A usual column has the scale 1."""

    centres: Inexact[Array, "1 columns"]
    pattern: Inexact[Array, "rows 1"]  # with a mean square of 1; or 0
    scales: Float[Array, "1 columns"]
    loadings: Float[Array, "1 columns"]  # of an offset on each scaled column

    @classmethod
    def of(cls, entries: Entries, is_centred: bool, is_scaled: bool) -> "Columns":
        counts = entries.column_sums(entries.mask.astype(entries.values.real.dtype))
        means, ones = ratio(entries.column_sums(entries.values), counts), jnp.ones_like(counts)
        scales = _scales(entries, means, counts) if is_scaled else ones
        loadings = jnp.where(_share_units(scales), 1 / scales, 1)
        pattern = jnp.ones((entries.shape[0], 1), means.dtype)
        return cls(times(int(is_centred) / scales, means), pattern, scales, loadings)

    @classmethod
    def of_dictionary(cls, entries: Entries) -> "Columns":
        """With the direction that dominates Y, if one does. Atoms that share it are so much alike
        that message passing could not tell them apart."""
        entries, (rows, columns) = constant(entries), entries.shape
        values = ratio(entries.values, jnp.max(jnp.abs(entries.values)))
        ones = jnp.ones((1, columns), values.real.dtype)
        none = cls(0 * ones.astype(values.dtype), jnp.ones((rows, 1), values.dtype), ones, ones)

        def improved(_: int, pattern: Array) -> Array:
            along = none._replace(pattern=pattern).along_pattern(entries, values)
            pattern = entries.times(values, along.conj())
            return ratio(pattern, safe_sqrt(jnp.mean(abs2(pattern))))

        first = setup_probes(0, 1, (rows, 1), values.dtype)[0]
        found = none._replace(pattern=jax.lax.fori_loop(0, _POWER_STEPS, improved, first))
        weights = entries.column_sums(
            jnp.where(entries.mask, entries.of_rows(abs2(found.pattern)), 0)
        )
        held = total(ratio(abs2(found.along_pattern(entries, values)), weights))
        dominates = held * (min(rows, columns) - 1) > _DOMINANCE * (energy(values) - held)
        found = found._replace(centres=ratio(found.along_pattern(entries, entries.values), weights))
        return select(dominates, found, none._replace(pattern=0 * first))

    def along_pattern(self, entries: Entries, values: Array) -> Array:
        return entries.transposed_times(values, self.pattern.conj())

    def standardised(self, entries: Entries) -> Entries:
        values = times(entries.of_columns(1 / self.scales), entries.values)
        values = jnp.where(
            entries.mask,
            values - entries.of_rows(self.pattern) * entries.of_columns(self.centres),
            0,
        )
        return replaced(entries, values=values)


def _scales(entries: Entries, means: Array, counts: Array) -> Array:
    deviations = jnp.where(entries.mask, jnp.abs(entries.values - entries.of_columns(means)), 0)
    dof = jnp.maximum(counts - 1, 0)
    precisions = dof * dof / (0.57 * dof + 0.66)  # of each logarithm, for Gaussian entries
    return pooled_ratios(ratio(entries.column_sums(deviations), dof), precisions)


def _share_units(scales: Array) -> Array:
    """Otherwise one number that is added to a whole row would move only the finest columns."""
    powers = (jnp.min(scales) / scales) ** 2
    return total(powers) ** 2 / total(powers**2) - 1 >= _LEAST_REACH * (scales.size - 1)
