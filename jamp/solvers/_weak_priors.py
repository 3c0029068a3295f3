"""Weak priors on the learned parameters, each worth about one observation.

EM alone maximises the evidence, which in a small or faint problem may be highest where a noise or
a probability is 0. The estimate would then be certain of what the data cannot show.
"""

import math

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, ratio, total, totals
from jamp._numerics.batching import constant
from jamp._numerics.pooling import pooled_ratios
from jamp._numerics.types import Scalar
from jamp._parameters import FRACTION, Values
from jamp.likelihoods._base import START_SNR, NoisyInput
from jamp.likelihoods._labels import Labelled, Logistic
from jamp.priors import Discrete, Prior
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate

_LABEL_PULL = 2.0  # over that on any other noise
_LEAST_PULL = 0.03  # of that, on the noise of a converter
_SNAPSHOT_PRECISION = 10.0  # of the logarithm of one's noise, which the prior's variance blurs
_MOST_GROWTH = 4.0  # that a prior gives a noise in one step


def on_shares(prior: Prior, fitted: Values, size: int) -> Values:
    """`fitted` to `size` entries, with each rate and each symbol's probability off the edges."""

    def drawn(name: str, shares: Array) -> Array:
        if prior.spec(name).domain is FRACTION:
            return _with_one_more(shares, size / shares.size, 2)
        if not (isinstance(prior, Discrete) and name == "probs"):
            return shares
        # Symbols are mostly sent equally often, so they count as such until the data object.
        kinds = shares.shape[-1]
        count = size * kinds / shares.size
        chi_square = count * kinds * jnp.sum((shares - 1 / kinds) ** 2, -1, keepdims=True)
        is_even = jnp.minimum((kinds + 3 * math.sqrt(2 * kinds)) / (chi_square + 1), 1) ** 4
        return _with_one_more(shares + is_even * (1 / kinds - shares), count, kinds)

    return {name: drawn(name, values) for name, values in fitted.items()}


def _with_one_more(shares: Array, count: float, kinds: int) -> Array:
    return (count * shares + 1 / kinds) / (count + 1)


def on_noise(problem: Problem, estimate: Estimate, fitted: Values) -> Values:
    """`fitted`, so that a y which some x explains exactly leaves as much noise as it could hide."""
    likelihood, dtype = problem.likelihood, problem.y.dtype
    if isinstance(likelihood, Labelled):
        name, noise_var = likelihood.level, likelihood.noise_power(dtype)
    elif isinstance(likelihood, NoisyInput):
        name, noise_var = "noise_var", likelihood.value("noise_var", dtype)
    else:
        return fitted
    if estimate.s_var is None or name not in fitted or fitted[name].size > 1:
        return fitted
    noise_var = jnp.mean(noise_var) / problem.likelihood_unit**2
    spare = noise_var * total(jnp.broadcast_to(estimate.s_var, estimate.p.shape))  # measurements
    share = ratio(noise_var * problem.count, energy(problem.z_proxy), 1.0)
    # Jeffreys' prior on the share of the noise in y has this slope in the log of its deviation.
    slope = 1 - 2 * jnp.minimum(share, 1)
    if isinstance(likelihood, Labelled):
        # A classifier's weights need more of a pull, and a converter may truly have no noise.
        is_noisy = 1 if isinstance(likelihood, Logistic) else START_SNR * share
        slope *= _LABEL_PULL * jnp.clip(is_noisy, _LEAST_PULL, 1)
    old, power = likelihood.value(name, dtype), 2 / likelihood.spec(name).units
    growth = (fitted[name] / old) ** power
    pulled = jnp.clip(growth + ratio(slope, spare), growth / 2, jnp.maximum(growth, _MOST_GROWTH))
    return fitted | {name: jnp.where(old > 0, old * pulled ** (1 / power), fitted[name])}


def on_snapshots(problem: Problem, fitted: Values) -> Values:
    """`fitted` for each snapshot, with one noise for all unless they differ beyond doubt."""
    if (noise_vars := fitted.get("noise_var")) is None or noise_vars.shape != problem.columns:
        return fitted
    precisions = jnp.full_like(noise_vars, jnp.minimum(problem.count / 2, _SNAPSHOT_PRECISION))
    ratios = pooled_ratios(noise_vars, precisions)
    return fitted | {"noise_var": ratios * jnp.mean(noise_vars / ratios)}


def unseen_variance(estimate: Estimate) -> Scalar:
    """For each entry, the variance of a signal that r could hide, unless it has shown one.

    The power in r has a relative error of sqrt(2 / N), so a prior that EM has shrunk to nothing
    says only that x has less than that.
    """
    x, precision = constant((estimate.x, 1 / estimate.r_var))
    shown, information = totals(abs2(x) * precision, precision**2)
    return jnp.sqrt(2 / information) * jnp.exp(-shown / 4)
