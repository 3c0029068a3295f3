"""Parameters of priors and likelihoods: given, left out, or learned from a start."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jamp._engine import PerStep, at_step
from jamp._numerics.arrays import Shape, real_dtype, rescale, safe_sqrt
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_floating, as_numbers, replaced
from jamp._numerics.types import Numbers

Values = dict[str, Array]


def _as_inexact(value: Any, name: str) -> Numbers:
    """A floating array, so that new values neither recompile nor lose their gradient. Plain
    numbers become NumPy arrays, which can be checked even inside `jit`."""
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

    start: Numbers | None

    def __init__(self, start: Any = None) -> None:
        if isinstance(start, Learn | PerStep):
            raise TypeError("Learn's start must be a number or an array")
        self.start = None if start is None else _as_inexact(start, "Learn's start")


Parameter: TypeAlias = Numbers | Learn | PerStep | None
"""A value, a marker around one, or None if it is left out."""

Option: TypeAlias = ArrayLike | PerStep | None
"""Of a solver. Within a step, a `PerStep` has become that step's value."""


def _as_parameter(value: Any, name: str) -> Parameter:
    is_marked = value is None or isinstance(value, Learn | PerStep)
    return value if is_marked else _as_inexact(value, name)


def _as_parameter_if_numeric(value: Any) -> Any:
    """A field's converter does not know its name, so `Parametric` refuses the rest."""
    try:
        return _as_parameter(value, "a parameter")
    except (TypeError, ValueError):
        return value


class Domain(NamedTuple):
    """The values a parameter may take. Each contains 1."""

    description: str
    contains: Callable[..., Numbers]  # entry by entry, on a JAX or a NumPy array
    allows_complex: bool = False

    @overload
    def checked(self, raw: Array, label: str) -> Array: ...
    @overload
    def checked(self, raw: object, label: str) -> Parameter: ...
    def checked(self, raw: object, label: str) -> Parameter:
        """`raw` as a parameter, with any marker kept."""
        value = _as_parameter(raw, label)
        if (array := numbers_in(value)) is None:
            return value
        if jnp.iscomplexobj(array) and not self.allows_complex:
            raise TypeError(f"{label} must be real")
        if not is_traced(array) and not (inside := self.contains(np.asarray(array))).all():
            found = np.asarray(array)[~inside].flat[0]
            raise ValueError(f"{label} must be {self.description}, not {found}")
        return value

    def option(self, label: str, default: float | None = None, kw_only: bool = False) -> Any:
        """The field for a solver's option: None, one number, or one for each step."""

        def convert(raw: Any) -> Parameter:
            if isinstance(raw, Learn):
                raise TypeError(f"{label} cannot be learned by EM: leave it out, or use jax.grad")
            value = self.checked(raw, label)
            if (array := numbers_in(value)) is not None and array.ndim != isinstance(
                value, PerStep
            ):
                raise ValueError(f"{label} must be one number, or PerStep of numbers")
            return value

        return eqx.field(default=default, converter=convert, kw_only=kw_only)

    def one(self, raw: Any, label: str) -> Array:
        """`raw` as a single number."""
        value = self.checked(as_floating(raw, label), label)
        if value.ndim:
            raise ValueError(f"{label} must be one number, not an array of shape {value.shape}")
        return value


FINITE = Domain("finite", lambda v: abs(v) < np.inf, allows_complex=True)
REAL = Domain("finite", lambda v: abs(v) < np.inf)
UNBOUNDED = Domain("a number", lambda v: abs(v) <= np.inf)
POSITIVE = Domain("positive and finite", lambda v: (v > 0) & (v < np.inf))
NON_NEGATIVE = Domain("at least 0 and finite", lambda v: (v >= 0) & (v < np.inf))
SHARES = Domain("at least 0 and finite", lambda v: (v >= 0) & (v < np.inf))  # which sum to 1
PROPORTION = Domain("from 0 to 1", lambda v: (v >= 0) & (v <= 1))
FRACTION = Domain("above 0 and at most 1", lambda v: (v > 0) & (v <= 1))


class Spec(NamedTuple):
    domain: Domain
    units: int
    component_axes: int


_DOMAINS = {
    "real": REAL,
    "complex": FINITE,
    "positive": POSITIVE,
    "non-negative": NON_NEGATIVE,
    "fraction": FRACTION,
}


def parameter(domain: str | Domain = "real", *, units: int = 0, per_component: bool = False) -> Any:
    """Declare a field of your prior or likelihood as a parameter, which is learned if left out.

    Args:
        domain: Its values: "real", "complex", "positive", "non-negative", or "fraction" for those
            above 0 and at most 1.
        units: It scales as the variable to this power: 1 for a mean, 2 for a variance. If one
            parameter has units, the model runs on a rescaled variable, so every number in it that
            has units must be a parameter that says so. Otherwise it runs in your units.
        per_component: Its last axis is its own, and does not broadcast against the variable.

    >>> import jamp
    >>> class Narrowed(jamp.priors.Laplace):
    ...     share: jax.Array = parameter("fraction")
    """
    if isinstance(domain, str):
        if domain not in _DOMAINS:
            raise ValueError(f"domain must be one of {', '.join(_DOMAINS)}; not {domain!r}")
        domain = _DOMAINS[domain]
    return eqx.field(
        default=None,
        converter=_as_parameter_if_numeric,
        metadata={"spec": Spec(domain, units, int(per_component))},
    )


@overload
def numbers_in(value: Numbers | PerStep) -> Numbers: ...
@overload
def numbers_in(value: Parameter) -> Numbers | None: ...
def numbers_in(value: Parameter) -> Numbers | None:
    """The array behind a parameter however it is marked, or None."""
    return next(iter(jax.tree.leaves(value)), None)


def shape_per_step(value: Parameter) -> Shape:
    """The shape of a parameter within one step; () if it is left out."""
    array = numbers_in(value)
    return () if array is None else array.shape[isinstance(value, PerStep) :]


def check_sums_to_one(weights: Numbers | None, count: int, label: str) -> None:
    if weights is not None and not is_traced(weights):
        totals = np.broadcast_to(weights, (*weights.shape[:-1], count)).sum(-1)
        if not np.allclose(totals, 1, atol=1e-2):
            raise ValueError(f"{label} must sum to 1, not {totals.flat[0]}")


@functools.cache
def _declared(cls: type["Parametric"]) -> dict[str, Spec]:
    return {f.name: f.metadata["spec"] for f in dataclasses.fields(cls) if "spec" in f.metadata}


class Parametric(eqx.Module):
    """A module with fields declared by `parameter`."""

    def __check_init__(self) -> None:
        for name, spec in self.specs().items():
            spec.domain.checked(getattr(self, name), self.label(name))

    def _declare(self, **values: Any) -> None:
        """Convert, check and set parameters, from `__init__`."""
        for name, raw in values.items():
            setattr(self, name, self.specs()[name].domain.checked(raw, self.label(name)))

    def specs(self) -> dict[str, Spec]:
        return _declared(type(self))

    def spec(self, name: str) -> Spec:
        return self.specs()[name]

    @property
    def has_units(self) -> bool:
        """Whether its parameters say how it rescales."""
        return any(spec.units for spec in self.specs().values())

    @classmethod
    def label(cls, name: str) -> str:
        return f"{cls.__name__}'s {name}"

    @property
    def learned(self) -> dict[str, Numbers | None]:
        """The parameters to be learned, each with the user's start or None."""
        values = {name: getattr(self, name) for name in self.specs()}
        return {n: numbers_in(v) for n, v in values.items() if v is None or isinstance(v, Learn)}

    @property
    def learns_scale(self) -> bool:
        return any(self.spec(name).units for name in self.learned)

    def given(self, name: str) -> Numbers:
        """A parameter's array. Raises if it has none yet."""
        value = getattr(self, name)
        if value is None or isinstance(value, Learn | PerStep):
            raise ValueError(
                f"{self.label(name)} is not set to a value: give one, or use the prior and "
                "likelihood that a solution holds"
            )
        return value

    def value(self, name: str, dtype: DTypeLike) -> Array:
        """A parameter at the precision of `dtype`."""
        value = self.given(name)
        if jnp.iscomplexobj(value) and not jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError(f"{self.label(name)} is complex but x is real: pass dtype=complex")
        allows_complex = self.spec(name).domain.allows_complex
        return jnp.asarray(value, dtype if allows_complex else real_dtype(dtype))

    def with_values(self, values: Mapping[str, Parameter]) -> Self:
        """A copy with some parameters replaced, unchecked."""
        return replaced(self, **values)

    def neutral_values(self, power: Array, fraction: Array | float = 0.5) -> Values:
        """Each parameter as large as its units suggest, for a variable of mean square `power`."""
        return {
            name: jnp.full_like(power, fraction)
            if spec.domain is FRACTION
            else power ** (spec.units / 2)
            for name, spec in self.specs().items()
        }

    def at_start(self) -> Self:
        """A copy with the user's starts, and the first of any schedule, as given values."""
        return at_step(self.with_values(self.learned), 0)

    def map_values(self, change: Callable[[Array, Spec], Numbers]) -> Self:
        """A copy with `change` applied to each parameter's array, markers kept."""
        return self.with_values(
            {
                name: jax.tree.map(lambda v, spec=spec: change(v, spec), getattr(self, name))
                for name, spec in self.specs().items()
            }
        )

    def typical_size(self, *names: str) -> Array:
        """The size of the variable that these parameters suggest; 0 if they suggest none."""
        size = jnp.zeros(())
        for name in names:
            units, value = self.specs()[name].units, numbers_in(getattr(self, name))
            if units > 0 and value is not None:
                sizes = jnp.abs(jnp.where(jnp.isfinite(value), value, 0))
                sizes = safe_sqrt(sizes) if units == 2 else sizes
                size = jnp.maximum(size, jnp.mean(sizes).astype(size.dtype))
        return size

    def given_size(self) -> Array:
        """`typical_size`, by the parameters that are not learned."""
        return self.typical_size(*(name for name in self.specs() if name not in self.learned))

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

        def change(value: Array, spec: Spec) -> Array:
            if spec.domain is not UNBOUNDED:
                return rescale(value, factor, spec.units)
            infinite = jnp.isinf(value)  # which would make the factor's derivative NaN
            scaled = rescale(jnp.where(infinite, 0, value), factor, spec.units)
            return jnp.where(infinite, jnp.asarray(value, scaled.dtype), scaled)

        return self.map_values(change)


def rescale_values(model: object, values: Values, factor: Array) -> Values:
    """Some of a model's parameters, by name, for `factor` times its variable."""
    if not isinstance(model, Parametric):
        return values
    return {name: rescale(v, factor, model.spec(name).units) for name, v in values.items()}
