"""What a splitting solver reads from the data: a start, how wrong that is, and the noise."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, ratio, resolution, setup_probes
from jamp._numerics.krylov import gauss_rule
from jamp.operators import Operator, Wavelet
from jamp.operators._nonlinear import Linearised
from jamp.solvers._problem import Problem

_LANCZOS_STEPS = 24
_MOST_UNSEEN = 4.0
_LEAST_SIDE = 16
_REGIONS = 4  # along each axis
_FAINTEST = 1e-5
_FAINT = 1e-3  # an eigenvalue of A A^H, over the largest


def linear_part(A: Operator, point: Array | None) -> Operator:
    return A if A.is_linear or point is None else Linearised(A, point)


def is_blur(A: Operator) -> bool:
    return A.is_local and 2 * A.shape[0] > A.shape[1]


def largest_eigenvalue(A: Operator, dtype: jnp.dtype) -> Array:
    """Of A^H A; a little over, since Lanczos iteration comes from below."""
    probe = setup_probes(6, 1, A.input_shape, dtype)[0]
    if A.has_orthonormal_rows:
        return jnp.ones((), probe.real.dtype)
    nodes, _ = gauss_rule(A.forward, A.adjoint, probe + 1, _LANCZOS_STEPS)
    return jnp.maximum(1.02 * jnp.max(nodes), resolution(dtype))


def flat_start(problem: Problem) -> Array:
    """The constant x that fits y best, so that an offset of the image changes nothing."""
    ones = jnp.ones(problem.A.input_shape, problem.y.dtype)
    if not problem.A.is_linear:
        return 0 * ones
    image = problem.A.forward(ones)
    is_seen = energy(image) > 1e-6 * problem.frobenius
    return ratio(jnp.vdot(image, problem.y), jnp.where(is_seen, energy(image), 0)) * ones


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


def robust_power(values: Array, counted: Array) -> Array:
    """The variance of Gaussian values, from their median size."""
    median = jnp.nanmedian(jnp.where(counted, abs2(values), jnp.nan))
    return jnp.nan_to_num(median, nan=jnp.inf) / (0.693 if jnp.iscomplexobj(values) else 0.455)


def shows_noise(problem: Problem) -> bool:
    """Whether y is an image of about x's size, whose finest details are then mostly noise."""
    A, shape = problem.A.inner, problem.A.output_shape
    return (is_blur(A) or shape == A.input_shape) and len(shape) > 1 and min(shape) >= _LEAST_SIDE


def noise_in_details(problem: Problem, start: Array) -> Array:
    """The median size of those details, in the part of y that A can least explain.

    Donoho and Johnstone, Ideal spatial adaptation by wavelet shrinkage, 1994.
    """
    y, A = problem.y - problem.A.forward(start), linear_part(problem.A, start)
    basis, corner = Wavelet(y.shape, "db2", 1), tuple(slice(-(size // 2), None) for size in y.shape)

    def sizes(v: Array) -> tuple[Array, Array, Array]:
        """Everywhere; in the noisiest regions; and how much of that part A could explain."""
        fit = A.ridge(jnp.where(problem.observed, v, 0), _FAINT * problem.survey, tol=1e-3)
        details = basis.forward(fit.residual)[corner]
        regions = jax.image.resize(abs2(details), (_REGIONS,) * y.ndim, "linear")
        explained = ratio(energy(A.adjoint(fit.residual)), problem.survey * energy(fit.residual))
        return robust_power(details, details != 0), jnp.quantile(regions, 0.9), explained

    probe = jax.random.normal(jax.random.key(0), y.shape, y.dtype)
    usual, most, explained = jax.lax.map(sizes, jnp.stack([y, probe]))
    # Deblurring amplifies noise that it was not told of, so uneven noise counts at its worst.
    uneven = jnp.where(explained[1] < 10 * _FAINT, 0.8 * ratio(*most), 0)
    found = jnp.maximum(jnp.nan_to_num(ratio(*usual)), uneven)
    return jnp.minimum(found, energy(y) / jnp.maximum(problem.count, 1))
