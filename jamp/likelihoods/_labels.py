"""Likelihoods of a sign or a quantiser's cell. On complex z they act on both parts."""

import abc
from collections.abc import Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._engine import PerStep
from jamp._numerics.arrays import fold, from_real_parts, real_dtype, real_parts
from jamp._numerics.batching import is_traced
from jamp._numerics.bells import Expansion, Tilted, tilt
from jamp._numerics.tails import Cell, cell, half_line
from jamp._numerics.types import Flag, LikeY, LikeZ, MaskOfZ, Numbers, RealLikeZ, Scalar, VarOfZ
from jamp._parameters import (
    NON_NEGATIVE,
    POSITIVE,
    UNBOUNDED,
    Learn,
    Parameter,
    Values,
    numbers_in,
    parameter,
)
from jamp.denoisers import Posterior
from jamp.denoisers._base import compiled, observation
from jamp.likelihoods._base import (
    START_SNR,
    Likelihood,
    NoisyInput,
    measurement,
    noise_growth,
    with_noise,
)


class Labelled(Likelihood):
    """y labels each real part of z. If the labels do not fix the scale of z, EM holds it."""

    level: ClassVar[str] = "noise_var"
    """The parameter that says how noisy the labels are."""

    @abc.abstractmethod
    def _infer(self, y: Array, p: Array, var: Array, level: Array, share: float) -> Tilted:
        """For one real part, which has `share` of each variance."""

    @property
    def _entries(self) -> tuple[int, ...]:
        """The shape over which the labelling itself varies."""
        return ()

    def noise_power(self, dtype: DTypeLike) -> Array:
        """The variance of the noise that z meets before it is labelled."""
        return self.value("noise_var", dtype)

    def fixes_scale(self) -> Array | bool:
        """Whether anything but the noise level would tell z from a multiple of it."""
        return False

    @compiled
    def _by_parts(self, y: Array, p: Array, var: Array) -> tuple[Posterior, Array]:
        y, p, var, level, _ = measurement(
            y, p, var, self.given(self.level), jnp.zeros(self._entries)
        )
        share = 1 / len(real_parts(p))
        parts = jax.vmap(lambda y, p: self._infer(y, p, share * var, level, share))(
            real_parts(y), real_parts(p)
        )
        posterior = Posterior(
            from_real_parts(parts.mean),
            fold(jnp.add, parts.var),
            from_real_parts(share * parts.score),
            share**2 * fold(jnp.add, parts.curvature),
        )
        return posterior, fold(jnp.add, parts.log_evidence)

    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        return self._by_parts(y, p, var)[0]

    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        return self._by_parts(y, p, var)[1]

    def check(self, y: Numbers, z_dtype: DTypeLike) -> None:
        if jnp.issubdtype(z_dtype, jnp.complexfloating) and not jnp.iscomplexobj(y):
            raise TypeError(
                f"A x is complex, so {type(self).__name__} needs a complex y: the label of the "
                "real part plus 1j times that of the imaginary part"
            )


def _seen_through_noise(u: Cell, var: Array, noise_var: Array) -> Tilted:
    """From the posterior of u = z + noise to that of z."""
    kept = (noise_var + var * u.var_kept) / (var + noise_var)
    return Tilted(u.log_mass, u.mean - noise_var * u.score, var * kept, u.score, u.curvature)


class _Binary(Labelled):
    expects: ClassVar[str] = "two kinds of label: -1 and 1, 0 and 1, or booleans"

    def out_of_range(self, y: LikeY) -> MaskOfZ:
        parts = jnp.where(jnp.isnan(y)[None], 1, real_parts(y))
        low = jnp.where(jnp.sum(parts == -1) > jnp.sum(parts == 0), -1, 0).astype(parts.dtype)
        return jnp.any((parts != 1) & (parts != low), axis=0)

    def stand_in(self, y: LikeY) -> LikeZ:
        return from_real_parts(_signs(real_parts(y)))


def _signs(y: Array) -> Array:
    return jnp.where(y > 0, 1, -1).astype(real_dtype(y.dtype))


class Probit(_Binary, NoisyInput):
    """y = sign(z + N(0, noise_var)): a one-bit converter. y holds signs, 0 and 1, or booleans.

    Kamilov, Bourquard, Amini and Unser, One-bit measurements with adaptive thresholds, 2012.

    >>> round(float(Probit(0.0).posterior(1, 0.0, 1.0).mean), 3)
    0.798
    """

    noise_var: Parameter = parameter(NON_NEGATIVE, units=2)

    def __init__(self, noise_var: Any = None) -> None:
        self._declare(noise_var=noise_var)

    def _infer(self, y: Array, p: Array, var: Array, level: Array, share: float) -> Tilted:
        return _seen_through_noise(half_line(p, var + share * level, _signs(y)), var, share * level)

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        return self.stand_in(with_noise(key, z, self.given("noise_var")))


class Logistic(_Binary):
    """P(y = 1) = 1 / (1 + exp(-z / scale)). y holds signs, 0 and 1, or booleans.

    Ziniel, Schniter and Sederberg, Binary linear classification and feature selection via
    generalized approximate message passing, 2015.

    >>> round(float(jnp.exp(Logistic(1.0).log_evidence(True, 0.0, 1.0))), 3)
    0.5
    """

    level: ClassVar[str] = "scale"

    scale: Parameter = parameter(POSITIVE, units=1)

    def __init__(self, scale: Any = None) -> None:
        self._declare(scale=scale)

    def noise_power(self, dtype: DTypeLike) -> Array:
        parts = 2 if jnp.issubdtype(dtype, jnp.complexfloating) else 1
        return parts * (jnp.pi * self.value("scale", dtype)) ** 2 / 3

    def _infer(self, y: Array, p: Array, var: Array, level: Array, share: float) -> Tilted:
        unit = _signs(y) * level
        p, var = p / unit, var / unit / unit
        anchor = jax.lax.stop_gradient(jnp.clip(0, p, p + var))
        side, slope = _signs(anchor), jax.nn.sigmoid(-anchor)
        size, lesser = jnp.abs(anchor), jax.nn.sigmoid(-jnp.abs(anchor))

        # Both are the same at -anchor and -t, and lose least where the anchor is positive.
        def bend(t: Array) -> Array:
            return jax.nn.softplus(-size) - jax.nn.softplus(-size - side * t) - lesser * side * t

        def turn(t: Array) -> Array:
            moved, near = jax.nn.sigmoid(-size - side * t), jnp.clip(side * t, -1, 1)
            return side * jnp.where(
                abs(t) < 1, moved * (lesser - 1) * jnp.expm1(near), moved - lesser
            )

        f = Expansion(anchor, -jax.nn.softplus(-anchor), slope, bend, turn, jnp.full_like(p, 5))
        z = tilt(f, p, var)
        return Tilted(
            z.log_evidence,
            z.mean * unit,
            z.var * unit * unit,
            z.score / unit,
            z.curvature / unit / unit,
        )

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        z, scale = observation(z, self.given("scale"))
        parts = real_parts(z)
        return from_real_parts(
            _signs(parts + scale[None] * jax.random.logistic(key, parts.shape, parts.dtype))
        )

    def em_start(self, power: Scalar) -> Values:
        return {"scale": jnp.sqrt(power / START_SNR)}

    def em_update(
        self,
        y: LikeY,
        p: LikeZ,
        var: RealLikeZ,
        observed: MaskOfZ | RealLikeZ,
        names: Collection[str],
    ) -> Values:
        scale = self.value("scale", p.dtype)
        growth = noise_growth(self.posterior(y, p, var), observed.astype(var.dtype), scale.shape)
        return {"scale": jnp.maximum(scale * jnp.sqrt(growth), 1e-4)}


class Quantized(Labelled, NoisyInput):
    """y = k where edges[k - 1] < z + N(0, noise_var) <= edges[k], from 0 to len(edges).

    That is `np.searchsorted(edges, z + noise)`. The edges rise along their last axis.
    Kamilov, Goyal and Rangan, Message-passing de-quantization with applications to compressed
    sensing, 2012.

    >>> round(float(Quantized([0.0, 1.0], 0.0).posterior(1, 0.0, 1e4).mean), 3)
    0.5
    """

    expects: ClassVar[str] = "cell indices, which are whole numbers from 0 to len(edges)"

    edges: Numbers | PerStep = parameter(UNBOUNDED, units=1, per_component=True)
    noise_var: Parameter = parameter(NON_NEGATIVE, units=2)

    def __init__(self, edges: Any, noise_var: Any = None) -> None:
        if edges is None or isinstance(edges, Learn):
            raise TypeError("Quantized's edges must be given: the cells cannot be learned")
        self._declare(edges=edges, noise_var=noise_var)
        edges = numbers_in(self.edges)
        if not edges.ndim or not edges.size:
            raise ValueError("Quantized's edges must be a list, with at least one edge")
        if not is_traced(edges) and not np.all(np.diff(np.asarray(edges)) > 0):
            raise ValueError("Quantized's edges must rise strictly")

    def is_valid(self) -> Flag:
        return super().is_valid() & jnp.all(jnp.diff(numbers_in(self.edges)) > 0)

    def fixes_scale(self) -> Array:
        edges = numbers_in(self.edges)
        return jnp.any(jnp.isfinite(edges) & (edges != 0))

    @property
    def _entries(self) -> tuple[int, ...]:
        return self.given("edges").shape[:-1]

    def _bounds(self, y: Array) -> tuple[Array, Array]:
        edges = self.value("edges", y.dtype)
        ends = jnp.full((*edges.shape[:-1], 1), jnp.inf, y.dtype)
        edges = jnp.concatenate([-ends, edges, ends], axis=-1)
        edges = jnp.broadcast_to(edges, (*y.shape, edges.shape[-1]))
        index = jnp.clip(y.astype(jnp.int32), 0, edges.shape[-1] - 2)[..., None]
        low, high = (jnp.take_along_axis(edges, index + k, -1)[..., 0] for k in range(2))
        empty = ~(low < high)  # an invalid lane must stay finite
        return jnp.where(empty, 0, low), jnp.where(empty, 1, high)

    def _infer(self, y: Array, p: Array, var: Array, level: Array, share: float) -> Tilted:
        return _seen_through_noise(
            cell(p, var + share * level, *self._bounds(y)), var, share * level
        )

    def sample(self, key: Array, z: LikeZ) -> LikeY:
        parts = real_parts(with_noise(key, z, self.given("noise_var")))
        edges = self.value("edges", parts.dtype)
        edges = jnp.broadcast_to(edges, (*parts.shape, edges.shape[-1]))
        cells = jnp.sum(parts[..., None] > edges, axis=-1)
        return from_real_parts(cells.astype(parts.dtype) if len(parts) == 2 else cells)

    def out_of_range(self, y: LikeY) -> MaskOfZ:
        parts = jnp.nan_to_num(real_parts(y))
        count = numbers_in(self.edges).shape[-1]
        return jnp.any((parts < 0) | (parts > count) | (parts % 1 != 0), axis=0)

    def stand_in(self, y: LikeY) -> LikeZ:
        edges = jnp.abs(self.value("edges", y.dtype))
        step = jnp.nanmedian(jnp.where((edges > 0) & (edges < jnp.inf), edges, jnp.nan))
        step = jnp.nan_to_num(step, nan=1)

        def middle(y: Array) -> Array:
            # Of the part of a cell that is near 0: an outer one may be given a far end.
            low, high = self._bounds(y)
            inner = jnp.clip(0, low, high)
            return (jnp.maximum(low, inner - 2 * step) + jnp.minimum(high, inner + 2 * step)) / 2

        return from_real_parts(jax.vmap(middle)(real_parts(y)))
