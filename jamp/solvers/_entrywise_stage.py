"""VAMP's linear estimator with a variance for each entry: expectation propagation."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, matmul, ratio, times, total
from jamp.solvers._linear_stage import Fit, LinearStage, floored, least_slope
from jamp.solvers._messages import UNINFORMED, Messages
from jamp.solvers._problem import Problem

_MIN_GAIN = 1e-4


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
        slope = jnp.clip(old.var / old.r_var, least_slope(problem, old), 0.9)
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
        var = floored(anchor_var.ravel(), jnp.min(noise_var))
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
