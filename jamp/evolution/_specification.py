"""The arguments of a prediction, checked: the true model of the data, and the solver's."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import likelihoods
from jamp._engine import at_step, schedule_length
from jamp._numerics.arrays import Shape
from jamp._numerics.convert import as_floating
from jamp._parameters import Parametric, numbers_in
from jamp._parameters.columns import check_parameter_shapes
from jamp._parameters.models import learned, unscheduled
from jamp.denoisers import Denoiser
from jamp.evolution._describe import Matrix
from jamp.evolution._input_rules import is_symmetric
from jamp.evolution._output_rules import is_additive
from jamp.likelihoods import Likelihood
from jamp.likelihoods._convert import as_likelihood
from jamp.likelihoods._poisson import RectifiedPoisson
from jamp.operators import Operator
from jamp.priors import Generative, Prior
from jamp.priors._convert import as_prior


class Specification(eqx.Module):
    """What to predict. The solver's `prior` and `likelihood` are both None if they are the true
    ones, which is the Bayes-optimal setting."""

    prior: Denoiser | None
    likelihood: Likelihood | None
    true_x: Prior | Generative | Array  # its law, or an example
    true_likelihood: Likelihood
    dtype: np.dtype = eqx.field(static=True)
    sampled_shape: Shape | None = eqx.field(static=True)  # of x, unless quadrature will do
    # Whether only |r| matters, and only |y - z|. That needs concrete means, which jit would hide.
    has_symmetric_x: bool = eqx.field(static=True)
    has_symmetric_noise: bool = eqx.field(static=True)


def make_specification(
    A: Matrix, prior: Any, likelihood: Any, truth: Any, columns: Shape, optimal: bool
) -> Specification:
    """From the user's arguments. With `optimal`, the solver's model is the true one."""
    if isinstance(A, Operator) and not A.is_linear:
        raise TypeError("state evolution needs a linear A")
    entries = A.input_shape if isinstance(A, Operator) else (A.n,)
    is_stacked = isinstance(A, Operator) and A.expects_real
    is_complex = A.is_complex and not is_stacked
    dtype = jax.dtypes.canonicalize_dtype(complex if is_complex else float)
    prior, likelihood = as_prior(prior), as_likelihood(likelihood)
    if isinstance(prior, Generative):
        if truth is not None or optimal or is_complex:
            raise TypeError(
                "state evolution of a Generative needs a real A, and no truth or optimal"
            )
        return _for_generative(prior, likelihood, entries, dtype)

    true_x, true_likelihood = _true_model(prior, likelihood, truth, dtype)
    if is_stacked and not all(
        isinstance(unscheduled(v), likelihoods.Gaussian) for v in (likelihood, true_likelihood)
    ):
        raise TypeError("state evolution for real x under a complex A needs Gaussian noise")
    is_matched = optimal or (truth is None and true_likelihood is likelihood)
    if is_matched:
        prior, likelihood = true_x, true_likelihood
    shape = entries + columns
    if not isinstance(true_x, Prior):
        shape = _shape_of_example(true_x, entries, unscheduled(prior).couples_columns)
    for model in (likelihood, true_likelihood):
        _require_same_for_all_entries(model)
        unscheduled(model).check(jnp.ones(1, dtype), dtype)
    for model in (prior, true_x):
        check_parameter_shapes(model, shape, ())
        if isinstance(model := unscheduled(model), Prior):
            model.check(dtype)

    def is_scalar(model: Denoiser) -> bool:
        is_coupled = unscheduled(model).couples_columns and bool(columns)
        return unscheduled(model).is_separable and not (is_coupled or _varying_parameter(model))

    is_sampled = not (isinstance(true_x, Prior) and is_scalar(true_x) and is_scalar(prior))
    if is_sampled and optimal:
        raise ValueError("optimal needs one true prior for all entries of x, each on its own")
    is_matched &= not is_sampled
    return Specification(
        None if is_matched else prior,
        None if is_matched else likelihood,
        true_x,
        true_likelihood,
        dtype,
        shape if is_sampled else None,
        all(is_symmetric(unscheduled(v), is_complex) for v in (prior, true_x)),
        all(_is_noise_symmetric(unscheduled(v), is_complex) for v in (likelihood, true_likelihood)),
    )


def _for_generative(
    prior: Generative, likelihood: Likelihood, entries: Shape, dtype: np.dtype
) -> Specification:
    eqx.filter_eval_shape(prior.chain, entries, dtype)  # which checks the shapes
    _, likelihood = _true_model(prior.latent, likelihood, None, dtype)
    _require_same_for_all_entries(prior.latent)
    _require_same_for_all_entries(likelihood)
    symmetries = is_symmetric(prior.latent, False), _is_noise_symmetric(likelihood, False)
    return Specification(None, None, prior, likelihood, dtype, None, *symmetries)


def _true_model(
    prior: Denoiser, likelihood: Likelihood, truth: Any, dtype: np.dtype
) -> tuple[Prior | Array, Likelihood]:
    """The user's `truth`, or else the solver's model, if that can have made the data."""
    mend = "describe the data with truth=(prior, likelihood)"
    if truth is None and (not isinstance(prior, Prior) or schedule_length((prior, likelihood))):
        raise TypeError(f"prior must be a law for x, the same at every step; otherwise {mend}")
    if not (truth is None or (isinstance(truth, tuple | list) and len(truth) == 2)):
        raise TypeError("truth must be a pair (prior, likelihood), or (x, likelihood)")
    x, channel = (prior, likelihood) if truth is None else truth
    if not isinstance(channel, Likelihood) or schedule_length(truth):
        raise TypeError(f"truth must end with one likelihood for all steps, not {channel!r}")
    if not isinstance(x, Prior):
        x = as_floating(x, "truth's first part, unless it is a prior,")
    for model in (x, channel) if isinstance(x, Prior) else (channel,):
        for name in learned(model):
            advice = f"give it, or {mend}" if truth is None else "truth needs every parameter"
            raise ValueError(f"{model.label(name)} is not set to a value: {advice}")
    if any(map(jnp.iscomplexobj, jax.tree.leaves(x))) and dtype.kind != "c":
        raise TypeError("x is complex but A is real: give the ensemble dtype=complex")
    # The data follow the exact law, where a solver's Poisson is an approximation.
    if type(channel) is likelihoods.Poisson and (channel.link == "identity" or channel.approximate):
        channel = (RectifiedPoisson if channel.link == "identity" else type(channel))(channel.link)
    return x, channel


def _shape_of_example(x: Array, entries: Shape, is_coupled: bool) -> Shape:
    size = x.size // x.shape[-1] if is_coupled and x.ndim > 1 else x.size
    if size != math.prod(entries):
        raise ValueError(f"truth's x has shape {x.shape}, but A takes {entries}")
    return x.shape


def _varying_parameter(model: Denoiser | Likelihood) -> str | None:
    """The label of a parameter that differs from entry to entry, if there is one."""
    first = eqx.filter_eval_shape(at_step, model, 0)
    for name, spec in first.specs().items() if isinstance(first, Parametric) else ():
        value = numbers_in(getattr(first, name))
        if value is not None and value.ndim > spec.component_axes:
            return first.label(name)
    return None


def _require_same_for_all_entries(model: Denoiser | Likelihood) -> None:
    if name := _varying_parameter(model):
        raise ValueError(f"{name} must be the same for every entry")


def _is_noise_symmetric(likelihood: Likelihood, is_complex: bool) -> bool:
    """Whether only |y - z| is known to matter."""
    if isinstance(likelihood, likelihoods.GaussianMixture):
        return is_symmetric(likelihood.noise(), is_complex)
    is_users = isinstance(likelihood, likelihoods.LogDensity)
    return is_additive(likelihood) and (is_complex or not is_users)
