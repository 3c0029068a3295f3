"""A score model as a denoiser."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import times
from jamp._numerics.convert import as_pytree_function
from jamp._numerics.types import LikeX, VarOfX
from jamp.denoisers._base import Adapter, Posterior, checked_estimate, observation


class _Gradient(eqx.Module):
    log_density: Callable[[Array, Array], Array]

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        slope = jax.grad(lambda r: jnp.sum(self.log_density(r, var)))(r)
        return slope.conj() / 2 if jnp.iscomplexobj(r) else slope


class Score(Adapter):
    """x = r + var fn(r, var), where fn is the gradient of the log density of the noisy r.

    For complex r that is the derivative by conj(r). `fn` may be a network, which `learn.fit` then
    trains. With `channels` it gets all columns of y at once. `d.score` goes the other way.
    Efron, Tweedie's formula and selection bias, 2011.

    >>> float(Score(lambda r, var: -r / (3 + var))(jnp.array(4.0), 1.0))
    3.0
    """

    fn: Callable[[Array, Array], Array]

    def __init__(self, fn: Callable[[Array, Array], Array], *, channels: bool = False) -> None:
        if isinstance(fn, type) or not callable(fn):
            raise TypeError(f"Score takes a function (r, var) -> score, not {fn!r}")
        self.fn, self.channels = as_pytree_function(fn), bool(channels)

    @classmethod
    def of_log_density(
        cls, fn: Callable[[Array, Array], Array], *, channels: bool = False
    ) -> "Score":
        """From `fn(r, var)` = log p(r), up to a constant; for all of r, or entry by entry."""
        return cls(_Gradient(as_pytree_function(fn)), channels=channels)

    def score(self, r: LikeX, var: VarOfX) -> LikeX:
        r, level = observation(r, var)
        return checked_estimate(self.fn(r, jnp.asarray(var, level.dtype)), r)

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        seen, level = observation(r, var)
        return seen + times(level, self.score(r, var))

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        return super().posterior(r, var, key=key)._replace(score=self.score(r, var))
