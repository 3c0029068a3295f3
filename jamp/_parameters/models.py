"""Questions and changes that suit any model: a prior, a denoiser or a likelihood, or a schedule."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._engine import PerStep
from jamp._numerics.types import Numbers, Scalar
from jamp._parameters.declaration import Learn, Parametric, Values

Model = TypeVar("Model")


class Units(NamedTuple):
    """The user's x and z are the solver's times these."""

    x: Scalar
    z: Scalar


def unscheduled(model: Model | PerStep) -> Model:
    """The model inside a `PerStep`, for questions about its kind."""
    return cast(Model, model.values if isinstance(model, PerStep) else model)


def changed(model: Model, change: Callable[[Parametric], Parametric]) -> Model:
    """Apply `change` to a model that has parameters, also through a `PerStep` around it."""
    if isinstance(model, PerStep):
        return cast(Model, PerStep(changed(model.values, change)))
    return cast(Model, change(model)) if isinstance(model, Parametric) else model


def declares_units(model: object) -> bool:
    """Whether a model's parameters can be rescaled. Any other works in the user's units."""
    model = unscheduled(model)
    return isinstance(model, Parametric) and model.has_units


def model_unit(model: object, unit: Array) -> Array:
    """What turns a solver's variable into the model's, where `unit` turns it into the user's."""
    return jnp.ones_like(unit) if declares_units(model) else unit


def is_valid(model: object) -> Array:
    model = unscheduled(model)
    return model.is_valid() if isinstance(model, Parametric) else jnp.array(True)


def learned(model: object) -> dict[str, Numbers | None]:
    return model.learned if isinstance(model, Parametric) else {}


def filled(model: Model, values: Values) -> Model:
    return cast(Model, cast(Parametric, model).with_values(values)) if values else model


def starting_values(model: eqx.Module | None, dtype: DTypeLike, *summary: Array) -> Values:
    """The learned parameters at the user's starts, or else at `model.em_start(*summary)`."""
    if not (isinstance(model, Parametric) and (wanted := model.learned)):
        return {}
    suggested = model.em_start(*summary)  # type: ignore[attr-defined]
    model = model.with_values({n: suggested[n] if v is None else v for n, v in wanted.items()})
    return {name: model.value(name, dtype) for name in wanted}


def require_given(model: Model) -> Model:
    """`model`, unless it is a `PerStep` of models that would have to learn."""
    if isinstance(model, PerStep) and (missing := learned(model.values)):
        raise ValueError(
            f"a model inside PerStep cannot learn {', '.join(missing)}: give every parameter, or "
            "put PerStep around single parameters"
        )
    return model


def resumed(model: Model, earlier: object) -> Model:
    """`model`, learning from where `earlier` left off, if that is a model of the same form."""
    if not (isinstance(model, Parametric) and model.learned and type(earlier) is type(model)):
        return model
    blank = dict.fromkeys([*model.specs(), *model.learned])
    if not eqx.tree_equal(model.with_values(blank), earlier.with_values(blank)):
        return model
    return model.with_values({name: Learn(earlier.given(name)) for name in model.learned})
