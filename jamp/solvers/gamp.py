"""Generalised approximate message passing."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import blend, energy, ratio, resolution, times
from jamp.solvers._bulk import Bulk
from jamp.solvers._messages import UNINFORMED, MessagePassing, Messages, as_damping
from jamp.solvers._problem import Problem


class GAMP(MessagePassing):
    """y ~ likelihood(A x), for A with independent entries; rows and columns may be uneven.

        p = A x - p_var s,            s = score of y given N(p, p_var),   p_var = |A|^2 var
        r = x + r_var A^H s,          x = denoise(r, r_var),              1 / r_var = |A|^2^T s_var

    `damping` in (0, 1] is the weight of each new message; None adapts it and takes back bad
    steps. `remove_mean` treats the row and column means of A exactly. `exact_variances` uses
    every |A_ij|^2, at two more passes a step, instead of a row scale times a column scale.
    Rangan, Generalized approximate message passing for estimation with random linear mixing, 2011.

    >>> import jamp, jax
    >>> A = jax.random.bernoulli(jax.random.key(0), 0.5, (100, 200))
    >>> round(float(jamp.solve(A, A[:, 7], solver=GAMP()).x[7]), 2)
    1.0
    """

    damping: Any = eqx.field(default=None, converter=as_damping)
    remove_mean: bool = eqx.field(default=True, static=True, kw_only=True)
    exact_variances: bool = eqx.field(default=False, static=True, kw_only=True)

    def survey(self, problem: Problem) -> Bulk:
        return Bulk.of(problem, self.remove_mean, self.exact_variances).with_rounding(problem)

    def first_messages(
        self, problem: Problem, start: Array | None, belief: tuple[Array, Array] | None
    ) -> Messages:
        first = super().first_messages(problem, start, belief)
        return first._replace(known=problem.survey.known_at_first(first))

    def signal_power(self, problem: Problem, z: Array) -> Array:
        return ratio(energy(problem.survey.means.remove(z)), jnp.sum(problem.survey.columns))

    def measured_power(self, problem: Problem) -> Array:
        return ratio(energy(problem.survey.means.remove(problem.y)), problem.count)

    def white_gain(self, problem: Problem) -> Array:
        return problem.survey.white_gain()

    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        A, bulk = problem.A, problem.survey

        (z, known_z), p_var = bulk.forward(A, old), bulk.spread(A, old.var)
        p = z - times(p_var, old.s)
        p_var = jnp.maximum(p_var, resolution(p_var.dtype))  # any sooner, and s would never settle
        _, _, s, s_var = problem.observe(p, p_var)
        shift, from_means = bulk.settle_means(s, jnp.maximum(s_var, 0), old.s, old.var)
        p, s = p + shift, s - times(s_var, shift)
        trust = problem.trust(s, s_var)
        s, s_var = blend(old.s, times(trust, s), damping), blend(old.s_var, trust * s_var, damping)

        r_var = 1 / jnp.maximum(bulk.gather(A, s_var) + trust * from_means, 1 / UNINFORMED)
        anchor = blend(old.anchor, old.x, damping)
        direction, known_direction = bulk.adjoint(A, s, old)
        r = anchor + times(r_var, direction)
        new = old._replace(r=r, r_var=r_var, anchor=anchor, p=p, p_var=p_var, s=s, s_var=s_var)
        return new._replace(known=old.known and (known_z, known_direction))
