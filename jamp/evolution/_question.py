"""The models that a user asks about, checked and brought to one form."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp import likelihoods
from jamp._engine import at_step, schedule_length
from jamp._numerics.arrays import Shape
from jamp._numerics.convert import as_floating
from jamp._parameters import Parametric, numbers_in
from jamp._parameters.columns import check_parameter_shapes
from jamp._parameters.models import learned, unscheduled
from jamp.evolution._input_rules import is_symmetric
from jamp.evolution._output_rules import is_additive
from jamp.likelihoods._convert import as_likelihood
from jamp.likelihoods._poisson import RectifiedPoisson
from jamp.operators import Operator
from jamp.priors import Generative, Prior
from jamp.priors._convert import as_prior


class Question(eqx.Module):
    """The solver's `prior` and `likelihood` are None if they are the true ones."""

    prior: Any
    likelihood: Any
    signal: Prior | Generative | Array
    channel: Any
    dtype: Any = eqx.field(static=True)
    sampled_shape: Shape | None = eqx.field(static=True)  # of x, unless quadrature will do
    # Whether only sizes matter is known from concrete means, which jit would hide.
    folded_signal: bool = eqx.field(static=True)
    folded_noise: bool = eqx.field(static=True)


def make_question(
    A: Any, prior: Any, likelihood: Any, truth: Any, columns: Shape, best: bool
) -> Question:
    """With `best`, about a solver that knows the truth."""
    is_operator = isinstance(A, Operator)
    entries, is_stacked = (A.input_shape, A.expects_real) if is_operator else ((A.n,), False)
    if is_operator and not A.is_linear:
        raise TypeError("state evolution needs a linear A")
    is_complex = A.is_complex and not is_stacked
    dtype = jax.dtypes.canonicalize_dtype(complex if is_complex else float)
    prior, likelihood = as_prior(prior), as_likelihood(likelihood)
    if isinstance(prior, Generative):
        return _about_layers(prior, likelihood, entries, dtype, truth is None and not best)
    signal, channel = _truth(prior, likelihood, truth, dtype)
    shape = entries + columns
    if is_stacked and not all(
        isinstance(unscheduled(model), likelihoods.Gaussian) for model in (likelihood, channel)
    ):
        raise TypeError("state evolution for real x under a complex A needs Gaussian noise")
    is_true = best or (truth is None and channel is likelihood)
    if is_true:
        prior, likelihood = signal, channel
    if not isinstance(signal, Prior):
        shape = _shape_of_example(signal, entries, unscheduled(prior).couples_columns)
    for model in (likelihood, channel):
        if name := _varying_parameter(model):
            raise ValueError(f"{name} must be the same for every entry")
        unscheduled(model).check(jnp.ones(1, dtype), dtype)
    for model in (prior, signal):
        check_parameter_shapes(model, shape, ())
        if isinstance(model := unscheduled(model), Prior):
            model.check(dtype)

    def is_scalar(model: Any) -> bool:
        is_coupled = unscheduled(model).couples_columns and bool(columns)
        return unscheduled(model).is_separable and not (is_coupled or _varying_parameter(model))

    sampled = not (isinstance(signal, Prior) and is_scalar(signal) and is_scalar(prior))
    if sampled and best:
        raise ValueError("optimal needs one true prior for all entries of x, each on its own")
    is_true &= not sampled
    return Question(
        None if is_true else prior,
        None if is_true else likelihood,
        signal,
        channel,
        dtype,
        shape if sampled else None,
        all(is_symmetric(unscheduled(model), is_complex) for model in (prior, signal)),
        all(_has_even_noise(unscheduled(model), is_complex) for model in (likelihood, channel)),
    )


def _about_layers(
    prior: Generative, likelihood: Any, entries: Shape, dtype: Any, is_plain: bool
) -> Question:
    if not is_plain or dtype.kind == "c":
        raise TypeError("state evolution of a Generative needs a real A, and no truth or optimal")
    eqx.filter_eval_shape(prior.chain, entries, dtype)  # which checks the shapes
    latent, channel = _truth(prior.latent, likelihood, None, dtype)
    if name := _varying_parameter(latent) or _varying_parameter(channel):
        raise ValueError(f"{name} must be the same for every entry")
    folded = is_symmetric(latent, False), _has_even_noise(channel, False)
    return Question(None, None, prior, channel, dtype, None, *folded)


def _truth(prior: Any, likelihood: Any, truth: Any, dtype: Any) -> tuple[Any, Any]:
    mend = "describe the data with truth=(prior, likelihood)"
    if truth is None and (not isinstance(prior, Prior) or schedule_length((prior, likelihood))):
        raise TypeError(f"prior must be a law for x, the same at every step; otherwise {mend}")
    if not (truth is None or (isinstance(truth, tuple | list) and len(truth) == 2)):
        raise TypeError("truth must be a pair (prior, likelihood), or (x, likelihood)")
    signal, channel = (prior, likelihood) if truth is None else truth
    if not isinstance(channel, likelihoods.Likelihood) or schedule_length(truth):
        raise TypeError(f"truth must end with one likelihood for all steps, not {channel!r}")
    if not isinstance(signal, Prior):
        signal = as_floating(signal, "truth's first part, unless it is a prior,")
    for model in (signal, channel):
        for name in learned(model):
            advice = f"give it, or {mend}" if truth is None else "truth needs every parameter"
            raise ValueError(f"{model.label(name)} is not set to a value: {advice}")
    if any(map(jnp.iscomplexobj, jax.tree.leaves(signal))) and dtype.kind != "c":
        raise TypeError("x is complex but A is real: give the ensemble dtype=complex")
    if type(channel) is likelihoods.Poisson and (channel.link == "identity" or channel.approximate):
        channel = (RectifiedPoisson if channel.link == "identity" else type(channel))(channel.link)
    return signal, channel


def _shape_of_example(x: Array, entries: Shape, is_coupled: bool) -> Shape:
    size = x.size // x.shape[-1] if is_coupled and x.ndim > 1 else x.size
    if size != math.prod(entries):
        raise ValueError(f"truth's x has shape {x.shape}, but A takes {entries}")
    return x.shape


def _varying_parameter(model: Any) -> str | None:
    first = eqx.filter_eval_shape(at_step, model, 0)
    for name, spec in first.specs().items() if isinstance(first, Parametric) else ():
        value = numbers_in(getattr(first, name))
        if value is not None and value.ndim > spec.component_axes:
            return first.label(name)
    return None


def _has_even_noise(likelihood: Any, is_complex: bool) -> bool:
    if isinstance(likelihood, likelihoods.GaussianMixture):
        return is_symmetric(likelihood.noise(), is_complex)
    is_user = isinstance(likelihood, likelihoods.LogDensity)
    return is_additive(likelihood) and (is_complex or not is_user)
