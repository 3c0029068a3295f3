"""VAMP's linear estimator with one variance for all entries: a ridge solve."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import ratio, resolution, safe_sqrt, times, total
from jamp.operators import Factorized, Operator, Ridge
from jamp.operators._factorized import Diagonalised, diagonalise
from jamp.operators._gram import for_conjugate_gradients
from jamp.operators._matrices import is_small
from jamp.operators._spectrum import FLAT_SPREAD, Eigenvalues, unevenness
from jamp.operators._survey import column_scales, live_columns
from jamp.operators._views import Weighted
from jamp.priors._chain import MAX_SLOPE
from jamp.solvers._linear_stage import Fit, LinearStage, floored, least_slope
from jamp.solvers._messages import UNINFORMED, Messages
from jamp.solvers._problem import Problem

_CG_TOLERANCE = 0.03


class PooledStage(LinearStage):
    """One variance for x times the column scales, and one for A x times the row weights.

    Those make the columns alike, and under any but white noise, the rows.
    """

    balanced: Operator
    rows: Array
    scales: Array
    eigenvalues: Eigenvalues

    @classmethod
    def of(cls, problem: Problem, factorize: bool | None) -> "PooledStage":
        A, dtype, even = problem.A, problem.y.dtype, jnp.ones_like(problem.frobenius)
        if A.has_orthonormal_rows:
            scales = live_columns(A, dtype)
            return cls(
                A,
                even,
                scales,
                Eigenvalues(jnp.ones(1, scales.dtype), problem.count[None], problem.count),
            )

        stored: Any = A.inner
        reuse = isinstance(stored, Factorized) and A.rows.ndim == 0 and factorize is not False
        scales = stored.scales * A.rows if reuse else column_scales(A, dtype)
        balanced = Weighted(A.inner, A.rows, ratio(A.columns, scales))
        rows = even
        if not (problem.is_white or reuse):
            rows = column_scales(balanced.H, dtype)
            if problem.is_stacked:  # a part that is 0 but for rounding must not be scaled up
                shared = safe_sqrt(jnp.mean(rows**2, axis=0, keepdims=True))
                rows = jnp.where(rows > 0, shared, 0)
            rows = ratio(ratio(total(rows), problem.count), rows, 1.0)
            balanced = Weighted(
                A.inner, jnp.broadcast_to(A.rows, rows.shape) * rows, balanced.columns
            )
        if factorize is None:
            factorize = is_small(A.inner)
        if not (reuse or factorize):
            live = problem.observed if A.is_wide else scales > 0
            solvable, eigenvalues = for_conjugate_gradients(balanced, live, dtype)
            return cls(solvable, rows, scales, eigenvalues)
        vectors, values = (stored.vectors, stored.values) if reuse else diagonalise(balanced, dtype)
        rank = jnp.minimum(problem.count, jnp.sum(scales > 0, dtype=scales.dtype))
        return cls(
            Diagonalised(balanced, vectors, values), rows, scales, Eigenvalues.listed(values, rank)
        )

    @property
    def _live(self) -> Array:
        return jnp.maximum(jnp.sum(self.scales > 0, dtype=self.scales.dtype), 1)

    def _pool(self, var: Array) -> Array:
        return jnp.sum(var * self.scales**2) / self._live

    def _unpool(self, level: Array, otherwise: Array | float) -> Array:
        return ratio(level, self.scales**2, otherwise)

    def white_gain(self, count: Array) -> Array:
        values, counts, _ = self.eigenvalues
        energies = self.scales**2
        mean, scale = ratio(total(counts * values), count), total(energies) / self._live
        spread = ratio(ratio(total(counts * values**2), count), mean**2) - 1
        spread += unevenness(energies)
        return jnp.where((spread < FLAT_SPREAD) | (count == 1), mean * scale, 0)

    def spread(self, problem: Problem, var: Array) -> Array:
        values, counts, _ = self.eigenvalues
        level = self._pool(var) * ratio(total(counts * values), problem.count, 1.0)
        return jnp.broadcast_to(level / self.rows**2, problem.y.shape)

    def measurements(self, problem: Problem, p: Array, p_var: Array) -> tuple[Array, Array]:
        def mean(values: Array, otherwise: float) -> Array:
            return ratio(total(jnp.where(problem.observed, values, 0)), problem.count, otherwise)

        level = mean(p_var * self.rows**2, 1.0)
        p_var = jnp.broadcast_to(level / self.rows**2, p.shape)
        z = problem.observe(p, p_var)
        gain, kept = mean(p_var * z.curvature, 0.5), mean(z.var / p_var, 0.5)
        gain = jnp.maximum(gain, resolution(p.dtype))
        noise_var = level * kept / gain
        return jnp.where(problem.observed, p + times(p_var / gain, z.score), 0), noise_var

    def extrinsic(self, problem: Problem, old: Messages) -> tuple[Array, Array]:
        slope = jnp.sum(jnp.where(self.scales > 0, old.var / old.r_var, 0)) / self._live
        slope = jnp.clip(slope, least_slope(problem, old), MAX_SLOPE)
        level = jnp.where(
            old.control.steps == 0, self._pool(old.var), slope * self._pool(old.r_var)
        ) / (1 - slope)
        anchor = old.x + times(jnp.where(self.scales > 0, slope / (1 - slope), 0), old.x - old.r)
        return anchor, self._unpool(level, old.var)

    def fit(
        self,
        problem: Problem,
        y: Array,
        noise_var: Array,
        anchor: Array,
        anchor_var: Array,
        old: Messages,
    ) -> Fit:
        eps = jnp.finfo(noise_var.dtype).eps
        level = floored(self._pool(anchor_var), noise_var)
        weight = jnp.maximum(noise_var / level, 10 * eps)
        hint = Ridge(times(self.scales, old.r - old.anchor), times(1 / self.rows, old.s))
        misfit = times(self.rows, y - problem.A.forward(anchor))
        condition = jax.lax.stop_gradient(self.eigenvalues.condition(weight))
        ridge = self.balanced.ridge(misfit, weight, hint, _CG_TOLERANCE, condition)

        resolved = jnp.maximum(self.eigenvalues.resolved(weight), eps**2)
        step = ratio(ridge.x, self.scales * resolved / self._live)
        r_level = level * self.eigenvalues.unresolved(weight, self._live) / resolved
        slack = ratio(self.eigenvalues.unresolved(weight, problem.count), problem.count, 1.0)
        precision = 1 / (weight * level)
        p_var = ratio(resolved, problem.count) / (precision * slack) + (weight * level - noise_var)
        return Fit(
            step,
            self._unpool(r_level, UNINFORMED),
            times(precision * self.rows, ridge.residual),
            precision * slack * self.rows**2,
            jnp.maximum(p_var, 0) / self.rows**2,
        )
