"""Noise that is added to z."""

import abc
import math
from collections.abc import Collection
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import priors
from jamp._numerics.arrays import abs2, times
from jamp._numerics.convert import replaced
from jamp._numerics.types import Flag, LikeY, LikeZ, MaskOfZ, RealLikeZ, Scalar, VarOfZ
from jamp._parameters import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    SHARES,
    Parameter,
    Values,
    numbers_in,
    parameter,
)
from jamp.denoisers import Posterior
from jamp.denoisers._base import observation
from jamp.likelihoods._base import START_SNR, Likelihood, NoisyInput, measurement, with_noise


class Gaussian(NoisyInput):
    """y = z + N(0, noise_var); circular, with E|noise|^2 = noise_var, if z is complex.

    >>> float(Gaussian(1.0).posterior(2.0, 0.0, 3.0).mean)
    1.5
    """

    y_has_units: ClassVar[bool] = True

    noise_var: Parameter = parameter(NON_NEGATIVE, units=2)

    def __init__(self, noise_var: Any = None) -> None:
        self._declare(noise_var=noise_var)

    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        y, p, var, noise_var = measurement(y, p, var, self.given("noise_var"))
        misfit, precision = y - p, 1 / (var + noise_var)
        gain = var * precision
        mean = jnp.where(
            gain < 0.5, p + times(gain, misfit), y - times(noise_var * precision, misfit)
        )
        return Posterior(mean, gain * noise_var, times(precision, misfit), precision)

    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        y, p, var, noise_var = measurement(y, p, var, self.given("noise_var"))
        half, total = 1.0 if jnp.iscomplexobj(p) else 0.5, var + noise_var
        return -half * (abs2(y - p) / total + jnp.log(math.pi / half * total))

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        return with_noise(key, z, self.given("noise_var"))

    def stand_in(self, y: LikeY) -> LikeZ:
        return y


class Additive(Likelihood):
    """y = z + noise from a prior, which sees y - p as its r."""

    y_has_units: ClassVar[bool] = True

    @abc.abstractmethod
    def noise(self) -> priors.Laplace | priors.GaussianMixture: ...

    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        y, p, var = measurement(y, p, var)
        noise = self.noise().posterior(y - p, var)
        mean = jnp.where(noise.var > var / 2, p - times(var, noise.score), y - noise.mean)
        return Posterior(mean, noise.var, -noise.score, noise.curvature)

    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        y, p, var = measurement(y, p, var)
        return self.noise().log_evidence(y - p, var)

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        z, _ = observation(z, 0.0)
        return z + self.noise().sample(key, z.shape, z.dtype)

    def em_update(
        self,
        y: LikeY,
        p: LikeZ,
        var: RealLikeZ,
        observed: MaskOfZ | RealLikeZ,
        names: Collection[str],
    ) -> Values:
        return self.noise().em_update(y - p, var, names, observed.astype(var.dtype))


_LAPLACE = priors.Laplace()


class Laplace(Additive):
    """y = z + noise of density exp(-|noise| / scale), normalised; circular if z is complex.

    >>> round(float(Laplace(1.0).posterior(100.0, 0.0, 0.25).mean), 3)
    0.25
    """

    scale: Parameter = parameter(POSITIVE, units=1)

    def __init__(self, scale: Any = None) -> None:
        self._declare(scale=scale)

    def noise(self) -> priors.Laplace:
        return replaced(_LAPLACE, scale=self.scale)

    def em_start(self, power: Scalar) -> Values:
        return {"scale": jnp.sqrt(power / START_SNR)}


_MIXTURE = priors.GaussianMixture()
_DEFAULT_COMPONENTS = 2


class GaussianMixture(Additive):
    """y = z + noise from sum_k weights[k] N(means[k], vars[k]), with k along the last axis.

    By default it has two components, for ordinary noise and for outliers.
    Vila, Schniter and Meola, Hyperspectral unmixing via turbo bilinear approximate message
    passing, 2015.

    >>> noise = GaussianMixture([0.9, 0.1], vars=[0.01, 1e4])
    >>> round(float(noise.posterior(100.0, 0.0, 1.0).mean), 3)
    0.01
    """

    weights: Parameter = parameter(SHARES, per_component=True)
    means: Parameter = parameter(FINITE, units=1, per_component=True)
    vars: Parameter = parameter(NON_NEGATIVE, units=2, per_component=True)
    components: int = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        weights: Any = None,
        means: Any = None,
        vars: Any = None,
        *,
        components: int | None = None,
    ) -> None:
        if components is None and not any(np.ndim(numbers_in(v)) for v in (weights, means, vars)):
            components = _DEFAULT_COMPONENTS
        law = priors.GaussianMixture(weights, means, vars, components=components)
        self.weights, self.means, self.vars = law.weights, law.means, law.vars
        self.components = law.components

    def noise(self) -> priors.GaussianMixture:
        return replaced(_MIXTURE, **vars(self))

    def is_valid(self) -> Flag:
        return self.noise().is_valid()

    def em_start(self, power: Scalar) -> Values:
        weights = np.geomspace(1, 0.1, self.components)
        return {
            "weights": jnp.asarray(weights / weights.sum(), power.dtype),
            "means": jnp.zeros(self.components, power.dtype),
            "vars": power
            * jnp.asarray(np.geomspace(1 / START_SNR, 10, self.components), power.dtype),
        }
