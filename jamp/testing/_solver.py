"""The check for solvers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import layers, likelihoods, priors
from jamp._engine import Status, schedule_length
from jamp._solve import Solution, solve
from jamp.bilinear import BiGAMP, factorize
from jamp.denoisers import Denoiser
from jamp.solvers import MLVAMP, Gibbs, Solver
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.testing._claims import agree, normal, require

_M, _N, _RANK = 160, 80, 3
_NOISE = 0.02  # a standard deviation
_STEP = 1e-4  # of a finite difference
_TOL = 1e-10

Estimator = Callable[[Array, Array], tuple[Array, Array]]


def check_solver(solver: Solver) -> None:
    """On an easy problem with more measurements than unknowns, in float64: that the solver finds x
    with a learned noise, states its error and resumes; and that it does the same under `jit` and
    `vmap`, beside invalid input, and with gradients that match finite differences.
    `MLVAMP` gets a generative prior, and `BiGAMP` runs through `factorize`. `Gibbs` is checked
    only for its answer."""
    with jax.enable_x64(True):
        if isinstance(solver, BiGAMP):
            _check_factorization(solver)
        else:
            _check_solve(solver)


def _check_solve(solver: Solver) -> None:
    def prior(var: Array | float) -> Denoiser:
        if isinstance(solver, MLVAMP):
            stages = [layers.Linear(normal(3, (_N, _N // 2), float) / _N**0.5)]
            return priors.Generative(stages, priors.Gaussian(var=var))
        return priors.BernoulliGaussian(0.5, var=var)

    A = normal(0, (_M, _N), float) / _M**0.5
    x = prior(1.0).sample(jax.random.key(0), (_N,))  # type: ignore[attr-defined]
    y = A @ x + _NOISE * normal(1, (_M,), float)
    is_planned = bool(schedule_length(solver)) or isinstance(solver, Gibbs)
    if isinstance(solver, PlugAndPlay):
        is_planned |= solver.planned(prior(1.0), None, False).length is not None

    found = solve(A, y, prior(1.0), solver=solver)
    error = np.sum((found.x - x) ** 2)
    require(error < 0.1 * np.sum(x**2), "it finds x")
    if found.var is not None:
        require(error / 4 < found.var.sum() < 4 * error, "var sums to about the error")
        require(0.5 < found.likelihood.noise_var / _NOISE**2 < 2, "EM finds the noise")

    def run(A: Array, y: Array, var: Array | float = 1.0, **options: object) -> Solution:
        return solve(A, y, prior(var), likelihoods.Gaussian(_NOISE**2), solver, **options)  # type: ignore[arg-type]

    if not is_planned:
        first = run(A, y, steps=2, tol=0)
        second, whole = run(A, y, steps=2, tol=0, init=first), run(A, y, steps=4, tol=0)
        agree(second.x, whole.x, "a resumed run goes on as if it had not stopped", 1e-8)

    def estimator(gradient: str) -> Estimator:
        def estimate(change: Array, A: Array) -> tuple[Array, Array]:
            options = {} if is_planned else {"steps": max(3 * int(found.steps), 50), "tol": _TOL}
            moved = y + change[0] * normal(2, y.shape, float)
            solution = run(A, moved, 1 + change[1], gradient=gradient, **options)
            return solution.x, solution.status

        return estimate

    if not isinstance(solver, Gibbs):  # whose draws jump, so that differences say nothing
        implicit = None if is_planned else estimator("implicit")
        _check_transformations(estimator("unroll"), A, implicit)


def _check_factorization(solver: BiGAMP) -> None:
    Z = normal(0, (_M, _RANK), float) @ normal(1, (_RANK, _N), float)
    Y = Z + _NOISE * normal(2, Z.shape, float)

    def estimate(change: Array, Y: Array) -> tuple[Array, Array]:
        noise = likelihoods.Gaussian(_NOISE**2 * (1 + change[1]))
        found = factorize(
            Y + change[0] * Z[::-1], _RANK, likelihood=noise, solver=solver, steps=200, tol=0
        )
        return found.product, found.status

    found = factorize(Y, _RANK, solver=solver)
    error = np.sum((found.product - Z) ** 2)
    require(error < Z.size * _NOISE**2, "it finds the product")
    require(error / 4 < found.product_var.sum() < 4 * error, "product_var sums to about the error")
    _check_transformations(estimate, Y, None)


def _check_transformations(estimate: Estimator, data: Array, implicit: Estimator | None) -> None:
    """`estimate(change, data)` gives an answer and a status, for a change of y and a parameter."""
    changes = _STEP * jnp.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]], float)
    lanes = jnp.stack([data] * 5 + [data.at[0, 0].set(jnp.inf)])
    answers, statuses = jax.device_get(jax.jit(jax.vmap(estimate))(changes, lanes))
    require(statuses[:5] <= Status.MAX_STEPS, "runs under vmap end well")
    require(statuses[5] == Status.INVALID_INPUT, "a lane that is not finite has that status")

    weights = np.asarray(normal(4, answers[0].shape, float))
    slopes = np.array([np.sum(weights * (answers[k] - answers[k + 1])) for k in (1, 3)]) / 2 / _STEP
    for name, function in (("unrolled", estimate), ("implicit", implicit)):
        if function is not None:
            answer, gradient = _with_gradient(function, weights, data)
            agree(answer, answers[0], "vmap gives the same answer as jit", 1e-4)
            agree(gradient, slopes, f"the {name} gradient matches finite differences", 0.02)


def _with_gradient(estimate: Estimator, weights: np.ndarray, data: Array) -> tuple[Array, Array]:
    def loss(change: Array) -> tuple[Array, Array]:
        answer, _ = estimate(change, data)
        return jnp.sum(weights * answer), answer

    gradient, answer = jax.jit(jax.grad(loss, has_aux=True))(jnp.zeros(2))
    return answer, gradient
