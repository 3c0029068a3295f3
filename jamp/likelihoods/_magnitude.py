"""Measurements that have lost their phase."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, resolution, safe_sqrt, times, total
from jamp._numerics.phases import Alignment, alignment
from jamp._numerics.types import LikeY, LikeZ, MaskOfZ, RealLikeZ, VarOfZ
from jamp._parameters import NON_NEGATIVE, Parameter, Values, parameter
from jamp.denoisers import Posterior
from jamp.likelihoods._base import NoisyInput, measurement, with_noise

_MAX_NOISE_SHARE = 0.2
_MAX_GROWTH = 1.15


class Magnitude(NoisyInput):
    """y = |z + N(0, noise_var)|, for real or complex z: phase retrieval.

    Schniter and Rangan, Compressive phase retrieval via generalized approximate message passing,
    2015.

    >>> round(float(Magnitude(0.0).posterior(2.0, -1.0, 0.1).mean), 3)
    -2.0
    """

    y_has_units: ClassVar[bool] = True
    expects: ClassVar[str] = "magnitudes, which are real and at least 0"

    noise_var: Parameter = parameter(NON_NEGATIVE, units=2)

    def __init__(self, noise_var: Any = None) -> None:
        self._declare(noise_var=noise_var)

    @property
    def loses_phase(self) -> bool:
        return True

    @staticmethod
    def _phase(y: Array, p: Array, blur: Array) -> tuple[Alignment, Array, Array]:
        """What y says of the phase of z + noise, how strongly per unit of |p|, and |p|."""
        size, strength = safe_sqrt(abs2(p)), (1 + jnp.iscomplexobj(p)) * y / blur
        return alignment(strength * size, jnp.iscomplexobj(p)), strength, size

    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        y, p, var, noise_var = measurement(y, p, var, self.given("noise_var"))
        y, blur = y.real, var + noise_var
        phase, strength, size = self._phase(y, p, blur)
        sure = phase.doubt < 0.5
        # The mean of z + noise is p times `stretch`; near the circle, 1 must not cancel from it.
        stretch = y * strength * phase.per_strength
        rise = jnp.where(sure, (y - size - y * phase.doubt) / jnp.where(sure, size, 1), stretch - 1)
        spread, gain = y * y * phase.doubt * (2 - phase.doubt), var / blur
        mean = jnp.where(gain < 0.5, 1 + gain * rise, stretch - noise_var / blur * rise)
        return Posterior(
            times(mean, p),
            gain * (noise_var + gain * spread),
            times(rise / blur, p),
            (1 - spread / blur) / blur,
        )

    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        y, p, var, noise_var = measurement(y, p, var, self.given("noise_var"))
        y, blur = y.real, var + noise_var
        phase, strength, size = self._phase(y, p, blur)
        if jnp.iscomplexobj(p):
            return jnp.log(strength) - (y - size) ** 2 / blur + phase.log_scaled
        return phase.log_scaled - ((y - size) ** 2 / blur + jnp.log(math.pi / 2 * blur)) / 2

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        return jnp.abs(with_noise(key, z, self.given("noise_var")))

    def em_update(
        self,
        y: LikeY,
        p: LikeZ,
        var: RealLikeZ,
        observed: MaskOfZ | RealLikeZ,
        names: Collection[str],
    ) -> Values:
        # Until x is found, y looks just like the size of pure noise, and EM may settle on that.
        old = self.value("noise_var", p.dtype)
        new = super().em_update(y, p, var, observed, names)["noise_var"]
        counts = observed.astype(var.dtype)
        power = ratio(total(counts * abs2(y)), total(counts), 1.0)
        most = jnp.maximum(_MAX_NOISE_SHARE * power, resolution(p.dtype))
        return {"noise_var": jnp.minimum(jnp.minimum(new, _MAX_GROWTH * old), most)}

    def out_of_range(self, y: LikeY) -> MaskOfZ:
        return (y.real < 0) | (jnp.abs(y.imag) > 0)
