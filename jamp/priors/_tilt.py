"""Moments and samples of a law that is known only by its log density, by adaptive quadrature.

A complex law must be circular about some centre. Its angle is then integrated in closed form.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.adaptive import Rule, adaptive_rule
from jamp._numerics.arrays import Shape, abs2, along_first_axis, ratio, safe_sqrt, times
from jamp._numerics.phases import alignment
from jamp._numerics.tails import log_normal
from jamp.denoisers import Posterior

Function = Callable[[Array], Array]
_SPLITS = 40
_SPLITS_OF_A_WHOLE_LAW = 60
_REACH = (-1e3, -7, -2.5, 0, 2.5, 7, 1e3)  # first panel edges, in standard deviations
_ACCURACY = 2e-3  # of the moments, in standard deviations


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


def whole_law(log_f: Function, edges: Array, shape: Shape, dtype: DTypeLike) -> tuple[Rule, Nodes]:
    """A rule for a density alone, across `edges`; for the size of a complex one."""
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)

    def log_ring(t: Array) -> Array:
        return jnp.log(2 * math.pi * t) if is_complex else jnp.zeros_like(t)

    edges = jnp.broadcast_to(edges.reshape(-1, *[1] * len(shape)), (len(edges), *shape))
    rule = adaptive_rule(
        lambda t: log_f(t.astype(dtype)) + log_ring(t), edges, _SPLITS_OF_A_WHOLE_LAW
    )
    return rule, Nodes(rule.nodes.astype(dtype), rule.log_weights + log_ring(rule.nodes))


def draw_from(rule: Rule, shares: Array, key: Array, shape: Shape, dtype: DTypeLike) -> Array:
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

        def log_noise(t: Array) -> Array:
            gap = t + (held - place)
            if not is_complex:
                return log_normal(gap, var)
            strength = 2 * jnp.maximum(held + t, 1e-20 * jax.lax.stop_gradient(jnp.sqrt(var))) / var
            return (
                jnp.log(strength) - gap * gap / var + alignment(strength * place, True).log_scaled
            )

        def log_bell(t: Array) -> Array:
            return log_f((held + t).astype(r.dtype)) + log_noise(t)

        reach = along_first_axis(_REACH, r) * jnp.sqrt(var)[None]
        edges = jnp.concatenate([reach + (place - held)[None], landmarks - held[None]])
        rule = adaptive_rule(
            log_bell, jnp.maximum(edges, -held[None]) if is_complex else edges, _SPLITS
        )
        points = (held[None] + rule.nodes).astype(r.dtype)
        nodes = Nodes(points, rule.log_weights + jax.vmap(log_noise)(rule.nodes))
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
