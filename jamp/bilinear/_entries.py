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
    """`values` has the layout of every array that holds a number for each entry. It is 0 wherever
    it is not `seen`, and so must those arrays be."""

    values: Array
    seen: Array
    shape: tuple[int, int] = eqx.field(static=True)

    @compiled
    def extent(self) -> tuple[Array, Array, Array]:
        """How many rows, columns and entries are observed."""
        (rows, columns), seen = self.shape, self.seen.astype(jnp.float32)
        in_rows = self.times(seen, jnp.ones((1, columns), seen.dtype))
        in_columns = self.transposed_times(seen, jnp.ones((rows, 1), seen.dtype))
        return (
            jnp.sum(jnp.sign(in_rows)),
            jnp.sum(jnp.sign(in_columns)),
            jnp.sum(self.seen).astype(seen.dtype),
        )

    @abc.abstractmethod
    def product(self, left: Array, right: Array) -> Array:
        """left @ right at the entries."""

    @abc.abstractmethod
    def times(self, weights: Array, right: Array) -> Array:
        """weights @ right^T, in the shape of a left factor."""

    @abc.abstractmethod
    def transposed_times(self, weights: Array, left: Array) -> Array:
        """left^T @ weights, in the shape of a right factor."""


class Grid(Entries):
    def product(self, left: Array, right: Array) -> Array:
        return matmul(left, right)

    def times(self, weights: Array, right: Array) -> Array:
        return matmul(weights, right.T)

    def transposed_times(self, weights: Array, left: Array) -> Array:
        return matmul(left.T, weights)


class Listed(Entries):
    """In chunks along a first axis, so that no array grows with both the entries and the rank."""

    rows: Array
    columns: Array

    def product(self, left: Array, right: Array) -> Array:
        right = right.T
        return jax.lax.map(
            lambda at: jnp.sum(left[at[0]] * right[at[1]], 1), (self.rows, self.columns)
        )

    @staticmethod
    def _gathered(weights: Array, factor: Array, source: Array, target: Array, size: int) -> Array:
        def add(sums: Array, chunk: Any) -> tuple[Array, None]:
            weights, source, target = chunk
            return sums.at[target].add(
                weights[:, None] * factor[source], mode="promise_in_bounds"
            ), None

        start = jnp.zeros((size, factor.shape[1]), factor.dtype)
        return jax.lax.scan(add, start, (weights, source, target))[0]

    def times(self, weights: Array, right: Array) -> Array:
        return self._gathered(weights, right.T, self.columns, self.rows, self.shape[0])

    def transposed_times(self, weights: Array, left: Array) -> Array:
        return self._gathered(weights, left, self.rows, self.columns, self.shape[1]).T


def as_entries(Y: Any) -> Entries:
    """NaN and masks mark what is missing. A sparse matrix lists what is observed, zeros too."""
    if isinstance(Y, sparse.JAXSparse):
        raise TypeError("Y must be an array or a scipy.sparse matrix, not a sparse array of JAX")
    if scipy.sparse.issparse(Y) and Y.ndim == 2:
        return _listed(Y)
    if np.ma.isMaskedArray(Y):
        Y = np.ma.filled(Y.astype(floating_dtype(Y.dtype)), np.nan)
    values = as_floating(Y, "Y")
    if values.ndim != 2 or not values.size:
        raise ValueError(f"Y must be a matrix, not of shape {values.shape}")
    seen = ~jnp.isnan(values)
    return Grid(jnp.where(seen, values, 0), seen, (values.shape[0], values.shape[1]))


def _listed(Y: Any) -> Listed:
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

    seen = ~np.isnan(listed.data)
    places = (chunks(v.astype(np.int32)) for v in listed.coords)
    return Listed(chunks(np.where(seen, listed.data, 0)), chunks(seen), listed.shape, *places)
