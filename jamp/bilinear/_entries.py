"""The observed entries of a matrix, and the sums over them that BiG-AMP needs."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.experimental import sparse

from jamp._numerics.arrays import matmul
from jamp._numerics.convert import as_floating, floating_dtype, to_device
from jamp._numerics.devices import compiled

_CHUNK = 2**14


class Entries(eqx.Module):
    """The entries of Y that are stored, and a `mask` of those that are observed.

    Every array with a number for each entry has the layout of `values`, and must be 0 outside the
    mask, as `values` is.
    """

    values: Array
    mask: Array
    shape: tuple[int, int] = eqx.field(static=True)

    @compiled
    def extent(self) -> tuple[Array, Array, Array]:
        """How many rows, columns and entries are observed."""
        mask = self.mask.astype(jnp.float32)
        return (
            jnp.sum(jnp.sign(self.row_sums(mask))),
            jnp.sum(jnp.sign(self.column_sums(mask))),
            jnp.sum(self.mask).astype(mask.dtype),
        )

    def row_sums(self, weights: Array) -> Array:
        return self.times(weights, jnp.ones((1, self.shape[1]), weights.dtype))

    def column_sums(self, weights: Array) -> Array:
        return self.transposed_times(weights, jnp.ones((self.shape[0], 1), weights.dtype))

    def of_rows(self, values: Array) -> Array:
        """For each entry, its row's in a column of `values`; perhaps only by broadcasting."""
        return values

    def of_columns(self, values: Array) -> Array:
        return values

    @abc.abstractmethod
    def minima(self, values: Array, most: int) -> tuple[Array, Array]:
        """Over the observed entries of each row, and of each column."""

    @abc.abstractmethod
    def product(self, left: Array, right: Array) -> Array:
        """left @ right at the entries."""

    @abc.abstractmethod
    def times(self, weights: Array, right: Array) -> Array:
        """weights @ right^T, in the shape of a left factor."""

    @abc.abstractmethod
    def transposed_times(self, weights: Array, left: Array) -> Array:
        """left^T @ weights, in the shape of a right factor."""


class DenseEntries(Entries):
    """Every entry of Y, as a matrix."""

    def minima(self, values: Array, most: int) -> tuple[Array, Array]:
        values = jnp.where(self.mask, values, most)
        return jnp.min(values, 1, keepdims=True), jnp.min(values, 0, keepdims=True)

    def product(self, left: Array, right: Array) -> Array:
        return matmul(left, right)

    def times(self, weights: Array, right: Array) -> Array:
        return matmul(weights, right.T)

    def transposed_times(self, weights: Array, left: Array) -> Array:
        return matmul(left.T, weights)


class SparseEntries(Entries):
    """A list of the observed entries, with the row and column of each.

    It comes in chunks along a first axis, so that no array grows with both entries and rank.
    """

    rows: Array
    columns: Array

    def of_rows(self, values: Array) -> Array:
        return values[self.rows, 0]

    def of_columns(self, values: Array) -> Array:
        return values[0, self.columns]

    def minima(self, values: Array, most: int) -> tuple[Array, Array]:
        values = jnp.where(self.mask, values, most)
        by_row, by_column = (
            jnp.full(size, most, values.dtype).at[places].min(values)
            for size, places in zip(self.shape, (self.rows, self.columns), strict=True)
        )
        return by_row[:, None], by_column[None]

    def product(self, left: Array, right: Array) -> Array:
        right = right.T
        return jax.lax.map(
            lambda at: jnp.sum(left[at[0]] * right[at[1]], 1), (self.rows, self.columns)
        )

    @staticmethod
    def _scatter_add(
        weights: Array, factor: Array, source: Array, target: Array, size: int
    ) -> Array:
        """For each `target`, the sum over its entries of the weight times `factor[source]`."""

        def add(sums: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            weights, source, target = chunk
            return sums.at[target].add(
                weights[:, None] * factor[source], mode="promise_in_bounds"
            ), None

        start = jnp.zeros((size, factor.shape[1]), factor.dtype)
        return jax.lax.scan(add, start, (weights, source, target))[0]

    def times(self, weights: Array, right: Array) -> Array:
        return self._scatter_add(weights, right.T, self.columns, self.rows, self.shape[0])

    def transposed_times(self, weights: Array, left: Array) -> Array:
        return self._scatter_add(weights, left, self.rows, self.columns, self.shape[1]).T


def as_entries(Y: Any) -> Entries:
    """NaN and masks mark what is missing. A sparse matrix lists what is observed, zeros too."""
    if isinstance(Y, sparse.JAXSparse):
        raise TypeError("Y must be an array or a scipy.sparse matrix, not a sparse array of JAX")
    if scipy.sparse.issparse(Y) and Y.ndim == 2:
        return _from_sparse(Y)
    if np.ma.isMaskedArray(Y):
        Y = np.ma.filled(Y.astype(floating_dtype(Y.dtype)), np.nan)
    values = as_floating(Y, "Y")
    if values.ndim != 2 or not values.size:
        raise ValueError(f"Y must be a matrix, not of shape {values.shape}")
    mask = ~jnp.isnan(values)
    return DenseEntries(jnp.where(mask, values, 0), mask, (values.shape[0], values.shape[1]))


def _from_sparse(Y: scipy.sparse.sparray | scipy.sparse.spmatrix) -> SparseEntries:
    listed = scipy.sparse.coo_array(Y, dtype=floating_dtype(Y.dtype), copy=True)
    count = listed.nnz
    listed.sum_duplicates()  # which also sorts them by row
    if listed.nnz < count:
        raise ValueError(
            "Y lists some entries twice, and scipy would add them up: keep one of each"
        )
    width = min(_CHUNK, max(count, 1))

    def chunks(values: np.ndarray) -> Array:
        padded = np.pad(values, (0, -count % width if count else 1))
        return to_device(padded.reshape(-1, width), values.dtype)

    mask = ~np.isnan(listed.data)
    places = (chunks(v.astype(np.int32)) for v in listed.coords)
    return SparseEntries(
        chunks(np.where(mask, listed.data, 0)), chunks(mask), listed.shape, *places
    )
