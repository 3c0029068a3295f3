"""From a question to a model in units where x and z are of order one."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp import likelihoods
from jamp._engine import at_step
from jamp._numerics.arrays import abs2, magnitude, real_dtype, rescale, times
from jamp._numerics.batching import constant
from jamp._parameters import Parametric
from jamp._parameters.models import Units, changed, declares_units, is_valid, learned, unscheduled
from jamp.evolution._channel import Channel
from jamp.evolution._describe import describe, groups
from jamp.evolution._layered import Layered
from jamp.evolution._output_rules import is_additive, noise_marks
from jamp.evolution._question import Question
from jamp.evolution._recursion import Model
from jamp.evolution._signals import Integrated, Sampled, Signal
from jamp.likelihoods._labels import Labelled
from jamp.priors import Generative, Prior
from jamp.solvers import AMP, VAMP, _identifiability


def pose(A: Any, question: Question, solver: Any, init: Any) -> tuple[Model, Units, Array, Array]:
    """The model, its units, whether the parameters are valid, and whether the theory applies."""
    dtype = question.dtype
    models = question.prior, question.signal, question.likelihood, question.channel
    valid = jnp.all(jnp.stack([is_valid(model) for model in models]))
    prior, law, likelihood, truth = (changed(model, Parametric.sanitised) for model in models)
    pair = [truth] if likelihood is None else [truth, unscheduled(likelihood)]
    is_white = all(isinstance(model, likelihoods.Gaussian) for model in pair)
    mixing, columns, rows, row_sum, gain, applies = describe(A, solver, is_white, dtype)

    # A model that does not declare its units stays in the user's, and so do labels read as values.
    size = _size(law, dtype)
    one = jnp.ones_like(size)
    scales_x = all(declares_units(m) for m in (prior, law) if not (m is None or eqx.is_array(m)))
    scales_z = all(declares_units(m) and m.y_has_units == truth.y_has_units for m in pair)
    units = constant(Units(size if scales_x else one, gain * size if scales_z else one))
    prior, law = (changed(model, lambda m: m.rescaled(1 / units.x)) for model in (prior, law))
    likelihood, truth = (changed(m, lambda m: m.rescaled(1 / units.z)) for m in (likelihood, truth))
    gain *= units.x / units.z

    signal: Signal
    if isinstance(law, Generative):
        if not isinstance(solver, VAMP):
            raise TypeError("only MLVAMP has a state evolution for a Generative")
        signal = Layered.of(law, dtype, question.folded_signal)
        applies &= jnp.all(columns > 0)
        columns, live = jnp.mean(columns)[None], one
    elif (shape := question.sampled_shape) is None:
        signal = Integrated.of(law, dtype, question.folded_signal, bool(learned(prior)))
        columns, live = groups(columns)
    else:
        signal = Sampled.of(
            law if isinstance(law, Prior) else times(1 / units.x, law), shape, dtype
        )
        columns, live = columns.ravel(), one
        # Such a denoiser fills in what A does not see from its own past, which no theory follows.
        applies &= unscheduled(prior).is_separable | jnp.all(columns > 0)
        columns = (
            jnp.repeat(columns, signal.mean.size // len(columns)) if len(columns) > 1 else columns
        )

    additive = all(map(is_additive, pair))
    channel = Channel(
        truth,
        rows,
        gain * row_sum * jnp.mean(signal.mean).real,
        noise_marks(truth, dtype) if additive and not is_white else None,
        dtype,
        additive,
        question.folded_noise,
    )
    if init is not None:
        valid &= (init >= 0) & (init < jnp.inf)
        init = rescale(jnp.where(valid, init, 0), 1 / units.x, 2)
    model = Model(
        signal,
        channel,
        mixing,
        gain**2 * columns,
        live,
        prior,
        likelihood,
        init,
        _holds_scale(prior, likelihood),
        _follows_residual(solver, unscheduled(prior), likelihood),
    )
    return model, units, valid, applies


def _size(law: Any, dtype: Any) -> Array:
    if isinstance(law, Generative):
        law = law.sample(jax.random.key(0), (law.sizes((64,))[1],), dtype)
    if not isinstance(law, Prior):
        size = magnitude(law).astype(real_dtype(dtype))
    elif declares_units(law) and (moments := law.moments(dtype)):
        size = jnp.sqrt(jnp.mean(abs2(moments[0])) + jnp.mean(moments[1]))
    else:
        size = jnp.ones((), real_dtype(dtype))
    return jnp.where(size > 0, size, 1)


def _holds_scale(prior: Any, likelihood: Any) -> Array | None:
    """A given noise level fixes the scale of x; labels without one do not."""
    prior, likelihood = at_step((prior, likelihood), 0)
    if not _identifiability.may_lose_scale(prior, likelihood):
        return None
    assert isinstance(likelihood, Labelled)
    is_known = likelihood.level not in likelihood.learned
    is_noisy = jnp.asarray(is_known and likelihood.given(likelihood.level) > 0)
    return _identifiability.is_scale_free(prior, likelihood) & ~is_noisy


def _follows_residual(solver: Any, prior: Any, likelihood: Any) -> bool:
    if prior is None or prior.is_proximal:
        return False
    if isinstance(solver, AMP) or not isinstance(prior, Prior):
        return True
    return bool(learned(likelihood)) and not isinstance(solver, VAMP)
