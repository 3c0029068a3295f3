"""Where A A^H is `gain` times the identity, noise and a white floor in x fit y alike.

The floor is taken as noise if it is a small share of y, or if a sparse x stands out of it.
Otherwise it is signal, as radar clutter is.
"""

import math

import jax.numpy as jnp
import numpy as np

from jamp._numerics.arrays import abs2, energy, ratio, resolution, totals
from jamp._numerics.batching import constant, select
from jamp._numerics.types import Flag, Scalar
from jamp._parameters import Values
from jamp.likelihoods._base import NoisyInput
from jamp.priors import GaussianMixture
from jamp.solvers._problem import Problem

_NOISE_SHARES = (0.15, 0.3)  # of y: a floor up to the first is noise, and from the second signal
SPARSE_RATE = 0.1
_DENSE_EXCESS = 1.2  # of an ordinary dense x; a Laplace law has 1
_SIGNIFICANCE = 4.0  # standard deviations


def floor_under_sparse_signal(problem: Problem, gain: Scalar) -> Scalar:
    """Its variance, if the moments of A^H y are those of a few large entries over a floor; else 0.

    EM must start there. From below, it gives the noise to the prior's narrow components.
    """
    powers = constant(abs2(problem.A.adjoint(problem.z_proxy)))
    is_complex, size = jnp.iscomplexobj(problem.z_proxy), powers.size
    logs = jnp.log(powers + resolution(powers.dtype))
    log_power, power, square = (v / size for v in totals(logs, powers, powers**2))
    floor = jnp.exp(log_power + np.euler_gamma) * (1 if is_complex else 2)
    excess = ratio(square, power**2) / (2 if is_complex else 3) - 1  # kurtosis
    above = (1 - ratio(floor, power)) ** 2
    dense_excess = _DENSE_EXCESS * (problem.count / size) ** 2 + _SIGNIFICANCE * math.sqrt(3 / size)
    is_sparse = (excess > dense_excess) & (above < SPARSE_RATE * (above + excess))
    # Speckle is complex; but where y holds all of x, a user can only want the floor taken off.
    may_be_clutter = is_complex & (problem.count < size)
    return jnp.where(is_sparse & ~may_be_clutter, ratio(floor * size, gain * problem.count), 0)


def divide_floor(
    problem: Problem, prior: Values, likelihood: Values, gain: Scalar, is_noise: Flag | None
) -> tuple[Values, Values]:
    """The learned values, with the floor shared out between the prior's spike and the noise."""
    index = problem.prior.spike if isinstance(problem.prior, GaussianMixture) else None
    if index is None or not (problem.learns_noise and "vars" in prior and prior["vars"].ndim == 1):
        return prior, likelihood
    spike, sizes = prior["vars"].at[index], [v.size for v in likelihood.values()]
    if not (isinstance(problem.likelihood, NoisyInput) and sizes == [1]):
        # Noise that cannot be traded for the spike keeps the whole floor.
        return select(gain > 0, prior | {"vars": spike.set(0)}, prior), likelihood

    floor, (low, high) = likelihood["noise_var"] + gain * spike.get(), _NOISE_SHARES
    share = ratio(floor * problem.count, energy(problem.z_proxy))
    share = share if is_noise is None else jnp.where(is_noise, 0, share)
    noise_var = floor * jnp.clip((high - share) / (high - low), 0.01, 1)
    shared = prior | {"vars": spike.set(ratio(floor - noise_var, gain).reshape(()))}
    return select(gain > 0, (shared, {"noise_var": noise_var}), (prior, likelihood))


def doubt(problem: Problem, gain: Scalar) -> Scalar:
    """A floor that was taken as signal is as likely to be noise, so half of it may be error."""
    prior = problem.prior
    if not isinstance(prior, GaussianMixture) or prior.spike is None:
        return 0 * gain
    weights, _, vars = prior.parts(problem.z_proxy.dtype).against(0)
    # The narrow components share the floor. It is 0 if the spike has no width.
    typical = jnp.exp(jnp.sum(weights * jnp.log(jnp.where(vars > 0, vars, 1)), 0))
    return jnp.where(gain > 0, jnp.min(jnp.where(vars[prior.spike] > 0, typical, 0)) / 2, 0)
