"""An ensemble or an operator, reduced to the few numbers that state evolution needs."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import complex_dtype, energy, total
from jamp.ensembles import IID, Spectrum
from jamp.evolution._mixing import (
    Matched,
    Mixing,
    RidgeOnIID,
    RidgeOnSpectrum,
    column_groups,
    even_columns,
)
from jamp.operators._survey import Eigenvalues, unevenness
from jamp.priors._mixture import Mixture
from jamp.solvers import AMP, VAMP
from jamp.solvers._linear_stage import PooledStage
from jamp.solvers._pose import pose
from jamp.solvers._request import Request

_IID_TOLERANCE = 0.2


def describe(
    A: Any, solver: Any, prior: Mixture, likelihood: Any, dtype: Any
) -> tuple[Mixing, Array, Array]:
    """The mixing by A / gain, that gain, and whether the solver's theory applies."""
    columns, one = even_columns(jnp.finfo(dtype).dtype)
    yes, ridge = jnp.array(True), isinstance(solver, VAMP)
    if isinstance(A, IID):
        load = A.n / jnp.asarray(A.m, one.dtype)
        return (
            RidgeOnIID(columns, one, load) if ridge else Matched(columns, one, columns, load),
            one,
            yes,
        )

    if isinstance(A, Spectrum):
        largest = jnp.max(A.singular_values)
        values = (
            jnp.pad(A.singular_values / largest, (0, min(A.m, A.n) - len(A.singular_values))) ** 2
        )
        gain, values = largest * jnp.sqrt(total(values) / A.n), values * A.n / total(values)
        if ridge:
            eigenvalues = Eigenvalues.listed(values, len(values) * one)
            return RidgeOnSpectrum(columns, one, eigenvalues, A.n * one), gain, yes
        spread = len(values) * energy(values / A.n) - 1
        applies = jnp.abs(spread * max(A.m, A.n) / min(A.m, A.n) - 1) < _IID_TOLERANCE
        return Matched(columns, one, columns, A.n / A.m * one), gain, applies

    y = jnp.zeros(A.output_shape, complex_dtype(dtype) if A.is_complex else dtype)
    problem, _ = pose(Request(A, y, None, prior, likelihood, None, None, A.expects_real))
    if ridge:
        stage = PooledStage.of(problem, solver.factorize)
        groups, live = column_groups(stage.scales**2)
        count = total(jnp.sign(stage.scales))
        return RidgeOnSpectrum(groups, live, stage.eigenvalues, count), problem.units.z, yes
    bulk = solver.survey(problem)
    applies = bulk.looks_independent()
    if isinstance(solver, AMP):
        applies &= unevenness(bulk.rows) + unevenness(bulk.columns) < _IID_TOLERANCE
    load = bulk.columns.size / bulk.rows.size * one
    return (
        Matched(*column_groups(bulk.columns), bulk.rows * bulk.rows.size, load),
        problem.units.z,
        applies,
    )
