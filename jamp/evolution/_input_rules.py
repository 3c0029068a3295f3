"""Quadrature over r = x + N(0, level), for x from a prior or from an additive noise law."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import denoisers, priors
from jamp._numerics.arrays import abs2, times
from jamp._numerics.batching import is_traced
from jamp._numerics.quadrature import REACH, bell_edges, panel_rule
from jamp.priors._mixture import Mixture

PILOT_SIZE = 1024

_FINE = 0.5  # a sparse prior changes its mind within a quarter of a deviation
_ANGLES = 32
_LADDER = 1.7 ** np.arange(2, 16)  # into tails, in deviations
_GRID = np.arange(-14, 15) * 0.4
_DISC = (_GRID[:, None] + 1j * _GRID)[np.hypot(_GRID[:, None], _GRID) < 5.7] / math.sqrt(2)


class Nodes(NamedTuple):
    r: Array
    mass: Array  # sums to 1
    log_evidence: Array


def is_symmetric(model: Any, is_complex: bool) -> bool:
    """Whether a sign, or a phase, is known to make no difference to a law or a denoiser."""
    if isinstance(model, Mixture):
        name = "means" if "means" in model.specs() else "mean"
        if name not in model.specs() or name in model.learned:
            return False
        means = jax.tree.leaves(getattr(model, name))
        return not is_traced(means) and not np.any(np.asarray(means[0]))
    always = priors.Laplace | denoisers.SoftThreshold | denoisers.Shrinkage
    return isinstance(model, always) or (is_complex and isinstance(model, priors.LogDensity))


def needs_pilot(law: Any) -> bool:
    return not isinstance(law, Mixture | priors.Discrete)


def pilot_marks(draws: Array, folded: bool) -> Array:
    """Evenly spaced quantiles of some draws, which show a rule where an unknown law has mass."""
    places = jnp.abs(draws) if folded or jnp.iscomplexobj(draws) else draws
    return jax.lax.stop_gradient(jnp.sort(places)[np.linspace(0, len(draws) - 1, 25).astype(int)])


def input_rule(
    law: Any, level: Array, dtype: Any, folded: bool, marks: Array | None, kinks: Array
) -> Nodes:
    """`folded` says that only |r| matters. `kinks` are further sizes of r to put an edge at."""
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    share = 0.5 if is_complex else 1.0
    if isinstance(law, priors.Discrete) and is_complex:
        return _around_atoms(law, level, dtype)
    if marks is not None:
        edges = _edges_of_any_law(marks, jnp.sqrt(share * level))
    else:
        centres, vars = _bells(law, dtype)
        deviations = jnp.sqrt(share * (vars + level))
        if is_complex and not folded:
            (re, a), (im, b) = (
                panel_rule(bell_edges(part, deviations, 1.5 * _FINE))
                for part in (centres.real, centres.imag)
            )
            r = jax.lax.complex(*jnp.meshgrid(re, im, indexing="ij"))
            return _weighed(law, r.ravel(), jnp.outer(a, b).ravel(), level)
        edges = bell_edges(centres.real, deviations, _FINE, outward=folded)

    if not (folded or is_complex):
        return _weighed(law, *panel_rule(edges, kinks, -kinks), level)
    sizes, weights = panel_rule(jnp.maximum(edges, 0), kinks)
    if not is_complex:
        return _weighed(law, sizes, weights, level)
    angles = 1 if folded else _ANGLES
    turns = jnp.asarray(np.exp(2j * np.pi * np.arange(angles) / angles), dtype)
    r = jnp.outer(turns, sizes.astype(dtype)).ravel()
    return _weighed(law, r, jnp.tile(weights * sizes, angles), level)


def normalised(weights: Array, log_evidence: Array, parts: int = 1) -> tuple[Array, Array]:
    """The probability of each node, by one of its `parts`; and the log evidence where it counts."""
    mass = weights * jnp.exp((log_evidence - jax.lax.stop_gradient(jnp.max(log_evidence))) / parts)
    return mass / jnp.sum(mass), jnp.where(mass > 0, log_evidence, 0)


def _weighed(law: Any, r: Array, weights: Array, level: Array) -> Nodes:
    return Nodes(r, *normalised(weights, law.log_evidence(r, level)))


def _bells(law: Any, dtype: Any) -> tuple[Array, Array]:
    if isinstance(law, Mixture):
        return law.parts(dtype)[1:]
    values = law.value("values", dtype)
    return values, jnp.zeros_like(values.real)


def _edges_of_any_law(marks: Array, deviation: Array) -> Array:
    """The marks, bells of the noise where the law may have a spike or an end, and its tails."""
    middle, zero = marks[len(marks) // 2], jnp.zeros_like(marks[:1])
    spread = jnp.hypot((marks[-1] - marks[0]) / REACH, deviation)
    ladder = spread * jnp.asarray(_LADDER, marks.dtype)
    return jnp.concatenate(
        [
            marks,
            bell_edges(zero, deviation, _FINE),
            bell_edges(marks[::4], deviation, 3 * _FINE),
            bell_edges(middle, spread, _FINE),
            middle + ladder,
            middle - ladder,
        ]
    )


def _around_atoms(law: priors.Discrete, level: Array, dtype: Any) -> Nodes:
    """A grid about each point of a constellation, where a product rule would be far larger."""
    values, probs, disc = law.value("values", dtype), law.value("probs", dtype), _DISC
    noise = jnp.asarray(disc, dtype)
    r = (values[:, None] + times(jnp.sqrt(level), noise)[None]).ravel()
    mass = jnp.outer(probs, jnp.exp(-abs2(noise))).ravel()
    return Nodes(r, mass / jnp.sum(mass), law.log_evidence(r, level))
