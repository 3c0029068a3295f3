"""What every prior provides."""

import abc
import functools
import math
from collections.abc import Collection
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._engine import at_step
from jamp._numerics.arrays import Shape, abs2, sum_to, times
from jamp._numerics.types import LikeX, RealLikeX, Scalar, VarOfX
from jamp._parameters import FRACTION, Parametric, Values
from jamp._parameters.ascent import ascend
from jamp.denoisers import Denoiser, Posterior

_PSEUDO_COUNT = 1e-3  # keeps a rate off 0, from where EM could not come back
_UNITS = (0, 1, 2, -1, -2)


class Prior(Denoiser, Parametric):
    """A law for each entry of x. Every method takes r = x + N(0, var), circular if r is complex."""

    is_separable: ClassVar[bool] = True
    is_bayesian: ClassVar[bool] = True

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        return self.posterior(r, var).mean

    @abc.abstractmethod
    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        """The exact moments of x given r, entry by entry."""

    @abc.abstractmethod
    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        """The log density of r, entry by entry."""

    @abc.abstractmethod
    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        """Independent draws of x; real unless `dtype` or a parameter is complex."""

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array] | None:
        """The mean and variance of x, if they are known. Solvers start from them."""
        return None

    def inclusion(self, r: LikeX, var: VarOfX) -> RealLikeX | None:
        """The probability that each entry is not zero, if the prior is sparse."""
        return None

    def check(self, dtype: DTypeLike) -> None:
        """Raise if the prior cannot describe x of `dtype`."""

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        """A start for each learned parameter, for x of mean square `power` in which the
        measurements could locate a fraction `rate` of the entries."""
        values = self.neutral_values(power, rate)
        is_searched = self.is_separable and not self.has_units
        return _in_likeliest_units(self, values, power) if is_searched else values

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        """New values of the parameters `names` that raise the evidence of r. By default they
        come from the derivatives of `log_evidence`."""
        return ascend(self, names, lambda prior, _: prior.log_evidence(r, var))


def _in_likeliest_units(prior: Prior, values: Values, power: Scalar) -> Values:
    """Parameters that do not declare their units get those under which a Gaussian x of mean square
    `power` is likeliest. From a start of 1, EM would take a far larger x for noise."""
    power = jax.lax.stop_gradient(jnp.mean(power))
    sizes = jnp.sqrt(power) ** jnp.asarray(_UNITS, power.dtype)
    rs = jnp.sqrt(power) * jnp.linspace(-1.7, 1.7, 8, dtype=power.dtype)
    free = [
        k for k, v in prior.learned.items() if v is None and prior.spec(k).domain is not FRACTION
    ]
    values = {k: jnp.mean(v) for k, v in values.items()}

    def log_evidence(name: str, size: Scalar) -> Scalar:
        starts = {k: values[k] if v is None else v for k, v in prior.learned.items()}
        model = at_step(prior.with_values(starts | {name: size}), 0)
        return jnp.sum(jax.vmap(lambda r: model.log_evidence(r[None], power / 100))(rs))

    for name in 2 * free:  # twice, as the best for one depends on the others
        scores = jax.vmap(functools.partial(log_evidence, name))(sizes)
        values[name] = sizes[jnp.nanargmax(scores)]
    return values


def fitted_rate(probability: Array, shape: Shape) -> Array:
    """The mean of `probability` over the entries that share each value of a parameter."""
    entries = probability.size / math.prod(shape)
    return (sum_to(probability, shape) + _PSEUDO_COUNT) / (entries + 2 * _PSEUDO_COUNT)


def drawn_dtype(prior: Prior, asked: DTypeLike | None) -> np.dtype:
    is_complex = any(map(jnp.iscomplexobj, jax.tree.leaves(prior)))
    return jax.dtypes.canonicalize_dtype(asked or (complex if is_complex else float))


def real_only(prior: Prior, dtype: DTypeLike) -> np.dtype:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"{type(prior).__name__} is a law for real x: pass dtype=float")
    return jax.dtypes.canonicalize_dtype(dtype)


def either(log_odds: Array, first: Posterior, second: Posterior) -> Posterior:
    """The posterior that is `first` at these odds, and otherwise `second`."""
    a, b = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
    mean, var, score, curvature = (
        times(a, u) + times(b, v) for u, v in zip(first, second, strict=True)
    )
    # The root goes inside the square, which can overflow where a probability is 0.
    deviation = jnp.exp(-(jax.nn.softplus(log_odds) + jax.nn.softplus(-log_odds)) / 2)
    var += abs2(times(deviation, first.mean - second.mean))
    return Posterior(
        mean, var, score, curvature - abs2(times(deviation, first.score - second.score))
    )
