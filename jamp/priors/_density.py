"""A log density that a user wrote, and learning its parameters."""

import inspect
from collections.abc import Callable, Mapping
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.convert import as_pytree_function, replaced
from jamp._parameters import REAL, Learn, Parameter, Parametric, Spec, shape_per_step


class UserDensity(Parametric):
    """A function and its named parameters, which read as attributes."""

    fn: Callable[..., Array]
    parameters: dict[str, Parameter]
    ranks: tuple[tuple[str, int], ...] = eqx.field(static=True)

    def _adopt(self, fn: Callable[..., Array], variables: int, given: dict[str, object]) -> None:
        if not callable(fn):
            raise TypeError(f"LogDensity's fn must be a function, not {type(fn).__name__}")
        signature = inspect.signature(fn)
        try:
            bound = signature.bind_partial(*range(variables), **given).arguments
        except TypeError as error:
            raise TypeError(f"LogDensity's fn does not take these arguments: {error}") from error
        for name, slot in signature.parameters.items():
            is_named = slot.kind in (slot.POSITIONAL_OR_KEYWORD, slot.KEYWORD_ONLY)
            if is_named and name not in bound and slot.default is slot.empty:
                given[name] = None
        if taken := [
            name for name in given if hasattr(self, name) or name in ("fn", "parameters", "ranks")
        ]:
            raise TypeError(f"LogDensity cannot have a parameter named {taken[0]}: rename it")
        self.fn = as_pytree_function(fn)
        self.parameters = {
            name: REAL.checked(
                Learn(1.0)
                if value is None or (isinstance(value, Learn) and value.start is None)
                else value,
                self.label(name),
            )
            for name, value in given.items()
        }
        self.ranks = tuple(
            (name, len(shape_per_step(value))) for name, value in self.parameters.items()
        )
        if self.at_start().entry_shape(*[jnp.zeros(())] * variables):  # then they broadcast
            self.ranks = tuple((name, 0) for name in self.parameters)

    def __getattr__(self, name: str) -> Parameter:
        if name not in vars(self).get("parameters", ()):
            raise AttributeError(name)
        return self.parameters[name]

    def specs(self) -> dict[str, Spec]:
        return {name: Spec(REAL, 0, rank) for name, rank in self.ranks}

    def with_values(self, values: Mapping[str, Parameter]) -> Self:
        return replaced(self, parameters={**self.parameters, **values})

    def _call(self, *variables: Array) -> Array:
        given = {name: self.value(name, variables[-1].real.dtype) for name in self.specs()}
        with jax.numpy_dtype_promotion("standard"):
            return jnp.real(self.fn(*variables, **given)).astype(variables[-1].real.dtype)

    def entry_shape(self, *variables: Array) -> tuple[int, ...]:
        """(), unless the density differs from entry to entry."""
        return jax.eval_shape(
            lambda: self._call(*(jnp.zeros((), v.dtype) for v in variables))
        ).shape

    def log_density(self, *variables: Array) -> Array:
        """The function entry by entry, and -inf where it is not a number."""
        call = self._call if self.entry_shape(*variables) else jnp.vectorize(self._call)
        values = call(*variables)
        return jnp.where(values < jnp.inf, values, -jnp.inf)
