"""A plug-and-play solver's step towards the data."""

from typing import NamedTuple

import jax.numpy as jnp

from jamp._numerics.arrays import abs2, ratio, resolution, safe_sqrt, times, total
from jamp._numerics.types import LikeX, LikeZ, RealLikeZ, Scalar
from jamp.operators import Operator, Ridge
from jamp.operators._nonlinear import gauss_newton, linear_part
from jamp.operators._views import Weighted
from jamp.solvers._problem import Problem
from jamp.solvers.pnp._noise_estimate import noise_in_residual
from jamp.solvers.pnp._schedule import Track

_CG_TOLERANCE = 0.01
_SHARP = 0.02


class DataTerm(NamedTuple):
    """|y - A x|^2 / (2 weight). Each step gives an x, and what that left of y."""

    A: Operator
    y: LikeZ
    largest: Scalar  # |A|^2
    weight: Scalar
    last_residual: LikeZ

    def weighted(self, rows: RealLikeZ | None) -> "DataTerm":
        if rows is None:
            return self
        A, largest = Weighted(self.A, rows, jnp.ones_like(self.weight)), self.largest
        return self._replace(A=A, y=times(rows, self.y), largest=largest * jnp.max(rows) ** 2)

    def prox(self, v: LikeX, near: LikeX) -> Ridge:
        """argmin |y - A x|^2 + weight |x - v|^2. Under a nonlinear A, the search starts `near`."""
        A, y, _, weight, last = self
        if not A.is_linear:
            return gauss_newton(A, y, weight, v, near, _CG_TOLERANCE)
        step = A.ridge(y - A.forward(v), weight, Ridge(A.adjoint(last), last), _CG_TOLERANCE)
        return Ridge(v + step.x, step.residual)

    def gradient_step(self, v: LikeX) -> Ridge:
        """v + A^H (y - A v) / weight, or a shorter step if that would be unstable."""
        residual = self.y - self.A.forward(v)
        slope = linear_part(self.A, v).adjoint(residual)
        return Ridge(v + times(1 / jnp.maximum(self.weight, self.largest), slope), residual)


def as_white(
    problem: Problem, largest: Scalar, track: Track, is_falling: bool
) -> tuple[LikeZ, Scalar, RealLikeZ | None]:
    """y and its white noise; or what stands for them, with row weights that make it white."""
    if problem.is_white and problem.learns_noise:
        return problem.y, noise_in_residual(problem, largest, track), None
    if problem.is_white:
        return problem.y, problem.noise_var, None

    # Newton's model of the likelihood, blurred by the variance of A x. The squared score stands
    # in where it has no curvature.
    floor = resolution(track.level.dtype)
    z_var = track.level * problem.frobenius / problem.count
    z_var = jnp.maximum(z_var if is_falling else _SHARP * track.noise_var, floor)
    _, _, s, s_var = problem.g_out(track.z, z_var)
    weights = jnp.maximum(s_var, jnp.minimum(abs2(s), 1 / z_var) / 2)
    mean = jnp.maximum(total(weights) / problem.count, floor)
    weights = jnp.where(problem.live_rows, jnp.maximum(weights, _SHARP * mean), 0)
    return track.z + ratio(s, weights), 1 / mean, safe_sqrt(weights / mean)
