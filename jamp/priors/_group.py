"""A prior under which several signals share their support."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, safe_sqrt, times
from jamp._numerics.convert import as_shape
from jamp._numerics.types import LikeX
from jamp.priors._base import drawn_dtype
from jamp.priors._gaussians import BernoulliGaussian
from jamp.priors._mixture import Responsibilities


def _over_group(values: Array, ndim: int) -> Array:
    """The sum over each group, for each of its entries. In a vector, each entry is a group."""
    return (
        jnp.broadcast_to(jnp.sum(values, -1, keepdims=True), values.shape) if ndim > 1 else values
    )


class GroupSparse(BernoulliGaussian):
    """Each row of x is 0, or with probability `rate` has independent N(mean, var) entries.

    The groups lie along the last axis, so the columns of y are solved together and share a
    support. `log_evidence` gives each entry an equal share of its group's.
    Ziniel and Schniter, Efficient high-dimensional inference in the multiple measurement vector
    problem, 2013.

    >>> GroupSparse(0.1, var=1.0).inclusion(jnp.array([[0.0, 2.0]]), 0.01).tolist()
    [[1.0, 1.0]]
    """

    couples_columns: ClassVar[bool] = True

    def __init__(self, rate: Any = None, mean: Any = None, var: Any = None) -> None:
        super().__init__(rate, mean, var)  # or type checkers would derive one from the fields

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
            jnp.broadcast_to(self._by_row(len(shape)).value(n, dtype), shape) for n in self.specs()
        )
        choice_key, noise_key = jax.random.split(key)
        active = jax.random.bernoulli(choice_key, rate[..., :1] if len(shape) > 1 else rate)
        return jnp.where(
            active, mean + times(safe_sqrt(var), jax.random.normal(noise_key, shape, dtype)), 0
        )
