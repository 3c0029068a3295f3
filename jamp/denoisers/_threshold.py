"""The proximal map of the l1 norm."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._parameters import NON_NEGATIVE, Learn, Parametric, parameter
from jamp.denoisers._base import Denoiser, Posterior, observation

_DEFAULT_ALPHA = 1.3


class SoftThreshold(Denoiser, Parametric):
    """x = r max(1 - cut / |r|, 0), where cut is `weight * var` or `alpha * sqrt(var)`.

    With `weight` and a given noise, a solve minimises |y - A x|^2 / (2 noise_var) + weight |x|_1,
    which is the lasso. With `alpha`, by default 1.3, the cut follows the error of the run.
    Donoho, Maleki and Montanari, Message-passing algorithms for compressed sensing, 2009.

    >>> SoftThreshold(weight=2.0)(jnp.array([-3.0, 0.5]), 0.5).tolist()
    [-2.0, 0.0]
    """

    is_separable: ClassVar[bool] = True

    weight: Any = parameter(NON_NEGATIVE, units=-1)
    alpha: Any = parameter(NON_NEGATIVE)
    has_weight: bool = eqx.field(static=True, kw_only=True)

    def __init__(self, *, weight: Any = None, alpha: Any = None) -> None:
        if weight is not None and alpha is not None:
            raise ValueError("SoftThreshold takes either weight or alpha, not both")
        if isinstance(weight, Learn) or isinstance(alpha, Learn):
            raise TypeError("SoftThreshold cannot learn its cut: use priors.Laplace(), or jax.grad")
        self.has_weight = weight is not None
        if self.has_weight:
            self._declare(weight=weight, alpha=0.0)
        else:
            self._declare(weight=0.0, alpha=_DEFAULT_ALPHA if alpha is None else alpha)

    @property
    def is_proximal(self) -> bool:
        return self.has_weight

    def cut(self, var: Array) -> Array:
        """The size under which r gives 0."""
        var, _, weight, alpha = observation(var, 0.0, self.given("weight"), self.given("alpha"))
        return weight * var + alpha * safe_sqrt(var)

    def __call__(self, r: Array, var: Array) -> Array:
        return self.posterior(r, var).mean

    def posterior(self, r: Array, var: Array, *, key: jax.Array | None = None) -> Posterior:
        r, var, cut = observation(r, var, self.cut(observation(r, var)[1]))
        size = safe_sqrt(abs2(r))
        taken = jnp.where(size > cut, ratio(cut, size), 1)
        # A complex number keeps its size but for the cut, and has its angle damped.
        flat = jnp.where(size > cut, taken * (jnp.iscomplexobj(r) / 2), 1)
        mean = times(ratio(jnp.maximum(size - cut, 0), size), r)
        return Posterior(mean, var * (1 - flat), -times(ratio(taken, var), r), ratio(flat, var))
