"""Which leaves of a model train, and within what bounds."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jamp._numerics.arrays import from_real_parts
from jamp._numerics.batching import constant, is_traced
from jamp._numerics.convert import as_floating
from jamp._numerics.types import Numbers
from jamp._parameters import FRACTION, NON_NEGATIVE, POSITIVE, SHARES, Domain, Parameter, Parametric

T = TypeVar("T")

PACE = 10.0
"""Logarithms move this much faster than weights, so that one learning rate suits both."""


class Wrapped(eqx.Module):
    """Stands for a value until `unwrap`."""

    @abc.abstractmethod
    def unwrap(self) -> PyTree: ...


class Frozen(Wrapped):
    """A leaf or submodule that does not train.

    >>> float(jax.grad(lambda w: unwrap(w) ** 2)(Frozen(3.0)).value)
    0.0
    """

    value: PyTree

    def unwrap(self) -> PyTree:
        return constant(unwrap(self.value))


class _Bounded(Wrapped):
    start: Frozen
    offset: Array

    def _begin(self, start: Any) -> None:
        start = as_floating(start, f"{type(self).__name__}'s start")
        if jnp.iscomplexobj(start) or not (is_traced(start) or np.all(np.asarray(start) >= 0)):
            raise ValueError(f"{type(self).__name__}'s start must be real and at least 0")
        self.start, self.offset = Frozen(start), jnp.zeros_like(start)

    @property
    def _factor(self) -> Array:
        return jnp.exp(jnp.clip(PACE * self.offset, -40, 40))


class Positive(_Bounded):
    """A value that trains by its logarithm, and so stays positive. A start of 0 stays 0.

    >>> float(unwrap(Positive(0.5)))
    0.5
    """

    def __init__(self, start: Any) -> None:
        self._begin(start)

    def unwrap(self) -> Array:
        return self.start.unwrap() * self._factor


class Fraction(_Bounded):
    """A value that trains by its log odds, and so stays between 0 and 1."""

    def __init__(self, start: Any) -> None:
        self._begin(start)
        if not is_traced(self.start) and np.any(np.asarray(self.start.value) > 1):
            raise ValueError("Fraction's start must be at most 1")

    def unwrap(self) -> Array:
        start = self.start.unwrap()
        return start * self._factor / (start * self._factor + (1 - start))


class _Shares(Positive):
    """Probabilities along a last axis."""

    def __init__(self, start: Numbers) -> None:
        self._begin(start)

    def unwrap(self) -> Array:
        shares = super().unwrap()
        return shares / jnp.sum(shares, -1, keepdims=True) if shares.ndim else self.start.unwrap()


class Relative(Wrapped):
    """start + unit * offset, for an offset of `shape`, whose parts are real if it is complex."""

    start: Frozen
    unit: Frozen
    offset: Array

    def __init__(self, start: Array, unit: ArrayLike, shape: tuple[int, ...]) -> None:
        dtype = start.real.dtype
        self.start, self.unit = Frozen(start), Frozen(jnp.asarray(unit, dtype))
        self.offset = jnp.zeros((1 + jnp.iscomplexobj(start), *shape), dtype)

    def unwrap(self) -> Array:
        change = from_real_parts(self.unit.unwrap() * self.offset)
        return jnp.broadcast_to(self.start.unwrap(), change.shape) + change


def _is_wrapped(node: object) -> bool:
    return isinstance(node, Wrapped)


@overload
def unwrap(model: Wrapped) -> PyTree: ...
@overload
def unwrap(model: T) -> T: ...
def unwrap(model: PyTree) -> PyTree:
    """`model` with each `Frozen`, `Positive` and `Fraction` replaced by its value."""
    return jax.tree.map(lambda v: v.unwrap() if _is_wrapped(v) else v, model, is_leaf=_is_wrapped)


def freeze(model: T, where: Callable[[T], PyTree]) -> T:
    """`model`, in which the part or the tuple of parts that `where` picks does not train."""
    return eqx.tree_at(where, model, replace_fn=Frozen)


def trainable(model: PyTree) -> PyTree[bool]:
    """True for each leaf that trains: a filter for `equinox.partition`, or an optax mask."""

    def mark(node: PyTree) -> PyTree[bool]:
        is_frozen = isinstance(node, Frozen)
        return jax.tree.map(lambda v: not is_frozen and eqx.is_inexact_array(v), node)

    return jax.tree.map(mark, model, is_leaf=lambda node: isinstance(node, Frozen))


_BOUNDS: dict[Domain, Callable[[Numbers], Wrapped]] = {
    POSITIVE: Positive,
    NON_NEGATIVE: Positive,
    FRACTION: Fraction,
    SHARES: _Shares,
}


def constrain(model: T) -> T:
    """`model`, with the variances, scales and rates of its priors, likelihoods and thresholds
    wrapped so that no update can take them out of range."""

    def wrap(value: Parameter, bound: Callable[[Numbers], Wrapped]) -> PyTree:
        return jax.tree.map(lambda v: v if _is_wrapped(v) else bound(v), value, is_leaf=_is_wrapped)

    def visit(node: object) -> object:
        if not isinstance(node, Parametric):
            return node
        bounds = {n: _BOUNDS[s.domain] for n, s in node.specs().items() if s.domain in _BOUNDS}
        return node.with_values({n: wrap(getattr(node, n), bound) for n, bound in bounds.items()})

    return jax.tree.map(visit, model, is_leaf=lambda v: isinstance(v, Parametric | Wrapped))


def released(constrained: T, original: T) -> T:
    """Undo `constrain(original)`."""
    return jax.tree.map(
        lambda old, new: new if _is_wrapped(old) else unwrap(new),
        original,
        constrained,
        is_leaf=_is_wrapped,
    )
