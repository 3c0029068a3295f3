"""Checks of every answer: that it fits y, and that y can show what it claims."""

import math
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Status
from jamp._numerics.arrays import abs2, energy, ratio, safe_sqrt, setup_probes, times, total, totals
from jamp._numerics.batching import constant
from jamp._numerics.types import Count, Flag, LikeZ, Scalar
from jamp._parameters.models import filled, starting_values
from jamp.likelihoods import Gaussian
from jamp.solvers import Estimate, Problem
from jamp.solvers._columns import each_column

SMALL_ERROR = 2.0
"""The power of an estimate over its stated error, under which the real one cannot be far larger."""

_PROBES = 16  # for the norms of the rows
_MOST_KURTOSIS = 1.3  # over a Gaussian's, beyond chance; the rough norms alone give 1.17
_CHANCE = 12.0  # nats: five standard deviations of one measurement
_OUTLIER = 10.0  # the most nats that one measurement counts for, unless its noise is Gaussian


def with_fit_checked(
    status: Count, problem: Problem, estimate: Estimate, z: LikeZ, must_settle: bool
) -> Count:
    """`status`, or a worse one if z = A x, before any row weights, fits y far worse than 0 does."""
    is_at_cap = status == int(Status.MAX_STEPS)
    # A run that its user stopped early may be as far off as it says that it is.
    error = 0 if must_settle or estimate.x_var is None else jnp.mean(estimate.x_var)
    z_var = jnp.where(is_at_cap, error * ratio(problem.frobenius, problem.count), 0)
    z = z * estimate.extras.get("gains", 1)
    is_bad = jnp.any(each_column(lambda one, own: _fits_badly(one, own, z_var), problem, z))
    is_unreliable = is_bad | estimate.extras.get("is_unreliable", False)
    has_diverged = (is_bad & is_at_cap & must_settle) | ~jnp.isfinite(energy(z))
    verdict = jnp.where(
        has_diverged, int(Status.DIVERGED), jnp.where(is_unreliable, int(Status.UNRELIABLE), 0)
    )
    return jnp.maximum(status, verdict)


def _fits_badly(problem: Problem, z: LikeZ, z_var: Scalar) -> Flag:
    """Whether y is less likely about z than about 0, by half a nat for each real measurement. Under
    Gaussian noise that is twice the misfit. A learned noise would explain any z, so the likelihood
    is the one that the run started from."""
    z, unit = constant(times(problem.A.rows, z)), problem.likelihood_unit
    power = jnp.maximum(ratio(energy(problem.z_proxy), problem.count), 1)
    first = starting_values(problem.likelihood, problem.y.dtype, power * unit * unit)
    likelihood = filled(problem.likelihood, first)

    def log_evidence(p: LikeZ) -> Array:
        return likelihood.log_evidence(problem.y, *problem.for_likelihood(p, power + z_var))

    about_zero, about_z = jax.vmap(log_evidence)(jnp.stack([0 * z, z]))
    loss = jnp.where(problem.mask, about_zero - about_z, 0)
    loss = loss if isinstance(likelihood, Gaussian) else jnp.clip(loss, -_OUTLIER, _OUTLIER)
    return total(loss) > problem.count * (1 + jnp.iscomplexobj(z)) / 2 + _CHANCE


def is_overconfident_of_labels(problem: Problem, estimate: Estimate) -> Flag:
    """Whether a run claims a small error, although each measurement mixes only a few non-zeros.

    Then z is far from the Gaussian that the solver takes it for. Signs and magnitudes have wrong
    fixed points there. The test is the kurtosis of A x, with the signs of x drawn at random.
    """
    x, x_var = constant((estimate.x, cast(Array, estimate.x_var)))
    signs = jnp.sign(setup_probes(5, 1, x.shape, x_var.dtype)[0])
    A, probes = constant(problem.A), setup_probes(6, _PROBES, problem.A.input_shape, x.dtype)
    rows = safe_sqrt(jnp.mean(jax.lax.map(lambda v: abs2(A.forward(v)), probes, batch_size=8), 0))
    z = each_column(lambda _, own: ratio(A.forward(own), rows), problem, times(signs, x))
    power, square = totals(abs2(z), abs2(z) ** 2)
    kurtosis = ratio(square * problem.count * math.prod(problem.columns), power**2)
    chance = 6 * jax.lax.rsqrt(jnp.maximum(problem.count, 1))
    is_sparse = kurtosis > (_MOST_KURTOSIS + chance) * (2 if jnp.iscomplexobj(z) else 3)
    return is_sparse & (SMALL_ERROR * total(x_var) < energy(x))
