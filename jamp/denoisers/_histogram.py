"""A histogram of fixed size, whose cells stay fine however far the samples spread."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import abs2, ratio

_LATTICES = {1: (2048, 4.0), 2: (64, 2.5)}  # by real parts: slots along each, cells per deviation
_GOLDEN = 0.382


def _scrambled(codes: Array) -> Array:
    """The last step of MurmurHash3, which is one to one."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        codes = (codes ^ (codes >> shift)) * np.uint32(factor)
    return codes ^ (codes >> 16)


class Histogram(NamedTuple):
    """For each slot: its count, the mean and variance of its samples, and their noise variance."""

    counts: Array
    means: Array
    spreads: Array
    var: Array

    @classmethod
    def of(cls, samples: Array, var: Array) -> "Histogram":
        """`var` has one entry, or one for each sample, and is of order one.

        The cells of an endless lattice wrap round the slots. One sample of each slot is drawn,
        and its cell stands for the whole slot, so every cell has its own count on average.
        """
        parts = [samples.real, samples.imag] if jnp.iscomplexobj(samples) else [samples]
        (side, fineness), size = _LATTICES[len(parts)], len(samples)
        band = jnp.broadcast_to(jnp.round(2 * jnp.log2(var)), samples.shape)  # of the variance
        indices = [jnp.floor(part * fineness * 2 ** (-band / 4)) for part in parts]
        cell, slot, slots = jnp.zeros(size, jnp.uint32), jnp.zeros(size, int), side ** len(parts)
        for index in (band, *indices):
            cell = _scrambled(cell + (index + 0.5).astype(jnp.float32).view(jnp.uint32))
        for index in indices:
            slot = side * slot + ((index + band * round(_GOLDEN * side)) % side).astype(int)

        def gathered(values: Array) -> Array:
            return jax.ops.segment_sum(values, slot, slots)

        ticket = _scrambled(jnp.arange(size, dtype=jnp.uint32))
        is_drawn = ticket == jax.ops.segment_min(ticket, slot, slots)[slot]
        is_kept = cell == gathered(jnp.where(is_drawn, cell, 0))[slot]
        kept = gathered(is_kept.astype(var.dtype))

        def mean(values: Array) -> Array:
            return ratio(gathered(jnp.where(is_kept, values, 0)), kept)

        # From the drawn sample, so that an offset costs no precision.
        drawn = gathered(jnp.where(is_drawn, samples, 0))
        offsets = samples - drawn[slot]
        shift, counts = mean(offsets), gathered(jnp.ones(size, var.dtype))
        spreads = jnp.maximum(mean(abs2(offsets)) - abs2(shift), 0)
        means = jnp.where(counts > 0, drawn + shift, samples[0])
        return cls(
            counts, means, spreads, var if var.size == 1 else jnp.where(kept > 0, mean(var), 1)
        )
