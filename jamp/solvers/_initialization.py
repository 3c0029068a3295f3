"""Where message passing starts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jamp._numerics.arrays import (
    abs2,
    energy,
    ratio,
    resolution,
    safe_sqrt,
    setup_probes,
    times,
    total,
)
from jamp._numerics.krylov import leading_eigenvector
from jamp._numerics.messages import Belief
from jamp._numerics.types import LikeX, LikeZ, Scalar
from jamp.likelihoods import Gaussian
from jamp.likelihoods._base import SPECTRAL_OVERLAP
from jamp.likelihoods._labels import Labelled
from jamp.operators._properties import Split, row_energies
from jamp.priors import Prior
from jamp.solvers._problem import Problem

_ERROR_OF_A_GUESS = 0.1  # over the power of x, where y cannot show it
_LANCZOS_STEPS = 40
_SOFTENING = 0.2  # bounds the weight of a magnitude near 0


def first_belief(
    problem: Problem,
    guess: LikeX | None,
    x_power: Callable[[LikeZ], Scalar],
    moments: Belief | None = None,
) -> Belief:
    """From the user's guess, or the prior's `moments`, or the size of the data."""
    A, z, likelihood = problem.A, problem.z_proxy, problem.likelihood
    power, moments = x_power(z), moments or _prior_moments(problem)
    x, var = moments or (jnp.zeros(A.input_shape, z.dtype), power)
    if guess is not None and isinstance(likelihood, Gaussian):
        x, var = guess, x_power(z - A.forward(guess))
    elif guess is not None:
        x, var = guess, _ERROR_OF_A_GUESS * power
    elif likelihood.loses_phase:
        x, var = _spectral_start(problem, power, x)
    elif moments and not isinstance(likelihood, Gaussian | Labelled):
        # A prior's mean can add up through A to far more than y, where a likelihood is flat.
        x = times(jnp.minimum(safe_sqrt(ratio(energy(z), energy(A.forward(x)), 1.0)), 1), x)
    return Belief(x, jnp.broadcast_to(jnp.maximum(var, resolution(z.dtype)), x.shape))


def _prior_moments(problem: Problem) -> Belief | None:
    prior, dtype = problem.prior, problem.z_proxy.dtype
    if not (isinstance(prior, Prior) and (moments := prior.moments(dtype))):
        return None
    shape = problem.all_columns(jnp.zeros(problem.A.input_shape)).shape
    own = Belief(*(problem.own_column(jnp.broadcast_to(v, shape)) for v in moments))
    return own.scaled(1 / problem.prior_unit)


def _spectral_start(problem: Problem, power: Scalar, mean: LikeX) -> Belief:
    """For magnitudes, where x = 0 is a fixed point: an x of mean square `power`, towards `mean`.

    It is the leading eigenvector of A^H diag(1 - 1 / y^2) A, with rows and y of unit size. Luo,
    Alghamdi and Lu, Optimal spectral initialization for signal recovery, 2019.
    """
    A, mask = problem.A, problem.mask.astype(power.dtype)
    rows = row_energies(A, Split.none(A, mean.dtype))
    rows = (rows[0] + rows[1]) / 2 if problem.is_stacked else rows
    sizes = ratio(abs2(problem.y), rows)
    weights = 1 - 1 / (ratio(sizes * total(mask), total(sizes)) + _SOFTENING)
    weights = mask * ratio(weights - ratio(total(mask * weights), total(mask)), rows)
    weights = jnp.broadcast_to(weights, A.output_shape)

    probe = setup_probes(4, 1, A.input_shape, mean.dtype)[0]
    x = leading_eigenvector(
        lambda v: A.adjoint(times(weights, A.forward(v))), probe, _LANCZOS_STEPS
    )
    towards = jnp.where(energy(mean) > 0, total(x.conj() * mean), total(x.conj()))
    x *= jax.lax.stop_gradient(ratio(towards, jnp.abs(towards), 1.0))
    x = times(safe_sqrt(SPECTRAL_OVERLAP * power * x.size), x)
    return Belief(x, (1 - SPECTRAL_OVERLAP) * power)
