"""The eigenvalues of an operator's Gram matrix, from a few products."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jamp._numerics.arrays import (
    energy,
    ratio,
    resolution,
    safe_sqrt,
    setup_probes,
    times,
    total,
)
from jamp._numerics.krylov import GaussRule, gauss_rule
from jamp._numerics.types import RealLikeX, RealLikeZ, Scalar
from jamp.operators._base import Operator
from jamp.operators._properties import Split

_TRACE_SAMPLES = 2**15  # probes times their length, which sets the sampling error of a trace
_MAX_LANCZOS_PROBES = 16
_LANCZOS_STEPS = 60
_STEPS_FOR_LARGEST = 24
SPREAD_PROBES = 4

FLAT_SPREAD = 0.05
"""Eigenvalues whose `unevenness` is under this count as equal."""


def unevenness(values: Array) -> Scalar:
    """The squared coefficient of variation (variance over squared mean) of the non-zero values."""
    return total(jnp.sign(values)) * energy(ratio(values, total(values))) - 1


class Eigenvalues(NamedTuple):
    """The squared singular values of an operator, or a quadrature rule that stands for them."""

    values: Float[Array, " K"]
    counts: Float[Array, " K"]  # multiplicities, or quadrature weights
    total: Scalar  # the exact sum of the counts

    @classmethod
    def listed(cls, values: Array, total: Array) -> "Eigenvalues":
        """The first `total` of `values`, which descend."""
        kept = jnp.arange(len(values), dtype=values.dtype) < total
        return cls(values, kept.astype(values.dtype), total)

    def condition(self, weight: Scalar) -> Scalar:
        """The condition number of a ridge solve."""
        least = jnp.min(jnp.where(self.counts > 1e-3, self.values, jnp.inf))
        return jnp.maximum((jnp.max(self.values) + weight) / (least + weight), 1)

    def resolved(self, weight: Scalar) -> Scalar:
        """sum s^2 / (s^2 + weight): the degrees of freedom of a ridge solve."""
        return jnp.sum(self.counts * self.values / (self.values + weight))

    def unresolved(self, weight: Scalar, dimension: Scalar) -> Scalar:
        """dimension - resolved, without cancellation."""
        listed = jnp.sum(self.counts * weight / (self.values + weight))
        return jnp.maximum(listed + (dimension - self.total), 1e-3 * listed)


def sampled_eigenvalues(
    rule: Callable[[Array, int], GaussRule], nonzero: Array, dtype: DTypeLike
) -> Eigenvalues:
    """The mean of a Gauss `rule(probe, steps)` over probes of the `nonzero` entries."""
    count = min(math.ceil(_TRACE_SAMPLES / nonzero.size), _MAX_LANCZOS_PROBES)
    probes = jnp.where(nonzero[None], jnp.sign(setup_probes(2, count, nonzero.shape, dtype)), 0)
    nodes, weights = jax.vmap(lambda v: rule(v, min(_LANCZOS_STEPS, 2 * nonzero.size)))(probes)
    total = jnp.sum(nonzero, dtype=nodes.dtype)
    return Eigenvalues(nodes.ravel(), weights.ravel() * total / count, total)


def smaller_gram_rule(A: Operator, probe: Array, steps: int) -> GaussRule:
    """The Gauss rule of A A^H or of A^H A, whichever is smaller."""
    side = A.H if A.is_wide else A
    return gauss_rule(side.forward, side.adjoint, probe, steps)


def estimate_eigenvalues(A: Operator, nonzero: Array, dtype: DTypeLike) -> Eigenvalues:
    """Lanczos quadrature over the `nonzero` rows or columns, whichever side is smaller."""
    return sampled_eigenvalues(functools.partial(smaller_gram_rule, A), nonzero, dtype)


def largest_eigenvalue(A: Operator, dtype: DTypeLike) -> Scalar:
    """The largest eigenvalue of A^H A; a little over, since Lanczos iteration comes from below."""
    probe = setup_probes(6, 1, A.input_shape, dtype)[0]
    if A.has_orthonormal_rows:
        return jnp.ones((), probe.real.dtype)
    if A.is_periodic:
        impulse = jnp.zeros(A.output_shape, dtype).at[(0,) * len(A.output_shape)].set(1)
        nodes = jax.lax.stop_gradient(jnp.fft.fftn(A.forward(A.adjoint(impulse))).real)
    else:
        nodes, _ = gauss_rule(A.forward, A.adjoint, probe + 1, _STEPS_FOR_LARGEST)
    return jnp.maximum(1.02 * jnp.max(nodes), resolution(dtype))


def eigenvalue_spread(A: Operator, means: Split, rows: RealLikeZ, columns: RealLikeX) -> Scalar:
    """Variance over squared mean of the eigenvalues of the smaller Gram matrix, for A equilibrated
    and without its means. For independent entries it is the aspect ratio."""
    row_weights, column_weights = (
        ratio(jnp.sign(v), safe_sqrt(v)) for v in (rows * rows.size, columns)
    )

    def forward(x: Array) -> Array:
        return times(row_weights, means.remove(A.forward(times(column_weights, x))))

    def adjoint(z: Array) -> Array:
        return times(column_weights, A.adjoint(means.remove(times(row_weights, z))))

    first, second, nonzero = (adjoint, forward, rows) if A.is_wide else (forward, adjoint, columns)
    probes = setup_probes(3, SPREAD_PROBES, nonzero.shape, means.left.dtype)
    probes = times(jnp.sign(nonzero)[None], probes)
    half = jax.vmap(first)(probes)
    moments = [energy(v) for v in (probes, half, jax.vmap(second)(half))]
    return ratio(moments[2] * ratio(moments[0], moments[1]), moments[1]) - 1
