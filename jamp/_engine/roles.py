"""A state is a NamedTuple, whose annotations say how each field scales and is carried on."""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar, cast, get_args, get_type_hints

import equinox as eqx
import jax
from jaxtyping import PyTree

from jamp._numerics.arrays import rescale
from jamp._numerics.types import Scalar

State = TypeVar("State")


class Role(NamedTuple):
    """Of a field. It scales as x to the power `x`, or as z to the power `z`."""

    x: int = 0
    z: int = 0
    is_variable: bool = True  # of the fixed point that an implicit gradient differentiates
    is_resumed: bool = True


def rescaled(state: State, x_factor: Scalar, z_factor: Scalar) -> State:
    """The same state, for x and z that are multiplied by these factors."""

    def change(field: PyTree, role: Role) -> PyTree:
        factor, power = (x_factor, role.x) if role.x else (z_factor, role.z)
        return jax.tree.map(lambda v: rescale(v, factor, power), field) if power else field

    return _map_fields(change, state)


def variables(state: State) -> PyTree:
    """A filter for the leaves that a fixed point is made of."""
    return _map_fields(lambda _, role: role.is_variable and eqx.is_inexact_array, state)


def resumable(state: State) -> State:
    """With None for the fields that a later call must work out again."""
    return _map_fields(lambda field, role: field if role.is_resumed else None, state)


def _map_fields(change: Callable[..., PyTree], node: PyTree, role: Role | None = None) -> PyTree:
    if role or not hasattr(node, "_fields"):
        return change(node, role or Role())
    roles = _roles(cast(Hashable, type(node)))
    return node._make(_map_fields(change, v, roles.get(k)) for k, v in node._asdict().items())


@functools.cache
def _roles(kind: type) -> dict[str, Role | None]:
    def find(hint: object) -> Role | None:
        found = hint if isinstance(hint, Role) else None
        return found or next(filter(None, map(find, get_args(hint))), None)

    return {name: find(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}
