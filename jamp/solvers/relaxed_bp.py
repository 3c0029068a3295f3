"""Belief propagation with Gaussian messages, on the non-zeros of A."""

import functools
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact, Int

from jamp._engine import Role
from jamp._numerics.arrays import abs2, resolution, times
from jamp._numerics.convert import replaced
from jamp._numerics.messages import UNINFORMED, Belief, damp, variance_of
from jamp._numerics.types import Scalar
from jamp._parameters import FRACTION, Option, Spec
from jamp._parameters.models import changed
from jamp.operators import Dense, Sparse
from jamp.solvers._base import Solver, first_estimate
from jamp.solvers._problem import Problem
from jamp.solvers._state import Curvature, Score, X, XVar, Z, ZVar


class Graph(NamedTuple):
    """Edge e joins measurement i[e] to entry j[e] of x, with weight A_ij[e]."""

    A_ij: Inexact[Array, " edges"]
    i: Int[Array, " edges"]
    j: Int[Array, " edges"]


class RelaxedBPState(NamedTuple):
    x: X
    x_var: XVar
    r: X
    r_var: XVar
    p: Z
    p_var: ZVar
    s: Score
    s_var: Curvature
    # What y_i says of x_j, as the slope of a Gaussian's logarithm at `centre`, and its curvature.
    score: Annotated[Inexact[Array, " edges"], Role(x=-1)]
    curvature: Annotated[Float[Array, " edges"], Role(x=-2)]
    centre: X


class RelaxedBP(Solver[Graph, RelaxedBPState]):
    """Relaxed belief propagation: y ~ likelihood(A x), for A with a few non-zeros a row.

    Each edge (i, j) carries what all other measurements say about x_j, and back what y_i adds:

        x_ij, var_ij = g_in(r_j and r_var_j without edge ij),       p = sum_j A_ij x_ij
        score_ij, curvature_ij = conj(A_ij) s_i, |A_ij|^2 s_var_i,  over 1 - |A_ij|^2 var_ij s_var_i

    A step's cost is linear in the non-zeros. On a tree with Gaussian factors it is exact. `damping`
    is as in GAMP.
    Rangan, Estimation with random linear mixing, belief propagation and compressed sensing, 2010.

    >>> import jamp
    >>> model = jamp.priors.Gaussian(var=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve([[1, 1]], [3], *model, RelaxedBP()).x.round(3).tolist()
    [1.0, 1.0]
    """

    damping: Option = FRACTION.option("damping")

    def prepare(self, problem: Problem) -> Graph:
        A, matrix = problem.A, problem.A.inner
        if problem.columns or not problem.prior.is_separable:
            raise TypeError("RelaxedBP needs a prior that treats each entry of x alone")
        if isinstance(matrix, Sparse):
            values, i, j = matrix.values, matrix.rows, matrix.columns
        elif isinstance(matrix, Dense) and matrix.size is None:
            values, (i, j) = matrix.matrix.ravel(), jnp.indices(A.shape).reshape(2, -1)
        else:
            raise TypeError("RelaxedBP needs A as a matrix, and complex x if A or y is complex")
        weights = jnp.broadcast_to(A.rows, A.output_shape)[i] * A.columns
        values = times(weights, jnp.where(weights != 0, values, 0))
        return Graph(values.astype(problem.z_proxy.dtype), i, j)

    def init(self, problem: Problem, graph: Graph, start: Belief) -> RelaxedBPState:
        zeros = jnp.zeros_like(graph.A_ij)
        return RelaxedBPState(
            *first_estimate(problem, start).messages, zeros, zeros.real, start.mean
        )

    def step(
        self, problem: Problem, graph: Graph, state: RelaxedBPState, damping: Scalar
    ) -> RelaxedBPState:
        (A_ij, i, j), (M, N) = graph, problem.A.shape
        sum_over_j = functools.partial(jax.ops.segment_sum, segment_ids=i, num_segments=M)
        sum_over_i = functools.partial(jax.ops.segment_sum, segment_ids=j, num_segments=N)
        eps, floor = jnp.finfo(A_ij.dtype).eps, resolution(A_ij.dtype)

        # From x to the measurements, leaving each edge's own message out.
        precision = sum_over_i(state.curvature)[j]
        r_var_ij = 1 / jnp.maximum(
            precision - state.curvature, 4 * eps * precision + 1 / UNINFORMED
        )
        r_ij = state.centre[j] + times(r_var_ij, sum_over_i(state.score)[j] - state.score)
        x_ij, var_ij, _, _ = _on_edges(problem, j).g_in(r_ij, r_var_ij)
        x_ij = jnp.where(precision > 0, x_ij, state.x[j])
        var_ij = jnp.where(precision > 0, var_ij, state.x_var[j])
        p, p_var = sum_over_j(A_ij * x_ij), jnp.maximum(sum_over_j(abs2(A_ij) * var_ij), floor)

        # And back. The divisor is written as a sum, which cannot cancel.
        _, z_var, s, s_var = problem.g_out(p, p_var)
        s_var_i, others = jnp.maximum(s_var, 0)[i], jnp.maximum(p_var[i] - abs2(A_ij) * var_ij, 0)
        divisor = jnp.maximum(jnp.minimum(z_var / p_var, 1)[i] + others * s_var_i, eps**2)
        weight = problem.residual_scale(s, s_var) / divisor
        curvature = weight * abs2(A_ij) * s_var_i
        score = times(weight, A_ij.conj() * s[i]) + times(curvature, x_ij - state.x[j])

        # Damping, with the old slopes moved to the new centre, x.
        old_score = state.score - times(state.curvature, (state.x - state.centre)[j])
        score, curvature = damp((old_score, state.curvature), (score, curvature), damping)

        # The marginals, from all edges.
        r_var = jnp.maximum(variance_of(sum_over_i(curvature)), floor)
        r = state.x + times(r_var, sum_over_i(score))
        x, x_var, _, _ = problem.g_in(r, r_var)
        return RelaxedBPState(x, x_var, r, r_var, p, p_var, s, s_var, score, curvature, state.x)


def _on_edges(problem: Problem, j: Array) -> Problem:
    """The problem with a prior for each edge, that of its entry of x."""

    def gather(value: Array, spec: Spec) -> Array:
        return value[j] if value.ndim > spec.component_axes and len(value) > 1 else value

    return replaced(problem, prior=changed(problem.prior, lambda prior: prior.map_values(gather)))
