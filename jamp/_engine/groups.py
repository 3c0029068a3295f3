"""A batch of runs, a group at a time, so that slow ones do not hold up the rest."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jamp._engine.status import Run
from jamp._numerics.types import Count, Flag

_LEFT_BEHIND = 4  # a group breaks up when one in this many of its lanes is left
_LAST_GROUP = 16  # how many times smaller the groups of the slowest lanes are

Progress: TypeAlias = tuple[Run, PyTree]  # a run, and the history of all its steps
Advance: TypeAlias = Callable[[Run, Count], Progress]
IsRunning: TypeAlias = Callable[[Run], Flag]


def in_groups(advance: Advance, is_running: IsRunning, start: Run, size: int) -> Progress:
    """`advance(start, 0)`, which under `vmap` takes `size` lanes at a time.

    `advance(run, few)` continues until only `few` lanes are running, and returns the run and its
    history. Those left then form new groups. Under differentiation all lanes go together.
    """
    start = jax.tree.map(lambda v: jax.lax.convert_element_type(v, jnp.result_type(v)), start)
    return _grouped(
        eqx.filter_closure_convert(advance, start, jnp.int32(0)),
        eqx.filter_closure_convert(is_running, start),
        start,
        size=size,
    )


@eqx.filter_custom_jvp
def _grouped(advance: Advance, is_running: IsRunning, start: Run, *, size: int) -> Progress:
    arrays, rest = eqx.partition((advance, is_running), eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def closed(leaves: list[Array]) -> tuple[Advance, IsRunning]:
        return eqx.combine(jax.tree.unflatten(structure, leaves), rest)

    def one_lane(leaves: list[Array], run: Run, few: int = 0) -> Progress:
        return closed(leaves)[0](run, jnp.int32(few))

    def all_lanes(
        lanes: int, batched: list[PyTree[bool]], leaves: list[Array], start: Run
    ) -> tuple[Progress, PyTree[bool]]:
        axes = [0 if is_batched else None for is_batched in batched[0]]
        start = jax.tree.map(
            lambda v, is_batched: v if is_batched else jnp.broadcast_to(v, (lanes, *v.shape)),
            start,
            batched[1],
        )

        def queue(runs: Run) -> Array:
            """Lanes that have come equally far go together, the least advanced first."""
            running = jax.vmap(lambda own, run: closed(own)[1](run), (axes, 0))(leaves, runs)
            return jnp.argsort(jnp.where(running, runs.steps, jnp.iinfo(jnp.int32).max))

        def next_group(
            width: int, few: int, batch: Progress, group: Array | None
        ) -> tuple[Progress, None]:
            group = queue(batch[0])[:width] if group is None else group
            own = [
                v if k is None else jnp.asarray(v)[group] for v, k in zip(leaves, axes, strict=True)
            ]
            before, history = jax.tree.map(lambda v: v[group], batch)
            after, rest = jax.vmap(one_lane, (axes, 0, None))(own, before, few)
            done = after, jax.vmap(_continued)(history, rest, before.steps)
            return jax.tree.map(lambda v, new: v.at[group].set(new), batch, done), None

        def everyone() -> Progress:
            return jax.vmap(one_lane, (axes, 0))(leaves, start)

        if lanes <= size:
            batch = everyone()
        else:
            batch = start, _repeated(start.history, jax.eval_shape(everyone)[1])
            for width, few, rounds in _plan(lanes, size):
                # Groups that leave no lane behind are all known at once.
                groups = None if few else jnp.resize(queue(batch[0]), (rounds, width))
                advance_group = functools.partial(next_group, width, few)
                batch, _ = jax.lax.scan(advance_group, batch, groups, length=rounds)
        return batch, jax.tree.map(lambda _: True, batch)

    mapped = jax.custom_batching.custom_vmap(lambda leaves, run: one_lane(leaves, run))
    mapped.def_vmap(all_lanes)
    return mapped(leaves, start)


@_grouped.def_jvp
def _grouped_jvp(
    primals: tuple[Advance, IsRunning, Run], tangents: PyTree, *, size: int
) -> tuple[Progress, PyTree]:
    return eqx.filter_jvp(lambda advance, _, start: advance(start, jnp.int32(0)), primals, tangents)


def _plan(lanes: int, size: int) -> list[tuple[int, int, int]]:
    """The width of a group, the lanes it may leave running, and the groups that will take."""
    if size < _LAST_GROUP:
        return [(size, 0, math.ceil(lanes / size))]
    few, narrow = size // _LEFT_BEHIND, size // _LAST_GROUP
    return [
        (size, few, math.ceil((lanes - few) / (size - few))),
        (narrow, 0, math.ceil(few / narrow)),
    ]


def _repeated(entries: PyTree, like: PyTree) -> PyTree:
    return jax.tree.map(lambda v, all: jnp.broadcast_to(v[:, None], all.shape), entries, like)


def _continued(old: PyTree, new: PyTree, taken: Count) -> PyTree:
    """A history that is `old` for the steps already `taken`."""

    def joined(old: Array, new: Array) -> Array:
        return jnp.where(jax.lax.broadcasted_iota(taken.dtype, old.shape, 0) < taken, old, new)

    return jax.tree.map(joined, old, new)
