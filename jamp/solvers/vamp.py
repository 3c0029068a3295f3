"""Vector approximate message passing."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import blend, resolution, times
from jamp.solvers._entrywise_stage import EntrywiseStage
from jamp.solvers._linear_stage import LinearStage
from jamp.solvers._messages import UNINFORMED, MessagePassing, Messages, as_damping
from jamp.solvers._pooled_stage import PooledStage
from jamp.solvers._problem import Problem

_ENTRIES_AT_ONCE = 2**16


class VAMP(MessagePassing):
    """y ~ likelihood(A x), for any spectrum of A. Also called OAMP, and GVAMP.

    A linear estimator and the denoiser take turns, and each passes on only what it added:

        anchor = x + a / (1 - a) (x - r),        a = mean(dx/dr)
        r = anchor + ridge(y - A anchor) / g,    g = mean gain of that ridge solve
        x = denoise(r, r_var)

    Any other likelihood than white Gaussian noise takes its turn in the same way: what it adds to
    the belief N(p, p_var) about A x stands for y and its noise.

    `damping` in (0, 1] is the weight of each new message; None adapts it. `factorize` chooses
    between one SVD, shared by a batch, and conjugate gradients; None factorises small stored
    matrices. `exact_variances` keeps a and g per entry, which is expectation propagation and
    costs a QR decomposition a step.
    Rangan, Schniter and Fletcher, Vector approximate message passing, 2019. Schniter, Rangan and
    Fletcher, Vector approximate message passing for the generalized linear model, 2016.

    >>> import jamp, jax
    >>> A = jamp.ensembles.Spectrum(jnp.logspace(0, -2, 100), 100, 200).sample(jax.random.key(0))
    >>> round(float(jamp.solve(A, A[:, 7], solver=VAMP()).x[7]), 2)
    1.0
    """

    damping: Any = eqx.field(default=None, converter=as_damping)
    factorize: bool | None = eqx.field(default=None, static=True, kw_only=True)
    exact_variances: bool = eqx.field(default=False, static=True, kw_only=True)

    def survey(self, problem: Problem) -> LinearStage:
        if self.exact_variances:
            return EntrywiseStage.of(problem)
        return PooledStage.of(problem, self.factorize)

    def lanes(self, problem: Problem) -> int | None:
        if not self.exact_variances:
            return super().lanes(problem)
        m, n = problem.A.shape  # each lane has a matrix of its own to decompose
        return max(_ENTRIES_AT_ONCE // (m * n), 1)

    def white_gain(self, problem: Problem) -> Array | None:
        return problem.survey.white_gain(problem.count)

    def first_messages(
        self, problem: Problem, start: Array | None, belief: tuple[Array, Array] | None
    ) -> Messages:
        first = super().first_messages(problem, start, belief)
        if problem.is_white:
            return first
        p_var = problem.survey.spread(problem, first.var)
        return first._replace(p=problem.A.forward(first.x), p_var=p_var)

    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        stage, floor = problem.survey, resolution(old.var.dtype)

        anchor, anchor_var = stage.extrinsic(problem, old)
        anchor = blend(old.anchor, anchor, damping)
        anchor_var = blend(old.anchor_var, anchor_var, damping)

        if problem.is_white:
            y, noise_var = problem.y, jnp.mean(problem.likelihood.value("noise_var", old.var.dtype))
        else:
            y, noise_var = stage.measurements(problem, old.p, jnp.maximum(old.p_var, floor))
        fit = stage.fit(problem, y, jnp.maximum(noise_var, floor), anchor, anchor_var, old)
        s, s_var = fit.s, jnp.where(problem.observed, fit.s_var, 0)
        # A slope gives a denoiser's error only if it is Bayesian; else the residual must.
        r_var = fit.r_var if problem.prior.is_bayesian else fit.r_var / problem.trust(s, s_var)
        r, r_var = anchor + fit.step, jnp.clip(r_var, floor, UNINFORMED)

        p, p_var = y - times(1 / fit.s_var, s), jnp.broadcast_to(fit.p_var, s_var.shape)
        if not problem.is_white:
            p, p_var = blend(old.p, p, damping), blend(old.p_var, p_var, damping)
        return Messages(old.x, old.var, r, r_var, anchor, anchor_var, p, p_var, s, s_var, None)
