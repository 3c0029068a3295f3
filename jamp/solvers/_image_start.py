"""What a splitting solver reads from the data: a start, and how wrong that is."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, ratio, total
from jamp.operators import Operator
from jamp.operators._nonlinear import Linearised
from jamp.solvers._problem import Problem

_MOST_UNSEEN = 4.0
_FAINTEST = 1e-5


def linear_part(A: Operator, point: Array | None) -> Operator:
    return A if A.is_linear or point is None else Linearised(A, point)


def is_blur(A: Operator) -> bool:
    return A.is_local and 2 * A.shape[0] > A.shape[1]


def flat_start(problem: Problem) -> Array:
    """The constant x that fits y best, so that an offset of the image changes nothing."""
    ones = jnp.ones(problem.A.input_shape, problem.y.dtype)
    if not problem.A.is_linear:
        return 0 * ones
    image = problem.A.forward(ones)
    is_seen = energy(image) > 1e-6 * problem.frobenius
    return ratio(total(image.conj() * problem.y), jnp.where(is_seen, energy(image), 0)) * ones


def start_error(problem: Problem, start: Array) -> Array:
    """About the mean square of x - start, from the best multiple of the back projection."""
    A, misfit = linear_part(problem.A, start), problem.y - problem.A.forward(start)
    back = A.adjoint(misfit)
    seen = ratio(energy(back), energy(A.forward(back))) * energy(misfit) / start.size
    return seen * jnp.clip(start.size / jnp.maximum(problem.count, 1), 1, _MOST_UNSEEN)


def deep_fit(problem: Problem, start: Array) -> tuple[Array, Array]:
    """From a ridge solve that is hardly damped: the most noise that y can hold, and the least mean
    square of x - start. Where A has few strong directions, nothing else shows either."""
    y, A = problem.y - problem.A.forward(start), linear_part(problem.A, start)
    probe = jnp.where(problem.observed, jax.random.normal(jax.random.key(0), y.shape, y.dtype), 0)

    def sizes(v: Array) -> tuple[Array, Array]:
        fit = A.ridge(v, _FAINTEST * problem.survey, tol=0.1)
        return energy(fit.residual), energy(fit.x) / start.size

    left, found = jax.lax.map(sizes, jnp.stack([y, probe]))
    noise = ratio(left[0], left[1], jnp.inf)
    return noise, found[0] - noise * found[1]
