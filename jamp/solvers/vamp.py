"""Vector approximate message passing."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jamp._numerics.arrays import resolution, times
from jamp._numerics.messages import UNINFORMED, Belief, damp, extrinsic
from jamp._numerics.types import Scalar
from jamp._parameters import FRACTION, Option
from jamp.operators import Ridge
from jamp.operators._balanced import Balanced
from jamp.solvers._base import Solver, first_estimate
from jamp.solvers._lmmse import LMMSE, PerEntryLMMSE, PooledLMMSE
from jamp.solvers._problem import Problem
from jamp.solvers._state import Curvature, Estimate, Score, X, XVar, Z, ZVar

_ENTRIES_AT_ONCE = 2**16


class VAMPState(NamedTuple):
    """Index 1 is the denoiser's and the likelihood's side, and 2 the LMMSE estimator's."""

    x1: X
    x1_var: XVar  # its mean is 1 / eta_1
    r1: X
    r1_var: XVar  # 1 / gamma_1
    p1: Z
    p1_var: ZVar  # 1 / tau_1
    s: Score  # not in the papers: (p2 - A x2) / p2_var
    s_var: Curvature  # (1 - beta2) / p2_var, which |s|^2 averages to
    r2: X
    r2_var: XVar  # 1 / gamma_2


class VAMP(Solver[LMMSE, VAMPState]):
    """Vector AMP: y ~ likelihood(A x), for any spectrum of A; GVAMP, if the noise is not Gaussian.

    A denoiser and an LMMSE estimator take turns. Each passes on its extrinsic belief, which is
    its posterior divided by its input. A step begins after the denoiser, so that it ends with x1:

        alpha1 = mean(x1_var) / r1_var
        r2 = (x1 - alpha1 r1) / (1 - alpha1),    r2_var = r1_var alpha1 / (1 - alpha1)
        x2 = LMMSE(r2, r2_var),                  alpha2 = mean(x2_var) / r2_var
        r1 = (x2 - alpha2 r2) / (1 - alpha2),    r1_var = r2_var alpha2 / (1 - alpha2)
        x1 = g_in(r1, r1_var),                   x1_var = r1_var dg_in/dr1

    Any other likelihood than white Gaussian noise takes a turn of the same kind on z = A x. It gets
    p1 from the LMMSE estimator, and its extrinsic belief p2 stands for y and its noise.

    `damping` in (0, 1] is the weight of each new r2 and p1; None adapts it. `factorize` chooses
    between one SVD, shared by a batch, and conjugate gradients; None factorises small stored
    matrices. `exact_variances` takes no means over entries, which is expectation propagation and
    costs a QR decomposition a step.
    Rangan, Schniter and Fletcher, Vector approximate message passing, 2019. Schniter, Rangan and
    Fletcher, Vector approximate message passing for the generalized linear model, 2016.

    >>> import jamp, jax
    >>> A = jamp.ensembles.Spectrum(jnp.logspace(0, -2, 100), 100, 200).sample(jax.random.key(0))
    >>> round(float(jamp.solve(A, A[:, 7], solver=VAMP()).x[7]), 2)
    1.0
    """

    damping: Option = FRACTION.option("damping")
    factorize: bool | None = eqx.field(default=None, static=True, kw_only=True)
    exact_variances: bool = eqx.field(default=False, static=True, kw_only=True)

    def prepare(self, problem: Problem) -> LMMSE:
        A, dtype, is_white = problem.A, problem.z_proxy.dtype, problem.is_white
        if self.exact_variances:
            return PerEntryLMMSE(A.to_matrix(dtype))
        return PooledLMMSE(Balanced.of(A, problem.live_rows, dtype, self.factorize, not is_white))

    def init(self, problem: Problem, lmmse: LMMSE, start: Belief) -> VAMPState:
        state = VAMPState(*first_estimate(problem, start).messages, *start)
        if problem.is_white:
            return state
        return state._replace(
            p1=problem.A.forward(start.mean), p1_var=lmmse.z_var(problem, start.var)
        )

    def step(self, problem: Problem, lmmse: LMMSE, state: VAMPState, damping: Scalar) -> VAMPState:
        r1, p1 = Belief(state.r1, state.r1_var), Belief(state.p1, state.p1_var)

        # From the denoiser: alpha1, r2 and r2_var. The paper damps x1 and gamma_1 instead.
        r2 = extrinsic(Belief(state.x1, lmmse.mean_over_x(state.x1_var)), r1, lmmse.max_alpha)
        r2 = damp(Belief(state.r2, state.r2_var), r2, damping)

        # From the likelihood: p2 and p2_var.
        p2 = Belief(problem.y, problem.noise_var) if problem.is_white else _p2(problem, lmmse, p1)

        # From the LMMSE estimator: x2 and alpha2 give r1 and r1_var; likewise A x2 gives p1.
        # For speed alone, conjugate gradients start along the last x2 - r2, which r1 - r2 is too.
        last_solve = Ridge(state.r1 - state.r2, state.s)
        r1, new_p1, s, s_var = lmmse(problem, r2, p2, last_solve)
        p1 = new_p1 if problem.is_white else damp(p1, new_p1, damping)

        # Not in the paper: unless the denoiser is Bayesian, only the residual shows r1's error.
        r1_var = r1.var if problem.prior.is_bayesian else r1.var / problem.residual_scale(s, s_var)
        # The paper advises a clip.
        r1 = Belief(r1.mean, jnp.clip(r1_var, resolution(r1_var.dtype), UNINFORMED))

        # Denoising.
        x1, x1_var, _, _ = problem.g_in(*r1)
        return VAMPState(x1, x1_var, *r1, *p1, s, s_var, *r2)

    def estimate(self, state: VAMPState) -> Estimate:
        x1, x1_var, r1, r1_var, p1, p1_var, s, s_var, _, _ = state
        return Estimate(x1, x1_var, r1, r1_var, p1, p1_var, s, s_var)

    def white_gain(self, problem: Problem, lmmse: LMMSE) -> Scalar:
        return lmmse.white_gain(problem)

    def lanes(self, problem: Problem) -> int | None:
        if self.exact_variances:  # each lane has a matrix of its own to decompose
            return max(_ENTRIES_AT_ONCE // math.prod(problem.A.shape), 1)
        return super().lanes(problem)


def _p2(problem: Problem, lmmse: LMMSE, p1: Belief) -> Belief:
    """The likelihood's extrinsic belief, with beta1 = mean(z1_var) / p1_var and gain = 1 - beta1:

        p2 = (z1 - beta1 p1) / gain = p1 + p1_var score / gain,     p2_var = p1_var beta1 / gain

    A weak measurement has beta1 near 1, so the gain comes from the curvature, without cancellation.
    The floors keep it positive, and rows of A that are 0 get no measurement.
    """
    p1_var = jnp.maximum(p1.var, resolution(p1.var.dtype))
    _, z1_var, score, curvature = problem.g_out(p1.mean, p1_var)
    beta1 = jnp.minimum(lmmse.mean_over_z(problem, z1_var / p1_var), 1 - lmmse.least_gain)
    gain = jnp.maximum(lmmse.mean_over_z(problem, p1_var * curvature), lmmse.least_gain)
    p2 = jnp.where(problem.live_rows, p1.mean + times(p1_var / gain, score), 0)
    return Belief(p2, p1_var * beta1 / gain)
