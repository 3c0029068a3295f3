"""Branching that stays a branch under `vmap`."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

T = TypeVar("T")


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether `flag` holds in any lane of any enclosing `vmap`.

    `lax.cond` on a per-lane flag runs both branches and copies their operands per lane.
    """
    return flag


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: Any, flag: Array) -> tuple[Array, bool]:
    return any_lane(jnp.any(flag)), False


def select(flag: Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over a pytree. `flag` broadcasts against every leaf."""
    # XLA would compile the flag's whole expression into every leaf's kernel. It fuses through a
    # barrier, but does not duplicate an exponential.
    flag = jnp.exp(jnp.asarray(flag, jnp.float32)) > 2
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.broadcast_to(flag, jnp.shape(a)), a, b), chosen, otherwise
    )


def constant(tree: T) -> T:
    """`tree` without derivatives; it may hold more than arrays."""
    return jax.tree.map(lambda v: jax.lax.stop_gradient(v) if is_traced(v) else v, tree)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def replace_if(flag: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` where `flag` holds. It runs only if a lane needs it, and outside a trace it is
    not even compiled until then."""
    if is_traced(flag):
        needed = any_lane(jnp.any(flag))
        return jax.lax.cond(needed, lambda: select(flag, compute(), otherwise), lambda: otherwise)
    held = np.asarray(flag)
    if not held.any():
        return otherwise
    return compute() if held.all() else jax.jit(select)(flag, compute(), otherwise)


def in_groups(compute: Callable[[], T], size: int) -> T:
    """`compute()`, which under `vmap` runs on `size` lanes at a time.

    A loop with an early exit then waits only for the slowest lane of each group, and a group's
    arrays stay in cache. Under differentiation all lanes run together.
    """
    return _grouped(eqx.filter_closure_convert(compute), size=size)


@eqx.filter_custom_jvp
def _grouped(compute: Any, *, size: int) -> Any:
    arrays, rest = eqx.partition(compute, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def one_lane(leaves: list[Array]) -> Any:
        return eqx.combine(jax.tree.unflatten(structure, leaves), rest)()

    def all_lanes(lanes: int, batched: list[list[bool]], leaves: list[Array]) -> Any:
        groups = math.ceil(lanes / size)
        width = math.ceil(lanes / groups)

        def one_group(indices: Array | slice) -> Any:
            picked = [v[indices] if b else v for v, b in zip(leaves, batched[0], strict=True)]
            return jax.vmap(one_lane, ([0 if b else None for b in batched[0]],))(picked)

        if groups == 1:
            out = one_group(slice(None))
        else:
            indices = jnp.minimum(jnp.arange(groups * width), lanes - 1).reshape(groups, width)
            out = jax.tree.map(
                lambda v: jax.lax.collapse(v, 0, 2)[:lanes], jax.lax.map(one_group, indices)
            )
        return out, jax.tree.map(lambda _: True, out)

    mapped = jax.custom_batching.custom_vmap(one_lane)
    mapped.def_vmap(all_lanes)
    return mapped(leaves)


@_grouped.def_jvp
def _grouped_jvp(primals: Any, tangents: Any, *, size: int) -> Any:
    return eqx.filter_jvp(lambda compute: compute(), primals, tangents)
