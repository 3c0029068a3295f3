"""GAMP's model of A: its means, and a bulk of independent entries."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import (
    energy,
    ratio,
    resolution,
    safe_sqrt,
    setup_probes,
    times,
    total,
)
from jamp._numerics.convert import replaced
from jamp.operators import Operator
from jamp.operators._spectrum import FLAT_SPREAD, unevenness
from jamp.operators._survey import Split, column_energies, combine, coordinates, row_energies
from jamp.operators._views import Weighted
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem
from jamp.solvers._rounded import Known, Rounded, pays_to_round

_MIN_SIZE_FOR_MEANS = 16
_SPECTRUM_PROBES = 4
_TOLERANCE = 0.1


class Bulk(eqx.Module):
    """A = a part of rank two that holds the means + entries of variance rows[i] columns[j]."""

    means: Split
    rows: Array  # sums to 1
    columns: Array
    eigenvalue_spread: Array
    exact: bool = eqx.field(static=True)
    rounded: Rounded | None = None

    @classmethod
    def of(cls, problem: Problem, remove_mean: bool, exact: bool) -> "Bulk":
        A, dtype = problem.A, problem.y.dtype
        if exact and not A.has_squares:
            raise TypeError("exact_variances needs an operator that knows its squared entries")
        means = Split.none(A, dtype, count=2)
        if remove_mean and min(A.shape) >= _MIN_SIZE_FOR_MEANS:
            left = _mean_directions(problem)
            means = Split(left, jax.vmap(A.adjoint)(left))
        rows, columns = row_energies(A, means), column_energies(A, means)
        rows = ratio(rows, total(rows))
        return cls(means, rows, columns, _eigenvalue_spread(A, means, rows, columns), exact)

    def with_rounding(self, problem: Problem) -> "Bulk":
        """With a narrow copy of A, where that is faster."""
        if not pays_to_round(problem.A, problem.y.dtype):
            return self
        return replaced(self, rounded=Rounded.of(problem.A, self.means, self.rows, self.columns))

    def known_at_first(self, first: Messages) -> tuple[Known, Known] | None:
        x, z = jnp.zeros_like(first.x), jnp.zeros_like(first.s)
        return None if self.rounded is None else (Known(x, z), Known(z, x))

    def forward(self, A: Weighted, old: Messages) -> tuple[Array, Known | None]:
        """A x. Any rounding is small beside the last step of x, and beside its error."""
        if self.rounded is None:
            return A.forward(old.x), None
        step, error = (total(self.columns * v) for v in ((old.x - old.anchor) ** 2, old.var))
        return self.rounded.apply(A, old.x, jnp.minimum(step, error / 5), old.known[0])

    def adjoint(self, A: Weighted, s: Array, old: Messages) -> tuple[Array, Known | None]:
        """A^H s. Any rounding is small beside the step of s."""
        if self.rounded is None:
            return A.adjoint(s), None
        return self.rounded.apply_adjoint(A, s, total(self.rows * (s - old.s) ** 2), old.known[1])

    def spread(self, A: Operator, var: Array) -> Array:
        """|bulk|^2 var."""
        if self.exact:
            return self.rows * total(self.columns) * _average(A.squared, var)
        return self.rows * total(self.columns * var)

    def gather(self, A: Operator, s_var: Array) -> Array:
        """The transpose of `spread`."""
        if self.exact:
            return self.columns * _average(A.squared_adjoint, s_var)
        return self.columns * total(self.rows * s_var)

    def settle_means(self, s: Array, s_var: Array, old_s: Array, var: Array) -> tuple[Array, Array]:
        """The change of p due to the means of A, which move every measurement together, and what
        they add to the precision of each entry of x.

        Their two coordinates b = right^H x are uncertain by C = right^H diag(var) right. They get
        an Onsager term of their own, and then the Newton step that fits them to y. This is mean
        removal by two extra variables (Vila and others, 2015), with those variables solved for.
        """
        left, right = self.means
        C, G = _gram(right, var), _gram(left, s_var)
        (a, b), (c, d) = jnp.eye(2, dtype=s.dtype) + _product(C, G)
        inverse = jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
        shift = _product(_product(inverse, C), coordinates(left, s - old_s)[:, None])

        # This matters for a column that is nearly all mean, such as an intercept.
        def per_entry(precision: Array) -> Array:
            return combine(_pairs(right).conj(), precision.ravel()).real

        seen, most = per_entry(_product(G, inverse)), per_entry(G)
        added = jnp.minimum(seen / jnp.maximum(1 - var * seen, 1e-6), most)
        return shift[0, 0] * left[0] + shift[1, 0] * left[1], jnp.maximum(added, 0)

    def _live(self) -> tuple[Array, Array]:
        return total(jnp.sign(self.rows)), total(jnp.sign(self.columns))

    def looks_independent(self) -> Array:
        """Whether the singular values spread as those of independent entries do."""
        m, n = self._live()
        expected = ratio(m, n) if self.rows.size <= self.columns.size else ratio(n, m)
        sampling = 4 / jnp.sqrt(_SPECTRUM_PROBES * jnp.maximum(jnp.minimum(m, n), 1))
        return jnp.abs(ratio(self.eigenvalue_spread, expected) - 1) < _TOLERANCE + 2 * sampling

    def white_gain(self) -> Array:
        """The eigenvalue of A A^H, if it has about one; else 0."""
        m, n = self._live()
        spread = self.eigenvalue_spread + unevenness(self.rows) + unevenness(self.columns)
        is_flat = (spread < FLAT_SPREAD) & (self.rows.size <= self.columns.size) & (m <= n)
        return jnp.where(is_flat, ratio(total(self.columns), m), 0)


def _eigenvalue_spread(A: Operator, means: Split, rows: Array, columns: Array) -> Array:
    """Variance over squared mean of the eigenvalues of the bulk's smaller Gram matrix, with its
    rows and columns made even. For independent entries it is the aspect ratio."""
    row_weights, column_weights = (
        ratio(jnp.sign(v), safe_sqrt(v)) for v in (rows * rows.size, columns)
    )

    def forward(x: Array) -> Array:
        return times(row_weights, means.remove(A.forward(times(column_weights, x))))

    def adjoint(z: Array) -> Array:
        return times(column_weights, A.adjoint(means.remove(times(row_weights, z))))

    first, second, live = (adjoint, forward, rows) if A.is_wide else (forward, adjoint, columns)
    probes = setup_probes(3, _SPECTRUM_PROBES, live.shape, means.left.dtype)
    probes = times(jnp.sign(live)[None], probes)
    half = jax.vmap(first)(probes)
    moments = [energy(v) for v in (probes, half, jax.vmap(second)(half))]
    return ratio(moments[2] * ratio(moments[0], moments[1]), moments[1]) - 1


def _mean_directions(problem: Problem) -> Array:
    """An orthonormal basis of the constant vector and the row sums of A."""
    dtype = problem.y.dtype
    constant = ratio(problem.observed.astype(dtype), safe_sqrt(problem.count))
    sums = rest = problem.A.forward(jnp.ones(problem.A.input_shape, dtype))
    for _ in range(2):  # once is not enough in floating point
        rest = rest - constant * total(constant * rest)
    size = energy(rest)
    size = jnp.where(size > resolution(dtype) * energy(sums), size, 0)
    return jnp.stack([constant, ratio(rest, safe_sqrt(size))])


def _pairs(vectors: Array) -> Array:
    return (vectors.conj()[:, None] * vectors[None]).reshape(-1, *vectors.shape[1:])


def _gram(vectors: Array, weights: Array) -> Array:
    return coordinates(_pairs(vectors).conj(), weights.astype(vectors.dtype)).reshape(2, 2)


def _product(a: Array, b: Array) -> Array:
    """a @ b for an inner size of two, written out so that it fuses with its neighbours."""
    return a[:, :1] * b[:1] + a[:, 1:] * b[1:]


def _average(squared: Callable[[Array], Array], v: Array) -> Array:
    """The mean of v along each row or column, weighted by the squared entries."""
    return ratio(squared(v), squared(jnp.ones_like(v)))
