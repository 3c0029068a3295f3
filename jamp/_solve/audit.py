"""The check of a solver that the user chose: that A mixes x as it believes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Iteration, Status, rescaled, run
from jamp._numerics.arrays import abs2, energy, ratio, resolution, safe_sqrt, times, total
from jamp._numerics.batching import constant
from jamp._numerics.convert import replaced
from jamp._numerics.devices import compiled
from jamp._numerics.krylov import conjugate_gradient
from jamp._numerics.messages import UNINFORMED
from jamp._numerics.types import Count, Flag, RealLikeZ, Scalar
from jamp._parameters import rescale_values
from jamp._parameters.models import filled
from jamp._solve.inputs import Request, by_column
from jamp._solve.scaling import normalize
from jamp._solve.solution import Solution
from jamp.solvers import Estimate, Problem, Solver
from jamp.solvers._columns import each_column

_PROBES = 32
_TOLERANCE = 0.03
_LANES = 8

# On the matrices in tests/problems/families.py, wrong fixed points exceeded one of these.
_MAX_MEAN_EXCESS = 1.85
_MAX_EXCESS = 12.0
# AMP and GAMP have them at a far lower excess, but only where they claim a sizeable error.
_MAX_MEAN_EXCESS_IF_ROUGH = 1.25
_ROUGH = 2e-4


@compiled
def audited(solver: Solver, request: Request, solution: Solution, enabled: Array) -> Solution:
    """`solution`, marked unreliable if it claims far too much. Only `enabled` lanes are valid.

    Where A does not mix x, the noise in r is larger than r_var. The denoiser then trusts r too
    much, and a run can settle on the wrong non-zeros with small error bars.
    """

    def audit(request: Request, own: tuple[Solution, Flag]) -> Solution:
        (problem, _), (solution, enabled) = normalize(request), own
        (state,), units = solution.checkpoint.states.values(), solution.checkpoint.units
        state = rescaled(state, units.x / problem.units.x, units.z / problem.units.z)
        values = rescale_values(problem.likelihood, solution.likelihood, 1 / problem.units.z)
        problem = replaced(problem, likelihood=filled(problem.likelihood, values))
        overconfident = each_column(
            lambda one, own: _is_overconfident(
                one, solver.estimate(own), solution.used_vamp, enabled
            ),
            *constant((problem, state)),
        )
        status = jnp.where(jnp.any(overconfident), int(Status.UNRELIABLE), solution.status)
        return replaced(solution, status=status)

    return by_column(audit, request, (solution, enabled))


class _Draws(Iteration[None, tuple[Array, Count]]):
    """A sum over random keys. As a run, it costs a batch only the lanes that need it."""

    term: Callable[[Array], Array]

    def step(self, problem: None, state: tuple[Array, Count]) -> tuple[Array, Count]:
        sums, count = state
        return sums + self.term(jax.random.split(jax.random.key(0), _PROBES)[count]), count + 1


def _noise_precision(problem: Problem, estimate: Estimate) -> Scalar | RealLikeZ:
    """Of the Gaussian noise that would tell as much about each entry of A x as y did."""
    if problem.is_white:
        return 1 / jnp.maximum(problem.noise_var, resolution(estimate.x.dtype))
    _, _, _, _, p, p_var, _, s_var, *_ = estimate
    s_var = jnp.maximum(problem.g_out(p, p_var).curvature if s_var is None else s_var, 0)
    return s_var / jnp.maximum(1 - p_var * s_var, 1e-4)


def _is_overconfident(problem: Problem, estimate: Estimate, used_vamp: Flag, enabled: Flag) -> Flag:
    """Whether r_var is far under its exact value in the Gaussian model that the messages imply.

    In that model x_j has prior variance d_j, and the score A^H s has variance 1 / (d_j + r_var_j)
    at entry j. Simulating the model with the true A measures the left side.
    """
    A, x, r_var = problem.A, estimate.x, estimate.r_var
    var = jnp.broadcast_to(jnp.asarray(estimate.x_var), x.shape)
    weights = safe_sqrt(_noise_precision(problem, estimate))
    from_prior = jnp.maximum(1 - var / r_var, ratio(var, abs2(x) + var, 1.0))  # var / d
    from_prior = jnp.maximum(from_prior, 10 * jnp.finfo(var.dtype).eps)
    deviation = safe_sqrt(var)

    # Errors in units of `deviation` and noise in units of its own, which conditions the solve.
    def forward(error: Array) -> Array:
        return times(weights, A.forward(times(deviation, error)))

    def adjoint(noise: Array) -> Array:
        return times(deviation, A.adjoint(times(weights, noise)))

    def precision(error: Array) -> Array:
        return adjoint(forward(error)) + times(from_prior, error)

    def squared_score(key: Array) -> Array:
        noise_key, signal_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, A.output_shape, x.dtype)
        signal = times(jnp.sqrt(from_prior), jax.random.normal(signal_key, x.shape, x.dtype))
        error = conjugate_gradient(precision, adjoint(noise) - signal, None, _TOLERANCE)
        return abs2(A.adjoint(times(weights, noise - forward(error))))

    start = jnp.zeros_like(var), jnp.int32(0)
    end = run(
        _Draws(squared_score), None, start, steps=_PROBES, tol=0, enabled=enabled, lanes=_LANES
    )
    excess = ratio((_PROBES - 2) / (var / from_prior + r_var), end.state[0], 1.0)
    excess = jnp.where(r_var < UNINFORMED, excess, 1)
    rough = ~used_vamp & (total(var) > _ROUGH * energy(x))
    limit = jnp.where(rough, _MAX_MEAN_EXCESS_IF_ROUGH, _MAX_MEAN_EXCESS)
    return (total(excess) > limit * excess.size) | (jnp.max(excess) > _MAX_EXCESS)
