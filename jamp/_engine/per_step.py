"""Values that change from step to step."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jamp._numerics.convert import as_floating
from jamp._numerics.types import Count, Numbers

T = TypeVar("T")


def _stack(values: Any) -> eqx.Module | jax.Array:
    if isinstance(values, eqx.Module):
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], eqx.Module):
        return jax.tree.map(lambda *xs: jnp.stack(xs) if eqx.is_array(xs[0]) else xs[0], *values)
    return as_floating(values, "PerStep's values")


class PerStep(eqx.Module):
    """Stands for any leaf or submodule of a solver, prior or likelihood: step t uses `values[t]`.

    `values` is an array with the steps along its first axis, a list of like modules, or one
    module whose arrays all have such an axis. A run takes one step per value.

    >>> import jamp
    >>> solver = jamp.GAMP(damping=jamp.PerStep([0.5, 0.7, 1.0]))
    """

    values: PyTree = eqx.field(converter=_stack)

    def __check_init__(self) -> None:
        lengths = {leaf.shape[:1] for leaf in _arrays(self)}
        if len(lengths) != 1 or lengths & {(), (0,)}:
            raise ValueError("PerStep needs values whose first axis counts the steps, at least one")


def _arrays(tree: PyTree) -> list[Numbers]:
    return [leaf for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf)]


def _is_schedule(node: object) -> bool:
    return type(node) is PerStep


def schedule_length(tree: PyTree) -> int | None:
    """How many steps the `PerStep`s in `tree` describe, if there are any."""
    schedules = filter(_is_schedule, jax.tree.leaves(tree, is_leaf=_is_schedule))
    lengths = {len(_arrays(schedule)[0]) for schedule in schedules}
    if len(lengths) > 1:
        raise ValueError(f"every PerStep must have the same length; found {sorted(lengths)}")
    return lengths.pop() if lengths else None


def at_step(tree: T, index: Count | int) -> T:
    """`tree` with each `PerStep` replaced by its value at step `index`."""

    def pick(leaf: PyTree) -> PyTree:
        return jnp.asarray(leaf)[index] if eqx.is_array(leaf) else leaf

    def resolve(node: PyTree) -> PyTree:
        return jax.tree.map(pick, node.values) if _is_schedule(node) else node

    return jax.tree.map(resolve, tree, is_leaf=_is_schedule)
