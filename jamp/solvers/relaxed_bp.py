"""Belief propagation with Gaussian messages, on the non-zeros of A."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, blend, ratio, resolution, times
from jamp._numerics.convert import replaced
from jamp._parameters import Parametric, Spec
from jamp.operators import Dense, Sparse
from jamp.solvers._messages import UNINFORMED, MessagePassing, Messages, as_damping
from jamp.solvers._problem import Problem


class _Graph(NamedTuple):
    """Edge e joins measurement rows[e] to entry columns[e] of x, with weight values[e]."""

    values: Array
    rows: Array
    columns: Array


def _on_edges(problem: Problem, columns: Array) -> Problem:
    """The problem with a prior for each edge, that of its entry of x."""

    def gather(value: Array, spec: Spec) -> Array:
        return value[columns] if value.ndim > spec.component_axes and len(value) > 1 else value

    prior = problem.prior
    return replaced(
        problem, prior=prior.map_values(gather) if isinstance(prior, Parametric) else prior
    )


class RelaxedBP(MessagePassing):
    """y ~ likelihood(A x), for A with a few non-zeros a row, at a cost linear in their number.

    Each edge (i, j) carries what all other measurements say about x_j, and back what y_i adds:

        x_ij, var_ij = denoise(r_j and r_var_j without edge ij),    p = sum_j A_ij x_ij
        score_ij, curvature_ij = conj(A_ij) s_i, |A_ij|^2 s_var_i,  over 1 - |A_ij|^2 var_ij s_var_i

    On a tree with Gaussian factors it is exact. `damping` is as in GAMP.
    Rangan, Estimation with random linear mixing, belief propagation and compressed sensing, 2010.

    >>> import jamp
    >>> model = jamp.priors.Gaussian(var=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve([[1, 1]], [3], *model, RelaxedBP()).x.round(3).tolist()
    [1.0, 1.0]
    """

    damping: Any = eqx.field(default=None, converter=as_damping)

    def survey(self, problem: Problem) -> _Graph:
        A, matrix = problem.A, problem.A.inner
        if isinstance(matrix, Sparse):
            values, rows, columns = matrix.values, matrix.rows, matrix.columns
        elif isinstance(matrix, Dense) and matrix.size is None:
            values, (rows, columns) = matrix.matrix.ravel(), jnp.indices(A.shape).reshape(2, -1)
        else:
            raise TypeError("RelaxedBP needs A as a matrix, and complex x if A or y is complex")
        weights = jnp.broadcast_to(A.rows, A.output_shape)[rows] * A.columns
        values = times(weights, jnp.where(weights != 0, values, 0))
        return _Graph(values.astype(problem.y.dtype), rows, columns)

    def init(self, problem: Problem, start: Array | None = None) -> Messages:
        if problem.is_coupled or not problem.prior.is_separable:
            raise TypeError("RelaxedBP needs a prior that treats each entry of x alone")
        values = problem.survey.values
        return super().init(problem, start)._replace(edges=(0 * values, 0 * values.real))

    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        (values, rows, columns), (m, n) = problem.survey, problem.A.shape
        score, curvature = old.edges
        eps, squares = jnp.finfo(curvature.dtype).eps, abs2(values)

        def by_row(v: Array) -> Array:
            return jax.ops.segment_sum(v, rows, m)

        def by_column(v: Array) -> Array:
            return jax.ops.segment_sum(v, columns, n)

        # From x to the measurements. Scores are slopes at the anchor.
        known = by_column(curvature)[columns]
        r_var = 1 / jnp.maximum(known - curvature, 4 * eps * known + 1 / UNINFORMED)
        r = old.anchor[columns] + times(r_var, by_column(score)[columns] - score)
        x, var = _on_edges(problem, columns).denoise(r, r_var)
        x, var = (jnp.where(known > 0, a, b[columns]) for a, b in ((x, old.x), (var, old.var)))
        p, p_var = by_row(values * x), jnp.maximum(by_row(squares * var), resolution(var.dtype))

        # And back.
        _, z_var, s, s_var = problem.observe(p, p_var)
        trust, sure = problem.trust(s, s_var), jnp.maximum(s_var, 0)[rows]
        others = jnp.maximum(p_var[rows] - squares * var, 0)
        share = trust / jnp.maximum(jnp.minimum(z_var / p_var, 1)[rows] + others * sure, eps**2)
        new_curvature = share * squares * sure
        new_score = times(share, values.conj() * s[rows]) + times(new_curvature, x - old.x[columns])
        score -= times(curvature, (old.x - old.anchor)[columns])
        score, curvature = blend((score, curvature), (new_score, new_curvature), damping)

        r_var = ratio(jnp.ones_like(old.var), by_column(curvature), UNINFORMED)
        r_var = jnp.clip(r_var, resolution(var.dtype), UNINFORMED)
        r = old.x + times(r_var, by_column(score))
        return Messages(
            old.x, old.var, r, r_var, old.x, old.var, p, p_var, s, s_var, None, (score, curvature)
        )
