"""Inference under a finite mixture of Gaussians, which several priors are.

Arrays here have the components along their first axis.
"""

import abc
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, fold, resolution, safe_sqrt, sum_to, times
from jamp._numerics.convert import as_shape
from jamp._numerics.types import LikeX, RealLikeX, VarOfX
from jamp.denoisers import Posterior
from jamp.denoisers._base import observation
from jamp.priors._base import Prior, drawn_dtype, fitted_rate


class Components(NamedTuple):
    """sum_k weights[k] N(means[k], vars[k]). A variance of 0 is a point mass."""

    weights: Array
    means: Array
    vars: Array

    def against(self, ndim: int) -> "Components":
        """With axes put in, so that each component broadcasts against `ndim` axes."""
        ndim = max(ndim, *(v.ndim - 1 for v in self))
        return Components(*(jnp.expand_dims(v, range(1, ndim + 2 - v.ndim)) for v in self))


class Responsibilities(NamedTuple):
    """Each component's posterior probability, entry by entry, and what EM needs beside it.

    The `fitted` values maximise the evidence with the probabilities held. Plain EM has the same
    fixed point, but crawls where noise dominates.
    """

    probability: Array
    offset: Array  # r less the component's mean
    precision: Array  # of r under the component

    def of(self, components: slice) -> "Responsibilities":
        return Responsibilities(*(v[components] for v in self))

    def _sum(self, values: Array, like: Array) -> Array:
        return jax.vmap(lambda v: sum_to(v, like.shape[1:]))(values)

    def _tiny(self) -> float:
        return float(jnp.finfo(self.precision.dtype).tiny) ** 0.25

    def fitted_weights(self, weights: Array) -> Array:
        return jax.vmap(lambda v: fitted_rate(v, weights.shape[1:]))(self.probability)

    def fitted_means(self, means: Array) -> Array:
        weight = self.probability * self.precision
        information = self._sum(weight, means) + self._tiny()
        return means + times(1 / information, self._sum(times(weight, self.offset), means))

    def fitted_vars(self, vars: Array) -> tuple[Array, Array]:
        """A Fisher-scoring step, which may end below 0, and its squared standard error."""
        weight = self.probability * self.precision
        information = self._sum(weight * self.precision, vars) + self._tiny() ** 2
        excess = self._sum(weight * (self.precision * abs2(self.offset) - 1), vars)
        return vars + excess / information, (
            1 if jnp.iscomplexobj(self.offset) else 2
        ) / information


def kept_positive(fitted: Array, vars: Array) -> Array:
    return jnp.maximum(fitted, jnp.maximum(vars / 2, resolution(vars.dtype)))


class Mixture(Prior):
    """A prior defined by its `parts`."""

    @abc.abstractmethod
    def parts(self, dtype: DTypeLike) -> Components:
        """The components, for x of `dtype`."""

    def _responsibilities(self, r: Array, var: Array) -> tuple[Responsibilities, Array]:
        """The responsibilities for r, and the log evidence."""
        half = 1.0 if jnp.iscomplexobj(r) else 0.5
        weights, means, vars = self.parts(r.dtype).against(r.ndim)
        r, var = (jnp.expand_dims(v, range(weights.ndim - v.ndim)) for v in (r, var))
        offset, precision = r - means, 1 / (vars + var)
        distance = half * abs2(offset) * precision
        # Only the exponent needs a shift, which saves a logarithm for each component and entry.
        nearest = jax.lax.stop_gradient(
            fold(jnp.minimum, jnp.where(weights > 0, distance, jnp.inf))
        )
        exponent = nearest[None] - distance
        odds = (
            weights
            * (precision if half == 1 else jax.lax.rsqrt(vars + var))
            * jnp.exp(jnp.where((weights > 0) | (exponent < 0), exponent, 0))
        )
        evidence = fold(jnp.add, odds)
        shares = Responsibilities(
            *(jnp.broadcast_to(v, odds.shape) for v in (odds / evidence[None], offset, precision))
        )
        return shares, jnp.log(evidence) - nearest - half * math.log(math.pi / half)

    def shares(self, r: Array, var: Array) -> Responsibilities:
        return self._responsibilities(*observation(r, var))[0]

    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return self._responsibilities(*observation(r, var))[1]

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        r, var = observation(r, var)
        probability, offset, precision = self.shares(r, var)
        _, means, vars = self.parts(r.dtype).against(r.ndim)

        def average(values: Array) -> Array:
            return fold(jnp.add, times(probability, values))

        gains = vars * precision
        means, scores = means + times(gains, offset), -times(precision, offset)
        mean, score = average(means), average(scores)
        spread = average(gains * jnp.broadcast_to(var, gains.shape) + abs2(means - mean[None]))
        # The root goes inside the square, which can overflow where the probability is 0.
        score_spread = abs2(times(safe_sqrt(probability), scores - score[None]))
        return Posterior(mean, spread, score, average(precision) - fold(jnp.add, score_spread))

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array]:
        weights, means, vars = self.parts(dtype).against(0)
        mean = fold(jnp.add, times(weights, means))
        return mean, fold(jnp.add, weights * (vars + abs2(means - mean[None])))

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        shape = as_shape(shape, "shape")
        choice_key, noise_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, shape, drawn_dtype(self, dtype))
        weights, means, vars = self.parts(noise.dtype).against(len(shape))
        draws = jnp.broadcast_to(
            means + times(safe_sqrt(vars), noise[None]), (len(weights), *shape)
        )
        logits = jnp.broadcast_to(jnp.log(weights), draws.shape)
        return jnp.take_along_axis(draws, jax.random.categorical(choice_key, logits, 0)[None], 0)[0]
