"""From the samples of all chains to one estimate."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import abs2, ratio, times, total
from jamp._numerics.batching import constant
from jamp._numerics.messages import UNINFORMED
from jamp._numerics.types import Flag, Scalar
from jamp.operators import Operator
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate
from jamp.solvers.gibbs._chain import Chain, Sample, Scores
from jamp.solvers.gibbs._design import Design, adjoint_of_each, forward_of_each
from jamp.solvers.gibbs._floor import FLOOR_SHARE, GaussianPosterior

_DENSE_ODDS = 3.0  # a priori; they matter only where no entry stands out
_FULL = 0.9  # the share of the slots in use, from which more would probably be used too


class Averages(NamedTuple):
    weight: Scalar
    sample: Sample
    x_spread: Float[Array, "L N"]  # the mean square of x about its mean
    z: Inexact[Array, "L M"]
    z_spread: Float[Array, "L M"]

    @classmethod
    def empty(cls, problem: Problem) -> "Averages":
        z = jnp.zeros_like(by_snapshot(problem.y, problem))
        x, zero = jnp.zeros((len(z), problem.A.shape[1]), z.dtype), z[0, 0].real
        return cls(zero, Sample(x, x.real, x, x[0].real, zero, zero, zero, zero), x.real, z, z.real)

    def with_samples(
        self, problem: Problem, samples: Sample, scores: Scores, keeps: Flag
    ) -> "Averages":
        """Each weight is 1, but has the derivatives of its sample's posterior probability. Those of
        an average then include the covariance of the two, and so the changes of the support."""
        weights = jnp.exp(scores.log_joint - constant(scores.log_joint))
        kept = jnp.where(keeps, self.weight, 0)
        weight = kept + jnp.sum(weights)

        def mean(old: Array, new: Array) -> Array:
            shares = (weights / weight).reshape(-1, *[1] * old.ndim)
            return times(kept / weight, old) + jnp.sum(times(shares, new), 0)

        def spread(old: Array, old_mean: Array, new: Array, new_mean: Array) -> Array:
            return mean(old + abs2(old_mean - new_mean), abs2(new - new_mean[None]))

        sample = jax.tree.map(mean, self.sample, samples)
        zs = jax.vmap(forward_of_each, (None, 0))(problem.A, samples.draw)
        z, x_spread = mean(self.z, zs), spread(self.x_spread, self.sample.x, samples.x, sample.x)
        return Averages(weight, sample, x_spread, z, spread(self.z_spread, self.z, zs, z))

    def estimate(
        self, problem: Problem, design: Design, gaussian: GaussianPosterior | None, chains: Chain
    ) -> Estimate:
        A, slots, size = problem.A, chains.atoms.shape[1], problem.A.shape[1]
        mean, x_var, z_var = self._posterior(A, gaussian, slots)
        x, p = mean.x, forward_of_each(A, mean.x)
        r = x + ratio(
            adjoint_of_each(A, by_snapshot(problem.y, problem) - p), design.energies[None]
        )
        r_var = jnp.maximum(ratio(mean.noise_var, design.energies[None], UNINFORMED), 1e-30)

        # An entry that nothing measures is like the others. One that was never drawn might be next.
        is_live = jnp.broadcast_to(design.energies > 0, x.shape)
        usual = ratio(total(abs2(x) + x_var), total(is_live.astype(x_var.dtype)))
        unseen = jnp.minimum(r_var, usual) / (self.weight + 1) * (mean.non_zeros + 1) / size
        x_var = jnp.where(is_live, jnp.maximum(x_var, unseen), usual)

        def like_x(v: Array) -> Array:
            return jnp.broadcast_to(v, x.shape).T.reshape(A.input_shape + problem.columns)

        p, z_var = (v.T.reshape(problem.y.shape) for v in (p, z_var))
        extras = {
            "support": like_x(mean.support),
            "z_var": z_var,
            "noise_var": mean.noise_var,
            "is_unreliable": (mean.non_zeros > _FULL * slots) & (slots < size),
        }
        x, x_var, r, r_var = map(like_x, (x, x_var, r, r_var))
        return Estimate(x, x_var, r, r_var, p, z_var, extras=extras, in_transit=jnp.array(False))

    def _posterior(
        self, A: Operator, gaussian: GaussianPosterior | None, slots: int
    ) -> tuple[Sample, Array, Array]:
        """The means, and the variances of x and z, over the chains and an x that is all floor."""
        mean = self.sample
        x_var, z_var = mean.x_var + self.x_spread, mean.floor_z_var + self.z_spread
        if gaussian is None:
            return mean, x_var, z_var
        share, gap = _gaussian_share(gaussian, mean.emptiness, slots), gaussian.x - mean.x
        x_var += share * (gaussian.x_var - x_var + (1 - share) * abs2(gap))
        z_var += share * (gaussian.z_var - z_var + (1 - share) * abs2(forward_of_each(A, gap)))
        mean = mean._replace(
            x=mean.x + times(share, gap),
            noise_var=mean.noise_var + share * (gaussian.noise_var - mean.noise_var),
            support=mean.support + share * (1 - mean.support),
        )
        return mean, x_var, z_var


def by_snapshot(v: Array, problem: Problem) -> Inexact[Array, "L size"]:
    return v.reshape(-1, math.prod(problem.columns)).T


def _gaussian_share(gaussian: GaussianPosterior, emptiness: Scalar, slots: int) -> Scalar:
    """The posterior probability that x is all floor, and not of the sampler's model.

    That model's evidence is its empty support's, times how much less often the chains are empty
    than its prior is: the Savage-Dickey ratio.
    """
    prior_emptiness = 1 / sum(1 / (k + 1) for k in range(slots + 1))
    floor = jax.nn.sigmoid(gaussian.log_odds + math.log(FLOOR_SHARE / (1 - FLOOR_SHARE)))
    odds = _DENSE_ODDS * emptiness / prior_emptiness * floor / FLOOR_SHARE
    return odds / (1 + odds)
