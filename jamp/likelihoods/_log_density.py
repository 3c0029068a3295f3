"""A likelihood from its log density."""

import functools
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_floating
from jamp._numerics.types import LikeY, LikeZ, MaskOfZ, Numbers, RealLikeZ, VarOfZ
from jamp._parameters import Values
from jamp._parameters.ascent import ascend
from jamp.denoisers import Posterior
from jamp.denoisers._base import compiled, observation
from jamp.likelihoods._base import Likelihood, measurement
from jamp.priors._density import UserDensity
from jamp.priors._tilt import Function, Tilt, draw_from, is_circular, whole_law

_SIZES = np.logspace(-15, 15, 31)
_SHIFTS = (-3.0, 4096.0)  # which keep y - z exact


class LogDensity(UserDensity, Likelihood):
    """p(y | z) = exp(fn(y, z, **parameters)), for a JAX function of two numbers.

    A parameter is given, or learned from `Learn(start)`; one that is left out starts from 1.
    Learning needs every term that depends on it, the normaliser too. If y is discrete, `outcomes`
    lists its values, for `sample`. For complex z, `fn` must depend on z through |y - z| or |z|.

    >>> cauchy = LogDensity(lambda y, z, scale: -jnp.log(scale + (y - z) ** 2 / scale), scale=0.1)
    >>> round(float(cauchy.posterior(100.0, 0.0, 1.0).mean), 3)
    0.02
    """

    expects: ClassVar[str] = "values among its outcomes"

    outcomes: Array | None
    is_even: bool = eqx.field(static=True)
    is_additive: bool = eqx.field(static=True)

    def __init__(
        self, fn: Callable[..., Array], *, outcomes: Any = None, **parameters: Any
    ) -> None:
        self._adopt(fn, 2, parameters)
        self.outcomes = None if outcomes is None else as_floating(outcomes, "outcomes").ravel()
        self.is_even = _is_blind(self.at_start(), lambda y, z: (y, -z))
        self.is_additive = outcomes is None and all(
            _is_blind(self.at_start(), lambda y, z, by=by: (y + by, z + by)) for by in _SHIFTS
        )

    @property
    def loses_phase(self) -> bool:
        return self.is_even

    def _about(self, y: Array, centre: Array) -> Function:
        return lambda offset: self.log_density(y, centre + offset)

    def _tilt(self, y: Array, p: Array, var: Array) -> tuple[Tilt, Array, Array]:
        """The quadrature, y, and the point from which its nodes are counted."""
        y, p, var = measurement(y, p, var)
        y, p, var, _ = measurement(y, p, var, jnp.zeros(self.entry_shape(y, p)))
        centre = jnp.zeros_like(y)
        if jnp.iscomplexobj(p):
            centre = jnp.where(is_circular(self._about(y, y), jnp.abs(y)), y, 0)
        mark = jnp.abs(y - centre) if jnp.iscomplexobj(p) else y
        landmarks = jnp.stack([mark, -mark, 0 * mark])
        return Tilt.of(self._about(y, centre), p - centre, var, landmarks), y, centre

    @compiled
    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        tilt, y, centre = self._tilt(y, p, var)
        posterior = tilt.posterior(self._about(y, centre))
        return posterior._replace(mean=posterior.mean + centre)

    def _log_evidence(self, tilt: Tilt, y: Array, centre: Array, prune: bool) -> Array:
        log_f = self._about(y, centre)
        return (tilt.nodes.pruned(log_f) if prune else tilt.nodes).log_integral(log_f)

    @compiled
    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        return self._log_evidence(*self._tilt(y, p, var), prune=True)

    @compiled
    def sample(self, key: Array, z: LikeZ) -> LikeY:
        z, _ = observation(z, 0.0)
        log_f = jax.vmap(lambda y: self.log_density(jnp.broadcast_to(y, z.shape), z))
        if self.outcomes is not None:
            return self.outcomes[
                jax.random.categorical(key, log_f(self.outcomes.astype(z.dtype)), 0)
            ]
        centre = jnp.abs(z) if self.loses_phase else z
        edges = np.r_[0, _SIZES] if jnp.iscomplexobj(centre) else np.r_[-_SIZES, 0, _SIZES]
        rule, noise = whole_law(
            lambda t: self.log_density(centre + t, z),
            jnp.asarray(edges, z.real.dtype),
            z.shape,
            centre.dtype,
        )
        shares = jax.nn.softmax(noise.log_weights + log_f(centre[None] + noise.points), 0)
        return centre + draw_from(rule, shares, key, z.shape, centre.dtype)

    def out_of_range(self, y: LikeY) -> MaskOfZ:
        if self.outcomes is None:
            return super().out_of_range(y)
        return ~(jnp.isnan(y) | jnp.isin(y, self.outcomes.astype(y.dtype)))

    def check(self, y: Numbers, z_dtype: DTypeLike) -> None:
        found = _diagnose(self.at_start(), y, np.dtype(z_dtype), tuple(self.learned))
        if is_traced(found):
            return
        circular, normalised = found
        if not circular:
            raise ValueError("for complex z, LogDensity's fn must depend on abs(y - z) or abs(z)")
        if not normalised:
            raise ValueError(
                f"LogDensity cannot learn {', '.join(self.learned)}, because its fn is not "
                "normalised over y: add the missing term, such as -log(scale)"
            )

    def em_update(
        self,
        y: LikeY,
        p: LikeZ,
        var: RealLikeZ,
        observed: MaskOfZ | RealLikeZ,
        names: Collection[str],
    ) -> Values:
        rule = self._tilt(y, p, var)
        counts = observed.astype(var.dtype)

        def evidence(model: "LogDensity", prune: bool) -> Array:
            return counts * jnp.where(counts > 0, model._log_evidence(*rule, prune), 0)

        return ascend(self, names, evidence)


def _is_blind(likelihood: LogDensity, change: Callable[..., tuple[float, float]]) -> bool:
    """Whether a `change` of y and z leaves the density as it is. Traced parameters count as 1."""
    ones = likelihood.map_values(lambda v, _: np.ones(v.shape) if is_traced(v) else v)
    with jax.ensure_compile_time_eval():
        pairs = [pair for old in ((1.0, 0.875), (2.0, 1.75)) for pair in (old, change(*old))]
        values = [ones._call(jnp.asarray(y), jnp.asarray(z)) for y, z in pairs]
    if is_traced(values):
        return False
    return bool(np.isfinite(values).any() and np.allclose(values[::2], values[1::2], 1e-5, 0))


@eqx.filter_jit
def _diagnose(
    likelihood: LogDensity, y: Numbers, dtype: np.dtype, names: tuple[str, ...]
) -> tuple[Array, Array]:
    """Whether a complex density is circular, and whether learning would stop anywhere.

    A missing normaliser shows as a parameter that makes every y more likely, whatever z is.
    """
    y = jnp.nan_to_num(y.astype(dtype))
    if y.ndim > len(shape := likelihood.entry_shape(y, y)) > 0:
        y = y[..., 0]
    circular = normalised = jnp.array(True)
    if dtype.kind == "c":
        about = (is_circular(likelihood._about(y, c), 0.7 * jnp.abs(y)) for c in (y, 0 * y))
        circular = functools.reduce(jnp.logical_or, map(jnp.all, about))
    if names and not shape:
        some = jnp.sort(y.ravel())[np.linspace(0, y.size - 1, 64).astype(int)]
        if likelihood.outcomes is not None:
            some = likelihood.outcomes.astype(dtype)
        gaps = (
            jnp.asarray(np.r_[-_SIZES, 0, _SIZES], dtype)[:, None]
            * jnp.where(some == 0, 1, some)[None]
        )

        def log_f(values: Values) -> Array:
            return likelihood.with_values(values).log_density(some[None], some[None] + gaps)

        values = {name: likelihood.value(name, dtype) for name in names}
        for slopes in jax.tree.leaves(jax.jacfwd(log_f)(values)):
            slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)
            normalised &= jnp.all(jnp.any(slopes > 0, (0, 1)) == jnp.any(slopes < 0, (0, 1)))
    return circular, normalised
