"""A prior on a finite set, such as a constellation."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, ratio, safe_sqrt, sum_to, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_shape
from jamp._numerics.types import LikeX, RealLikeX, Scalar, VarOfX
from jamp._parameters import (
    FINITE,
    SHARES,
    Parameter,
    Values,
    check_sums_to_one,
    numbers_in,
    parameter,
    shape_per_step,
)
from jamp.denoisers import Posterior
from jamp.denoisers._base import observation
from jamp.priors._base import Prior, drawn_dtype, fitted_rate


class _AtomPosterior(NamedTuple):
    """The posterior over the atoms, which lie along a first axis."""

    nearest: Array
    offsets: Array  # of the atoms from the nearest
    probability: Array
    log_evidence: Array


class Discrete(Prior):
    """x ~ sum_k probs[k] delta(x - values[k]), with k along the last axis of each parameter.

    `values` may be complex, as for QAM. `probs` left out are learned.
    Jeon, Ghods, Maleki and Studer, Optimality of large MIMO detection via approximate message
    passing, 2015.

    >>> round(float(Discrete([-1, 1], [0.5, 0.5])(0.5, 0.25)), 3)
    0.964
    """

    values: Parameter = parameter(FINITE, units=1, per_component=True)
    probs: Parameter = parameter(SHARES, per_component=True)
    is_sparse: bool = eqx.field(static=True, kw_only=True)

    def __init__(self, values: Any, probs: Any = None) -> None:
        self._declare(values=values, probs=probs)
        shapes = [shape_per_step(v) for v in (self.values, self.probs)]
        if not shapes[0] or 0 in shapes[0]:
            raise ValueError("Discrete's values must list the values that x can take")
        if numbers_in(self.probs) is not None and shapes[1][-1:] != shapes[0][-1:]:
            raise ValueError(
                f"Discrete's probs must have one entry for each of {shapes[0][-1]} values"
            )
        check_sums_to_one(numbers_in(self.probs), shapes[0][-1], self.label("probs"))
        values = numbers_in(self.values)
        self.is_sparse = is_traced(values) or bool(np.any(np.asarray(values) == 0))

    def _atoms(self, dtype: DTypeLike, shape: Shape) -> tuple[Array, Array]:
        """The values and their probabilities, along a first axis and broadcast to `shape`."""
        values, probs = self.value("values", dtype), self.value("probs", dtype)
        probs = ratio(probs, jnp.sum(probs, -1, keepdims=True), 1 / probs.shape[-1])
        shape = jnp.broadcast_shapes((*shape, 1), values.shape, probs.shape)
        values, probs = (jnp.moveaxis(jnp.broadcast_to(v, shape), -1, 0) for v in (values, probs))
        return values, probs

    def _atom_posterior(self, r: Array, var: Array) -> _AtomPosterior:
        half = 1.0 if jnp.iscomplexobj(r) else 0.5
        values, probs = self._atoms(r.dtype, r.shape)
        r, var = (jnp.broadcast_to(v, values.shape[1:]) for v in (r, var))
        index = jnp.argmin(jnp.where(probs > 0, abs2(values - r[None]), jnp.inf), axis=0)
        nearest = jnp.take_along_axis(values, index[None], 0)
        offsets = values - nearest
        # |a - r|^2 - |b - r|^2 as a product, because the squares cancel in float32.
        excess = (offsets.conj() * (values + nearest - 2 * r[None])).real * (half / var[None])
        shift = jax.lax.stop_gradient(jnp.min(jnp.where(probs > 0, excess, jnp.inf), axis=0))
        odds = probs * jnp.exp(jnp.where(excess >= shift[None], shift[None] - excess, 0))
        mass = jnp.sum(odds, axis=0)
        normal = -half * (abs2(nearest[0] - r) / var + jnp.log(math.pi / half * var))
        return _AtomPosterior(
            nearest[0], offsets, odds / mass[None], jnp.log(mass) - shift + normal
        )

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        r, var = observation(r, var)
        nearest, offsets, probability, _ = self._atom_posterior(r, var)
        shift = jnp.sum(times(probability, offsets), axis=0)
        spread = jnp.sum(probability * abs2(offsets - shift[None]), axis=0)
        score = times(1 / var, (nearest - r) + shift)
        return Posterior(nearest + shift, spread, score, (1 - spread / var) / var)

    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return self._atom_posterior(*observation(r, var)).log_evidence

    def inclusion(self, r: LikeX, var: VarOfX) -> RealLikeX | None:
        if not self.is_sparse:
            return None
        r, var = observation(r, var)
        is_zero = self._atoms(r.dtype, r.shape)[0] == 0
        return jnp.minimum(
            jnp.sum(jnp.where(is_zero, 0, self._atom_posterior(r, var).probability), 0), 1
        )

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        values, probs = self._atoms(drawn_dtype(self, dtype), as_shape(shape, "shape"))
        return jnp.take_along_axis(values, jax.random.categorical(key, jnp.log(probs), 0)[None], 0)[
            0
        ]

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array]:
        values, probs = self._atoms(dtype, ())
        mean = jnp.sum(times(probs, values), axis=0)
        return mean, jnp.sum(abs2(times(safe_sqrt(probs), values - mean[None])), axis=0)

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        count = shape_per_step(self.values)[-1]
        return {"probs": jnp.full(count, 1 / count, power.dtype)}

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        values, probs = self.value("values", r.dtype), self.value("probs", r.dtype)
        probability = jnp.moveaxis(self._atom_posterior(r, var).probability, 0, -1)
        weight = probability / var[..., None]
        centres = ratio(
            sum_to(times(weight, r[..., None]), values.shape), sum_to(weight, values.shape), values
        )
        new = {"probs": fitted_rate(probability, probs.shape), "values": centres}
        return {name: new[name] for name in names}
