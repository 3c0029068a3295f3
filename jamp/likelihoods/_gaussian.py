"""Additive Gaussian noise."""

import math
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, resolution, safe_sqrt, sum_to, times
from jamp._parameters import NON_NEGATIVE, parameter
from jamp.denoisers import Posterior
from jamp.denoisers._base import observation
from jamp.likelihoods._base import Likelihood

_START_SNR = 100.0


class Gaussian(Likelihood):
    """y = z + N(0, noise_var); circular, with E|noise|^2 = noise_var, if z is complex.

    >>> float(Gaussian(1.0).posterior(2.0, 0.0, 3.0).mean)
    1.5
    """

    noise_var: Any = parameter(NON_NEGATIVE, units=2)

    def __init__(self, noise_var: Any = None) -> None:
        self._declare(noise_var=noise_var)

    def posterior(self, y: Array, p: Array, var: Array) -> Posterior:
        misfit, var = observation(y - p, var)
        noise_var = self.value("noise_var", misfit.dtype)
        precision = 1 / (var + noise_var)
        gain = var * precision
        mean = jnp.where(
            gain < 0.5, p + times(gain, misfit), y - times(noise_var * precision, misfit)
        )
        return Posterior(mean, gain * noise_var, times(precision, misfit), precision)

    def log_evidence(self, y: Array, p: Array, var: Array) -> Array:
        misfit, var = observation(y - p, var)
        half = 1.0 if jnp.iscomplexobj(misfit) else 0.5
        total = var + self.value("noise_var", misfit.dtype)
        return -half * (abs2(misfit) / total + jnp.log(math.pi / half * total))

    def sample(self, key: Array, z: Array) -> Array:
        z, _ = observation(z, 0.0)
        noise = jax.random.normal(key, z.shape, z.dtype)
        return z + times(safe_sqrt(self.value("noise_var", z.dtype)), noise)

    def em_start(self, power: Array) -> dict[str, Array]:
        return {"noise_var": power / _START_SNR}

    def em_update(
        self, y: Array, p: Array, var: Array, observed: Array, names: Collection[str]
    ) -> dict[str, Array]:
        # Plain EM has this fixed point too, but stalls from a start that is far too small.
        noise_var = self.value("noise_var", p.dtype)
        posterior = self.posterior(y, p, var)
        found = sum_to(jnp.where(observed, abs2(posterior.score), 0), noise_var.shape)
        expected = sum_to(jnp.where(observed, posterior.curvature, 0), noise_var.shape)
        noise_var = noise_var * ratio(found, expected, 1.0)
        return {"noise_var": jnp.maximum(noise_var, resolution(p.dtype))}
