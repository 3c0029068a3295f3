"""How far entries of x leak into each other, as each solver sees A."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import ratio, safe_sqrt, times
from jamp._numerics.types import Scalar
from jamp.operators._crosstalk import crosstalk
from jamp.solvers import Problem
from jamp.solvers._lmmse import PooledLMMSE
from jamp.solvers.gamp import GAMPCache


def spectral_crosstalk(problem: Problem, cache: GAMPCache) -> Scalar:
    """For GAMP on a large A: all or nothing, by whether its spectrum is that of iid entries."""
    return jnp.where(cache.squared.looks_iid(), 0, jnp.ones_like(problem.frobenius))


def gamp_crosstalk(problem: Problem, cache: GAMPCache) -> Scalar:
    A, energies = problem.A, cache.squared.columns
    scales = ratio(jnp.sign(energies), safe_sqrt(energies))

    def matched_filter(x: Array) -> Array:
        return times(scales, A.adjoint(cache.means.remove(A.forward(times(scales, x)))))

    leak = crosstalk(matched_filter, A.input_shape, problem.z_proxy.dtype)
    return jnp.maximum(leak, spectral_crosstalk(problem, cache))


def column_crosstalk(problem: Problem, lmmse: PooledLMMSE) -> Scalar:
    """For VAMP, more cheaply than `vamp_crosstalk`."""
    B = lmmse.balanced.operator
    count = min(max(2**16 // B.shape[1], 1), 16)  # a large A is most often alike throughout
    return crosstalk(lambda x: B.adjoint(B.forward(x)), B.input_shape, problem.z_proxy.dtype, count)


def vamp_crosstalk(problem: Problem, lmmse: PooledLMMSE) -> Scalar:
    """Its linear stage must mix x both at the start and near the end of a run."""
    B, usual = lmmse.balanced.operator, lmmse.balanced.mean_eigenvalue(problem.count)

    def at(weight: Array) -> Scalar:
        def linear_stage(x: Array) -> Array:
            return B.ridge(B.forward(x), weight, tol=0.03).x

        return crosstalk(linear_stage, B.input_shape, problem.y.dtype)

    return jnp.max(jax.vmap(at)(usual * jnp.array([1, 1e-3], usual.dtype)))
