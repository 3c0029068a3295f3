"""Moments and learning for a law that a user gave only as a log density.

A complex law must be circular about some centre. Its angle is then integrated in closed form.
"""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jamp._engine import PerStep
from jamp._numerics.adaptive import Rule, adaptive_rule
from jamp._numerics.arrays import Shape, abs2, along_first_axis, ratio, safe_sqrt, times
from jamp._numerics.convert import as_pytree_function, replaced
from jamp._numerics.phases import alignment
from jamp._numerics.tails import LOG_ROOT_2PI
from jamp._parameters import REAL, Learn, Parametric, Spec, numbers_in
from jamp.denoisers import Posterior

Function = Callable[[Array], Array]

_SPLITS = 40
_SPLITS_OF_A_WHOLE_LAW = 60
_REACH = (-1e3, -7, -2.5, 0, 2.5, 7, 1e3)  # first panel edges, in standard deviations
_ACCURACY = 2e-3  # of the moments, in standard deviations
_STRIDES = (0, 1 / 16, 1 / 4, 1, 4, 16, 64, 512)


class UserDensity(Parametric):
    """A function and its named parameters, which read as attributes."""

    fn: Callable[..., Array]
    parameters: dict[str, Any]
    ranks: tuple[tuple[str, int], ...] = eqx.field(static=True)

    def _adopt(self, fn: Callable[..., Array], variables: int, given: dict[str, Any]) -> None:
        if not callable(fn):
            raise TypeError(f"LogDensity's fn must be a function, not {type(fn).__name__}")
        signature = inspect.signature(fn)
        try:
            bound = signature.bind_partial(*range(variables), **given).arguments
        except TypeError as error:
            raise TypeError(f"LogDensity's fn does not take these arguments: {error}") from error
        for name, slot in signature.parameters.items():
            is_named = slot.kind in (slot.POSITIONAL_OR_KEYWORD, slot.KEYWORD_ONLY)
            if is_named and name not in bound and slot.default is slot.empty:
                given[name] = None
        if taken := [
            name for name in given if hasattr(self, name) or name in ("fn", "parameters", "ranks")
        ]:
            raise TypeError(f"LogDensity cannot have a parameter named {taken[0]}: rename it")
        self.fn = as_pytree_function(fn)
        self.parameters = {
            name: REAL.checked(
                Learn(1.0)
                if value is None or (isinstance(value, Learn) and value.start is None)
                else value,
                self.label(name),
            )
            for name, value in given.items()
        }
        self.ranks = tuple(
            (name, numbers_in(value).ndim - isinstance(value, PerStep))
            for name, value in self.parameters.items()
        )
        if self.at_start().entry_shape(*[jnp.zeros(())] * variables):  # then they broadcast
            self.ranks = tuple((name, 0) for name in self.parameters)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("parameters", ()):
            raise AttributeError(name)
        return self.parameters[name]

    def specs(self) -> dict[str, Spec]:
        return {name: Spec(REAL, 0, rank) for name, rank in self.ranks}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return replaced(self, parameters={**self.parameters, **values})

    def _call(self, *variables: Array) -> Array:
        given = {name: self.value(name, variables[-1].real.dtype) for name in self.specs()}
        with jax.numpy_dtype_promotion("standard"):
            return jnp.real(self.fn(*variables, **given)).astype(variables[-1].real.dtype)

    def entry_shape(self, *variables: Array) -> tuple[int, ...]:
        """(), unless the density differs from entry to entry."""
        return jax.eval_shape(
            lambda: self._call(*(jnp.zeros((), v.dtype) for v in variables))
        ).shape

    def log_density(self, *variables: Array) -> Array:
        """The function entry by entry, and -inf where it is not a number."""
        call = self._call if self.entry_shape(*variables) else jnp.vectorize(self._call)
        values = call(*variables)
        return jnp.where(values < jnp.inf, values, -jnp.inf)


class Nodes(NamedTuple):
    """Along a first axis: sum(exp(log_weights + log f(points))) is an integral of f."""

    points: Array
    log_weights: Array

    def log_integral(self, log_f: Function) -> Array:
        return jax.nn.logsumexp(self.log_weights + jax.vmap(log_f)(self.points), axis=0)

    def pruned(self, log_f: Function) -> "Nodes":
        """Without the nodes that do not count, where a derivative of log f might overflow."""
        terms = jax.lax.stop_gradient(self.log_weights + jax.vmap(log_f)(self.points))
        best = jnp.take_along_axis(self.points, jnp.argmax(terms, axis=0)[None], 0)
        counts = terms > jnp.max(terms, axis=0, keepdims=True) - 60
        return Nodes(
            jnp.where(counts, self.points, best), jnp.where(counts, self.log_weights, -jnp.inf)
        )


def whole_law(log_f: Function, edges: Array, shape: Shape, dtype: Any) -> tuple[Rule, Nodes]:
    """A rule for a density alone, across `edges`; for the size of a complex one."""
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)

    def log_ring(t: Array) -> Array:
        return jnp.log(2 * math.pi * t) if is_complex else jnp.zeros_like(t)

    edges = jnp.broadcast_to(edges.reshape(-1, *[1] * len(shape)), (len(edges), *shape))
    rule = adaptive_rule(
        lambda t: log_f(t.astype(dtype)) + log_ring(t), edges, _SPLITS_OF_A_WHOLE_LAW
    )
    return rule, Nodes(rule.nodes.astype(dtype), rule.log_weights + log_ring(rule.nodes))


def draw_from(rule: Rule, shares: Array, key: Array, shape: Shape, dtype: Any) -> Array:
    """Samples of the law that `whole_law` gave `rule` for."""
    size_key, angle_key = jax.random.split(key)
    sizes = rule.draw(size_key, shares, shape)
    if not jnp.issubdtype(dtype, jnp.complexfloating):
        return sizes
    return times(sizes, jnp.sign(jax.random.normal(angle_key, shape, dtype)))


class Tilt(NamedTuple):
    """log f times N(r, var), on nodes. For complex r they are radii, and f is circular about 0."""

    r: Array
    var: Array
    nodes: Nodes
    offsets: Array  # of the nodes from an origin near the peak, where rounding is finest
    lead: Array  # of that origin from r, or from |r|

    @classmethod
    def of(cls, log_f: Function, r: Array, var: Array, landmarks: Array) -> "Tilt":
        """`landmarks`, along a first axis, are places where f may have a feature."""
        is_complex = jnp.iscomplexobj(r)
        place = safe_sqrt(abs2(r)) if is_complex else r
        origins = jnp.concatenate([place[None], jnp.abs(landmarks) if is_complex else landmarks])
        heights = jax.vmap(lambda v: log_f(v.astype(r.dtype)) - (v - place) ** 2 / (2 * var))(
            origins
        )
        held = jax.lax.stop_gradient(
            jnp.take_along_axis(origins, jnp.argmax(heights, 0)[None], 0)[0]
        )

        def log_normal(t: Array) -> Array:
            gap = t + (held - place)
            if not is_complex:
                return -gap * gap / (2 * var) - jnp.log(var) / 2 - LOG_ROOT_2PI
            strength = 2 * jnp.maximum(held + t, 1e-20 * jax.lax.stop_gradient(jnp.sqrt(var))) / var
            return (
                jnp.log(strength) - gap * gap / var + alignment(strength * place, True).log_scaled
            )

        def log_bell(t: Array) -> Array:
            return log_f((held + t).astype(r.dtype)) + log_normal(t)

        reach = along_first_axis(_REACH, r) * jnp.sqrt(var)[None]
        edges = jnp.concatenate([reach + (place - held)[None], landmarks - held[None]])
        rule = adaptive_rule(
            log_bell, jnp.maximum(edges, -held[None]) if is_complex else edges, _SPLITS
        )
        points = (held[None] + rule.nodes).astype(r.dtype)
        nodes = Nodes(points, rule.log_weights + jax.vmap(log_normal)(rule.nodes))
        return cls(r, var, nodes, rule.nodes, held - place)

    def posterior(self, log_f: Function) -> Posterior:
        r, var, offsets = self.r, self.var, self.offsets
        points, log_weights = self.nodes.pruned(log_f)
        logs, slopes = jax.jvp(jax.vmap(log_f), (points,), (jnp.ones_like(points),))
        weights, radii = jax.nn.softmax(log_weights + logs, axis=0), points.real
        slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)

        def average(values: Array) -> Array:
            return jnp.sum(weights * values, axis=0)

        # Along r, and across it for a complex number whose angle is in doubt.
        direction, doubt = jnp.ones_like(r), jnp.zeros_like(offsets)
        if jnp.iscomplexobj(r):
            size = safe_sqrt(abs2(r))
            doubt = alignment(2 * radii * (size / var)[None], True).doubt
            direction, slopes = ratio(r, size), slopes / 2
        across = radii * doubt * (2 - doubt)
        offsets, lateral, slopes = offsets - radii * doubt, slopes * across, slopes * (1 - doubt)
        shift, slope = average(offsets), average(slopes)
        spread = jnp.where(weights > 0, offsets - shift[None], 0)
        shift, new_var = shift + self.lead, average(spread**2 + radii * across)

        # The slope of log f resolves changes too small for the moments, but is blind to a jump.
        def near(sharp: Array, rough: Array, allowance: Array) -> Array:
            return jnp.where(
                (new_var > var / 2) & (jnp.abs(sharp - rough) < allowance), sharp, rough
            )

        score = near(slope, shift / var, _ACCURACY / jnp.sqrt(var))
        fall = near(
            -average((slopes - slope[None]) * spread + lateral),
            1 - new_var / var,
            _ACCURACY + 0 * var,
        )
        # From the nearer of r and 0, so that a narrow prior's mean is not lost in r's rounding.
        along = average(radii * (1 - doubt))
        mean = jnp.where(
            abs(along) < abs(shift), times(along, direction), r + times(shift, direction)
        )
        return Posterior(mean, new_var, times(score, direction), fall / var)


def is_circular(log_f: Function, radii: Array) -> Array:
    """Whether log f is the same at two angles, on each of `radii`."""
    here, there = (log_f(jax.lax.complex(radii * math.cos(a), radii * math.sin(a))) for a in (0, 2))
    return jnp.isclose(here, there, rtol=1e-2, atol=1e-2)


def ascend(
    model: UserDensity, names: Collection[str], evidence: Callable[[Any, bool], Array]
) -> dict[str, Array]:
    """Raise sum(evidence(model, for_gradient)) by a scoring step and a search along it.

    The search strides far, because nothing says whether a parameter is a place or a scale.
    """
    start, unravel = ravel_pytree({name: getattr(model, name) for name in names})

    def at(values: Array, for_gradient: bool) -> Array:
        return evidence(model.with_values(unravel(values)), for_gradient).ravel()

    slopes = jax.jacfwd(at)(start, True)
    sizes = safe_sqrt(jnp.sum(slopes**2, axis=0))
    slopes = ratio(slopes, sizes[None])
    information = jnp.einsum("ni,nj->ij", slopes, slopes, precision="highest")
    information += 1e-3 * jnp.eye(len(start), dtype=start.dtype)
    step = ratio(jnp.linalg.solve(information, jnp.sum(slopes, axis=0)), sizes)
    step /= jnp.maximum(1, 2 * jnp.max(ratio(jnp.abs(step), jnp.abs(start))))

    strides = jnp.asarray(np.array(_STRIDES), start.dtype)
    tried = jax.lax.stop_gradient(jax.lax.map(lambda s: at(start + s * step, False), strides))
    gains = jnp.sum(tried - tried[:1], axis=1)
    # Near the top, rounding decides the gains; the plain step then keeps its derivative.
    gains = jnp.where(
        jnp.isfinite(gains), gains + 0.01 * (strides == 1).astype(gains.dtype), -jnp.inf
    )
    return unravel(start + strides[jnp.argmax(gains)] * step)
