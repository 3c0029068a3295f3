"""Questions and changes that suit any model: a prior, a denoiser or a likelihood, or a schedule."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jamp._engine import PerStep
from jamp._parameters import Parametric, Values


def unscheduled(model: Any) -> Any:
    """The model inside a `PerStep`, for questions about its kind."""
    return model.values if isinstance(model, PerStep) else model


def changed(model: Any, change: Callable[[Parametric], Parametric]) -> Any:
    """Apply `change` to a model that has parameters, also through a `PerStep` around it."""
    if isinstance(model, PerStep):
        return PerStep(changed(model.values, change))
    return change(model) if isinstance(model, Parametric) else model


def declares_units(model: Any) -> bool:
    """Whether a model's parameters can be rescaled. Any other works in the user's units."""
    model = unscheduled(model)
    return isinstance(model, Parametric) and any(spec.units for spec in model.specs().values())


def is_valid(model: Any) -> Array:
    model = unscheduled(model)
    return model.is_valid() if isinstance(model, Parametric) else jnp.array(True)


def learned(model: Any) -> dict[str, Any]:
    return model.learned if isinstance(model, Parametric) else {}


def filled(model: Any, values: Values) -> Any:
    return model.with_values(values) if values else model


def starting_values(model: Any, dtype: Any, *summary: Array) -> Values:
    wanted = learned(model)
    if not wanted:
        return {}
    suggested = model.em_start(*summary)
    model = filled(model, {n: suggested[n] if v is None else v for n, v in wanted.items()})
    return {name: model.value(name, dtype) for name in wanted}
