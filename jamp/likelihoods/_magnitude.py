"""Measurements that have lost their phase."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, safe_sqrt, times
from jamp._numerics.phases import Alignment, alignment
from jamp._parameters import NON_NEGATIVE, parameter
from jamp.denoisers import Posterior
from jamp.likelihoods._base import NoisyInput, measurement, with_noise


class Magnitude(NoisyInput):
    """y = |z + N(0, noise_var)|, for real or complex z: phase retrieval.

    Schniter and Rangan, Compressive phase retrieval via generalized approximate message passing,
    2015.

    >>> round(float(Magnitude(0.0).posterior(2.0, -1.0, 0.1).mean), 3)
    -2.0
    """

    y_has_units: ClassVar[bool] = True
    loses_phase: ClassVar[bool] = True
    expects: ClassVar[str] = "magnitudes, which are real and at least 0"

    noise_var: Any = parameter(NON_NEGATIVE, units=2)

    def __init__(self, noise_var: Any = None) -> None:
        self._declare(noise_var=noise_var)

    @staticmethod
    def _phase(y: Array, p: Array, total: Array) -> tuple[Alignment, Array, Array]:
        """What y says of the phase of z + noise, how strongly per unit of |p|, and |p|."""
        size, strength = safe_sqrt(abs2(p)), (1 + jnp.iscomplexobj(p)) * y / total
        return alignment(strength * size, jnp.iscomplexobj(p)), strength, size

    def posterior(self, y: Array, p: Array, var: Array) -> Posterior:
        y, p, var, noise_var = measurement(y, p, var, self.given("noise_var"))
        y, total = y.real, var + noise_var
        phase, strength, size = self._phase(y, p, total)
        sure = phase.doubt < 0.5
        # The mean of z + noise is p times `stretch`; near the circle, 1 must not cancel from it.
        stretch = y * strength * phase.per_strength
        rise = jnp.where(sure, (y - size - y * phase.doubt) / jnp.where(sure, size, 1), stretch - 1)
        spread, gain = y * y * phase.doubt * (2 - phase.doubt), var / total
        mean = jnp.where(gain < 0.5, 1 + gain * rise, stretch - noise_var / total * rise)
        return Posterior(
            times(mean, p),
            gain * (noise_var + gain * spread),
            times(rise / total, p),
            (1 - spread / total) / total,
        )

    def log_evidence(self, y: Array, p: Array, var: Array) -> Array:
        y, p, var, noise_var = measurement(y, p, var, self.given("noise_var"))
        y, total = y.real, var + noise_var
        phase, strength, size = self._phase(y, p, total)
        if jnp.iscomplexobj(p):
            return jnp.log(strength) - (y - size) ** 2 / total + phase.log_scaled
        return phase.log_scaled - ((y - size) ** 2 / total + jnp.log(math.pi / 2 * total)) / 2

    def sample(self, key: Array, z: Array) -> Array:
        return jnp.abs(with_noise(key, z, self.given("noise_var")))

    def out_of_range(self, y: Array) -> Array:
        return (y.real < 0) | (jnp.abs(y.imag) > 0)

    def stand_in(self, y: Array) -> Array:
        # With alternating signs, because a solver would take a constant for the mean of A.
        return times(1 - 2 * (jnp.arange(y.size).reshape(y.shape) % 2), y)
