"""Offsets of the rows and the columns: two more components, each with one of its sides known.

    z = left @ right + row_offsets @ loadings + pattern @ column_offsets

Both have Gaussian priors with learned variances, so data without offsets lose nothing to them.
The mean of the matrix is the learned mean of the columns' prior.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jamp import priors
from jamp._numerics.arrays import abs2, ratio, resolution, times, total
from jamp._numerics.batching import select
from jamp._numerics.messages import Belief, damp
from jamp._numerics.types import Scalar
from jamp._parameters import Values
from jamp.bilinear._columns import Columns
from jamp.bilinear._problem import BilinearProblem
from jamp.bilinear._state import Factor, Offsets

_FIRST_VAR = 0.3


def first_offsets(problem: BilinearProblem) -> Offsets:
    """At the means of the columns and the rows, or the factors would grow into them."""
    entries, z = problem.entries, problem.z_proxy
    mask, loadings = entries.mask.astype(z.real.dtype), entries.of_columns(problem.columns.loadings)

    def factor(sums: Array, weights: Array) -> Factor:
        mean, var = ratio(sums, weights + 1), _FIRST_VAR / (weights + 1)
        return Factor(mean, var, mean, var, {})

    counts = entries.column_sums(mask)
    columns = factor(problem.columns.along_pattern(entries, z), counts)
    rest = times(mask * loadings, z - entries.of_columns(columns.mean))
    rows = factor(entries.row_sums(rest), entries.row_sums(mask * loadings**2))
    learned = moments(in_common_units(problem.columns, columns), counts > 0)
    rows = rows._replace(learned={"var": jnp.full_like(learned["var"], _FIRST_VAR)})
    columns = columns._replace(learned=learned | {"var": learned["var"] + _FIRST_VAR})
    if not problem.has_default_priors:  # a dictionary, whose atoms may share nothing
        rows = fixed(rows, 0 * rows.mean)
        columns = select(
            jnp.any(problem.columns.pattern != 0), columns, fixed(columns, 0 * columns.mean)
        )
    return Offsets(rows, columns, jnp.array(False))


def fixed(offset: Factor, mean: Array) -> Factor:
    """With a prior that holds it there."""
    learned = jax.tree.map(jnp.zeros_like, offset.learned)
    return Factor(mean, 0 * offset.var, mean, offset.r_var, learned)


def with_offsets(
    columns: Columns, left: Factor, right: Factor, offsets: Offsets | None
) -> tuple[Factor, Factor]:
    """The factors with the two components added: the rows' offsets, and then the columns'."""
    if offsets is None:
        return left, right

    def known(values: Array) -> Factor:
        mean = values.astype(left.mean.dtype)
        return Factor(mean, 0 * values.real, mean, 0 * values.real, {})

    def joined(axis: int, *parts: Factor) -> Factor:
        mean, var, mean_bar, r_var = (
            jnp.concatenate(v, axis) for v in zip(*(part[:4] for part in parts), strict=True)
        )
        return Factor(mean, var, mean_bar, r_var, {})

    return (
        joined(1, left, offsets.rows, known(columns.pattern)),
        joined(0, right, known(columns.loadings), offsets.columns),
    )


def offsets_input_step(
    columns: Columns, old: Offsets, of_rows: Belief, of_columns: Belief, damping: Scalar
) -> Offsets:
    """g_in and the EM update, for each offset's r and r_var."""
    common, learned = _g_in(in_common_units(columns, of_columns), old.columns.learned, damping)
    mean, var = common.scaled(columns.loadings)
    rows, rows_learned = _g_in(of_rows, old.rows.learned, damping)
    return Offsets(
        Factor(*rows, old.rows.mean_bar, of_rows.var, rows_learned),
        Factor(mean - columns.centres, var, old.columns.mean_bar, of_columns.var, learned),
        old.is_settled,
    )


def _g_in(r: Belief, old: Values, damping: Scalar) -> tuple[Belief, Values]:
    prior = priors.Gaussian().with_values(old)
    fitted = prior.em_update(*r, tuple(old))
    # It stays at the least that the data could show, from where it can return.
    least = jnp.min(r.var) * (2 / total((jnp.min(r.var) / r.var) ** 2)) ** 0.5
    fitted["var"] = jnp.minimum(jnp.maximum(fitted["var"], least), 2 * old["var"])
    damping = jnp.where(old["var"] > 0, damping, 0)  # or they are fixed
    return Belief(*prior.posterior(*r)[:2]), damp(old, fitted, damping)


def in_common_units(columns: Columns, offsets: Belief | Factor) -> Belief:
    """The columns' offsets as their prior sees them."""
    return Belief(offsets.mean + columns.centres, offsets.var).scaled(1 / columns.loadings)


def moments(offsets: Belief, is_seen: Array) -> Values:
    shares = ratio(is_seen.astype(offsets.var.dtype), jnp.sum(is_seen, dtype=offsets.var.dtype))
    mean = total(times(shares, offsets.mean))
    var = total(shares * (abs2(offsets.mean - mean) + offsets.var))
    return {"mean": mean, "var": jnp.maximum(var, resolution(var.dtype))}
