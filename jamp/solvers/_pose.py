"""From a request to a problem in the solver's units."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp import likelihoods
from jamp._engine import at_step
from jamp._numerics.arrays import energy, magnitude, ratio, times
from jamp._numerics.convert import replaced
from jamp._parameters import Parametric
from jamp.likelihoods._base import START_SNR
from jamp.likelihoods._labels import Labelled
from jamp.operators._nonlinear import InUnits, Linearised
from jamp.operators._survey import outline
from jamp.operators._views import RealInput, Weighted, split_parts
from jamp.solvers._columns import over_columns, stacked
from jamp.solvers._models import changed, declares_units, is_valid, unscheduled
from jamp.solvers._problem import Problem, Units
from jamp.solvers._request import Request, full_mask
from jamp.solvers._solution import Checkpoint

_NOISELESS_WEIGHT = 1e4


def _whiten(likelihood: Any, like: Array) -> tuple[Array | None, Any]:
    """Row weights that turn given, unequal Gaussian noise into white noise, and that noise."""
    if not isinstance(likelihood, likelihoods.Gaussian):
        return None, likelihood
    if not eqx.is_array(likelihood.noise_var) or likelihood.noise_var.size == 1:
        return None, likelihood
    noise_var = likelihood.value("noise_var", like.dtype)
    noise_var = jnp.broadcast_to(noise_var, like.shape)
    # Measurements without noise weigh a fixed amount more than the best of the others.
    best = jnp.min(jnp.where(noise_var > 0, noise_var, jnp.max(noise_var)))
    precision = ratio(best, noise_var, _NOISELESS_WEIGHT)
    scale = jnp.mean(precision)
    return jnp.sqrt(precision / scale), replaced(likelihood, noise_var=best / scale)


def _normalised(stand_in: Array, prior: Any, likelihood: Any, gain: Array) -> tuple[Array, Array]:
    """The stand-in at unit size, and the size of z. That comes from the data; or for labels that
    have no scale, from the prior or else the noise."""
    size = jax.lax.stop_gradient(magnitude(stand_in))
    stand_in = ratio(stand_in, size)
    if isinstance(likelihood, Labelled):
        x = prior.typical_size(*prior.specs()) if declares_units(prior) else 0 * size
        z = likelihood.typical_size(likelihood.level) * START_SNR**0.5
        guess = jnp.where(x > 0, gain * x.astype(size.dtype), z.astype(size.dtype))
        size = jnp.where(likelihood.fixes_scale(), size, guess)
    return stand_in, jnp.where(size > 0, size, gain)


def _first_point(request: Request) -> Array:
    start = request.start
    if isinstance(start, Checkpoint):
        start = times(start.units.x, start.messages.x)
    if start is None:
        return jnp.zeros(request.A.input_shape, request.x_dtype)
    return jax.lax.stop_gradient(jnp.mean(start, -1) if request.coupled else start)


def pose(request: Request) -> tuple[Problem, Array]:
    """The normalised problem, and whether the input was valid.

    An invalid one becomes harmless, because under `vmap` it still runs beside the others.
    Nothing about A depends on y, so a batch shares all the work on A.
    """
    A, y, mask, prior, likelihood = request[:5]
    columns, is_gaussian = (
        request.coupled,
        isinstance(unscheduled(likelihood), likelihoods.Gaussian),
    )
    is_stacked = request.real_x and not is_gaussian
    seen = full_mask(mask, y.shape)
    valid = jnp.all(jnp.isfinite(y) | ~seen) & is_valid(prior) & is_valid(likelihood)
    prior, likelihood = (changed(m, Parametric.sanitised) for m in (prior, likelihood))
    if columns:
        prior = over_columns(prior, A.input_shape, columns)
        likelihood = stacked(likelihood, A.output_shape, columns)
        mask = mask if mask is None or mask.ndim < y.ndim else None

    def by_column(method: str, y: Array) -> Array:
        def call(model: Any, y: Array) -> Array:
            return getattr(at_step(model, 0), method)(y)

        last = eqx.if_array(-1)
        return (eqx.filter_vmap(call, in_axes=last, out_axes=-1) if columns else call)(
            likelihood, y
        )

    def widened(rows: Array) -> Array:
        return rows[..., None] if columns and rows.ndim else rows

    if not is_gaussian:
        valid &= ~jnp.any(by_column("out_of_range", jnp.where(seen, y, jnp.nan)))
    if request.real_x:
        A, mask = RealInput(A), None if mask is None else jnp.stack([mask] * 2)
        y, seen = (y, seen) if is_stacked else (split_parts(y), jnp.stack([seen] * 2))

    around = None if A.is_linear else _first_point(request)
    row_norms, gain = outline(A if around is None else Linearised(A, around), request.x_dtype)
    if around is not None:  # a slope of 0 here says nothing about elsewhere
        row_norms = jnp.maximum(row_norms, jnp.finfo(gain.dtype).eps)
    observed = row_norms > 0 if mask is None else mask & (row_norms > 0)
    seen &= widened(jnp.any(observed, axis=0) if is_stacked else observed)
    valid &= jnp.all(jnp.any(seen.reshape(-1, *columns), axis=0))
    y = jnp.where(valid & seen, y, 0)

    weights, likelihood = (None, likelihood) if columns else _whiten(likelihood, y)
    y = y if weights is None else times(weights, y)
    orthonormal = A.has_orthonormal_rows and weights is None
    if mask is not None:
        weights = mask.astype(gain.dtype) if weights is None else jnp.where(mask, weights, 0)
    weights = jnp.ones_like(gain) if weights is None else weights
    operator = Weighted(A, ratio(weights, gain), jnp.sign(gain), orthonormal)
    frobenius = jnp.sum(observed, dtype=gain.dtype) if orthonormal else energy(weights * row_norms)

    gain = jnp.where(gain > 0, gain, 1)
    stand_in = jnp.where(valid & seen, by_column("stand_in", y), 0)
    stand_in = split_parts(stand_in) if is_stacked else stand_in
    stand_in, z_unit = _normalised(stand_in, unscheduled(prior), unscheduled(likelihood), gain)
    units = Units(z_unit / gain, z_unit)
    if around is not None:
        operator, around = replaced(operator, inner=InUnits(A, units.x)), around / units.x
    has_units = unscheduled(likelihood).y_has_units and declares_units(likelihood)
    problem = Problem(
        A=operator,
        y=stand_in,
        data=stand_in if is_gaussian else times(1 / units.z, y) if has_units else y,
        observed=observed,
        seen=seen,
        prior=changed(prior, lambda m: m.rescaled(1 / units.x)),
        likelihood=changed(likelihood, lambda m: m.rescaled(1 / units.z)),
        key=request.key,
        units=units,
        frobenius=frobenius,
        is_white=request.is_white,
        is_stacked=is_stacked,
        is_coupled=bool(columns),
        around=around,
    )
    return problem, valid
