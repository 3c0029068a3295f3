"""A, reduced to the few numbers that a solver's state evolution needs. Each solver has a rule."""

from functools import singledispatch
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jamp import likelihoods, priors
from jamp._numerics.arrays import complex_dtype, energy, ratio, real_dtype, total
from jamp._numerics.types import Flag, RealLikeX, Scalar
from jamp._solve import make_request, normalize
from jamp.ensembles import IID, Spectrum
from jamp.evolution._linear_step import LinearStep, LMMSEStep, MatchedFilter
from jamp.operators import Operator
from jamp.operators._balanced import Balanced
from jamp.operators._spectrum import Eigenvalues, unevenness
from jamp.operators._variances import VarianceModel
from jamp.solvers import AMP, GAMP, VAMP, Problem

Matrix: TypeAlias = Operator | IID | Spectrum
SolverWithTheory: TypeAlias = AMP | GAMP | VAMP

_IID_TOLERANCE = 0.2
_GROUPS = 16
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(96)


class Description(NamedTuple):
    """What state evolution knows of A / gain."""

    linear_step: LinearStep
    column_energies: RealLikeX  # or one for all columns
    row_energies: Float[Array, " groups"]  # relative ones, for equal groups of rows
    mean_row_sum: Scalar
    gain: Scalar
    applies: Flag  # whether the solver's state evolution holds for this A


@singledispatch
def describe(solver: SolverWithTheory, A: Matrix, is_white: bool, dtype: DTypeLike) -> Description:
    """A as `solver` sees it, for x of `dtype`. `is_white` says that the noise is Gaussian."""
    raise TypeError(f"{type(solver).__name__} has no state evolution")


@describe.register
def _for_gamp(solver: GAMP, A: Matrix, is_white: bool, dtype: DTypeLike) -> Description:
    if not isinstance(A, Operator):
        return _ensemble(A, dtype).under_matched_filter()
    problem, valid = _as_problem(A, dtype)
    return _from_variances(problem, solver.prepare(problem).squared, valid, dtype)


@describe.register
def _for_amp(solver: AMP, A: Matrix, is_white: bool, dtype: DTypeLike) -> Description:
    if not isinstance(A, Operator):
        return _ensemble(A, dtype).under_matched_filter()
    problem, valid = _as_problem(A, dtype)
    A2 = solver.prepare(problem)
    found = _from_variances(problem, A2, valid, dtype)
    is_even = unevenness(A2.rows) + unevenness(A2.columns) < _IID_TOLERANCE
    return found._replace(applies=found.applies & is_even)


@describe.register
def _for_vamp(solver: VAMP, A: Matrix, is_white: bool, dtype: DTypeLike) -> Description:
    if not isinstance(A, Operator):
        return _ensemble(A, dtype).under_lmmse()
    problem, valid = _as_problem(A, dtype)
    balanced = Balanced.of(problem.A, problem.live_rows, dtype, solver.factorize, not is_white)
    columns, count = balanced.scales**2, total(jnp.sign(balanced.scales))
    live_rows = problem.live_rows if balanced.rows.ndim else True
    rows, _ = equal_groups(jnp.where(live_rows, balanced.rows**-2, 0))
    values, counts, rank = balanced.eigenvalues
    step = LMMSEStep(problem.count / count, Eigenvalues(values, counts / count, rank / count))
    return Description(step, columns, rows, _mean_row_sum(problem, dtype), problem.units.z, valid)


def equal_groups(energies: Array) -> tuple[Float[Array, " groups"], Scalar]:
    """Quantiles that stand for the energies that are not 0, and the share of those."""
    if energies.size == 1:
        return energies.ravel(), jnp.ones((), energies.dtype)
    quantiles = (jnp.arange(_GROUPS, dtype=energies.dtype) + 0.5) / _GROUPS
    typical = jnp.nanquantile(jnp.where(energies > 0, energies, jnp.nan), quantiles)
    live = total(jnp.sign(energies))
    return typical * total(energies) / (live * jnp.mean(typical)), live / energies.size


def _as_problem(A: Operator, dtype: DTypeLike) -> tuple[Problem, Flag]:
    """A normalised as `solve` would, and whether it is finite."""
    y = jnp.zeros(A.output_shape, complex_dtype(dtype) if A.is_complex else dtype)
    return normalize(make_request(A, y, priors.Gaussian(var=1.0), likelihoods.Gaussian(1.0)))


def _mean_row_sum(problem: Problem, dtype: DTypeLike) -> Scalar:
    sums = problem.A.forward(jnp.ones(problem.A.input_shape, dtype)).real
    return ratio(total(sums), problem.count)


def _from_variances(
    problem: Problem, A2: VarianceModel, valid: Flag, dtype: DTypeLike
) -> Description:
    rows, _ = equal_groups(A2.rows * problem.count)
    step = MatchedFilter(problem.count / total(jnp.sign(A2.columns)))
    row_sum = _mean_row_sum(problem, dtype)
    return Description(step, A2.columns, rows, row_sum, problem.units.z, valid & A2.looks_iid())


class _Ensemble(NamedTuple):
    """A rotationally invariant A, so that all its rows are alike, and all its columns."""

    ratio: Scalar  # M / N
    eigenvalues: Eigenvalues  # of A^H A / gain^2
    gain: Scalar
    is_valid: Flag
    looks_iid: Flag

    def under_matched_filter(self) -> Description:
        return self._described(MatchedFilter(self.ratio), self.looks_iid)

    def under_lmmse(self) -> Description:
        return self._described(LMMSEStep(self.ratio, self.eigenvalues), self.is_valid)

    def _described(self, step: LinearStep, applies: Flag) -> Description:
        one = jnp.ones((), self.ratio.dtype)
        return Description(step, one[None], one[None], 0 * one, self.gain, applies)


def _ensemble(A: IID | Spectrum, dtype: DTypeLike) -> _Ensemble:
    one = jnp.ones((), real_dtype(dtype))
    if isinstance(A, IID):
        aspect = jnp.asarray(A.m, one.dtype) / A.n
        valid = (aspect > 0) & (aspect < jnp.inf)
        aspect = jnp.where(valid, aspect, 1)
        return _Ensemble(aspect, _marchenko_pastur(aspect), one, valid, valid)

    aspect, rank, largest = A.m / A.n * one, min(A.m, A.n), jnp.max(A.singular_values)
    values = jnp.pad(A.singular_values / largest, (0, rank - len(A.singular_values))) ** 2
    gain, values = largest * jnp.sqrt(total(values) / A.n), values * A.n / total(values)
    eigenvalues = Eigenvalues(values, jnp.full_like(values, 1 / A.n), jnp.minimum(aspect, 1))
    # For iid entries, the eigenvalues' variance over their squared mean is rank / max(m, n).
    relative_var = rank * energy(values / A.n) - 1
    looks_iid = jnp.abs(relative_var * max(A.m, A.n) / rank - 1) < _IID_TOLERANCE
    return _Ensemble(aspect, eigenvalues, gain, jnp.asarray(True), looks_iid)


def _marchenko_pastur(ratio: Scalar) -> Eigenvalues:
    """A quadrature rule for that law: by an angle along its support, dense at the lower end."""
    place, weights = (jnp.asarray(v, ratio.dtype) for v in ((_POINTS + 1) / 2, _WEIGHTS))
    angle, root = jnp.pi * place**4, ratio**-0.5
    values = (1 - root) ** 2 + 4 * root * jnp.sin(angle / 2) ** 2
    counts, rank = weights * place**3 * jnp.sin(angle) ** 2 / values, jnp.minimum(ratio, 1)
    return Eigenvalues(values, counts * rank / jnp.sum(counts), rank)
