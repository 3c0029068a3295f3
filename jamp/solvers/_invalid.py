"""Why concrete input is refused. Traced input gets only a status."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import likelihoods
from jamp._engine import at_step
from jamp._numerics.arrays import Shape
from jamp._numerics.batching import is_traced
from jamp._numerics.devices import compiled, on_host
from jamp.operators import Operator
from jamp.solvers._columns import for_column
from jamp.solvers._models import is_valid, unscheduled
from jamp.solvers._request import Request, full_mask


def require_in_range(request: Request) -> None:
    """Raise if y holds what its likelihood cannot give, before anything is compiled."""
    likelihood, y, entries = request.likelihood, request.y, request.A.output_shape
    if isinstance(unscheduled(likelihood), likelihoods.Gaussian):
        return
    model = for_column(likelihood, entries, request.columns, 0) if request.columns else likelihood
    if is_traced(wrong := _out_of_range(model, y, request.mask, request.columns)):
        return
    if len(places := np.argwhere(on_host(wrong))):
        value, model = on_host(y)[tuple(places[0])], unscheduled(model)
        raise ValueError(
            f"y{places[0].tolist()} is {np.real_if_close(value):g}, but "
            f"{type(model).__name__} takes {model.expects}"
        )


@compiled
def _out_of_range(model: Any, y: Array, mask: Array | None, columns: Shape) -> Array:
    y, check = (
        jnp.where(full_mask(mask, y.shape) & jnp.isfinite(y), y, jnp.nan),
        at_step(model, 0).out_of_range,
    )
    return jax.vmap(check, -1, -1)(y) if columns else check(y)


@compiled
def _is_finite(A: Operator) -> Array:
    return jnp.all(jnp.isfinite(A @ jnp.full(A.input_shape, float(A.is_linear))))


def invalid_input(request: Request) -> str:
    """Why a concrete request got the status INVALID_INPUT."""
    y = on_host(request.y)
    mask = on_host(full_mask(request.mask, y.shape))
    too_large = f"NaN, infinity, or numbers too large for {y.dtype}"
    if not np.all(np.isfinite(y) | ~mask):
        return f"y is not finite: it holds {too_large}. Leave missing values out with mask="
    if not np.all(np.any(mask, axis=tuple(range(len(request.A.output_shape))))):
        return "mask leaves no measurement: True means observed"
    if not all(np.all(np.isfinite(on_host(leaf))) for leaf in jax.tree.leaves(request.start)):
        return f"init is not finite: it holds {too_large}"
    if not _is_finite(request.A):
        return f"A is not finite: it holds {too_large}"
    for name, model in (("prior", request.prior), ("likelihood", request.likelihood)):
        if not is_valid(model):
            return f"a parameter of the {name} is outside its range in {y.dtype}"
    if not request.A.is_linear:
        return "Nonlinear's fn is not finite, or has no slope, where the run starts: give an init"
    if request.A.is_local and request.A.is_periodic and np.any(request.A.H @ y):
        return (
            "A blurs circularly, but the edges of y do not join up. Give Convolution a mode: "
            '"valid" for a photograph, with a shape that is the size of the kernel less 1 larger '
            'than that of y; or "reflect" to keep the shape'
        )
    return f"A is zero wherever y is observed, or too small for {y.dtype}: y says nothing about x"
