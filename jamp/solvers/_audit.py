"""A check of the assumption behind a run: that A mixes the entries of x as the solver believes.

Where it does not, the noise in r is larger than r_var. The denoiser then trusts r too much, and a
run can settle on the wrong non-zeros with small error bars.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Solver, run
from jamp._numerics.arrays import abs2, energy, ratio, resolution, safe_sqrt, times, total
from jamp._numerics.krylov import conjugate_gradient
from jamp.solvers._messages import UNINFORMED, Messages
from jamp.solvers._problem import Problem

_PROBES = 32
_TOLERANCE = 0.03
_LANES = 8

# On the matrices in bench/families.py, wrong fixed points exceeded one of these.
_MAX_MEAN_EXCESS = 1.85
_MAX_EXCESS = 12.0
# AMP and GAMP have them at a far lower excess, but only where they claim a sizeable error.
_MAX_MEAN_EXCESS_IF_ROUGH = 1.25
_ROUGH = 2e-4


class _Draws(Solver):
    """A sum over random keys. As a run, it costs a batch only the lanes that need it."""

    term: Callable[[Array], Array]

    def init(self, problem: Array) -> tuple[Array, Array]:
        return jnp.zeros_like(problem), jnp.int32(0)

    def step(self, problem: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        sums, count = state
        return sums + self.term(jax.random.split(jax.random.key(0), _PROBES)[count]), count + 1

    def residual(self, problem: Array, state: tuple[Array, Array]) -> Array:
        return jnp.ones(())

    def is_sound(self, problem: Array, state: tuple[Array, Array]) -> Array:
        return jnp.array(True)


def _noise_precision(problem: Problem, messages: Messages) -> Array:
    """Of the Gaussian noise that would tell as much about each entry of A x as y did."""
    floor = resolution(messages.var.dtype)
    if problem.is_white:
        noise_var = problem.likelihood.value("noise_var", messages.var.dtype)
        return 1 / jnp.maximum(jnp.mean(noise_var), floor)
    s_var = jnp.maximum(messages.s_var, 0)
    return s_var / jnp.maximum(1 - messages.p_var * s_var, 1e-4)


def is_overconfident(
    problem: Problem, messages: Messages, used_vamp: Array, enabled: Array
) -> Array:
    """Whether r_var is far under its exact value in the Gaussian model that the messages imply.

    In that model x_j has prior variance d_j, and the score A^H s has variance 1 / (d_j + r_var_j)
    at entry j. Simulating the model with the true A measures the left side.
    """
    A, x, var, r_var = problem.A, messages.x, messages.var, messages.r_var
    weights = safe_sqrt(_noise_precision(problem, messages))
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
        noise = jax.random.normal(noise_key, problem.y.shape, x.dtype)
        signal = times(jnp.sqrt(from_prior), jax.random.normal(signal_key, x.shape, x.dtype))
        error = conjugate_gradient(precision, adjoint(noise) - signal, None, _TOLERANCE)
        return abs2(A.adjoint(times(weights, noise - forward(error))))

    draws = _Draws(squared_score)
    scores, _ = run(
        draws,
        var,
        draws.init(var),
        steps=_PROBES,
        tol=0,
        record=lambda _: (),
        enabled=enabled,
        lanes=_LANES,
    ).state
    excess = ratio((_PROBES - 2) / (var / from_prior + r_var), scores, 1.0)
    excess = jnp.where(r_var < UNINFORMED, excess, 1)
    rough = ~used_vamp & (total(var) > _ROUGH * energy(x))
    limit = jnp.where(rough, _MAX_MEAN_EXCESS_IF_ROUGH, _MAX_MEAN_EXCESS)
    return (total(excess) > limit * excess.size) | (jnp.max(excess) > _MAX_EXCESS)
