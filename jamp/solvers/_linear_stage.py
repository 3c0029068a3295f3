"""VAMP's linear estimator, with one variance for all entries or one for each."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, matmul, ratio, times, total
from jamp.operators import Factorized, Operator, Ridge
from jamp.operators._factorized import Diagonalised, diagonalise
from jamp.operators._matrices import SMALL
from jamp.operators._survey import (
    FLAT_SPREAD,
    Eigenvalues,
    Split,
    column_energies,
    column_scales,
    estimate_eigenvalues,
    unevenness,
)
from jamp.operators._views import Weighted
from jamp.solvers._messages import UNINFORMED, Messages
from jamp.solvers._problem import Problem

_CG_TOLERANCE = 0.03
_MAX_SLOPE = 0.99


class Fit(NamedTuple):
    """anchor + step = x + N(0, r_var); s is the residual over the noise variance."""

    step: Array
    r_var: Array
    s: Array
    s_var: Array


def _floored(var: Array, noise_var: Array) -> Array:
    """Far under the noise, yet large enough that its square, in a gradient, does not underflow."""
    eps = jnp.finfo(var.dtype).eps
    return jnp.maximum(var, eps * jnp.maximum(noise_var, 0.01 * eps))


class LinearStage(eqx.Module):
    @abc.abstractmethod
    def extrinsic(self, old: Messages) -> tuple[Array, Array]:
        """What the denoiser added to r, as a Gaussian message."""

    @abc.abstractmethod
    def fit(
        self, problem: Problem, anchor: Array, anchor_var: Array, noise_var: Array, old: Messages
    ) -> Fit:
        """What y adds to x ~ N(anchor, anchor_var)."""

    def white_gain(self, count: Array) -> Array | None:
        return None


class PooledStage(LinearStage):
    """One variance for x times the column scales, which makes the columns alike."""

    balanced: Operator
    scales: Array
    eigenvalues: Eigenvalues

    @classmethod
    def of(cls, problem: Problem, factorize: bool | None) -> "PooledStage":
        A, dtype = problem.A, problem.y.dtype
        if A.has_orthonormal_rows:
            scales = jnp.sign(column_energies(A, Split.none(A, dtype)))
            return cls(
                A,
                scales,
                Eigenvalues(jnp.ones(1, scales.dtype), problem.count[None], problem.count),
            )

        stored: Any = A.inner
        reuse = isinstance(stored, Factorized) and A.rows.ndim == 0 and factorize is not False
        scales = stored.scales * A.rows if reuse else column_scales(A, dtype)
        balanced = Weighted(A.inner, A.rows, ratio(A.columns, scales))
        if factorize is None:
            factorize = A.is_explicit and A.shape[0] * A.shape[1] <= SMALL
        if not (reuse or factorize):
            return cls(
                balanced,
                scales,
                estimate_eigenvalues(balanced, problem.observed, scales > 0, dtype),
            )
        vectors, values = (stored.vectors, stored.values) if reuse else diagonalise(balanced, dtype)
        rank = jnp.minimum(problem.count, jnp.sum(scales > 0, dtype=scales.dtype))
        return cls(
            Diagonalised(balanced, vectors, values), scales, Eigenvalues.listed(values, rank)
        )

    @property
    def _live(self) -> Array:
        return jnp.maximum(jnp.sum(self.scales > 0, dtype=self.scales.dtype), 1)

    def _pool(self, var: Array) -> Array:
        return jnp.sum(var * self.scales**2) / self._live

    def _unpool(self, level: Array, otherwise: Array | float) -> Array:
        return ratio(level, self.scales**2, otherwise)

    def white_gain(self, count: Array) -> Array:
        """The eigenvalue of A A^H, if it has about one; else 0."""
        values, counts, _ = self.eigenvalues
        energies = self.scales**2
        mean, scale = ratio(total(counts * values), count), total(energies) / self._live
        spread = ratio(ratio(total(counts * values**2), count), mean**2) - 1
        spread += unevenness(energies)
        return jnp.where(spread < FLAT_SPREAD, mean * scale, 0)

    def extrinsic(self, old: Messages) -> tuple[Array, Array]:
        slope = jnp.sum(jnp.where(self.scales > 0, old.var / old.r_var, 0)) / self._live
        slope = jnp.minimum(slope, _MAX_SLOPE)
        level = jnp.where(
            old.control.steps == 0, self._pool(old.var), slope * self._pool(old.r_var)
        ) / (1 - slope)
        anchor = old.x + times(jnp.where(self.scales > 0, slope / (1 - slope), 0), old.x - old.r)
        return anchor, self._unpool(level, old.var)

    def fit(
        self, problem: Problem, anchor: Array, anchor_var: Array, noise_var: Array, old: Messages
    ) -> Fit:
        eps = jnp.finfo(noise_var.dtype).eps
        level = _floored(self._pool(anchor_var), noise_var)
        weight = jnp.maximum(noise_var / level, 10 * eps)
        hint = Ridge(times(self.scales, old.r - old.anchor), old.s)
        misfit = problem.y - problem.A.forward(anchor)
        ridge = self.balanced.ridge(misfit, weight, hint, _CG_TOLERANCE)

        resolved = jnp.maximum(self.eigenvalues.resolved(weight), eps**2)
        step = ratio(ridge.x, self.scales * resolved / self._live)
        r_level = level * self.eigenvalues.unresolved(weight, self._live) / resolved
        slack = ratio(self.eigenvalues.unresolved(weight, problem.count), problem.count, 1.0)
        precision = 1 / (weight * level)
        return Fit(
            step,
            self._unpool(r_level, UNINFORMED),
            times(precision, ridge.residual),
            precision * slack,
        )


class EntrywiseStage(LinearStage):
    """A variance for each entry, from the exact posterior covariance."""

    matrix: Array

    @classmethod
    def of(cls, problem: Problem) -> "EntrywiseStage":
        return cls(problem.A.to_matrix(problem.y.dtype))

    def extrinsic(self, old: Messages) -> tuple[Array, Array]:
        slope = jnp.minimum(old.var / old.r_var, 0.9)
        odds = slope / (1 - slope)
        return old.x + times(odds, old.x - old.r), odds * old.r_var

    def fit(
        self, problem: Problem, anchor: Array, anchor_var: Array, noise_var: Array, old: Messages
    ) -> Fit:
        eps = jnp.finfo(noise_var.dtype).eps
        m, n = self.matrix.shape
        var = _floored(anchor_var.ravel(), noise_var)
        B = times(jnp.sqrt(var / noise_var)[None], self.matrix)
        misfit = (problem.y - problem.A.forward(anchor)).ravel()
        # QR of the stacked system, since a Cholesky factor would square its condition number.
        if m <= n:
            q = jnp.linalg.qr(jnp.concatenate([B.conj().T, jnp.eye(m, dtype=B.dtype)]))[0]
            modes = matmul(misfit.conj(), q[n:]).conj()
            move, residual = matmul(q[:n], modes), matmul(q[n:], modes)
            gain = jnp.sum(abs2(q[:n]), axis=1)
            kept, slack = 1 - gain, energy(jnp.where(problem.observed.reshape(m, 1), q[n:], 0))
        else:
            q = jnp.linalg.qr(jnp.concatenate([B, jnp.eye(n, dtype=B.dtype)]))[0]
            modes = matmul(misfit.conj(), q[:m]).conj()
            move, residual = matmul(q[m:], modes), misfit - matmul(q[:m], modes)
            gain = jnp.sum((q[m:] * matmul(B.conj().T, q[:m]).conj()).real, axis=1)
            kept, slack = jnp.sum(abs2(q[m:]), axis=1), problem.count - jnp.sum(gain)
        gain = jnp.where(gain > eps**2, gain, 0)
        step = ratio(times(jnp.sqrt(var / noise_var), move), gain)
        r_var = ratio(var * jnp.maximum(kept, 10 * eps), gain, UNINFORMED)
        # Per-entry variances can interpolate a few measurements, and EM would then learn a noise
        # of 0. Holding back up to one degree of freedom keeps it off that edge.
        slack = jnp.maximum(slack, eps)
        slack *= slack / (slack + jnp.clip((problem.count - 5) / 25, 0, 1))
        s_var = ratio(slack, problem.count, 1.0) / noise_var
        s = times(1 / noise_var, residual).reshape(problem.y.shape)
        return Fit(step.reshape(anchor.shape), r_var.reshape(anchor.shape), s, s_var)
