"""A prior that knows only bounds."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, sum_to
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_shape
from jamp._numerics.tails import Cell, cell, log_normal
from jamp._numerics.types import Flag, LikeX, RealLikeX, Scalar, VarOfX
from jamp._parameters import REAL, Parameter, Values, numbers_in, parameter
from jamp.denoisers import Posterior
from jamp.denoisers._base import compiled, observation
from jamp.priors._base import Prior, real_only


class Uniform(Prior):
    """x ~ 1 / (high - low) on [low, high].

    >>> round(float(Uniform(0.0, 1.0)(0.5, 4.0)), 3)
    0.5
    """

    low: Parameter = parameter(REAL, units=1)
    high: Parameter = parameter(REAL, units=1)

    def __init__(self, low: Any = None, high: Any = None) -> None:
        self._declare(low=low, high=high)
        bounds = jax.tree.leaves((self.low, self.high))
        if (
            len(bounds) == 2
            and not is_traced(bounds)
            and not np.all(np.less(*map(np.asarray, bounds)))
        ):
            raise ValueError("Uniform's low must be less than its high")

    def is_valid(self) -> Flag:
        bounds = jax.tree.leaves((self.low, self.high))
        ordered = len(bounds) < 2 or jnp.all(jnp.less(*jnp.broadcast_arrays(*bounds)))
        return super().is_valid() & ordered

    @compiled
    def _infer(self, r: Array, var: Array) -> tuple[Cell, Array, Array]:
        r, var, low, high = observation(r, var, self.given("low"), self.given("high"))
        real_only(self, r.dtype)
        high = jnp.where(high > low, high, low + 1)  # an invalid lane must stay finite
        return cell(r, var, low, high), var, high - low

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        inside, var, _ = self._infer(r, var)
        return Posterior(inside.mean, var * inside.var_kept, inside.score, inside.curvature)

    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        inside, _, width = self._infer(r, var)
        return inside.log_mass - jnp.log(width)

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        dtype, shape = real_only(self, dtype or float), as_shape(shape, "shape")
        bounds = (jnp.broadcast_to(self.value(name, dtype), shape) for name in ("low", "high"))
        return jax.random.uniform(key, shape, dtype, *bounds)

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array]:
        low, high = jnp.broadcast_arrays(self.value("low", dtype), self.value("high", dtype))
        return (low + high) / 2, (high - low) ** 2 / 12

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        reach = jnp.sqrt(3 * power)
        low, high = numbers_in(self.low), numbers_in(self.high)
        return {
            "low": -reach if high is None else jnp.minimum(-reach, jnp.min(high) - reach),
            "high": reach if low is None else jnp.maximum(reach, jnp.max(low) + reach),
        }

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        # EM itself never moves a bound outwards. At the most likely one, the posteriors' mean
        # density on it is the prior's; this is a Newton step on the logarithm of their ratio.
        inside, var, width = self._infer(r, var)
        new = {}
        for name in names:
            bound, side = self.value(name, r.dtype), 1 if name == "high" else -1
            gap = side * (jnp.broadcast_to(bound, r.shape) - r)
            logs = log_normal(gap, var) - inside.log_mass
            logs = jnp.where(gap < -30 * jnp.sqrt(var), jnp.log(jnp.abs(gap) / var + 1e-30), logs)
            top = jax.lax.stop_gradient(jnp.max(logs))
            shares = jnp.exp(logs - top) + 1e-20
            mass, prior = sum_to(shares, bound.shape), sum_to(1 / width, bound.shape)
            fall = jnp.maximum(
                gap / var + jnp.exp(logs), 1 / (jnp.abs(gap) + jnp.sqrt(var) + width)
            )
            step = (jnp.log(mass / prior) + top) * mass / sum_to(shares * fall, bound.shape)
            limit = r.size / bound.size / prior
            new[name] = bound + side * jnp.clip(step, -limit / 4, limit)
        return new
