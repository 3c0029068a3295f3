"""What the data cannot decide: whether a white floor in y is noise or a dense part of x."""

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, ratio
from jamp._numerics.batching import select
from jamp._parameters import Values
from jamp.likelihoods._base import NoisyInput
from jamp.priors import GaussianMixture
from jamp.solvers._problem import Problem

_NOISE_SHARES = (0.15, 0.3)


def divide_floor(
    problem: Problem, prior: Values, likelihood: Values, gain: Array
) -> tuple[Values, Values]:
    """The learned values, with the floor shared out between the prior's spike and the noise.

    Where A A^H is `gain` times the identity, the two fit alike. A floor that is a small share of y
    is taken as noise, and one that is a large share, such as radar clutter, as signal.
    """
    model = problem.prior
    can_widen = isinstance(model, GaussianMixture) and model.spike is not None and "vars" in prior
    if not (can_widen and problem.learns_noise and prior["vars"].ndim == 1):
        return prior, likelihood
    spike = prior["vars"].at[model.spike]
    is_one_level = isinstance(problem.likelihood, NoisyInput) and [
        v.size for v in likelihood.values()
    ] == [1]
    if not is_one_level:  # noise that cannot be traded for the spike keeps the whole floor
        return select(gain > 0, {**prior, "vars": spike.set(0)}, prior), likelihood

    low, high = _NOISE_SHARES
    floor = likelihood["noise_var"] + gain * spike.get()
    share = ratio(floor * problem.count, energy(problem.y))
    noise_var = floor * jnp.clip((high - share) / (high - low), 0.01, 1)
    vars = spike.set(ratio(floor - noise_var, gain).reshape(()))
    return select(
        gain > 0, ({**prior, "vars": vars}, {"noise_var": noise_var}), (prior, likelihood)
    )
