"""A start for measurements without a phase, where x = 0 is a fixed point."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, ratio, safe_sqrt, setup_probes, times, total
from jamp._numerics.krylov import leading_eigenvector
from jamp.operators._survey import Split, row_energies
from jamp.solvers._problem import Problem

_STEPS = 40
_SOFTENING = 0.2  # bounds the weight of a measurement near 0
OVERLAP = 0.3  # the share of the signal's energy that the start is believed to hold


def spectral_start(problem: Problem, power: Array, mean: Array) -> tuple[Array, Array]:
    """An estimate of x and its variance, for x of mean square `power`, turned towards `mean`.

    It is the leading eigenvector of A^H diag(1 - 1 / y^2) A, with rows and y of unit size. Luo,
    Alghamdi and Lu, Optimal spectral initialization for signal recovery, 2019.
    """
    A, dtype, seen = problem.A, problem.y.dtype, problem.seen.astype(power.dtype)
    sizes = abs2(problem.data)
    rows = row_energies(A, Split.none(A, dtype))
    rows = (rows[0] + rows[1]) / 2 if problem.is_stacked else rows
    sizes = ratio(sizes, rows)
    weights = 1 - 1 / (ratio(sizes * total(seen), total(sizes)) + _SOFTENING)
    weights = seen * ratio(weights - ratio(total(seen * weights), total(seen)), rows)
    weights = jnp.broadcast_to(weights, A.output_shape)

    probe = setup_probes(4, 1, A.input_shape, dtype)[0]
    x = leading_eigenvector(lambda v: A.adjoint(times(weights, A.forward(v))), probe, _STEPS)
    towards = jnp.where(energy(mean) > 0, total(x.conj() * mean), total(x.conj()))
    x *= jax.lax.stop_gradient(ratio(towards, jnp.abs(towards), 1.0))
    return times(safe_sqrt(OVERLAP * power * x.size), x), (1 - OVERLAP) * power
