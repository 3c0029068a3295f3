"""An ensemble or an operator, reduced to the few numbers that state evolution needs."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import likelihoods, priors
from jamp._numerics.arrays import complex_dtype, energy, ratio, total
from jamp._solve import make_request, normalize
from jamp.ensembles import IID, Spectrum
from jamp.evolution._mixing import MatchedFilter, Mixing, RidgeSolve
from jamp.operators._balanced import Balanced
from jamp.operators._spectrum import Eigenvalues, unevenness
from jamp.solvers import AMP, VAMP

_IID_TOLERANCE = 0.2
_GROUPS = 16
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(96)


class Description(NamedTuple):
    """Of A / gain."""

    mixing: Mixing
    columns: Array  # the energy of each column, or one for all
    rows: Array  # the relative energies of equal groups of rows
    row_sum: Array  # the mean one
    gain: Array
    applies: Array  # whether the solver's theory does


def groups(energies: Array) -> tuple[Array, Array]:
    """Equal groups that stand for the energies that are not 0, and the share of those."""
    if energies.size == 1:
        return energies.ravel(), jnp.ones((), energies.dtype)
    quantiles = (jnp.arange(_GROUPS, dtype=energies.dtype) + 0.5) / _GROUPS
    typical = jnp.nanquantile(jnp.where(energies > 0, energies, jnp.nan), quantiles)
    live = total(jnp.sign(energies))
    return typical * total(energies) / (live * jnp.mean(typical)), live / energies.size


def _marchenko_pastur(ratio: Array) -> Eigenvalues:
    """By an angle along its support, with nodes that crowd its lower end."""
    place, weights = (jnp.asarray(v, ratio.dtype) for v in ((_POINTS + 1) / 2, _WEIGHTS))
    angle, root = jnp.pi * place**4, ratio**-0.5
    values = (1 - root) ** 2 + 4 * root * jnp.sin(angle / 2) ** 2
    counts, rank = weights * place**3 * jnp.sin(angle) ** 2 / values, jnp.minimum(ratio, 1)
    return Eigenvalues(values, counts * rank / jnp.sum(counts), rank)


def describe(A: Any, solver: Any, is_white: bool, dtype: Any) -> Description:
    one, ridge = jnp.ones((), jnp.finfo(dtype).dtype), isinstance(solver, VAMP)

    def even(mixing: Mixing, gain: Array, applies: Any = True) -> Description:
        return Description(mixing, one[None], one[None], 0 * one, gain, jnp.asarray(applies))

    if isinstance(A, IID):
        shape = jnp.asarray(A.m, one.dtype) / A.n
        valid = (shape > 0) & (shape < jnp.inf)
        shape = jnp.where(valid, shape, 1)
        mixing = RidgeSolve(shape, _marchenko_pastur(shape)) if ridge else MatchedFilter(shape)
        return even(mixing, one, valid)
    if not isinstance(A, Spectrum):
        return _surveyed(A, solver, is_white, dtype)

    shape, rank, largest = A.m / A.n * one, min(A.m, A.n), jnp.max(A.singular_values)
    values = jnp.pad(A.singular_values / largest, (0, rank - len(A.singular_values))) ** 2
    gain, values = largest * jnp.sqrt(total(values) / A.n), values * A.n / total(values)
    if ridge:
        counts = jnp.full_like(values, 1 / A.n)
        return even(RidgeSolve(shape, Eigenvalues(values, counts, jnp.minimum(shape, 1))), gain)
    spread = rank * energy(values / A.n) - 1
    applies = jnp.abs(spread * max(A.m, A.n) / rank - 1) < _IID_TOLERANCE
    return even(MatchedFilter(shape), gain, applies)


def _surveyed(A: Any, solver: Any, is_white: bool, dtype: Any) -> Description:
    """As the solver itself sees an operator."""
    y = jnp.zeros(A.output_shape, complex_dtype(dtype) if A.is_complex else dtype)
    model = priors.Gaussian(var=1.0), likelihoods.Gaussian(1.0)
    problem, valid = normalize(make_request(A, y, *model))
    sums = problem.A.forward(jnp.ones(A.input_shape, dtype)).real
    row_sum = ratio(total(sums), problem.count)

    if isinstance(solver, VAMP):
        balanced = Balanced.of(problem.A, problem.live_rows, dtype, solver.factorize, not is_white)
        columns, count = balanced.scales**2, total(jnp.sign(balanced.scales))
        rows, _ = groups(
            jnp.where(problem.live_rows if balanced.rows.ndim else True, balanced.rows**-2, 0)
        )
        values, counts, rank = balanced.eigenvalues
        eigenvalues = Eigenvalues(values, counts / count, rank / count)
        mixing = RidgeSolve(problem.count / count, eigenvalues)
        return Description(mixing, columns, rows, row_sum, problem.units.z, valid)

    A2 = solver.prepare(problem) if isinstance(solver, AMP) else solver.prepare(problem).squared
    applies = valid & A2.looks_iid()
    if isinstance(solver, AMP):
        applies &= unevenness(A2.rows) + unevenness(A2.columns) < _IID_TOLERANCE
    rows, _ = groups(A2.rows * problem.count)
    matched = MatchedFilter(problem.count / total(jnp.sign(A2.columns)))
    return Description(matched, A2.columns, rows, row_sum, problem.units.z, applies)
