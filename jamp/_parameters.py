"""Parameters of priors and likelihoods: given, left out, or learned from a start."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import PerStep
from jamp._numerics.arrays import complex_dtype, real_dtype, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_numbers, replaced


def _as_value(value: Any, name: str) -> Any:
    """A floating array, so that new values neither recompile nor lose their gradient. Plain
    numbers become NumPy arrays, which can be checked even inside `jit`."""
    if value is None or isinstance(value, Learn | PerStep):
        return value
    array = as_numbers(value, name)
    if isinstance(array, np.ndarray):
        return array.astype(complex if np.iscomplexobj(array) else float)
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(float)


class Learn(eqx.Module):
    """Marks a parameter to be learned by EM from `start`, or from the data if that is left out.

    The learned value has the shape of `start`.

    >>> import jamp
    >>> prior = jamp.priors.BernoulliGaussian(rate=jamp.Learn(0.2), mean=jamp.Learn())
    """

    start: Any

    def __init__(self, start: Any = None) -> None:
        if isinstance(start, Learn | PerStep):
            raise TypeError("Learn's start must be a number or an array")
        self.start = _as_value(start, "Learn's start")


class Domain(NamedTuple):
    """The values a parameter may take. Each contains 1."""

    description: str
    contains: Callable[[Any], Any]
    allows_complex: bool = False


FINITE = Domain("finite", lambda v: abs(v) < np.inf, allows_complex=True)
POSITIVE = Domain("positive and finite", lambda v: (v > 0) & (v < np.inf))
NON_NEGATIVE = Domain("at least 0 and finite", lambda v: (v >= 0) & (v < np.inf))
FRACTION = Domain("above 0 and at most 1", lambda v: (v > 0) & (v <= 1))


class Spec(NamedTuple):
    domain: Domain
    units: int
    component_axes: int


def parameter(domain: Domain, *, units: int = 0, per_component: bool = False) -> Any:
    """Declare a parameter. It scales as the variable to the power `units`; one that is
    `per_component` has a last axis of its own."""
    return eqx.field(metadata={"spec": Spec(domain, units, int(per_component))})


def numbers_in(value: Any) -> Any:
    """The array behind a parameter however it is marked, or None."""
    return next(iter(jax.tree.leaves(value)), None)


class Parametric(eqx.Module):
    """A module with fields declared by `parameter`."""

    def _declare(self, **values: Any) -> None:
        """Convert, check and set parameters, from `__init__`."""
        for name, raw in values.items():
            label, domain = self.label(name), self.specs()[name].domain
            value = _as_value(raw, label)
            setattr(self, name, value)
            array = numbers_in(value)
            if array is None:
                continue
            if jnp.iscomplexobj(array) and not domain.allows_complex:
                raise TypeError(f"{label} must be real")
            if not is_traced(array) and not (inside := domain.contains(np.asarray(array))).all():
                found = np.asarray(array)[~inside].flat[0]
                raise ValueError(f"{label} must be {domain.description}, not {found}")

    @classmethod
    @functools.cache
    def specs(cls) -> dict[str, Spec]:
        return {f.name: f.metadata["spec"] for f in dataclasses.fields(cls) if "spec" in f.metadata}

    @classmethod
    def label(cls, name: str) -> str:
        return f"{cls.__name__}'s {name}"

    @property
    def learned(self) -> dict[str, Any]:
        """The parameters to be learned, each with the user's start or None."""
        values = {name: getattr(self, name) for name in self.specs()}
        return {n: numbers_in(v) for n, v in values.items() if v is None or isinstance(v, Learn)}

    def given(self, name: str) -> Any:
        """A parameter's array. Raises if it has none yet."""
        value = getattr(self, name)
        if value is None or isinstance(value, Learn | PerStep):
            raise ValueError(
                f"{self.label(name)} is not set to a value: give one, or use the prior and "
                "likelihood that a solution holds"
            )
        return value

    def value(self, name: str, dtype: Any) -> Array:
        """A parameter at the precision of `dtype`."""
        value = self.given(name)
        if jnp.iscomplexobj(value) and not jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError(f"{self.label(name)} is complex but x is real: pass dtype=complex")
        allows_complex = self.specs()[name].domain.allows_complex
        return jnp.asarray(value, dtype if allows_complex else real_dtype(dtype))

    def map_values(self, change: Callable[[Any, Spec], Any]) -> Self:
        """A copy with `change` applied to each parameter's array, markers kept."""
        return replaced(
            self,
            **{
                name: jax.tree.map(lambda v, spec=spec: change(v, spec), getattr(self, name))
                for name, spec in self.specs().items()
            },
        )

    def is_valid(self) -> Array:
        """Whether every parameter is in its domain; traced ones could not be checked earlier."""
        valid = jnp.array(True)
        for name, spec in self.specs().items():
            for array in jax.tree.leaves(getattr(self, name)):
                valid &= jnp.all(spec.domain.contains(array))
        return valid

    def sanitised(self) -> Self:
        """A copy that is safe to compute with, so that one bad lane cannot poison gradients."""
        return self.map_values(lambda v, spec: jnp.where(spec.domain.contains(v), v, 1))

    def rescaled(self, factor: Array) -> Self:
        """The same model of `factor` times the variable."""
        return self.map_values(lambda v, spec: rescale(v, factor, spec.units))


def rescale(value: Any, factor: Array, units: int) -> Array:
    """value * factor**units, at the precision of `factor`, whose square may be out of range."""
    dtype = complex_dtype(factor.dtype) if jnp.iscomplexobj(value) else factor.dtype
    value = jnp.asarray(value, dtype)
    for _ in range(units):
        value = times(factor, value)
    return value
