"""Generalised approximate message passing."""

from typing import Annotated, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jamp._engine import Role
from jamp._numerics.arrays import energy, ratio, times, total
from jamp._numerics.messages import Belief, damp, variance_of
from jamp._numerics.types import LikeX, LikeZ, Scalar
from jamp._parameters import FRACTION, Option
from jamp.operators._properties import Split
from jamp.operators._rounded import ExactProduct, Rounded, pays_to_round
from jamp.operators._variances import VarianceModel
from jamp.operators._views import Weighted
from jamp.solvers._base import Solver, first_estimate
from jamp.solvers._mean_removal import fit_means
from jamp.solvers._problem import Problem
from jamp.solvers._state import Curvature, Score, X, XVar, Z, ZVar

Memo = Annotated[ExactProduct | None, Role(is_resumed=False)]


class GAMPState(NamedTuple):
    x: X
    x_var: XVar
    r: X
    r_var: XVar
    p: Z
    p_var: ZVar
    s: Score
    s_var: Curvature
    x_bar: X  # x, damped as s is
    forward_memo: Memo = None  # for speed alone; see `GAMPCache`
    adjoint_memo: Memo = None


class GAMPCache(NamedTuple):
    """What GAMP knows of A. A large matrix also has a `rounded` copy, which is faster to read. A
    product is then the last exact one, kept as a memo, plus the copy times the way from there."""

    means: Split
    squared: VarianceModel
    rounded: Rounded | None

    def forward(self, A: Weighted, state: GAMPState) -> tuple[LikeZ, Memo]:
        """A x. Any rounding is small beside the last step of x, and beside its error."""
        if self.rounded is None or state.forward_memo is None:
            return A.forward(state.x), None
        step = total(self.squared.columns * (state.x - state.x_bar) ** 2)
        error = total(self.squared.columns * state.x_var)
        return self.rounded.apply(A, state.x, jnp.minimum(step, error / 5), state.forward_memo)

    def adjoint(self, A: Weighted, s: LikeZ, state: GAMPState) -> tuple[LikeX, Memo]:
        """A^H s. Any rounding is small beside the step of s."""
        if self.rounded is None or state.adjoint_memo is None:
            return A.adjoint(s), None
        step = total(self.squared.rows * (s - state.s) ** 2)
        return self.rounded.apply_adjoint(A, s, step, state.adjoint_memo)


class GAMP(Solver[GAMPCache, GAMPState]):
    """Generalised AMP: y ~ likelihood(A x), for A with independent entries.

        p_var = |A|^2 x_var,            p = A x - p_var s         output linear step
        s = g_out(p, p_var),            s_var = -dg_out/dp        output nonlinear step
        r_var = 1 / (|A|^2^T s_var),    r = x + r_var A^H s       input linear step
        x = g_in(r, r_var),             x_var = r_var dg_in/dr    input nonlinear step

    `damping` in (0, 1] is the weight of each new message; None adapts it and takes back bad
    steps. `remove_mean` treats the row and column means of A exactly. `exact_variances` uses
    every |A_ij|^2, at two more passes a step, instead of a row scale times a column scale.
    The paper's algorithm is `GAMP(1.0, remove_mean=False, exact_variances=True)`.
    Rangan, Generalized approximate message passing for estimation with random linear mixing, 2011.

    >>> import jamp, jax
    >>> A = jax.random.bernoulli(jax.random.key(0), 0.5, (100, 200))
    >>> round(float(jamp.solve(A, A[:, 7], solver=GAMP()).x[7]), 2)
    1.0
    """

    damping: Option = FRACTION.option("damping")
    remove_mean: bool = eqx.field(default=True, static=True, kw_only=True)
    exact_variances: bool = eqx.field(default=False, static=True, kw_only=True)

    def prepare(self, problem: Problem) -> GAMPCache:
        A, dtype = problem.A, problem.z_proxy.dtype
        means = Split.none(A, dtype, count=2)
        if self.remove_mean:
            means = Split.of_means(A, problem.live_rows, dtype)
        A2 = VarianceModel.of(A, means, self.exact_variances)
        rounded = Rounded.of(A, means, A2.rows, A2.columns) if pays_to_round(A, dtype) else None
        return GAMPCache(means, A2, rounded)

    def init(self, problem: Problem, cache: GAMPCache, start: Belief) -> GAMPState:
        memos = () if cache.rounded is None else cache.rounded.products_at_zero()
        return GAMPState(*first_estimate(problem, start).messages, start.mean, *memos)

    def step(
        self, problem: Problem, cache: GAMPCache, state: GAMPState, damping: Scalar
    ) -> GAMPState:
        A, A2 = problem.A, cache.squared

        # Output linear step. p_var s is the Onsager term.
        Ax, forward_memo = cache.forward(A, state)
        p_var = A2.forward(state.x_var)
        p = Ax - times(p_var, state.s)

        # Output nonlinear step.
        _, _, s, s_var = problem.g_out(p, p_var)

        # Not in the paper: mean removal; a scale, which cancels in r and divides r_var; damping.
        p, s, from_means = fit_means(cache.means, p, s, s_var, state.s, state.x_var)
        scale = problem.residual_scale(s, s_var)
        s = damp(state.s, times(scale, s), damping)
        s_var = damp(state.s_var, scale * s_var, damping)
        x_bar = damp(state.x_bar, state.x, damping)

        # Input linear step. The paper has from_means = 0, and x_bar = x.
        AHs, adjoint_memo = cache.adjoint(A, s, state)
        r_var = variance_of(A2.adjoint(s_var) + scale * from_means)
        r = x_bar + times(r_var, AHs)

        # Input nonlinear step.
        x, x_var, _, _ = problem.g_in(r, r_var)
        return GAMPState(x, x_var, r, r_var, p, p_var, s, s_var, x_bar, forward_memo, adjoint_memo)

    def powers(self, problem: Problem, cache: GAMPCache, z: LikeZ) -> tuple[Scalar, Scalar]:
        size = energy(cache.means.remove(z))
        return ratio(size, total(cache.squared.columns)), ratio(size, problem.count)
