"""Whether the numbers in a request are valid; and for concrete ones, why not."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.devices import compiled, on_host
from jamp._numerics.types import Flag
from jamp._parameters.columns import on_each_column
from jamp._parameters.models import is_valid, unscheduled
from jamp._solve.inputs import Request, full_mask
from jamp.operators import Operator


def has_valid_values(request: Request) -> Flag:
    is_wrong = ~jnp.isfinite(request.y) & full_mask(request.mask, request.y.shape)
    is_wrong |= _out_of_range(request)
    return ~jnp.any(is_wrong) & is_valid(request.prior) & is_valid(request.likelihood)


def _out_of_range(request: Request) -> Array:
    y = jnp.where(full_mask(request.mask, request.y.shape), request.y, jnp.nan)
    return on_each_column(lambda m, y: m.out_of_range(y), request.likelihood, y, request.columns)


@compiled
def _is_finite(A: Operator) -> Flag:
    return jnp.all(jnp.isfinite(A @ jnp.full(A.input_shape, float(A.is_linear))))


def why_invalid(request: Request) -> str:
    """Why a concrete request got the status INVALID_INPUT."""
    y = on_host(request.y)
    mask = on_host(full_mask(request.mask, y.shape))
    too_large = f"NaN, infinity, or numbers too large for {y.dtype}"
    if not np.all(np.isfinite(y) | ~mask):
        return f"y is not finite: it holds {too_large}. Leave missing values out with mask="
    if len(places := np.argwhere(on_host(compiled(_out_of_range)(request)))):
        value, law = np.real_if_close(y[tuple(places[0])]), unscheduled(request.likelihood)
        return f"y{places[0].tolist()} is {value:g}, but {type(law).__name__} takes {law.expects}"
    if not np.all(np.any(mask, axis=tuple(range(len(request.A.output_shape))))):
        return "mask leaves no measurement: True means observed"
    if request.start.x is not None and not np.all(np.isfinite(on_host(request.start.x))):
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
