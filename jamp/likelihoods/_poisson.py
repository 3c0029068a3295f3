"""Counts."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, xlogy
from jax.typing import DTypeLike

from jamp._numerics.batching import where
from jamp._numerics.bells import Expansion, Tilted, tilt
from jamp._numerics.tails import half_line
from jamp._numerics.types import LikeY, LikeZ, MaskOfZ, Numbers, RealLikeZ, VarOfZ
from jamp.denoisers import Posterior
from jamp.denoisers._base import compiled, observation
from jamp.likelihoods._additive import Laplace
from jamp.likelihoods._base import Likelihood, measurement
from jamp.priors._base import either
from jamp.priors._exponentials import one_sided

_MAX_EXPONENT = 60.0


def _exp(z: Array) -> Array:
    return jnp.exp(jnp.minimum(z, _MAX_EXPONENT))


def _log_probability(y: Array, log_ratio: Array, rate: Array) -> Array:
    """Given log(rate / y). Stirling's series keeps terms of order y log y from cancelling."""
    large, small = jnp.maximum(y, 20), jnp.minimum(y, 20)
    series = (
        jnp.log(2 * math.pi * large) / 2
        + (1 / 12 - (1 / 360 - 1 / 1260 / large**2) / large**2) / large
    )
    remainder = jnp.where(
        y >= 20, series, gammaln(small + 1) - xlogy(small, jnp.maximum(small, 1)) + small
    )
    return jnp.where(
        y > 0, y * (log_ratio - jnp.expm1(jnp.minimum(log_ratio, _MAX_EXPONENT))) - remainder, -rate
    )


def _identity_link(y: Array, p: Array, var: Array) -> Expansion:
    """For y >= 1."""
    shifted = p - var
    root = jnp.hypot(shifted, 2 * jnp.sqrt(y * var))
    mode = jnp.where(shifted > 0, (shifted + root) / 2, 2 * y * var / (root + jnp.abs(shifted)))
    mode = jax.lax.stop_gradient(mode)

    def bend(t: Array) -> Array:
        u = jnp.where(t > -mode, t / mode, 0)
        return jnp.where(t > -mode, y * (jnp.log1p(jnp.maximum(u, -1 + 1e-7)) - u), -jnp.inf)

    def turn(t: Array) -> Array:
        return -y / mode * t / jnp.maximum(mode + t, 1e-7 * mode)

    return Expansion(
        mode, _log_probability(y, jnp.log(mode / y), mode), y / mode - 1, bend, turn, mode
    )


def _log_link(y: Array, p: Array, var: Array) -> Expansion:
    def newton(z: Array, _: None) -> tuple[Array, None]:
        return z - (z - p - var * (y - _exp(z))) / (1 + var * _exp(z)), None

    # Either start is above the mode, from where Newton's method cannot overshoot.
    level = p + var * y + jnp.log(var)
    start = jnp.where(level > 1, jnp.log(jnp.maximum(level, 1) / var), p + var * y)
    mode = jax.lax.stop_gradient(jax.lax.scan(newton, start, length=7)[0])
    rate = _exp(mode)

    def rise(t: Array) -> Array:
        return jnp.where(t < 1, rate * jnp.expm1(jnp.minimum(t, 1)), _exp(mode + t) - rate)

    value = _log_probability(y, mode - jnp.log(jnp.maximum(y, 1)), rate)
    return Expansion(
        mode,
        value,
        y - rate,
        lambda t: rate * t - rise(t),
        lambda t: -rise(t),
        jnp.full_like(p, -4),
    )


def _at_the_mode(f: Expansion, p: Array, var: Array) -> Tilted:
    """The Laplace approximation. One Newton step gives the held mode its derivative."""
    zero = jnp.zeros_like(p)
    sharpness = -jax.jvp(f.turn, (zero,), (zero + 1,))[1]
    kept = 1 / (1 + var * sharpness)
    step = kept * (var * f.slope - (f.anchor - p))
    sharpness = -jax.jvp(f.turn, (step,), (zero + 1,))[1]
    kept, offset = 1 / (1 + var * sharpness), f.anchor - p + step
    log_evidence = f.value + f.slope * step - offset * offset / (2 * var) + jnp.log(kept) / 2
    return Tilted(
        log_evidence, f.anchor + step, var * kept, f.slope + f.turn(step), sharpness * kept
    )


class Poisson(Likelihood):
    """y ~ Poisson(z) for z >= 0, or Poisson(exp(z)) with `link="log"`.

    The posterior is exact, by quadrature. `approximate=True` takes the Laplace approximation,
    which needs no quadrature, and is far off for a count of 0.

    >>> round(float(Poisson().posterior(3, 0.0, 1e6).mean), 2)
    4.0
    """

    expects: ClassVar[str] = "counts, which are whole numbers from 0"

    link: str = eqx.field(default="identity", static=True)
    approximate: bool = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if self.link not in ("identity", "log"):
            raise ValueError(f'Poisson\'s link must be "identity" or "log", not {self.link!r}')

    @compiled
    def _infer(self, y: Array, p: Array, var: Array) -> Tilted:
        y, p, var = measurement(y, p, var)
        self.check(y, p.dtype)
        integrate = _at_the_mode if self.approximate else tilt
        if self.link == "log":
            return integrate(_log_link(y, p, var), p, var)
        some = integrate(_identity_link(jnp.maximum(y, 1), p, var), p, var)
        wall, evidence, _ = one_sided(p, var, jnp.ones_like(p))  # a count of 0 leaves exp(-z)
        none = Tilted(evidence, *wall)
        if self.approximate:
            score = jnp.where(p > var, -1, -p / var)
            none = Tilted(none.log_evidence, jnp.maximum(p - var, 0), var, score, 0 * var)
        return where(y > 0, some, none)

    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        return Posterior(*self._infer(y, p, var)[1:])

    def message(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        """For a count of 0, exp(-|z|) instead of a wall at z = 0.

        Where z is exactly 0, as on a dark background, the wall gives a precision without bound.
        Solvers would credit it to all of x, which then freezes with no error bars.
        """
        exact = self.posterior(y, p, var)
        if self.link == "log":
            return exact
        soft = Laplace(1.0).posterior(jnp.zeros_like(p), p, var)
        return where(y > 0, exact, soft)

    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        return self._infer(y, p, var).log_evidence

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        z, _ = observation(z, 0.0)
        return jax.random.poisson(key, jnp.exp(z) if self.link == "log" else jnp.maximum(z, 0))

    def check(self, y: Numbers, z_dtype: DTypeLike) -> None:
        if jnp.issubdtype(z_dtype, jnp.complexfloating):
            raise TypeError("Poisson needs A, x and y to be real")

    def out_of_range(self, y: LikeY) -> MaskOfZ:
        return (y < 0) | (y % 1 > 0)

    def stand_in(self, y: LikeY) -> LikeZ:
        return jnp.log(y + 0.5) if self.link == "log" else y


class RectifiedPoisson(Poisson):
    """The law that `Poisson().sample` draws from, under which a negative z gives a count of 0."""

    def _infer(self, y: Array, p: Array, var: Array) -> Tilted:
        y, p, var = measurement(y, p, var)
        counted, dark = super()._infer(y, p, var), half_line(p, var, -jnp.ones_like(p))
        negative = Posterior(dark.mean, var * dark.var_kept, dark.score, dark.curvature)
        both = either(counted.log_evidence - dark.log_mass, Posterior(*counted[1:]), negative)
        none = Tilted(jnp.logaddexp(counted.log_evidence, dark.log_mass), *both)
        return where(y > 0, counted, none)

    def message(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        return self.posterior(y, p, var)
