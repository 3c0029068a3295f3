"""Proximal maps of norms, and that of the l1 norm."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._numerics.types import LikeX, VarOfX
from jamp._parameters import NON_NEGATIVE, Learn, Parameter, Parametric, parameter
from jamp.denoisers._base import Denoiser, Posterior, observation

_DEFAULT_ALPHA = 1.3


class Penalty(Denoiser, Parametric):
    """The proximal map of `cut` times a norm: cut is `weight * var` or `alpha * sqrt(var)`."""

    weight: Parameter = parameter(NON_NEGATIVE, units=-1)
    alpha: Parameter = parameter(NON_NEGATIVE)
    has_weight: bool = eqx.field(static=True, kw_only=True)

    def _set_cut(self, weight: Any, alpha: Any, default_alpha: float) -> None:
        name = type(self).__name__
        if weight is not None and alpha is not None:
            raise ValueError(f"{name} takes either weight or alpha, not both")
        if isinstance(weight, Learn) or isinstance(alpha, Learn):
            raise TypeError(f"{name} cannot learn its cut: use priors.Laplace(), or jax.grad")
        self.has_weight = weight is not None
        if self.has_weight:
            self._declare(weight=weight, alpha=0.0)
        else:
            self._declare(weight=0.0, alpha=default_alpha if alpha is None else alpha)

    @property
    def is_proximal(self) -> bool:
        return self.has_weight

    def cut(self, var: Array) -> Array:
        var, _, weight, alpha = observation(var, 0.0, self.given("weight"), self.given("alpha"))
        return weight * var + alpha * safe_sqrt(var)


def soft(r: Array, cut: Array) -> Array:
    size = safe_sqrt(abs2(r))
    return times(ratio(jnp.maximum(size - cut, 0), size), r)


class SoftThreshold(Penalty):
    """x = r max(1 - cut / |r|, 0), where cut is `weight * var` or `alpha * sqrt(var)`.

    With `weight` and a given noise, a solve minimises |y - A x|^2 / (2 noise_var) + weight |x|_1,
    which is the lasso. With `alpha`, by default 1.3, the cut follows the error of the run.
    Donoho, Maleki and Montanari, Message-passing algorithms for compressed sensing, 2009.

    >>> SoftThreshold(weight=2.0)(jnp.array([-3.0, 0.5]), 0.5).tolist()
    [-2.0, 0.0]
    """

    is_separable: ClassVar[bool] = True

    def __init__(self, *, weight: Any = None, alpha: Any = None) -> None:
        self._set_cut(weight, alpha, _DEFAULT_ALPHA)

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        return self.posterior(r, var).mean

    def posterior(self, r: LikeX, var: VarOfX, *, key: jax.Array | None = None) -> Posterior:
        r, var, cut = observation(r, var, self.cut(observation(r, var)[1]))
        size = safe_sqrt(abs2(r))
        taken = jnp.where(size > cut, ratio(cut, size), 1)
        # A complex number keeps its size but for the cut, and has its angle damped.
        flat = jnp.where(size > cut, taken * (jnp.iscomplexobj(r) / 2), 1)
        mean = soft(r, cut)
        return Posterior(mean, var * (1 - flat), -times(ratio(taken, var), r), ratio(flat, var))
