"""The posterior of each entry of the product, kept as factors so that no matrix is formed.

The factors of two blocks that no observation links may be turned apart, so their product says
nothing. There an entry is only as well known as its row's level and its column's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jamp._numerics.arrays import abs2, matmul, ratio, times
from jamp._numerics.devices import compiled
from jamp._numerics.messages import Belief
from jamp._numerics.types import Flag
from jamp.bilinear._entries import Entries


class Blocks(NamedTuple):
    """A label for each row and column, which those that observations link have in common."""

    rows: Int[Array, "rows 1"]
    columns: Int[Array, "1 columns"]

    @classmethod
    def of(cls, entries: Entries) -> "Blocks":
        """Zhang, Azad and Hu, FastSV: a connected component algorithm, 2020."""
        none = entries.shape[0]

        def of_columns(rows: Array) -> Array:
            return entries.minima(entries.of_rows(rows[:, None]), none)[1]

        def merge(state: tuple[Array, Flag]) -> tuple[Array, Flag]:
            old = state[0]
            reached = entries.minima(entries.of_columns(of_columns(old)), none)[0][:, 0]
            new = jnp.minimum(old, reached).at[old].min(reached)
            return new[new], jnp.any(new != old)

        first = jnp.arange(none, dtype=jnp.int32), jnp.array(True)
        rows, _ = jax.lax.while_loop(lambda state: state[1], merge, first)
        return cls(rows[:, None], of_columns(rows))


class Table(NamedTuple):
    """A value for each entry: the product of one pair of factors inside a block, and of another
    pair outside."""

    blocks: Blocks
    inside: tuple[Array, Array]
    outside: tuple[Array, Array]

    @compiled
    def whole(self) -> Array:
        is_linked = self.blocks.rows == self.blocks.columns
        return jnp.where(is_linked, matmul(*self.inside), matmul(*self.outside))

    @compiled
    def at(self, rows: Array, columns: Array) -> Array:
        inside, outside = (jnp.sum(a[rows] * b.T[columns], -1) for a, b in self[1:])
        return jnp.where(
            self.blocks.rows[rows, 0] == self.blocks.columns[0, columns], inside, outside
        )


def prediction(
    entries: Entries, left: Belief, right: Belief, rank: int, units: Array
) -> tuple[Table, Table]:
    """The mean and the variance of left @ right. Components beyond `rank` are offsets, and
    `units` is what the offset of a row adds to each column."""
    blocks = Blocks.of(entries)
    factors = Belief(*(v[:, :rank] for v in left)), Belief(*(v[:rank] for v in right))
    row_levels, column_levels = _levels(blocks, *factors, units)

    # Between blocks, two components of levels stand for the factors.
    ones, units = jnp.ones_like(row_levels), units.astype(row_levels.dtype)
    apart = (
        Belief(
            jnp.hstack([row_levels, ones, left.mean[:, rank:]]),
            jnp.hstack([0 * ones.real, 0 * ones.real, left.var[:, rank:]]),
        ),
        Belief(
            jnp.vstack([units, column_levels.mean, right.mean[rank:]]),
            jnp.vstack([0 * units.real, column_levels.var, right.var[rank:]]),
        ),
    )
    means = ((a.mean, b.mean) for a, b in ((left, right), apart))
    return Table(blocks, *means), Table(blocks, _variance(left, right), _variance(*apart))


def _variance(a: Belief, b: Belief) -> tuple[Array, Array]:
    """Factors of the variance of a @ b."""
    return jnp.hstack([abs2(a.mean), a.var]), jnp.vstack([b.var, abs2(b.mean) + b.var])


def _levels(blocks: Blocks, left: Belief, right: Belief, units: Array) -> tuple[Array, Belief]:
    """What each row adds to a usual column of its block, and what each column holds in a row that
    is drawn from its block."""
    rows, columns, none = blocks.rows[:, 0], blocks.columns[0], len(left.mean)
    row_is_seen, column_is_seen = (
        jnp.zeros(none + 1, bool).at[columns].set(True)[rows],
        columns < none,
    )

    def by_block(values: Array, labels: Array, is_seen: Array) -> Array:
        """The mean of `values` in each block, or in all where the block has none."""
        sums = jax.ops.segment_sum(jnp.where(is_seen[:, None], values, 0), labels, none + 1)
        counts = jax.ops.segment_sum(is_seen[:, None].astype(units.dtype), labels, none + 1)
        return ratio(sums, counts, ratio(sums.sum(0, keepdims=True), counts.sum()))

    usual_rows = by_block(left.mean, rows, row_is_seen)
    usual_columns = by_block(times(1 / units, right.mean).T, columns, column_is_seen)
    deviations = jnp.where(row_is_seen[:, None], left.mean - usual_rows[rows], 0)
    spreads = by_block(abs2(deviations) + left.var, rows, row_is_seen)

    row, spread = usual_rows[columns].T, spreads[columns].T
    column = jnp.where(column_is_seen[None], right.mean, times(units, usual_columns[columns].T))
    var = spread * abs2(right.mean) + (spread + abs2(row)) * right.var
    row_levels = jnp.sum(deviations * usual_columns[rows], 1, keepdims=True)
    return row_levels, Belief(jnp.sum(row * column, 0)[None], jnp.sum(var, 0)[None])
