"""Quadrature rules over r = x + N(0, noise), for x from a prior or from an additive noise law."""

import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Inexact

from jamp import denoisers, priors
from jamp._numerics.arrays import abs2, times
from jamp._numerics.batching import is_traced
from jamp._numerics.quadrature import REACH, bell_edges, panel_rule
from jamp._numerics.types import Scalar
from jamp.priors._mixture import Mixture

PILOT_SIZE = 1024
"""How many draws show where a law of unknown form has its mass."""

_PANEL = 0.5  # a width in deviations; a sparse prior's g_in switches within a quarter of one
_ANGLES = 32
_TAIL_EDGES = 1.7 ** np.arange(2, 16)  # in deviations
_GRID = np.arange(-14, 15) * 0.4
_DISC = (_GRID[:, None] + 1j * _GRID)[np.hypot(_GRID[:, None], _GRID) < 5.7] / math.sqrt(2)


class Law(Protocol):
    def log_evidence(self, r: Array, var: Array) -> Array:
        """The log density of r = x + N(0, var)."""


class InputNodes(NamedTuple):
    """A rule: E f(r) = sum(mass * f(r))."""

    r: Inexact[Array, " nodes"]
    mass: Float[Array, " nodes"]
    log_evidence: Float[Array, " nodes"]


def is_symmetric(model: denoisers.Denoiser | Array, is_complex: bool) -> bool:
    """Whether a sign, or a phase, is known to make no difference to a law or a denoiser."""
    if isinstance(model, Mixture):
        name = "means" if "means" in model.specs() else "mean"
        if name not in model.specs() or name in model.learned:
            return False
        means = jax.tree.leaves(getattr(model, name))
        return not is_traced(means) and not np.any(np.asarray(means[0]))
    always = priors.Laplace | denoisers.SoftThreshold | denoisers.Shrinkage
    return isinstance(model, always) or (is_complex and isinstance(model, priors.LogDensity))


def needs_pilot(law: priors.Prior) -> bool:
    """Whether r is not a mixture of known Gaussians, so that draws must show where it has mass."""
    return not isinstance(law, Mixture | priors.Discrete)


def pilot_quantiles(draws: Array, symmetric: bool) -> Array:
    """Evenly spaced quantiles of the draws; of their sizes, if they are complex or `symmetric`."""
    places = jnp.abs(draws) if symmetric or jnp.iscomplexobj(draws) else draws
    return jax.lax.stop_gradient(jnp.sort(places)[np.linspace(0, len(draws) - 1, 25).astype(int)])


def input_rule(
    law: Law,
    noise: Scalar,
    dtype: DTypeLike,
    symmetric: bool,
    quantiles: Array | None,
    kinks: Array,
) -> InputNodes:
    """Gauss-Legendre panels over r, fine enough for each scale of its law.

    `symmetric` says that only |r| matters. `quantiles` are those of a law that `needs_pilot`.
    `kinks` are the sizes of r at which the integrand bends, and each gets the edge of a panel.
    """
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    share = 0.5 if is_complex else 1.0
    if isinstance(law, priors.Discrete) and is_complex:
        return _around_atoms(law, noise, dtype)
    if quantiles is not None:
        edges = _edges_from_quantiles(quantiles, jnp.sqrt(share * noise))
    else:
        centres, vars = _components(law, dtype)
        deviations = jnp.sqrt(share * (vars + noise))
        if is_complex and not symmetric:
            (re, a), (im, b) = (
                panel_rule(bell_edges(part, deviations, 1.5 * _PANEL))
                for part in (centres.real, centres.imag)
            )
            r = jax.lax.complex(*jnp.meshgrid(re, im, indexing="ij"))
            return _nodes(law, r.ravel(), jnp.outer(a, b).ravel(), noise)
        edges = bell_edges(centres.real, deviations, _PANEL, outward=symmetric)

    if not (symmetric or is_complex):
        return _nodes(law, *panel_rule(edges, kinks, -kinks), noise)
    sizes, weights = panel_rule(jnp.maximum(edges, 0), kinks)
    if not is_complex:
        return _nodes(law, sizes, weights, noise)
    angles = 1 if symmetric else _ANGLES
    phases = jnp.asarray(np.exp(2j * np.pi * np.arange(angles) / angles), dtype)
    r = jnp.outer(phases, sizes.astype(dtype)).ravel()
    return _nodes(law, r, jnp.tile(weights * sizes, angles), noise)


def probabilities(weights: Array, log_evidence: Array, parts: int = 1) -> tuple[Array, Array]:
    """weights * evidence, scaled to sum to 1; and the log evidence, with 0 where that underflows.

    A node that repeats one value in several independent `parts` gets the probability of one.
    """
    mass = weights * jnp.exp((log_evidence - jax.lax.stop_gradient(jnp.max(log_evidence))) / parts)
    return mass / jnp.sum(mass), jnp.where(mass > 0, log_evidence, 0)


def _nodes(law: Law, r: Array, weights: Array, noise: Scalar) -> InputNodes:
    return InputNodes(r, *probabilities(weights, law.log_evidence(r, noise)))


def _components(law: Law, dtype: DTypeLike) -> tuple[Array, Array]:
    """The means and variances of the Gaussians or atoms that a law mixes."""
    if isinstance(law, Mixture):
        return law.parts(dtype)[1:]
    assert isinstance(law, priors.Discrete)
    values = law.value("values", dtype)
    return values, jnp.zeros_like(values.real)


def _edges_from_quantiles(quantiles: Array, deviation: Scalar) -> Array:
    """The quantiles, panels as fine as the noise where a spike or an end may be, and the tails."""
    middle, zero = quantiles[len(quantiles) // 2], jnp.zeros_like(quantiles[:1])
    width = jnp.hypot((quantiles[-1] - quantiles[0]) / REACH, deviation)
    tails = width * jnp.asarray(_TAIL_EDGES, quantiles.dtype)
    return jnp.concatenate(
        [
            quantiles,
            bell_edges(zero, deviation, _PANEL),
            bell_edges(quantiles[::4], deviation, 3 * _PANEL),
            bell_edges(middle, width, _PANEL),
            middle + tails,
            middle - tails,
        ]
    )


def _around_atoms(law: priors.Discrete, noise: Scalar, dtype: DTypeLike) -> InputNodes:
    """A grid about each point of a constellation, where a product rule would be far larger."""
    values, probs = law.value("values", dtype), law.value("probs", dtype)
    disc = jnp.asarray(_DISC, dtype)
    r = (values[:, None] + times(jnp.sqrt(noise), disc)[None]).ravel()
    mass = jnp.outer(probs, jnp.exp(-abs2(disc))).ravel()
    return InputNodes(r, mass / jnp.sum(mass), law.log_evidence(r, noise))
