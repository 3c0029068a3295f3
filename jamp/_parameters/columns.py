"""Parameters when y holds several problems, one in each column.

A parameter broadcasts against one column's shape, and is then shared, or against the whole shape.
"""

from collections.abc import Callable
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import PerStep, at_step
from jamp._numerics.arrays import Shape, broadcasts_to
from jamp._numerics.types import Count, Numbers
from jamp._parameters import Values
from jamp._parameters.declaration import Parametric, Spec, numbers_in
from jamp._parameters.models import Model, unscheduled


def _entry_shape(array: Numbers, spec: Spec) -> Shape:
    return array.shape[: max(array.ndim - spec.component_axes, 0)]


def _possible_layouts(shape: Shape, entries: Shape, columns: Shape) -> tuple[bool, bool]:
    """Whether a parameter of `shape` could be shared by the columns, and could differ by column."""
    shared = broadcasts_to(shape, entries)
    by_column = bool(columns) and broadcasts_to(shape, entries + columns)
    return shared, by_column and not (shared and all(size == 1 for size in shape))


def check_parameter_shapes(model: object, entries: Shape, columns: Shape) -> None:
    scheduled, model = isinstance(model, PerStep), unscheduled(model)
    if not isinstance(model, Parametric):
        return
    for name, spec in model.specs().items():
        value = getattr(model, name)
        if (array := numbers_in(value)) is None:
            continue
        stepwise = scheduled or isinstance(value, PerStep)
        shape = _entry_shape(array, spec)[stepwise:]
        shared, by_column = _possible_layouts(shape, entries, () if stepwise else columns)
        if shared and by_column:
            raise ValueError(
                f"{model.label(name)} has shape {shape}, which could mean one per entry or one per "
                f"column of y: give it {len(entries) + 1} axes, with the columns last"
            )
        if not (shared or by_column):
            raise ValueError(
                f"{model.label(name)} has shape {shape}, which does not broadcast to "
                f"{entries + columns}"
            )


def for_column(model: Model, entries: Shape, columns: Shape, index: Count | int) -> Model:
    """The model of one column."""
    if not isinstance(model, Parametric):
        return model

    def pick(array: Numbers, spec: Spec) -> Array:
        shape = _entry_shape(array, spec)
        return jnp.take(array, index % shape[-1], axis=len(shape) - 1)

    picked = {}
    for name, spec in model.specs().items():
        value = getattr(model, name)
        if isinstance(value, PerStep) or (array := numbers_in(value)) is None:
            continue
        if _possible_layouts(_entry_shape(array, spec), entries, columns)[1]:
            picked[name] = jax.tree.map(lambda v, spec=spec: pick(v, spec), value)
    return model.with_values(picked)


def stacked(model: Model, entries: Shape, columns: Shape) -> Model:
    """The models of all columns as one, with the columns along a last axis of every array."""
    pick = eqx.filter_vmap(
        lambda k: for_column(model, entries, columns, k), out_axes=eqx.if_array(-1)
    )
    return pick(jnp.arange(columns[0]))


def over_columns(model: Model, entries: Shape, columns: Shape) -> Model:
    """The model of all columns together: what they share gets an axis to broadcast along."""
    if not isinstance(model, Parametric):
        return model
    widened = {}
    for name, spec in model.specs().items():
        value = getattr(model, name)
        if (array := numbers_in(value)) is None:
            continue
        shape = _entry_shape(array, spec)[isinstance(value, PerStep) :]
        if shape and not _possible_layouts(shape, entries, columns)[1]:
            axis = -1 - spec.component_axes
            widened[name] = jax.tree.map(lambda v, axis=axis: jnp.expand_dims(v, axis), value)
    return model.with_values(widened)


def across_columns(model: object, values: Values, entries: Shape) -> Values:
    """Learned values with the columns last, laid out so that `for_column` reads them back."""
    if not isinstance(model, Parametric):
        return values
    laid_out = {}
    for name, value in values.items():
        spec = model.spec(name)
        value = jnp.moveaxis(value, -1, -1 - spec.component_axes)
        shape = _entry_shape(value, spec)
        if all(_possible_layouts(shape, entries, shape[-1:])):
            value = jnp.expand_dims(value, range(len(entries) + 1 - len(shape)))
        laid_out[name] = value
    return laid_out


def on_each_column(
    compute: Callable[[Model, Array], Array], model: Model | PerStep, y: Array, columns: Shape
) -> Array:
    """`compute(model, y)` for each column of y, with that column's model at the first step."""
    if not columns:
        return compute(cast(Model, at_step(model, 0)), y)
    models = at_step(stacked(model, y.shape[:-1], columns), 0)
    return eqx.filter_vmap(compute, in_axes=eqx.if_array(-1), out_axes=-1)(models, y)
