"""What every prior provides."""

import abc
import math
from collections.abc import Collection
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, sum_to, times
from jamp._numerics.types import LikeX, RealLikeX, Scalar, VarOfX
from jamp._parameters import Parametric, Values
from jamp._parameters.ascent import ascend
from jamp.denoisers import Denoiser, Posterior

_PSEUDO_COUNT = 1e-3  # keeps a rate off 0, from where EM could not come back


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
        return self.neutral_values(power, rate)

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        """New values of the parameters `names` that raise the evidence of r. By default they
        come from the derivatives of `log_evidence`."""
        return ascend(self, names, lambda prior, _: prior.log_evidence(r, var))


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
