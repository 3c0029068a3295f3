"""The likelihood of the observed entries, whose noise may have a level for each column."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times, total
from jamp._numerics.messages import Belief
from jamp._numerics.pooling import pooled_ratios
from jamp._numerics.types import LikeZ, RealLikeZ, Scalar
from jamp.bilinear._problem import BilinearProblem
from jamp.bilinear._state import Noise
from jamp.likelihoods import Likelihood


class Output(NamedTuple):
    problem: BilinearProblem
    noise: Noise

    @property
    def law(self) -> Likelihood:
        return self.problem.likelihood.at(self.noise.learned).law

    @property
    def weights(self) -> RealLikeZ | Scalar:
        """What brings each entry's noise to the usual level."""
        if self.noise.levels is None:
            return jnp.ones((), self.problem.active.dtype)
        return self.problem.entries.of_columns(jax.lax.rsqrt(self.noise.levels))

    def _for_law(self, p: LikeZ, p_var: RealLikeZ) -> tuple[Array, Array, Array]:
        belief = Belief(p, p_var).scaled(self.problem.likelihood.unit * self.weights)
        return times(self.weights, self.problem.entries.values), *belief

    def g_out(self, p: LikeZ, p_var: RealLikeZ) -> tuple[LikeZ, RealLikeZ]:
        """s = g_out(p, p_var) and s_var = -dg_out/dp, which are 0 where nothing is observed."""
        mask, unit = self.problem.entries.mask, self.problem.likelihood.unit * self.weights
        found = self.law.message(*self._for_law(p, p_var))
        curvature = jnp.where(mask, found.curvature, 0)
        # Outliers curve the wrong way, and could outweigh the rest of a row. So all share that.
        positive = jnp.maximum(curvature, 0)
        curvature = positive * jnp.maximum(ratio(total(curvature), total(positive)), 0.1)
        return times(unit, jnp.where(mask, found.score, 0)), curvature * unit * unit

    def evidence(self, p: LikeZ, p_var: RealLikeZ) -> Scalar:
        """The mean log evidence of an entry, given the others."""
        jacobian = (1 + jnp.iscomplexobj(p)) * jnp.log(self.weights)
        return self.problem.mean(self.law.log_evidence(*self._for_law(p, p_var)) + jacobian)

    def em_update(self, p: LikeZ, p_var: RealLikeZ, s: LikeZ, s_var: RealLikeZ) -> Noise:
        entries, (learned, levels) = self.problem.entries, self.noise
        learned = learned and self.law.em_update(
            *self._for_law(p, p_var), entries.mask, tuple(learned)
        )
        if levels is None:
            return Noise(learned, None)
        # Each level follows the error with which the other columns predict that one, as in
        # Joreskog's image factor analysis. The noise alone would fall to 0 in a column that has
        # taken a component for itself.
        counts = entries.column_sums(entries.mask.astype(s_var.dtype))
        found, expected = entries.column_sums(abs2(s)), entries.column_sums(s_var)
        errors = ratio(counts, expected) * safe_sqrt(ratio(found, expected))
        # A little of the prediction's own error comes off, to stay near the noise.
        noise_shares = entries.column_sums(jnp.where(entries.mask, 1 - p_var * s_var, 0))
        errors *= jnp.maximum(ratio(noise_shares, counts), 1e-3) ** 0.3
        return Noise(learned, pooled_ratios(errors, counts / 2))
