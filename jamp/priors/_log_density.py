"""A prior from its log density."""

from collections.abc import Callable, Collection
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.adaptive import Rule
from jamp._numerics.arrays import Shape, abs2, real_dtype
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_shape
from jamp._numerics.types import LikeX, RealLikeX, VarOfX
from jamp._parameters import Values
from jamp._parameters.ascent import ascend
from jamp.denoisers import Posterior
from jamp.denoisers._base import compiled, observation
from jamp.priors._base import Prior
from jamp.priors._density import UserDensity
from jamp.priors._tilt import Nodes, Tilt, draw_from, is_circular, whole_law

_DECADES = 17
_MAX_MARKS = 64


class LogDensity(UserDensity, Prior):
    """x ~ exp(fn(x, **parameters)), for a JAX function of one number. It need not be normalised.

    A parameter is given, or learned from `Learn(start)`; one that is left out starts from 1.
    Return `-jnp.inf` outside the support, which must not depend on a learned parameter. For
    complex x, `fn` must depend on |x| alone. Moments come from adaptive quadrature.

    >>> student = LogDensity(lambda x, scale: -2 * jnp.log1p((x / scale) ** 2), scale=1.0)
    >>> round(float(student(0.5, 1e-2)), 2)
    0.48
    """

    def __init__(self, fn: Callable[..., Array], **parameters: Any) -> None:
        self._adopt(fn, 1, parameters)

    def _whole_line(self, dtype: DTypeLike) -> tuple[Rule, Nodes]:
        """A rule for the density alone, wherever its mass is."""
        is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
        shape = self.entry_shape(jnp.zeros((), dtype))
        sizes = np.logspace(-_DECADES, _DECADES, 2 * _DECADES * (1 if shape else 16) + 1)
        edges = np.r_[0, sizes] if is_complex else np.r_[-sizes, 0, sizes]
        # A parameter may mark a feature that is too narrow for the grid.
        marks = [self.value(name, real_dtype(dtype)) for name in self.specs()]
        marks = [jnp.abs(v) if is_complex else v for v in marks if v.size <= _MAX_MARKS]
        edges = jnp.concatenate([jnp.asarray(edges, real_dtype(dtype)), *map(jnp.ravel, marks)])
        return whole_law(self.log_density, edges, shape, dtype)

    def _shares(self, nodes: Nodes) -> tuple[Array, Array]:
        """The nodes that count, and the probability of each."""
        points, log_weights = nodes.pruned(self.log_density)
        return points, jax.nn.softmax(log_weights + jax.vmap(self.log_density)(points), axis=0)

    def _tilt(self, r: Array, var: Array) -> tuple[Tilt, Nodes]:
        rule, whole = self._whole_line(r.dtype)
        r, var, _ = observation(r, var, jnp.zeros(rule.nodes.shape[1:]))
        points, shares = jax.lax.stop_gradient(self._shares(whole))
        # Places that part the mass evenly, which also finds peaks that stand apart.
        order = jnp.argsort(points.real, axis=0)
        points, shares = (jnp.take_along_axis(v, order, 0) for v in (points.real, shares))
        below = jnp.cumsum(shares, axis=0)
        marks = [
            jnp.argmax(below >= q, axis=0)[None] for q in (1e-5, 0.03, 0.2, 0.5, 0.8, 0.97, 0.9999)
        ]
        places = [jnp.take_along_axis(points, mark, 0)[0] for mark in marks]
        landmarks = jnp.stack([jnp.broadcast_to(v, r.shape) for v in (0 * places[0], *places)])
        return Tilt.of(self.log_density, r, var, landmarks), whole

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        return self._posterior(r, var)

    @compiled
    def _posterior(self, r: Array, var: Array) -> Posterior:
        return self._tilt(*observation(r, var))[0].posterior(self.log_density)

    def _log_evidence(self, tilt: Tilt, whole: Nodes, prune: bool) -> Array:
        rules = (
            nodes.pruned(self.log_density) if prune else nodes for nodes in (tilt.nodes, whole)
        )
        mass, normaliser = (nodes.log_integral(self.log_density) for nodes in rules)
        return mass - jnp.broadcast_to(normaliser, mass.shape)

    @compiled
    def log_evidence(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return self._log_evidence(*self._tilt(*observation(r, var)), prune=True)

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        dtype, shape = jax.dtypes.canonicalize_dtype(dtype or float), as_shape(shape, "shape")
        rule, whole = self._whole_line(dtype)
        return draw_from(rule, self._shares(whole)[1], key, shape, dtype)

    def moments(self, dtype: DTypeLike) -> tuple[Array, Array] | None:
        points, shares = self._shares(self._whole_line(dtype)[1])
        if jnp.iscomplexobj(points):
            mean = jnp.zeros_like(points[0])
        else:
            mean = jnp.sum(shares * points, axis=0)
        return mean, jnp.sum(shares * abs2(points - mean[None]), axis=0)

    def check(self, dtype: DTypeLike) -> None:
        found = _diagnose(self.at_start(), np.dtype(dtype))
        if is_traced(found):
            return
        has_mass, proper, circular = found
        if not has_mass:
            raise ValueError("LogDensity's fn is -inf or NaN everywhere that was searched")
        if not proper:
            raise ValueError(
                "LogDensity's fn does not fall off: its exponential must be integrable"
            )
        if not circular:
            raise ValueError("for complex x, LogDensity's fn must depend on abs(x) alone")

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        tilt, whole = self._tilt(r, var)
        return ascend(self, names, lambda model, prune: model._log_evidence(tilt, whole, prune))


@eqx.filter_jit
def _diagnose(prior: LogDensity, dtype: np.dtype) -> tuple[Array, Array, Array]:
    points, shares = prior._shares(prior._whole_line(dtype)[1])
    far = jnp.sum(jnp.where(jnp.abs(points) > 10.0 ** (_DECADES - 1), shares, 0), axis=0)
    circular = jnp.array(True)
    if dtype.kind == "c":
        circular = jnp.all(jax.vmap(lambda t: is_circular(prior.log_density, t))(points.real))
    return jnp.all(jnp.isfinite(shares)), jnp.all(far < 0.01), circular
