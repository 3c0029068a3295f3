"""The arguments of `solve`, checked and brought to one form."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jamp import likelihoods, priors
from jamp._engine import PerStep
from jamp._numerics.arrays import Shape, broadcasts_to, real_dtype
from jamp._numerics.convert import as_key, as_mask, as_numbers, to_device
from jamp._parameters import shape_per_step
from jamp._parameters.columns import check_parameter_shapes, for_column
from jamp._parameters.models import resumed, unscheduled
from jamp._solve.solution import Checkpoint, Solution
from jamp.denoisers import Denoiser
from jamp.likelihoods import Likelihood
from jamp.likelihoods._convert import as_likelihood
from jamp.operators import Operator, as_operator
from jamp.operators._precision import at_precision, solve_dtype
from jamp.priors._convert import as_prior

T = TypeVar("T")


class Start(NamedTuple):
    x: Array | None = None
    var: Array | None = None
    checkpoint: Checkpoint | None = None


class Request(NamedTuple):
    A: Operator
    y: Array
    mask: Array | None
    prior: Denoiser  # or a PerStep of them, as the next may be
    likelihood: Likelihood
    key: Array | None
    start: Start
    real_x: bool  # although y is complex
    is_coupled: bool  # any columns of y are one problem

    @property
    def columns(self) -> Shape:
        """(L,) if y has L columns, else ()."""
        return self.y.shape[len(self.A.output_shape) :]

    @property
    def coupled(self) -> Shape:
        return self.columns if self.is_coupled else ()

    @property
    def x_dtype(self) -> np.dtype:
        return real_dtype(self.y.dtype) if self.real_x else self.y.dtype

    @property
    def is_white(self) -> bool:
        """Whether the noise is Gaussian and of one variance, once row weights have whitened it.
        Coupled columns share those weights, so they get none for it."""
        model, scheduled = unscheduled(self.likelihood), isinstance(self.likelihood, PerStep)
        if not isinstance(model, likelihoods.Gaussian):
            return False
        if self.coupled and self.mask is not None and self.mask.ndim == self.y.ndim:
            return False
        if eqx.is_array(model.noise_var) and not (scheduled or self.coupled):
            return True
        shape = shape_per_step(model.noise_var)[scheduled:]
        return broadcasts_to(shape, (1,) * len(shape) + self.columns)


def by_column(compute: Callable[[Request, PyTree], T], request: Request, extra: PyTree) -> T:
    """`compute(request, extra)`; for each column of both, if those are separate problems."""
    if request.coupled or not request.columns:
        return compute(request, extra)
    A, y, mask = request.A, request.y, request.mask

    def of_column(index: Array) -> T:
        start, own_extra = jax.tree.map(lambda leaf: leaf[..., index], (request.start, extra))
        one = request._replace(
            y=y[..., index],
            mask=mask[..., index] if mask is not None and mask.ndim == y.ndim else mask,
            prior=for_column(request.prior, A.input_shape, request.columns, index),
            likelihood=for_column(request.likelihood, A.output_shape, request.columns, index),
            start=start,
        )
        return compute(one, own_extra)

    return jax.vmap(of_column, out_axes=-1)(jnp.arange(y.shape[-1]))


def full_mask(mask: Array | None, shape: Shape) -> Array:
    """The mask for each entry of y, from one that its columns may share."""
    mask = jnp.asarray(True if mask is None else mask)
    return jnp.broadcast_to(mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def make_request(
    A: Any,
    y: Any,
    prior: Any = None,
    likelihood: Any = None,
    *,
    mask: Any = None,
    dtype: Any = None,
    key: Any = None,
    init: Any = None,
    is_coupled: bool = False,
) -> Request:
    A = as_operator(A)
    y, mask = _measurements(A, y, mask)
    prior, likelihood = as_prior(prior), as_likelihood(likelihood)
    model, columns = unscheduled(prior), y.shape[len(A.output_shape) :]
    y_dtype, real_x = solve_dtype(A, y.dtype, dtype, A.expects_real or model.is_real)
    x_dtype = real_dtype(y_dtype) if real_x else y_dtype
    unscheduled(likelihood).check(y, y_dtype)
    if isinstance(model, priors.Prior):
        model.check(x_dtype)

    is_coupled |= model.couples_columns
    start = _start(init, A.input_shape + columns, x_dtype, y.shape)
    if isinstance(init, Solution):
        prior, likelihood = resumed(prior, init.prior), resumed(likelihood, init.likelihood)
        if init.status.shape == (() if is_coupled else columns):
            start = start._replace(checkpoint=init.checkpoint)
    check_parameter_shapes(prior, A.input_shape, columns)
    check_parameter_shapes(likelihood, A.output_shape, columns)
    A, y, key = (
        at_precision(A, y_dtype),
        to_device(y, y_dtype),
        None if key is None else as_key(key),
    )
    return Request(A, y, mask, prior, likelihood, key, start, real_x, is_coupled)


def _measurements(A: Operator, y: Any, mask: Any) -> tuple[Any, Any]:
    unmasked = ~np.ma.getmaskarray(y) if np.ma.is_masked(y) else None
    y = as_numbers(y.data if unmasked is not None else y, "y")
    if A.output_shape not in (y.shape, y.shape[:-1]) or y.size == 0:
        hint = "; transpose y" if y.shape[::-1][:-1] == A.output_shape else ""
        raise ValueError(
            f"y has shape {y.shape}, but A gives {A.output_shape}, with one more last axis for "
            f"several problems{hint}"
        )
    if mask is None:
        return y, unmasked
    mask = as_mask(mask, "mask")
    if mask.shape not in (A.output_shape, y.shape):
        raise ValueError(f"mask has shape {mask.shape}, but y has {y.shape}")
    if unmasked is not None:
        mask = mask.reshape(mask.shape + (1,) * (y.ndim - mask.ndim)) & unmasked
    return y, mask


def _start(init: Any, shape: Shape, dtype: np.dtype, y_shape: Shape) -> Start:
    if init is None:
        return Start()
    if isinstance(init, Solution):
        if (init.x.shape, init.x.dtype, init.z.shape) != (shape, dtype, y_shape):
            raise ValueError(
                "init is the solution of a problem of another shape or dtype; to start from its "
                "estimate alone, pass init=solution.x"
            )
        return Start(init.x, init.var)
    start = as_numbers(init, "init")
    if start.shape != shape:
        raise ValueError(f"init has shape {start.shape}, but x has {shape}")
    if jnp.iscomplexobj(start) and dtype.kind != "c":
        raise TypeError("init is complex but x is real: pass dtype=complex")
    return Start(to_device(start, dtype))
