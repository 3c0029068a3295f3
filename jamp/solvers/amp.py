"""Approximate message passing."""

from typing import Any, NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._engine import PerStep
from jamp._numerics.arrays import energy, ratio, resolution, times, total
from jamp._numerics.convert import as_floating
from jamp._numerics.messages import UNINFORMED, Belief, damp
from jamp._numerics.types import LikeX, LikeZ, Scalar
from jamp._parameters import FRACTION, Option
from jamp.operators import Dense
from jamp.operators._properties import Split
from jamp.operators._variances import VarianceModel
from jamp.solvers._base import Solver, first_estimate
from jamp.solvers._problem import Problem
from jamp.solvers._state import Curvature, Score, X, XVar, Z, ZVar


class AMPState(NamedTuple):
    x: X
    x_var: XVar
    r: X
    r_var: XVar
    p: Z  # y - e
    p_var: ZVar
    s: Score  # e / tau^2
    s_var: Curvature  # 1 / tau^2
    x_bar: X  # x, damped as s is


def _as_weights(value: Any) -> Array | PerStep | None:
    is_ready = value is None or isinstance(value, PerStep)
    return value if is_ready else as_floating(value, "AMP's weights")


def _weighted(weight: Option, v: Array) -> Array:
    return v if weight is None else times(cast(Array, weight), v)


class AMP(Solver[VarianceModel, AMPState]):
    """Approximate message passing: y = A x + Gaussian noise, for iid A of mean zero.

        e = y - A x + (N / M) mean(dg_in/dr) e      the residual, with its Onsager term
        tau^2 = |e|^2 / M
        x = g_in(r, tau^2),   r = x + A^H e         for columns of unit norm

    `damping` in (0, 1] is the weight of each new message; None adapts it. The other options make
    a layer of an unfolded network: an N by M matrix `backward` stands for A^H, `gain` multiplies
    it, and `onsager` multiplies the Onsager term.
    Donoho, Maleki and Montanari, Message-passing algorithms for compressed sensing, 2009.

    >>> import jamp, jax
    >>> A = jamp.ensembles.IID(100, 200).sample(jax.random.key(0))
    >>> round(float(jamp.solve(A, A[:, 7], solver=AMP()).x[7]), 2)
    1.0
    """

    damping: Option = FRACTION.option("damping")
    backward: Option = eqx.field(default=None, converter=_as_weights, kw_only=True)
    gain: Option = eqx.field(default=None, converter=_as_weights, kw_only=True)
    onsager: Option = eqx.field(default=None, converter=_as_weights, kw_only=True)

    def prepare(self, problem: Problem) -> VarianceModel:
        if not problem.is_white:
            raise TypeError(
                "AMP needs Gaussian noise, given or of one variance for all measurements: use "
                "solver=jamp.GAMP()"
            )
        return VarianceModel.of(problem.A, Split.none(problem.A, problem.y.dtype))

    def init(self, problem: Problem, A2: VarianceModel, start: Belief) -> AMPState:
        return AMPState(*first_estimate(problem, start).messages, x_bar=start.mean)

    def step(
        self, problem: Problem, A2: VarianceModel, state: AMPState, damping: Scalar
    ) -> AMPState:
        A, y, M, is_live = problem.A, problem.y, problem.count, jnp.sign(A2.columns)
        column_energy, floor = ratio(total(A2.columns), total(is_live), 1.0), resolution(y.dtype)

        # The residual. As x_var = r_var dg_in/dr, p_var s is the Onsager term.
        p_var = column_energy * ratio(total(is_live * state.x_var), M)
        onsager = times(p_var, state.s)
        p = A.forward(state.x) - _weighted(self.onsager, onsager)
        e, p_var = y - p, jnp.maximum(p_var, floor)

        # Its level. Only the second kind makes the fixed point minimise a proximal map's cost.
        tau2 = jnp.maximum(ratio(energy(e), M), floor)
        if problem.prior.is_proximal:
            tau2 = p_var + problem.noise_var
        s, s_var = damp((state.s, state.s_var), (times(1 / tau2, e), 1 / tau2), damping)
        x_bar = damp(state.x_bar, state.x, damping)

        # Denoising.
        r_var = jnp.where(is_live > 0, 1 / (column_energy * jnp.mean(s_var)), UNINFORMED)
        back = A.adjoint(s) if self.backward is None else self._back(problem, s, column_energy)
        r = x_bar + times(r_var, _weighted(self.gain, back))
        x, x_var, _, _ = problem.g_in(r, r_var)
        return AMPState(x, x_var, r, r_var, p, p_var, s, s_var, x_bar)

    def _back(self, problem: Problem, s: LikeZ, column_energy: Scalar) -> LikeX:
        """`backward` times s, in the solver's units."""
        A, B = problem.A, Dense(self.backward)
        if B.shape != A.shape[::-1]:
            raise ValueError(f"AMP's backward must have shape {A.shape[::-1]}, not {B.shape}")
        return times(column_energy, B.forward(ratio(s, A.rows))).reshape(A.input_shape)
