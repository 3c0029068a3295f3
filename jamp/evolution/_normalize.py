"""From a `Specification` to a `Model`, in units where x and z are of order one."""

from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp import likelihoods
from jamp._engine import at_step
from jamp._numerics.arrays import abs2, magnitude, real_dtype, rescale, times
from jamp._numerics.batching import constant
from jamp._numerics.types import Flag, Scalar
from jamp._parameters import Parametric
from jamp._parameters.models import Units, changed, declares_units, is_valid, learned, unscheduled
from jamp.denoisers import Denoiser
from jamp.evolution._channel import OutputChannel
from jamp.evolution._describe import Matrix, SolverWithTheory, describe, equal_groups
from jamp.evolution._layered import LayeredSignal
from jamp.evolution._output_rules import is_additive, noise_quantiles
from jamp.evolution._recursion import Model
from jamp.evolution._signals import IntegratedSignal, SampledSignal, Signal
from jamp.evolution._specification import Specification
from jamp.likelihoods import Likelihood
from jamp.likelihoods._labels import Labelled
from jamp.priors import Generative, Prior
from jamp.solvers import AMP, VAMP, _identifiability

T = TypeVar("T")


class Normalized(NamedTuple):
    model: Model
    units: Units
    is_valid: Flag  # whether each parameter is in its range; if not, it was made harmless
    applies: Flag  # whether the solver's state evolution holds for A


def normalize(
    A: Matrix, spec: Specification, solver: SolverWithTheory, init: Scalar | None
) -> Normalized:
    """The model that `Recursion` iterates, for a run from the error `init` or from the prior."""
    dtype, models = spec.dtype, (spec.prior, spec.true_x, spec.likelihood, spec.true_likelihood)
    valid = jnp.all(jnp.stack([is_valid(model) for model in models]))
    prior, true_x = _sanitised(spec.prior), _sanitised(spec.true_x)
    likelihood, truth = _sanitised(spec.likelihood), _sanitised(spec.true_likelihood)
    pair: list[Likelihood] = [truth] if likelihood is None else [truth, unscheduled(likelihood)]
    is_white = all(isinstance(model, likelihoods.Gaussian) for model in pair)
    linear_step, columns, rows, row_sum, gain, applies = describe(solver, A, is_white, dtype)

    # A model that does not declare its units stays in the user's, and so do labels read as values.
    size = _root_mean_square(true_x, dtype)
    one = jnp.ones_like(size)
    scales_x = all(declares_units(m) for m in (prior, true_x) if not (m is None or eqx.is_array(m)))
    scales_z = all(declares_units(m) and m.y_has_units == truth.y_has_units for m in pair)
    units = constant(Units(size if scales_x else one, gain * size if scales_z else one))
    prior, true_x = _in_unit(prior, units.x), _in_unit(true_x, units.x)
    likelihood, truth = _in_unit(likelihood, units.z), _in_unit(truth, units.z)
    gain *= units.x / units.z

    signal: Signal
    if isinstance(true_x, Generative):
        if not isinstance(solver, VAMP):
            raise TypeError("only MLVAMP has a state evolution for a Generative")
        signal = LayeredSignal.of(true_x, dtype, spec.has_symmetric_x)
        applies &= jnp.all(columns > 0)
        columns, nonzero_share = jnp.mean(columns)[None], one
    elif spec.sampled_shape is None:
        assert isinstance(true_x, Prior)
        signal = IntegratedSignal.of(true_x, dtype, spec.has_symmetric_x, bool(learned(prior)))
        columns, nonzero_share = equal_groups(columns)
    else:
        assert prior is not None
        true_x = true_x if isinstance(true_x, Prior) else times(1 / units.x, true_x)
        signal = SampledSignal.of(true_x, spec.sampled_shape, dtype)
        columns, nonzero_share = columns.ravel(), one
        # Such a denoiser fills in what A does not see from its own past, which no theory follows.
        applies &= unscheduled(prior).is_separable | jnp.all(columns > 0)
        if len(columns) > 1:
            columns = jnp.repeat(columns, signal.mean.size // len(columns))

    additive = all(map(is_additive, pair))
    channel = OutputChannel(
        truth,
        rows,
        gain * row_sum * jnp.mean(signal.mean).real,
        noise_quantiles(truth, dtype) if additive and not is_white else None,
        dtype,
        additive,
        spec.has_symmetric_noise,
    )
    if init is not None:
        valid &= (init >= 0) & (init < jnp.inf)
        init = rescale(jnp.where(valid, init, 0), 1 / units.x, 2)
    model = Model(
        signal,
        channel,
        linear_step,
        gain**2 * columns,
        nonzero_share,
        prior,
        likelihood,
        init,
        _holds_scale(*at_step((prior, likelihood), 0)),
        _uses_residual(solver, unscheduled(prior), likelihood),
    )
    return Normalized(model, units, valid, applies)


def _sanitised(model: T) -> T:
    return changed(model, Parametric.sanitised)


def _in_unit(model: T, unit: Scalar) -> T:
    return changed(model, lambda m: m.rescaled(1 / unit))


def _root_mean_square(x: Prior | Generative | Array, dtype: DTypeLike) -> Scalar:
    """Of x; 1 if that is 0 or unknown."""
    if isinstance(x, Generative):
        x = x.sample(jax.random.key(0), (x.sizes((64,))[1],), dtype)
    if not isinstance(x, Prior):
        size = magnitude(x).astype(real_dtype(dtype))
    elif declares_units(x) and (moments := x.moments(dtype)):
        size = jnp.sqrt(jnp.mean(abs2(moments[0])) + jnp.mean(moments[1]))
    else:
        size = jnp.ones((), real_dtype(dtype))
    return jnp.where(size > 0, size, 1)


def _holds_scale(prior: Denoiser | None, likelihood: Likelihood | None) -> Flag | None:
    """Whether EM holds the power of x, since labels without a given noise level leave it open.
    None for models where it never does."""
    if prior is None or not isinstance(likelihood, Labelled):
        return None
    if not _identifiability.may_lose_scale(prior, likelihood):
        return None
    is_known = likelihood.level not in likelihood.learned
    is_noisy = jnp.asarray(is_known and likelihood.given(likelihood.level) > 0)
    return _identifiability.is_scale_free(prior, likelihood) & ~is_noisy


def _uses_residual(
    solver: SolverWithTheory, prior: Denoiser | None, likelihood: Likelihood | None
) -> bool:
    """Whether the solver takes r_var from its residual, as by `Problem.residual_scale`."""
    if prior is None or prior.is_proximal:
        return False
    if isinstance(solver, AMP) or not isinstance(prior, Prior):
        return True
    return bool(learned(likelihood)) and not isinstance(solver, VAMP)
