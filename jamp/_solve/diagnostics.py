"""Checks of an answer: that it fits y, and that A mixes x as the solver believes."""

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
from jamp._numerics.types import Count, Flag, LikeZ, RealLikeZ, Scalar
from jamp._parameters import rescale_values
from jamp._parameters.models import filled, starting_values
from jamp._solve.inputs import Request, by_column
from jamp._solve.scaling import normalize
from jamp._solve.solution import Solution
from jamp.likelihoods import Gaussian
from jamp.solvers import Estimate, Problem, Solver
from jamp.solvers._columns import each_column

_CHANCE = 12.0  # nats: five standard deviations of one measurement
_OUTLIER = 10.0  # the most nats that one measurement counts for, unless its noise is Gaussian

_PROBES = 32
_TOLERANCE = 0.03
_LANES = 8

# On the matrices in tests/problems/families.py, wrong fixed points exceeded one of these.
_MAX_MEAN_EXCESS = 1.85
_MAX_EXCESS = 12.0
# AMP and GAMP have them at a far lower excess, but only where they claim a sizeable error.
_MAX_MEAN_EXCESS_IF_ROUGH = 1.25
_ROUGH = 2e-4


def with_fit_checked(
    status: Count, problem: Problem, estimate: Estimate, z: LikeZ, must_settle: bool
) -> Count:
    """`status`, or a worse one if z = A x, before any row weights, fits y far worse than 0 does."""
    is_at_cap = status == int(Status.MAX_STEPS)
    # A run that its user stopped early may be as far off as it says that it is.
    error = 0 if must_settle or estimate.x_var is None else jnp.mean(estimate.x_var)
    z_var = jnp.where(is_at_cap, error * ratio(problem.frobenius, problem.count), 0)
    z = z * estimate.extras.get("gains", 1)
    is_bad = jnp.any(each_column(lambda one, own: _fits_badly(one, own, z_var), problem, z))
    is_unreliable = is_bad | estimate.extras.get("is_unreliable", False)
    has_diverged = (is_bad & is_at_cap & must_settle) | ~jnp.isfinite(energy(z))
    verdict = jnp.where(
        has_diverged, int(Status.DIVERGED), jnp.where(is_unreliable, int(Status.UNRELIABLE), 0)
    )
    return jnp.maximum(status, verdict)


def _fits_badly(problem: Problem, z: LikeZ, z_var: Scalar) -> Flag:
    """Whether y is less likely about z than about 0, by half a nat for each real measurement. Under
    Gaussian noise that is twice the misfit. A learned noise would explain any z, so the likelihood
    is the one that the run started from."""
    z, unit = constant(times(problem.A.rows, z)), problem.likelihood_unit
    power = jnp.maximum(ratio(energy(problem.z_proxy), problem.count), 1)
    first = starting_values(problem.likelihood, problem.y.dtype, power * unit * unit)
    likelihood = filled(problem.likelihood, first)

    def log_evidence(p: LikeZ) -> Array:
        return likelihood.log_evidence(problem.y, *problem.for_likelihood(p, power + z_var))

    about_zero, about_z = jax.vmap(log_evidence)(jnp.stack([0 * z, z]))
    loss = jnp.where(problem.mask, about_zero - about_z, 0)
    loss = loss if isinstance(likelihood, Gaussian) else jnp.clip(loss, -_OUTLIER, _OUTLIER)
    return total(loss) > problem.count * (1 + jnp.iscomplexobj(z)) / 2 + _CHANCE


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
