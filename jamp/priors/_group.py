"""A prior under which several signals share their support."""

import math
from collections.abc import Collection
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jamp._numerics.arrays import (
    Shape,
    abs2,
    along_first_axis,
    fold,
    ratio,
    safe_sqrt,
    sum_to,
    times,
    total,
)
from jamp._numerics.convert import as_shape
from jamp._numerics.types import LikeX, RealLikeX, Scalar, VarOfX
from jamp._parameters import FRACTION, Parameter, Values, parameter
from jamp._parameters.declaration import Spec
from jamp.priors._base import drawn_dtype, fitted_rate
from jamp.priors._gaussians import BernoulliGaussian
from jamp.priors._mixture import Components, Responsibilities, kept_positive

# The powers that a row may have, over `var`; and how the rows that differ from it share them.
_POWERS = 5.0 ** np.arange(-4, 3)
_SHARES = np.array([0.2, 0.2, 0.2, 0.2, 0, 0.15, 0.05])
_FIRST_SPREAD = 0.3


def _over_group(values: Array, ndim: int) -> Array:
    """The sum over each group, for each of its entries. In a vector, each entry is a group."""
    return (
        jnp.broadcast_to(jnp.sum(values, -1, keepdims=True), values.shape) if ndim > 1 else values
    )


class GroupSparse(BernoulliGaussian):
    """Each row of x is 0, or with probability `rate` has independent N(mean, var) entries.

    The groups lie along the last axis, so the columns of y are solved together and share a
    support. `log_evidence` gives each entry an equal share of its group's. If `var` is left out,
    a learned share `spread` of the rows has a power of its own, from 28 dB under `var` to 14 over.
    Ziniel and Schniter, Efficient high-dimensional inference in the multiple measurement vector
    problem, 2013.

    >>> GroupSparse(0.1, var=1.0).inclusion(jnp.array([[0.0, 2.0]]), 0.01).tolist()
    [[1.0, 1.0]]
    """

    couples_columns: ClassVar[bool] = True

    spread: Parameter = parameter(FRACTION)
    has_row_powers: bool = eqx.field(static=True, kw_only=True)

    def __init__(self, rate: Any = None, mean: Any = None, var: Any = None) -> None:
        self.spread, self.has_row_powers = None, var is None
        super().__init__(rate, mean, var)

    def specs(self) -> dict[str, Spec]:
        return {k: v for k, v in super().specs().items() if k != "spread" or self.has_row_powers}

    def _level_shares(self, dtype: DTypeLike) -> Array:
        spread = jnp.mean(self.value("spread", dtype))
        return jnp.where(_POWERS == 1, 1 - spread, spread * jnp.asarray(_SHARES, spread.dtype))

    def parts(self, dtype: DTypeLike) -> Components:
        parts = super().parts(dtype)
        if not self.has_row_powers:
            return parts

        def by_level(values: Array, factors: ArrayLike) -> Array:
            slabs = times(along_first_axis(factors, values[1]), values[1:])
            return jnp.concatenate([values[:1], slabs])

        weights = by_level(parts.weights, self._level_shares(dtype))
        return Components(weights, by_level(parts.means, _POWERS**0), by_level(parts.vars, _POWERS))

    def inclusion(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return jnp.minimum(fold(jnp.add, self.shares(r, var).probability[1:]), 1)

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        return super().em_start(power, rate) | {"spread": jnp.full_like(rate, _FIRST_SPREAD)}

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        if not self.has_row_powers:
            return super().em_update(r, var, names)
        probability, offset, precision = self.shares(r, var).of(slice(1, None))
        rate, mean, usual = (self.value(name, r.dtype) for name in ("rate", "mean", "var"))

        def summed(values: Array, like: Array) -> Array:
            return sum_to(fold(jnp.add, times(probability, values)), like.shape)

        # Fisher scoring, as for any mixture.
        gains = along_first_axis(_POWERS, r) * jnp.broadcast_to(usual, r.shape)[None] * precision
        excess = summed(gains * (precision * abs2(offset) - 1), usual)
        new = {
            "rate": fitted_rate(fold(jnp.add, probability), rate.shape),
            "mean": mean + ratio(summed(times(precision, offset), mean), summed(precision, mean)),
            "var": kept_positive(usual * (1 + ratio(excess, summed(gains**2, usual))), usual),
            "spread": ratio(total(probability[_POWERS != 1]), total(probability), _FIRST_SPREAD),
        }
        return {name: new[name] for name in names}

    def _by_row(self, ndim: int) -> Self:
        """With a rate for each group made to broadcast along the group."""
        rate = self.given("rate")
        is_bare = 0 < rate.ndim == ndim - 1 and rate.shape[-1] > 1
        return self.with_values({"rate": rate[..., None]}) if is_bare else self

    def _responsibilities(self, r: Array, var: Array) -> tuple[Responsibilities, Array]:
        half = 1.0 if jnp.iscomplexobj(r) else 0.5
        weights, means, vars = self._by_row(r.ndim).parts(r.dtype).against(r.ndim)
        offset, precision = r[None] - means, 1 / (vars + var[None])
        fits = half * (jnp.log(precision * half / math.pi) - abs2(offset) * precision)
        log_weights = jnp.where(weights > 0, jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf)
        size = r.shape[-1] if r.ndim > 1 else 1
        logits = _over_group(fits + log_weights / size, r.ndim)
        shares = Responsibilities(
            *jnp.broadcast_arrays(jax.nn.softmax(logits, axis=0), offset, precision)
        )
        return shares, jax.nn.logsumexp(logits, axis=0) / size

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        dtype, shape = drawn_dtype(self, dtype), as_shape(shape, "shape")
        rate, mean, var = (
            jnp.broadcast_to(self._by_row(len(shape)).value(n, dtype), shape)
            for n in ("rate", "mean", "var")
        )
        choice_key, noise_key = jax.random.split(key)
        rate = rate[..., :1] if len(shape) > 1 else rate
        active = jax.random.bernoulli(choice_key, rate)
        if self.has_row_powers:
            powers, shares = jnp.asarray(_POWERS, var.dtype), self._level_shares(dtype)
            var *= jax.random.choice(jax.random.fold_in(key, 1), powers, rate.shape, p=shares)
        return jnp.where(
            active, mean + times(safe_sqrt(var), jax.random.normal(noise_key, shape, dtype)), 0
        )
