"""Priors with exponential tails."""

import math
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, ratio, safe_sqrt, sum_to, times
from jamp._numerics.bells import bell_rule
from jamp._numerics.convert import as_shape
from jamp._numerics.tails import LOG_ROOT_2PI, above, log_normal
from jamp._numerics.types import LikeX, RealLikeX, Scalar, VarOfX
from jamp._parameters import FRACTION, POSITIVE, Parameter, Values, numbers_in, parameter
from jamp.denoisers import Posterior
from jamp.denoisers._base import compiled, observation
from jamp.priors._base import Prior, either, fitted_rate, real_only


def one_sided(r: Array, var: Array, scale: Array) -> tuple[Posterior, Array, Array]:
    """Under exp(-x / scale) / scale on x >= 0: the posterior, the log evidence, and the log of
    the evidence over that of x = 0."""
    deviation = jnp.sqrt(var)
    a = deviation / scale - r / deviation
    t = above(a)
    mean = deviation * t.excess
    score = jnp.where(a > 0, (mean - r) / var, t.mean / deviation - 1 / scale)
    exponent = jnp.where(a > 0, -r * r / (2 * var), (var / (2 * scale) - r) / scale)
    odds = t.log_scaled + jnp.minimum(a, 0) ** 2 / 2 + jnp.log(deviation / scale) + LOG_ROOT_2PI
    posterior = Posterior(mean, var * t.var, score, t.shrinkage / var)
    return posterior, t.log_scaled + exponent - jnp.log(scale), odds


def _two_sided(r: Array, var: Array, scale: Array) -> tuple[Posterior, Array, Array]:
    """Under a real Laplace law: the posterior, the log evidence, and E|x| / scale - 1."""
    sides, evidences, odds = jax.vmap(one_sided, (0, None, None))(jnp.stack([r, -r]), var, scale)
    up, down = jax.nn.sigmoid(odds[0] - odds[1]), jax.nn.sigmoid(odds[1] - odds[0])
    mean, span = up * sides.mean[0] - down * sides.mean[1], sides.mean[0] + sides.mean[1]
    posterior = Posterior(
        mean,
        up * sides.var[0] + down * sides.var[1] + up * down * span * span,
        jnp.where(var < scale**2, (down - up) / scale, (mean - r) / var),
        2 * up * down * span / (scale * var),
    )
    size = up * sides.mean[0] + down * sides.mean[1]
    return posterior, jnp.logaddexp(*evidences) - math.log(2), size / scale - 1


def _circular(r: Array, var: Array, scale: Array) -> tuple[Posterior, Array, Array]:
    """The same for complex x, which is N(0, tau) with tau ~ Gamma(3/2, 4 scale^2)."""
    power, unit = abs2(r), 4 * scale**2
    peak = jax.lax.stop_gradient(jnp.maximum(jnp.sqrt(power * unit) - var, 0) + unit)

    def log_bell(t: Array) -> Array:  # tau = peak exp(t)
        change = peak * jnp.expm1(t)
        total = peak * jnp.exp(t) + var
        fit = change * (power / total / (peak + var) - 1 / unit)
        return 1.5 * t + fit - jnp.log(total / (peak + var))

    t, weights, log_mass = bell_rule(log_bell, jnp.full_like(var, 60), jnp.full_like(var, -2))
    tau = peak[None] * jnp.exp(t)
    precision = 1 / (tau + var[None])

    def average(values: Array) -> Array:
        return jnp.sum(weights * values, axis=0)

    gain, slope = average(tau * precision), average(precision)
    score_spread = average((safe_sqrt(power)[None] * (precision - slope[None])) ** 2)
    posterior = Posterior(
        times(gain, r), var * (gain + var * score_spread), -times(slope, r), slope - score_spread
    )
    at_peak = 1.5 * jnp.log(peak / unit) - peak / unit - math.lgamma(1.5)
    at_peak -= power / (peak + var) + jnp.log(math.pi * (peak + var))
    return posterior, at_peak + log_mass, average(tau) / unit - 1.5


def _fitted_scale(scale: Array, surplus: Array, var: Array, weights: Array) -> Array:
    """EM's step, divided by the share of the information on `scale` that the noise has left."""
    visible = jnp.maximum(2 * scale**2 / (2 * scale**2 + var), 1e-4)
    step = ratio(*(sum_to(weights * v, scale.shape) for v in (surplus, visible)))
    return scale * jnp.maximum(1 + step, 0.7)


class Laplace(Prior):
    """x ~ exp(-|x| / scale), normalised; circular if x is complex. Its posterior mean is the
    Bayesian lasso.

    Park and Casella, The Bayesian lasso, 2008.

    >>> round(float(Laplace(scale=1.0)(5.0, 0.25)), 3)
    4.75
    """

    scale: Parameter = parameter(POSITIVE, units=1)

    def __init__(self, scale: Any = None) -> None:
        self._declare(scale=scale)

    @compiled
    def _infer(self, r: Array, var: Array) -> tuple[Posterior, Array, Array]:
        r, var, scale = observation(r, var, self.given("scale"))
        return (_circular if jnp.iscomplexobj(r) else _two_sided)(r, var, scale)

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        return self._infer(r, var)[0]

    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return self._infer(r, var)[1]

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        dtype, shape = jax.dtypes.canonicalize_dtype(dtype or float), as_shape(shape, "shape")
        scale = jnp.broadcast_to(self.value("scale", dtype), shape)
        if dtype.kind != "c":
            return scale * jax.random.laplace(key, shape, dtype)
        tau_key, noise_key = jax.random.split(key)
        tau = 4 * jax.random.gamma(tau_key, 1.5, shape, scale.dtype)
        return times(scale * jnp.sqrt(tau), jax.random.normal(noise_key, shape, dtype))

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array]:
        factor = 6 if jnp.issubdtype(dtype, jnp.complexfloating) else 2
        return jnp.zeros((), dtype), factor * self.value("scale", dtype) ** 2

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        return {"scale": jnp.sqrt(power / 2)}

    def em_update(
        self, r: LikeX, var: RealLikeX, names: Collection[str], counted: Array | None = None
    ) -> Values:
        scale, weights = (
            self.value("scale", r.dtype),
            jnp.ones_like(var) if counted is None else counted,
        )
        return {"scale": _fitted_scale(scale, self._infer(r, var)[2], var, weights)}


class BernoulliExponential(Prior):
    """x ~ (1 - rate) delta(x) + rate exp(-x / scale) / scale, for x >= 0: sparse and non-negative.

    Vila and Schniter, An empirical-Bayes approach to recovering linearly constrained non-negative
    sparse signals, 2014.

    >>> bool(0 < BernoulliExponential(rate=0.1, scale=1.0)(-1.0, 0.1) < 1e-3)
    True
    """

    rate: Parameter = parameter(FRACTION)
    scale: Parameter = parameter(POSITIVE, units=1)

    def __init__(self, rate: Any = None, scale: Any = None) -> None:
        self._declare(rate=rate, scale=scale)

    def _infer(self, r: Array, var: Array) -> tuple[Posterior, Array, Array]:
        """The slab's posterior, its log odds, and the log evidence."""
        r, var, rate, scale = observation(r, var, self.given("rate"), self.given("scale"))
        real_only(self, r.dtype)
        slab, evidence, odds = one_sided(r, var, scale)
        log_rest = jnp.where(rate < 1, jnp.log1p(-jnp.where(rate < 1, rate, 0)), -1e30)
        spike = log_rest + log_normal(r, var)
        return slab, odds + jnp.log(rate) - log_rest, jnp.logaddexp(spike, jnp.log(rate) + evidence)

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        slab, odds, _ = self._infer(r, var)
        r, var, _ = observation(r, var, odds)
        return either(odds, slab, Posterior(0 * r, 0 * var, -r / var, 1 / var))

    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return self._infer(r, var)[2]

    def inclusion(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return jax.nn.sigmoid(self._infer(r, var)[1])

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        dtype, shape = real_only(self, dtype or float), as_shape(shape, "shape")
        rate, scale = (jnp.broadcast_to(self.value(n, dtype), shape) for n in ("rate", "scale"))
        choice_key, size_key = jax.random.split(key)
        sizes = scale * jax.random.exponential(size_key, shape, dtype)
        return jnp.where(jax.random.bernoulli(choice_key, rate), sizes, 0)

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array]:
        rate, scale = jnp.broadcast_arrays(self.value("rate", dtype), self.value("scale", dtype))
        return rate * scale, rate * (2 - rate) * scale**2

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        if (given := numbers_in(self.rate)) is not None:
            rate = jnp.mean(given)
        return {"rate": rate, "scale": jnp.sqrt(power / (2 * rate))}

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        rate, scale = self.value("rate", r.dtype), self.value("scale", r.dtype)
        slab, odds, _ = self._infer(r, var)
        active = jax.nn.sigmoid(odds)
        new = {
            "rate": fitted_rate(active, rate.shape),
            "scale": _fitted_scale(scale, slab.mean / scale - 1, var, active),
        }
        return {name: new[name] for name in names}
