"""VAMP's linear estimator, with one variance for all entries or one for each."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, matmul, ratio, resolution, safe_sqrt, times, total
from jamp.operators import Factorized, Operator, Ridge
from jamp.operators._factorized import Diagonalised, diagonalise
from jamp.operators._gram import for_conjugate_gradients
from jamp.operators._matrices import is_small
from jamp.operators._survey import (
    FLAT_SPREAD,
    Eigenvalues,
    column_scales,
    live_columns,
    unevenness,
)
from jamp.operators._views import Weighted
from jamp.priors._chain import MAX_SLOPE
from jamp.solvers._messages import UNINFORMED, Messages
from jamp.solvers._problem import Problem

_CG_TOLERANCE = 0.03
_MIN_PROXIMAL_SLOPE = 1e-3
_MIN_GAIN = 1e-4


class Fit(NamedTuple):
    """anchor + step = x + N(0, r_var); s is the residual over the noise variance."""

    step: Array
    r_var: Array
    s: Array
    s_var: Array
    p_var: Array  # of what the other measurements say about each entry of A x


def _floored(var: Array, noise_var: Array) -> Array:
    """Far under the noise, yet large enough that its square, in a gradient, does not underflow."""
    eps = jnp.finfo(var.dtype).eps
    return jnp.maximum(var, eps * jnp.maximum(noise_var, 0.01 * eps))


def _least_slope(problem: Problem, old: Messages) -> Array:
    """A threshold that returns all zeros is not sure of them."""
    has_cut = problem.prior.is_proximal & (old.control.steps > 0)
    return _MIN_PROXIMAL_SLOPE * has_cut.astype(old.var.dtype)


class LinearStage(eqx.Module):
    @abc.abstractmethod
    def spread(self, problem: Problem, var: Array) -> Array:
        """The variance of A x."""

    @abc.abstractmethod
    def measurements(self, problem: Problem, p: Array, p_var: Array) -> tuple[Array, Array]:
        """What the likelihood adds to z ~ N(p, p_var), as measurements and their noise."""

    @abc.abstractmethod
    def extrinsic(self, problem: Problem, old: Messages) -> tuple[Array, Array]:
        """What the denoiser added to r, as a Gaussian message."""

    @abc.abstractmethod
    def fit(
        self,
        problem: Problem,
        y: Array,
        noise_var: Array,
        anchor: Array,
        anchor_var: Array,
        old: Messages,
    ) -> Fit:
        """What y adds to x ~ N(anchor, anchor_var)."""

    @abc.abstractmethod
    def white_gain(self, count: Array) -> Array:
        """The eigenvalue of A A^H, if it has about one; else 0."""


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
        slope = jnp.clip(slope, _least_slope(problem, old), MAX_SLOPE)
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
        level = _floored(self._pool(anchor_var), noise_var)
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


class EntrywiseStage(LinearStage):
    """A variance for each entry, from the exact posterior covariance."""

    matrix: Array

    @classmethod
    def of(cls, problem: Problem) -> "EntrywiseStage":
        return cls(problem.A.to_matrix(problem.y.dtype))

    def white_gain(self, count: Array) -> Array:
        """This stage is for structured matrices, whose spectrum is flat if it is one value."""
        return jnp.where(count == 1, energy(self.matrix), 0)

    def spread(self, problem: Problem, var: Array) -> Array:
        return matmul(abs2(self.matrix), var.ravel()).reshape(problem.y.shape)

    def measurements(self, problem: Problem, p: Array, p_var: Array) -> tuple[Array, Array]:
        z = problem.observe(p, p_var)
        gain = jnp.maximum(p_var * z.curvature, _MIN_GAIN)
        kept = jnp.minimum(z.var / p_var, 1 - _MIN_GAIN)
        y = jnp.where(problem.observed, p + times(p_var / gain, z.score), 0)
        return y, p_var * kept / gain

    def extrinsic(self, problem: Problem, old: Messages) -> tuple[Array, Array]:
        slope = jnp.clip(old.var / old.r_var, _least_slope(problem, old), 0.9)
        odds = slope / (1 - slope)
        return old.x + times(odds, old.x - old.r), odds * old.r_var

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
        m, n = self.matrix.shape
        var = _floored(anchor_var.ravel(), jnp.min(noise_var))
        noise_var = jnp.broadcast_to(noise_var, y.shape).ravel()
        weights = jax.lax.rsqrt(noise_var)
        B = times(weights[:, None] * jnp.sqrt(var)[None], self.matrix)
        misfit = times(weights, (y - problem.A.forward(anchor)).ravel())
        # QR of the stacked system, since a Cholesky factor would square its condition number.
        if m <= n:
            q = jnp.linalg.qr(jnp.concatenate([B.conj().T, jnp.eye(m, dtype=B.dtype)]))[0]
            modes = matmul(misfit.conj(), q[n:]).conj()
            move, residual = matmul(q[:n], modes), matmul(q[n:], modes)
            gain, slack = jnp.sum(abs2(q[:n]), axis=1), jnp.sum(abs2(q[n:]), axis=1)
            kept, leverage = 1 - gain, 1 - slack
        else:
            q = jnp.linalg.qr(jnp.concatenate([B, jnp.eye(n, dtype=B.dtype)]))[0]
            modes = matmul(misfit.conj(), q[:m]).conj()
            move, residual = matmul(q[m:], modes), misfit - matmul(q[:m], modes)
            gain = jnp.sum((q[m:] * matmul(B.conj().T, q[:m]).conj()).real, axis=1)
            kept, leverage = jnp.sum(abs2(q[m:]), axis=1), jnp.sum(abs2(q[:m]), axis=1)
            slack = 1 - leverage
        gain = jnp.where(gain > eps**2, gain, 0)
        step = ratio(times(jnp.sqrt(var), move), gain)
        r_var = ratio(var * jnp.maximum(kept, 10 * eps), gain, UNINFORMED)
        if problem.is_white:
            # Per-entry variances can interpolate a few measurements, and EM would then learn a
            # noise of 0. Holding back up to one degree of freedom keeps it off that edge.
            spare = jnp.maximum(total(jnp.where(problem.observed.ravel(), slack, 0)), eps)
            spare *= spare / (spare + jnp.clip((problem.count - 5) / 25, 0, 1))
            slack = jnp.full_like(slack, ratio(spare, problem.count, 1.0))
            leverage = 1 - slack
        slack = jnp.maximum(slack, eps**2 if problem.is_white or m <= n else eps)
        p_var = noise_var * jnp.maximum(leverage, eps) / slack
        of_z = (v.reshape(y.shape) for v in (times(weights, residual), slack / noise_var, p_var))
        return Fit(step.reshape(anchor.shape), r_var.reshape(anchor.shape), *of_z)
