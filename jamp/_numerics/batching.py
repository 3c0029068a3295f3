"""Branching that stays a branch under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jamp._numerics.devices import compiled, on_host

T = TypeVar("T")


@jax.custom_batching.custom_vmap
def sum_lanes(count: Array) -> Array:
    """The sum of `count` over the lanes of every enclosing `vmap`."""
    return count


@sum_lanes.def_vmap
def _sum_lanes_batched(size: int, batched: list[bool], count: Array) -> tuple[Array, bool]:
    return sum_lanes(jnp.sum(count, dtype=count.dtype)), False


def any_lane(flag: Array) -> Array:
    """Whether `flag` holds in any lane of any enclosing `vmap`.

    `lax.cond` on a per-lane flag runs both branches and copies their operands per lane.
    """
    return sum_lanes(jnp.asarray(flag, jnp.int32)) > 0


def where(flag: ArrayLike, chosen: T, otherwise: T) -> T:
    """`jnp.where` over a pytree. `flag` broadcasts against every leaf."""
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.broadcast_to(flag, jnp.shape(a)), a, b), chosen, otherwise
    )


def select(flag: Array, chosen: T, otherwise: T) -> T:
    """`where`, for a flag that is costly to compute."""
    # XLA would compile the flag's whole expression into every leaf's kernel. It fuses through a
    # barrier, but does not duplicate an exponential.
    return where(jnp.exp(jnp.asarray(flag, jnp.float32)) > 2, chosen, otherwise)


_select_compiled = compiled(select)


def constant(tree: T) -> T:
    """`tree` without derivatives; it may hold more than arrays."""
    return jax.tree.map(lambda v: jax.lax.stop_gradient(v) if is_traced(v) else v, tree)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def replace_if(flag: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` where `flag` holds. It runs only if a lane needs it, and outside a trace it is
    not even compiled until then."""
    if is_traced(flag):
        needed = any_lane(jnp.any(flag))
        return jax.lax.cond(needed, lambda: select(flag, compute(), otherwise), lambda: otherwise)
    held = on_host(flag)
    if not held.any():
        return otherwise
    return compute() if held.all() else _select_compiled(flag, compute(), otherwise)
