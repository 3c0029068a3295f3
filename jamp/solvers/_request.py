"""The arguments of `solve`, checked and brought to one form."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import likelihoods, priors
from jamp._engine import PerStep
from jamp._numerics.arrays import Shape, broadcasts_to, complex_dtype, real_dtype
from jamp._numerics.convert import as_key, as_mask, as_numbers, floating_dtype, to_device
from jamp._parameters import Learn, numbers_in
from jamp.denoisers import as_denoiser
from jamp.operators import Operator, as_operator
from jamp.solvers._columns import check_parameter_shapes
from jamp.solvers._models import learned, unscheduled
from jamp.solvers._solution import Checkpoint, Solution

_DEFAULT_PRIOR = priors.GaussianMixture(spike=True)
_DEFAULT_LIKELIHOOD = likelihoods.Gaussian()


class Request(NamedTuple):
    A: Operator
    y: Array
    mask: Array | None
    prior: Any
    likelihood: Any
    key: Array | None
    start: Array | Checkpoint | None
    real_x: bool  # although y is complex
    has_gains: bool = False  # unknown ones on the rows of A, which make the columns one problem

    @property
    def columns(self) -> Shape:
        """(L,) if y has L columns, else ()."""
        return self.y.shape[len(self.A.output_shape) :]

    @property
    def coupled(self) -> Shape:
        """The columns, if the prior makes them one problem."""
        return self.columns if self.has_gains or unscheduled(self.prior).couples_columns else ()

    @property
    def x_dtype(self) -> np.dtype:
        return real_dtype(self.y.dtype) if self.real_x else self.y.dtype

    @property
    def is_white(self) -> bool:
        """Whether the noise is Gaussian and of one variance, once row weights have whitened it.
        Coupled columns share those weights, so they get none for it."""
        model, scheduled = unscheduled(self.likelihood), isinstance(self.likelihood, PerStep)
        if self.has_gains or not isinstance(model, likelihoods.Gaussian):
            return False
        if self.coupled and self.mask is not None and self.mask.ndim == self.y.ndim:
            return False
        if eqx.is_array(model.noise_var) and not (scheduled or self.coupled):
            return True
        stepwise = scheduled or isinstance(model.noise_var, PerStep)
        shape = np.shape(numbers_in(model.noise_var))[stepwise:]
        return broadcasts_to(shape, (1,) * len(shape) + self.columns)


def full_mask(mask: Any, shape: Shape) -> Array:
    """The mask for each entry of y, from one that its columns may share."""
    mask = jnp.asarray(True if mask is None else mask)
    return jnp.broadcast_to(mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def make_request(
    A: Any, y: Any, prior: Any, likelihood: Any, mask: Any, dtype: Any, key: Any, init: Any
) -> Request:
    A = as_operator(A)
    y, mask = _measurements(A, y, mask)
    prior, likelihood = as_prior(prior), as_likelihood(likelihood)
    y_dtype, real_x = _dtypes(A, y.dtype, dtype, A.expects_real or unscheduled(prior).is_real)
    A = jax.tree.map(lambda leaf: _at_precision(leaf, y_dtype), A)
    columns = y.shape[len(A.output_shape) :]
    x_dtype = real_dtype(y_dtype) if real_x else y_dtype

    unscheduled(likelihood).check(y, y_dtype)
    if isinstance(model := unscheduled(prior), priors.Prior):
        model.check(x_dtype)
    start = _start(init, A.input_shape + columns, x_dtype, (2,) * real_x + y.shape)
    if isinstance(init, Solution):
        prior, likelihood = _resumed(prior, init.prior), _resumed(likelihood, init.likelihood)
    check_parameter_shapes(prior, A.input_shape, columns)
    check_parameter_shapes(likelihood, A.output_shape, columns)
    key = None if key is None else as_key(key)
    return Request(A, to_device(y, y_dtype), mask, prior, likelihood, key, start, real_x)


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


def _dtypes(A: Operator, given: np.dtype, asked: Any, expects_real: bool) -> tuple[np.dtype, bool]:
    """The dtype of y in the solve, and whether x is real although that is complex."""
    complex_data = A.is_complex or given.kind == "c"
    if not jnp.issubdtype(given, jnp.inexact):  # labels and counts have no precision of their own
        stored = (leaf.dtype for leaf in jax.tree.leaves(A) if eqx.is_inexact_array(leaf))
        given = next(stored, np.dtype(float))
    precision, complex_x = real_dtype(floating_dtype(given)), complex_data and not expects_real
    if asked is not None:
        try:
            is_inexact = jnp.issubdtype(asked, jnp.inexact)
        except TypeError:
            is_inexact = False
        if not is_inexact:
            raise TypeError(f"dtype must be float or complex, not {asked!r}")
        complex_x = jnp.issubdtype(asked, jnp.complexfloating)
        if asked is not float and asked is not complex:
            precision = real_dtype(floating_dtype(asked))
    is_complex = complex_data or complex_x
    return complex_dtype(precision) if is_complex else precision, is_complex and not complex_x


def _at_precision(leaf: Any, dtype: np.dtype) -> Any:
    if not eqx.is_inexact_array(leaf):
        return leaf
    precision = real_dtype(dtype)
    return to_device(leaf, complex_dtype(precision) if jnp.iscomplexobj(leaf) else precision)


def as_prior(prior: Any) -> Any:
    if prior is None:
        return _DEFAULT_PRIOR
    if isinstance(prior, PerStep):
        return _given_schedule(PerStep(as_denoiser(prior.values)))
    return as_denoiser(prior)


def as_likelihood(likelihood: Any) -> Any:
    if likelihood is None:
        return _DEFAULT_LIKELIHOOD
    model = unscheduled(likelihood)
    if not isinstance(model, likelihoods.Likelihood):
        raise TypeError(
            f"likelihood must be an instance such as jamp.likelihoods.Gaussian(), not {model!r}"
        )
    return _given_schedule(likelihood) if isinstance(likelihood, PerStep) else likelihood


def _given_schedule(schedule: PerStep) -> PerStep:
    if missing := learned(schedule.values):
        raise ValueError(
            f"a model inside PerStep cannot learn {', '.join(missing)}: give every parameter, or "
            "put PerStep around single parameters"
        )
    return schedule


def _start(init: Any, shape: Shape, dtype: np.dtype, y_shape: Shape) -> Array | Checkpoint | None:
    if init is None:
        return None
    if isinstance(init, Solution):
        if (init.x.shape, init.x.dtype, init.checkpoint.messages.s.shape) != (
            shape,
            dtype,
            y_shape,
        ):
            raise ValueError(
                "init is the solution of a problem of another shape or dtype; to start from its "
                "estimate alone, pass init=solution.x"
            )
        return init.checkpoint
    start = as_numbers(init, "init")
    if start.shape != shape:
        raise ValueError(f"init has shape {start.shape}, but x has {shape}")
    if jnp.iscomplexobj(start) and dtype.kind != "c":
        raise TypeError("init is complex but x is real: pass dtype=complex")
    return to_device(start, dtype)


def _resumed(model: Any, earlier: Any) -> Any:
    """`model`, learning from where `earlier` left off, if that is a model of the same form."""
    if not learned(model) or type(model) is not type(earlier):
        return model
    resumed = model.with_values({name: Learn(earlier.given(name)) for name in learned(model)})
    blank = dict.fromkeys([*model.specs(), *learned(model)])
    same_form = eqx.tree_equal(model.with_values(blank), earlier.with_values(blank))
    return resumed if same_form else model
