"""Moves between the factors and the offsets that leave the product as it is."""

from typing import TypeAlias

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, matmul
from jamp._numerics.batching import constant, select
from jamp._numerics.messages import UNINFORMED, Belief
from jamp._numerics.types import Scalar
from jamp.bilinear._columns import Columns
from jamp.bilinear._offsets import fixed, in_common_units, moments
from jamp.bilinear._state import Factor, Offsets

# What is left of offsets that the factors take in: over its error, and over the whole.
_CHANCE, _NEARLY = 3.0, 0.1

Terms: TypeAlias = tuple[Factor, Factor, Offsets]


def centred(columns: Columns, left: Factor, right: Factor, offsets: Offsets) -> Terms:
    """The same product, with the means of the factors moved into the offsets. Steps alone hardly
    move them, and are slow until they have."""
    rows, loadings = _known_sides(columns, offsets)
    t = -_regression(rows, 0 * rows, constant(left.mean))
    u = -_regression(loadings.T, 0 * loadings.T, constant(right.mean).T).T
    left, right, (b, c, is_settled) = _shifted(columns, left, right, offsets, t, u)
    b = b._replace(learned={"var": moments(Belief(*b[:2]), rows > 0)["var"]})
    c = c._replace(learned=moments(in_common_units(columns, c), loadings > 0))
    return left, right, Offsets(b, c, is_settled)


def settled(columns: Columns, left: Factor, right: Factor, offsets: Offsets) -> Terms:
    """Without offsets from now on, if the factors can take them in, as in a matrix of that rank."""
    (A, B, rest), error = _absorbed(columns, left, right, offsets)

    none = Offsets(
        fixed(rest.rows, 0 * rest.rows.mean), fixed(rest.columns, -columns.centres), jnp.array(True)
    )
    kept = left, right, offsets._replace(is_settled=none.is_settled)
    # Offsets from few entries are no larger than their error, and are worth having all the same.
    left_over, whole = _power(columns, rest), _power(columns, offsets)
    is_spare = left_over < jnp.clip(whole / _CHANCE, error / _CHANCE**2, _CHANCE * error)
    return select(is_spare, (A, B, none), kept)


def for_user(columns: Columns, left: Factor, right: Factor, offsets: Offsets) -> Terms:
    """With left @ right as the whole product, if it nearly can be."""
    terms, _ = _absorbed(columns, left, right, offsets)
    fits = _power(columns, terms[2]) < _NEARLY * _power(columns, offsets)
    return select(fits, terms, (left, right, offsets))


def _absorbed(
    columns: Columns, left: Factor, right: Factor, offsets: Offsets
) -> tuple[Terms, Scalar]:
    """With as much of the offsets in the factors as they can hold; and the error of the rest."""
    rows, loadings = _known_sides(columns, offsets)
    A, b, c = constant((left, offsets.rows, in_common_units(columns, offsets.columns)))
    B = constant(Belief(*right[:2]).scaled(1 / columns.loadings))

    def on_factor(factor: Belief | Factor, values: Array, is_seen: Array) -> Array:
        """With a constant, whose coefficient is dropped."""
        design = jnp.hstack([factor.mean, jnp.ones_like(values)])
        var = jnp.hstack([factor.var, 0 * values.real])
        return _regression(jnp.where(is_seen, design, 0), jnp.where(is_seen, var, 0), values)[:-1]

    t = on_factor(Belief(B.mean.T, B.var.T), c.mean.T, loadings.T > 0).T
    u = on_factor(A, b.mean, rows > 0)
    error = _mean(columns, offsets, b.var + matmul(A.var, abs2(u)), c.var + matmul(abs2(t), B.var))
    return _shifted(columns, left, right, offsets, t, u), error


def _power(columns: Columns, offsets: Offsets) -> Scalar:
    common = in_common_units(columns, offsets.columns).mean
    return _mean(columns, offsets, abs2(offsets.rows.mean), abs2(common))


def _mean(columns: Columns, offsets: Offsets, of_rows: Array, of_columns: Array) -> Scalar:
    rows, loadings = _known_sides(columns, offsets)
    return jnp.mean(of_rows, where=rows > 0) + jnp.mean(of_columns, where=loadings > 0)


def _known_sides(columns: Columns, offsets: Offsets) -> tuple[Array, Array]:
    """Ones beside the left factor, and the loadings beside the right; 0 where nothing is seen."""
    rows = (offsets.rows.r_var < UNINFORMED).astype(columns.loadings.dtype)
    return rows, jnp.where(offsets.columns.r_var < UNINFORMED, columns.loadings, 0)


def _regression(design: Array, design_var: Array, values: Array) -> Array:
    """Least squares, on a design that is itself in doubt."""
    design = design.astype(values.dtype)
    gram = matmul(design.conj().T, design)
    ridge = jnp.sum(design_var, 0)
    ridge = jnp.where(jnp.diag(gram).real > 0, ridge, 1)  # or the component is not active
    return jnp.linalg.solve(
        gram + jnp.diag(ridge).astype(gram.dtype), matmul(design.conj().T, values)
    )


def _shifted(
    columns: Columns, left: Factor, right: Factor, offsets: Offsets, t: Array, u: Array
) -> Terms:
    """The same product, with t added to the left factor's rows and u to the right one's columns."""
    rows, loadings = (v.astype(t.dtype) for v in _known_sides(columns, offsets))

    def moved(factor: Factor, step: Array, bar_step: Array) -> Factor:
        return factor._replace(mean=factor.mean + step, mean_bar=factor.mean_bar + bar_step)

    c = moved(offsets.columns, -matmul(t, right.mean), -matmul(t, right.mean_bar))
    left = moved(left, rows * columns.pattern * t, rows * columns.pattern * t)
    b = moved(offsets.rows, -matmul(left.mean, u), -matmul(left.mean_bar, u))
    right = moved(right, u * loadings, u * loadings)
    level = _regression(rows, 0 * rows.real, constant(b.mean))
    b, c = moved(b, -rows * level, -rows * level), moved(c, level * loadings, level * loadings)
    return left, right, offsets._replace(rows=b, columns=c)
