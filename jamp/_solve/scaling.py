"""From the user's units to the solver's, and back."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp

from jamp import likelihoods
from jamp._engine import rescaled
from jamp._numerics.arrays import energy, magnitude, ratio, times
from jamp._numerics.convert import replaced
from jamp._numerics.types import Flag, LikeX, LikeZ, MaskOfZ, RealLikeX, RealLikeZ, Scalar
from jamp._parameters import Parametric
from jamp._parameters.columns import on_each_column, over_columns, stacked
from jamp._parameters.models import Units, changed, declares_units, filled, unscheduled
from jamp._solve.inputs import Request, full_mask
from jamp._solve.validity import has_valid_values
from jamp.denoisers import Denoiser
from jamp.likelihoods import Likelihood
from jamp.likelihoods._base import START_SNR
from jamp.likelihoods._labels import Labelled
from jamp.operators import Operator
from jamp.operators._nonlinear import InUnits, Linearised
from jamp.operators._properties import outline
from jamp.operators._variances import propagated_variance
from jamp.operators._views import RealInput, Weighted, split_parts
from jamp.priors import Prior
from jamp.solvers import Estimate, Problem, _identifiability
from jamp.solvers._columns import each_column
from jamp.solvers.em import EMState

_NOISELESS_WEIGHT = 1e4


def normalize(request: Request) -> tuple[Problem, Flag]:
    """The problem in the solver's units, and whether the input was valid.

    An invalid one becomes harmless, because under `vmap` it still runs beside the others.
    Nothing about A depends on y, so a batch shares all the work on A.
    """
    A, y, columns = request.A, request.y, request.coupled
    prior = changed(request.prior, Parametric.sanitised)
    likelihood = changed(request.likelihood, Parametric.sanitised)
    is_gaussian = isinstance(unscheduled(likelihood), likelihoods.Gaussian)
    is_stacked = request.real_x and not is_gaussian

    # The rows of A that count, and the entries of y. Coupled columns share the rows.
    mask = full_mask(request.mask, y.shape)
    rows = request.mask if request.mask is None or request.mask.shape == A.output_shape else None
    if request.real_x:
        A, rows = RealInput(A), None if rows is None else jnp.stack([rows] * 2)
        y, mask = (y, mask) if is_stacked else (split_parts(y), jnp.stack([mask] * 2))
    weights, likelihood = (None, likelihood) if columns else _whiten(likelihood, y)
    point = None if A.is_linear else _first_point(request)
    operator, live_rows, frobenius, gain = _normalized_operator(A, rows, weights, point, request)
    mask &= full_mask(jnp.any(live_rows, axis=0) if is_stacked else live_rows, y.shape)
    valid = has_valid_values(request) & jnp.all(jnp.any(mask.reshape(-1, *columns), axis=0))
    y = jnp.where(valid & mask, y, 0)
    y = y if weights is None else times(weights, y)

    z_proxy = on_each_column(lambda model, y: model.stand_in(y), likelihood, y, columns)
    z_proxy = jnp.where(valid & mask, z_proxy, 0)
    z_proxy = split_parts(z_proxy) if is_stacked else z_proxy
    size = jax.lax.stop_gradient(magnitude(z_proxy))
    z_unit = _z_unit(size, unscheduled(prior), unscheduled(likelihood), gain)
    units, z_proxy = Units(z_unit / gain, z_unit), ratio(z_proxy, size)

    if point is not None:
        operator = replaced(operator, inner=InUnits(A, units.x, point / units.x))
    if columns:
        prior = over_columns(prior, A.input_shape, columns)
        likelihood = stacked(likelihood, request.A.output_shape, columns)
    has_units = unscheduled(likelihood).y_has_units and declares_units(likelihood)
    problem = Problem(
        A=operator,
        y=z_proxy if is_gaussian else times(1 / units.z, y) if has_units else y,
        mask=mask,
        prior=changed(prior, lambda m: m.rescaled(1 / units.x)),
        likelihood=changed(likelihood, lambda m: m.rescaled(1 / units.z)),
        key=request.key,
        z_proxy=z_proxy,
        live_rows=live_rows,
        frobenius=frobenius,
        units=units,
        is_white=request.is_white,
        is_stacked=is_stacked,
        columns=columns,
    )
    return problem, valid


def denormalize(problem: Problem, state: EMState, estimate: Estimate) -> Estimate:
    """In the user's units; at the conventional scale and phase, if the data leave those open."""
    prior = filled(problem.prior, state.prior)
    if problem.likelihood.loses_phase and isinstance(prior, Prior):
        phase = _identifiability.final_phase(problem, prior, estimate)
        estimate = estimate._replace(x=phase * estimate.x, r=phase * estimate.r)
    return rescaled(estimate, *final_units(problem, state, estimate))


def final_units(problem: Problem, state: EMState, estimate: Estimate) -> Units:
    if state.noise_scale is None:
        return problem.units
    scale = _identifiability.final_scale(problem, estimate.x, state.noise_scale)
    return Units(*(unit * scale for unit in problem.units))


def z_variance(
    request: Request, problem: Problem, estimate: Estimate, x_var: RealLikeX, units: Units
) -> RealLikeZ:
    """In the user's units. Where a mask left y out, the errors of x count as independent."""
    z_var = estimate.extras.get("z_var")
    if z_var is None:
        z_var = each_column(lambda one, *p: one.g_out(*p).var, problem, estimate.p, estimate.p_var)
    rows = problem.A.rows.reshape(problem.A.rows.shape + (1,) * (z_var.ndim - problem.A.rows.ndim))
    unit = ratio(units.x, rows)
    z_var = (
        jnp.where(full_mask(problem.live_rows, z_var.shape), jnp.maximum(z_var, 0), 0) * unit * unit
    )
    z_var = jnp.mean(z_var, axis=0) if request.real_x else z_var
    if request.mask is None:
        return z_var
    unseen = functools.partial(propagated_variance, request.A)
    unseen = jax.vmap(unseen, -1, -1) if problem.columns else unseen
    return jnp.where(full_mask(request.mask, z_var.shape), z_var, unseen(x_var))


def _normalized_operator(
    A: Operator,
    rows: MaskOfZ | None,
    weights: RealLikeZ | None,
    point: LikeX | None,
    request: Request,
) -> tuple[Weighted, MaskOfZ, Scalar, Scalar]:
    """The weighted `rows` of A over its gain; which are not 0; their energy; and the gain."""
    row_norms, gain = outline(A if point is None else Linearised(A, point), request.x_dtype)
    if point is not None:  # a slope of 0 here says nothing about elsewhere
        row_norms = jnp.maximum(row_norms, jnp.finfo(gain.dtype).eps)
    is_live = row_norms > 0 if rows is None else rows & (row_norms > 0)
    is_orthonormal = A.has_orthonormal_rows and weights is None
    weights = jnp.ones_like(gain) if weights is None else weights
    weights = weights if rows is None else jnp.where(rows, weights, 0)
    frobenius = (
        jnp.sum(is_live, dtype=gain.dtype) if is_orthonormal else energy(weights * row_norms)
    )
    operator = Weighted(A, ratio(weights, gain), jnp.sign(gain), is_orthonormal)
    return operator, is_live, frobenius, jnp.where(gain > 0, gain, 1)


def _whiten(likelihood: Likelihood, y: LikeZ) -> tuple[RealLikeZ | None, Likelihood]:
    """Row weights that turn given, unequal Gaussian noise into white noise, and that noise."""
    is_given = isinstance(likelihood, likelihoods.Gaussian) and eqx.is_array(likelihood.noise_var)
    if not is_given or (noise_var := likelihood.value("noise_var", y.dtype)).size == 1:
        return None, likelihood
    noise_var = jnp.broadcast_to(noise_var, y.shape)
    # Measurements without noise weigh a fixed amount more than the best of the others.
    best = jnp.min(jnp.where(noise_var > 0, noise_var, jnp.max(noise_var)))
    precision = ratio(best, noise_var, _NOISELESS_WEIGHT)
    scale = jnp.mean(precision)
    return jnp.sqrt(precision / scale), replaced(likelihood, noise_var=best / scale)


def _z_unit(size: Scalar, prior: Denoiser, likelihood: Likelihood, gain: Scalar) -> Scalar:
    """The `size` of the data; or for labels that have no scale, that of the prior or the noise."""
    if isinstance(likelihood, Labelled):
        x = prior.typical_size(*prior.specs()) if isinstance(prior, Parametric) else 0 * size
        z = likelihood.typical_size(likelihood.level) * START_SNR**0.5
        guess = jnp.where(x > 0, gain * x.astype(size.dtype), z.astype(size.dtype))
        size = jnp.where(likelihood.fixes_scale(), size, guess)
    return jnp.where(size > 0, size, gain)


def _first_point(request: Request) -> LikeX:
    """Where a nonlinear A is measured."""
    if (x := request.start.x) is None:
        return jnp.zeros(request.A.input_shape, request.x_dtype)
    return jax.lax.stop_gradient(jnp.mean(x, -1) if request.coupled else x)
