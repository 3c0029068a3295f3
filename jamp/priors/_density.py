"""A log density that a user wrote, and learning its parameters."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jamp._engine import PerStep
from jamp._numerics.arrays import ratio, safe_sqrt
from jamp._numerics.convert import as_pytree_function, replaced
from jamp._parameters import REAL, Learn, Parametric, Spec, numbers_in

_STRIDES = (0, 1 / 16, 1 / 4, 1, 4, 16, 64, 512)


class UserDensity(Parametric):
    """A function and its named parameters, which read as attributes."""

    fn: Callable[..., Array]
    parameters: dict[str, Any]
    ranks: tuple[tuple[str, int], ...] = eqx.field(static=True)

    def _adopt(self, fn: Callable[..., Array], variables: int, given: dict[str, Any]) -> None:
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
            (name, numbers_in(value).ndim - isinstance(value, PerStep))
            for name, value in self.parameters.items()
        )
        if self.at_start().entry_shape(*[jnp.zeros(())] * variables):  # then they broadcast
            self.ranks = tuple((name, 0) for name in self.parameters)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("parameters", ()):
            raise AttributeError(name)
        return self.parameters[name]

    def specs(self) -> dict[str, Spec]:
        return {name: Spec(REAL, 0, rank) for name, rank in self.ranks}

    def with_values(self, values: Mapping[str, Any]) -> Self:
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


def ascend(
    model: UserDensity, names: Collection[str], evidence: Callable[[Any, bool], Array]
) -> dict[str, Array]:
    """Raise sum(evidence(model, for_gradient)) by a scoring step and a search along it.

    The search strides far, because nothing says whether a parameter is a place or a scale.
    """
    start, unravel = ravel_pytree({name: getattr(model, name) for name in names})

    def at(values: Array, for_gradient: bool) -> Array:
        return evidence(model.with_values(unravel(values)), for_gradient).ravel()

    slopes = jax.jacfwd(at)(start, True)
    sizes = safe_sqrt(jnp.sum(slopes**2, axis=0))
    slopes = ratio(slopes, sizes[None])
    information = jnp.einsum("ni,nj->ij", slopes, slopes, precision="highest")
    information += 1e-3 * jnp.eye(len(start), dtype=start.dtype)
    step = ratio(jnp.linalg.solve(information, jnp.sum(slopes, axis=0)), sizes)
    step /= jnp.maximum(1, 2 * jnp.max(ratio(jnp.abs(step), jnp.abs(start))))

    strides = jnp.asarray(np.array(_STRIDES), start.dtype)
    tried = jax.lax.stop_gradient(jax.lax.map(lambda s: at(start + s * step, False), strides))
    gains = jnp.sum(tried - tried[:1], axis=1)
    # Near the top, rounding decides the gains; the plain step then keeps its derivative.
    gains = jnp.where(
        jnp.isfinite(gains), gains + 0.01 * (strides == 1).astype(gains.dtype), -jnp.inf
    )
    return unravel(start + strides[jnp.argmax(gains)] * step)
