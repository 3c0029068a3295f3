"""The eigenvalues of an operator's Gram matrix, from a few products."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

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
from jamp._numerics.krylov import gauss_rule
from jamp.operators._base import Operator
from jamp.operators._properties import Split

_TRACE_SAMPLES = 2**15  # probes times their length, which sets the sampling error of a trace
_MAX_LANCZOS_PROBES = 16
_LANCZOS_STEPS = 60
_STEPS_FOR_LARGEST = 24
SPREAD_PROBES = 4

FLAT_SPREAD = 0.05
"""Eigenvalues whose `unevenness` is under this count as equal."""


def unevenness(values: Array) -> Array:
    """Variance over squared mean, of the values that are not 0."""
    return total(jnp.sign(values)) * energy(ratio(values, total(values))) - 1


class Eigenvalues(NamedTuple):
    """The squared singular values of an operator, or a quadrature rule that stands for them."""

    values: Array
    counts: Array
    total: Array  # the exact sum of the counts

    @classmethod
    def listed(cls, values: Array, total: Array) -> "Eigenvalues":
        """The first `total` of `values`, which descend."""
        kept = jnp.arange(len(values), dtype=values.dtype) < total
        return cls(values, kept.astype(values.dtype), total)

    def condition(self, weight: Array) -> Array:
        """Of a ridge solve."""
        least = jnp.min(jnp.where(self.counts > 1e-3, self.values, jnp.inf))
        return jnp.maximum((jnp.max(self.values) + weight) / (least + weight), 1)

    def resolved(self, weight: Array) -> Array:
        """sum s^2 / (s^2 + weight): how many directions a ridge solve takes from the data."""
        return jnp.sum(self.counts * self.values / (self.values + weight))

    def unresolved(self, weight: Array, dimension: Array) -> Array:
        """dimension - resolved, without cancellation."""
        listed = jnp.sum(self.counts * weight / (self.values + weight))
        return jnp.maximum(listed + (dimension - self.total), 1e-3 * listed)


def sampled_eigenvalues(
    rule: Callable[[Array, int], tuple[Array, Array]], live: Array, dtype: Any
) -> Eigenvalues:
    """The mean of a Gauss `rule(probe, steps)` over probes of the `live` entries."""
    count = min(math.ceil(_TRACE_SAMPLES / live.size), _MAX_LANCZOS_PROBES)
    probes = jnp.where(live[None], jnp.sign(setup_probes(2, count, live.shape, dtype)), 0)
    nodes, weights = jax.vmap(lambda v: rule(v, min(_LANCZOS_STEPS, 2 * live.size)))(probes)
    total = jnp.sum(live, dtype=nodes.dtype)
    return Eigenvalues(nodes.ravel(), weights.ravel() * total / count, total)


def smaller_gram_rule(A: Operator, probe: Array, steps: int) -> tuple[Array, Array]:
    """The Gauss rule of A A^H or of A^H A, whichever is smaller."""
    side = A.H if A.is_wide else A
    return gauss_rule(side.forward, side.adjoint, probe, steps)


def estimate_eigenvalues(A: Operator, live: Array, dtype: Any) -> Eigenvalues:
    """Lanczos quadrature over the `live` rows or columns, whichever side is smaller."""
    return sampled_eigenvalues(functools.partial(smaller_gram_rule, A), live, dtype)


def largest_eigenvalue(A: Operator, dtype: Any) -> Array:
    """Of A^H A; a little over, since Lanczos iteration comes from below."""
    probe = setup_probes(6, 1, A.input_shape, dtype)[0]
    if A.has_orthonormal_rows:
        return jnp.ones((), probe.real.dtype)
    if A.is_periodic:
        impulse = jnp.zeros(A.output_shape, dtype).at[(0,) * len(A.output_shape)].set(1)
        nodes = jax.lax.stop_gradient(jnp.fft.fftn(A.forward(A.adjoint(impulse))).real)
    else:
        nodes, _ = gauss_rule(A.forward, A.adjoint, probe + 1, _STEPS_FOR_LARGEST)
    return jnp.maximum(1.02 * jnp.max(nodes), resolution(dtype))


def eigenvalue_spread(A: Operator, means: Split, rows: Array, columns: Array) -> Array:
    """Variance over squared mean of the eigenvalues of the bulk's smaller Gram matrix, with its row
    and column energies made even. For independent entries it is the aspect ratio."""
    row_weights, column_weights = (
        ratio(jnp.sign(v), safe_sqrt(v)) for v in (rows * rows.size, columns)
    )

    def forward(x: Array) -> Array:
        return times(row_weights, means.remove(A.forward(times(column_weights, x))))

    def adjoint(z: Array) -> Array:
        return times(column_weights, A.adjoint(means.remove(times(row_weights, z))))

    first, second, live = (adjoint, forward, rows) if A.is_wide else (forward, adjoint, columns)
    probes = setup_probes(3, SPREAD_PROBES, live.shape, means.left.dtype)
    probes = times(jnp.sign(live)[None], probes)
    half = jax.vmap(first)(probes)
    moments = [energy(v) for v in (probes, half, jax.vmap(second)(half))]
    return ratio(moments[2] * ratio(moments[0], moments[1]), moments[1]) - 1
