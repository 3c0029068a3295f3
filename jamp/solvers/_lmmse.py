"""VAMP's LMMSE estimator, with one variance for all entries or with one for each."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, matmul, ratio, resolution, times, total
from jamp._numerics.leverage import leveraged_ridge
from jamp._numerics.messages import MAX_ALPHA, UNINFORMED, Belief
from jamp._numerics.types import LikeZ, RealLikeX, RealLikeZ, Scalar
from jamp.operators import Ridge
from jamp.operators._balanced import Balanced
from jamp.solvers._problem import Problem

_CG_TOLERANCE = 0.03


class Extrinsic(NamedTuple):
    r1: Belief  # about x
    p1: Belief  # about z
    s: LikeZ  # (p2 - A x2) / p2_var
    s_var: RealLikeZ  # minus its derivative in p1


class LMMSE(eqx.Module):
    """x2 = argmin |p2 - A x|^2 / p2_var + |x - r2|^2 / r2_var, and how variances are averaged."""

    max_alpha: ClassVar[float] = MAX_ALPHA
    least_gain: ClassVar[float] = 1e-13  # 1 - beta1

    @abc.abstractmethod
    def __call__(self, problem: Problem, r2: Belief, p2: Belief, guess: Ridge) -> Extrinsic:
        """What x2 adds to r2, and A x2 to p2. `guess` is x2 - r2 and s, at any scale."""

    @abc.abstractmethod
    def z_var(self, problem: Problem, x_var: RealLikeX) -> RealLikeZ:
        """The variance of A x."""

    @abc.abstractmethod
    def white_gain(self, problem: Problem) -> Scalar: ...

    def mean_over_x(self, x_var: RealLikeX) -> RealLikeX:
        return x_var

    def mean_over_z(self, problem: Problem, ratios: RealLikeZ) -> Array:
        return ratios


class PooledLMMSE(LMMSE):
    """One variance for x and one for z, once A's columns and rows are alike: a ridge solve."""

    balanced: Balanced

    def __call__(self, problem: Problem, r2: Belief, p2: Belief, guess: Ridge) -> Extrinsic:
        B, eps = self.balanced, jnp.finfo(r2.var.dtype).eps
        M, N, spectrum = problem.count, B.live_columns, B.eigenvalues
        noise_var = self.mean_over_z(problem, p2.var * B.rows**2) if p2.var.ndim else p2.var
        r2_var, noise_var = _floored(B.pooled(r2.var), noise_var)
        weight = jnp.maximum(noise_var / r2_var, 10 * eps)

        # ridge.x is x2 - r2.
        misfit = times(B.rows, p2.mean - problem.A.forward(r2.mean))
        hint = Ridge(times(B.scales, guess.x), times(1 / B.rows, guess.residual))
        condition = jax.lax.stop_gradient(spectrum.condition(weight))
        ridge = B.operator.ridge(misfit, weight, hint, _CG_TOLERANCE, condition)

        # x2 takes `resolved` directions from the data, so 1 - alpha2 = resolved / N.
        resolved = jnp.maximum(spectrum.resolved(weight), eps**2)
        r1 = r2.mean + ratio(ridge.x, B.scales * resolved / N)
        r1_var = ratio(r2_var * spectrum.unresolved(weight, N) / resolved, B.scales**2, UNINFORMED)

        # The same for z, where 1 - beta2 = unresolved / M.
        precision, gain = 1 / (weight * r2_var), ratio(spectrum.unresolved(weight, M), M, 1.0)
        s, s_var = times(precision * B.rows, ridge.residual), precision * gain * B.rows**2
        p1_var = ratio(resolved, M) / (precision * gain) + (weight * r2_var - noise_var)
        return _both(problem, Belief(r1, r1_var), p2, jnp.maximum(p1_var, 0) / B.rows**2, s, s_var)

    def z_var(self, problem: Problem, x_var: RealLikeX) -> RealLikeZ:
        level = self.balanced.pooled(x_var) * self.balanced.mean_eigenvalue(problem.count)
        return jnp.broadcast_to(level / self.balanced.rows**2, problem.A.output_shape)

    def white_gain(self, problem: Problem) -> Scalar:
        return self.balanced.white_gain(problem.count)

    def mean_over_x(self, x_var: RealLikeX) -> RealLikeX:
        return ratio(self.balanced.pooled(x_var), self.balanced.scales**2, x_var)

    def mean_over_z(self, problem: Problem, ratios: RealLikeZ) -> Scalar:
        return ratio(total(jnp.where(problem.live_rows, ratios, 0)), problem.count, 0.5)


class PerEntryLMMSE(LMMSE):
    """Variances from the diagonal of the exact posterior covariance: expectation propagation."""

    max_alpha: ClassVar[float] = 0.9
    least_gain: ClassVar[float] = 1e-4

    matrix: Array

    def __call__(self, problem: Problem, r2: Belief, p2: Belief, guess: Ridge) -> Extrinsic:
        eps, x_shape, z_shape = jnp.finfo(r2.var.dtype).eps, r2.mean.shape, p2.mean.shape
        r2_var, noise_var = _floored(r2.var.ravel(), jnp.broadcast_to(p2.var, z_shape).ravel())
        weights, misfit = jax.lax.rsqrt(noise_var), p2.mean - problem.A.forward(r2.mean)
        B = times(weights[:, None] * jnp.sqrt(r2_var)[None], self.matrix)
        x, residual, x_gain, alpha2, beta2, gain = leveraged_ridge(
            B, times(weights, misfit.ravel())
        )

        x_gain = jnp.where(x_gain > eps**2, x_gain, 0)
        r1 = r2.mean + ratio(times(jnp.sqrt(r2_var), x), x_gain).reshape(x_shape)
        r1_var = ratio(r2_var * jnp.maximum(alpha2, 10 * eps), x_gain, UNINFORMED).reshape(x_shape)

        if problem.is_white:
            # Per-entry variances can interpolate a few measurements, and EM would then learn a
            # noise of 0. Holding back up to one degree of freedom keeps it off that edge.
            spare = jnp.maximum(total(jnp.where(problem.live_rows.ravel(), gain, 0)), eps)
            spare *= spare / (spare + jnp.clip((problem.count - 5) / 25, 0, 1))
            gain = jnp.full_like(gain, ratio(spare, problem.count, 1.0))
            beta2 = 1 - gain
        gain = jnp.maximum(gain, eps**2 if problem.is_white or problem.A.is_wide else eps)
        of_z = (
            noise_var * jnp.maximum(beta2, eps) / gain,
            times(weights, residual),
            gain / noise_var,
        )
        return _both(problem, Belief(r1, r1_var), p2, *(v.reshape(z_shape) for v in of_z))

    def z_var(self, problem: Problem, x_var: RealLikeX) -> RealLikeZ:
        return matmul(abs2(self.matrix), x_var.ravel()).reshape(problem.A.output_shape)

    def white_gain(self, problem: Problem) -> Scalar:
        """This estimator is for structured matrices, whose spectrum is flat if it is one value."""
        return jnp.where(problem.count == 1, energy(self.matrix), 0)


def _floored(r2_var: Array, p2_var: Array) -> tuple[Array, Array]:
    """The first stays far under the noise, yet its square, in a gradient, does not underflow."""
    eps, p2_var = jnp.finfo(r2_var.dtype).eps, jnp.maximum(p2_var, resolution(p2_var.dtype))
    return jnp.maximum(r2_var, eps * jnp.maximum(jnp.min(p2_var), 0.01 * eps)), p2_var


def _both(
    problem: Problem, r1: Belief, p2: Belief, p1_var: Array, s: LikeZ, s_var: Array
) -> Extrinsic:
    p1 = Belief(p2.mean - times(1 / s_var, s), jnp.broadcast_to(p1_var, s.shape))
    return Extrinsic(r1, p1, s, jnp.where(problem.live_rows, s_var, 0))
