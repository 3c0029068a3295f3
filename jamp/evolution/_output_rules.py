"""Quadrature rules over y and the cavity mean p. Each kind of true likelihood has one."""

import math
from functools import singledispatch
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Inexact

from jamp import likelihoods
from jamp._numerics.arrays import times
from jamp._numerics.quadrature import REACH, bell_edges, panel_rule
from jamp._numerics.types import Scalar
from jamp.evolution._input_rules import PILOT_SIZE, input_rule, pilot_quantiles, probabilities
from jamp.likelihoods import Likelihood
from jamp.likelihoods._additive import Additive
from jamp.likelihoods._labels import Labelled

_SAMPLES = 2**16
_EXACT_COUNTS = 16  # above these, a sum over counts is an integral
_PILOTS = 16
_TAILS = np.array([0.15, 0.4, 0.8, 1.6, 4, 12, 50, 400])  # in ranges of the pilot draws
_IMPROPER = 1e12


class Cavity(NamedTuple):
    """The true law of z given p: N(offset + slope t, var), where t ~ N(0, 1) is p standardised.

    Both are circular if `dtype` is complex.
    """

    offset: Scalar
    slope: Scalar
    var: Scalar
    dtype: DTypeLike

    @property
    def share(self) -> float:
        """The part of a variance that is in each real part."""
        return 0.5 if jnp.issubdtype(self.dtype, jnp.complexfloating) else 1.0

    @property
    def is_real(self) -> bool:
        return self.share == 1

    def mean(self, t: Array) -> Array:
        return self.offset.astype(t.dtype) + times(self.slope, t)


class OutputNodes(NamedTuple):
    """A rule: E f(y, t) = sum(mass * f(y, t)), for the t of a `Cavity`."""

    y: Inexact[Array, " nodes"]
    t: Inexact[Array, " nodes"]
    mass: Float[Array, " nodes"]
    log_evidence: Float[Array, " nodes"]  # of y, given t


@singledispatch
def output_rule(truth: Likelihood, z: Cavity) -> OutputNodes:
    """A rule over y and t. For a likelihood of unknown form it is Monte Carlo."""
    return _by_sampling(truth, z)


@output_rule.register
def _signs(truth: Labelled, z: Cavity) -> OutputNodes:
    return _labels(truth, z, jnp.asarray([-1, 1], z.var.dtype), jnp.zeros((2, 1), z.var.dtype))


@output_rule.register
def _cells(truth: likelihoods.Quantized, z: Cavity) -> OutputNodes:
    edges = truth.value("edges", z.dtype)
    edges = jnp.where(jnp.isfinite(edges), edges, 0)
    borders = jnp.stack([jnp.r_[edges[:1], edges], jnp.r_[edges, edges[-1:]]], axis=1)
    return _labels(truth, z, jnp.arange(len(edges) + 1, dtype=edges.dtype), borders)


@output_rule.register
def _magnitudes(truth: likelihoods.Magnitude, z: Cavity) -> OutputNodes:
    deviation = jnp.sqrt(z.share * (z.var + truth.value("noise_var", z.dtype)))
    t, weights = _over_size_of_t(z, deviation)
    size = jnp.abs(z.mean(t))[:, None]
    fractions, shares = (v[None] for v in panel_rule(jnp.linspace(0, 1, 11, dtype=deviation.dtype)))
    below = jnp.minimum(size, REACH * deviation)
    span = below + REACH * deviation
    y = size + (span * fractions - below)
    return _nodes(truth, z, y, t[:, None], weights[:, None] * span * shares)


@output_rule.register
def _counts(truth: likelihoods.Poisson, z: Cavity) -> OutputNodes:
    t, weights = _over_t(z, jnp.zeros_like(z.var), jnp.sqrt(z.var + 1))
    ends = (z.mean(t)[:, None] + side * 5.5 * jnp.sqrt(z.var) for side in (-1, 1))
    low, high = (
        jnp.exp(jnp.clip(v, 0, 30)) if truth.link == "log" else jnp.maximum(v, 1) for v in ends
    )
    low = jnp.maximum(low - 6 * jnp.sqrt(low), _EXACT_COUNTS - 0.5)
    span = jnp.log(jnp.maximum(high + 6 * jnp.sqrt(high) + 6, _EXACT_COUNTS) / low)
    fractions, shares = (v[None] for v in panel_rule(jnp.linspace(0, 1, 9, dtype=t.dtype)))
    many = low * jnp.exp(span * fractions)
    few = jnp.broadcast_to(jnp.arange(_EXACT_COUNTS, dtype=t.dtype), (len(t), _EXACT_COUNTS))
    widths = jnp.concatenate([jnp.ones_like(few), many * span * shares], axis=1)
    y = jnp.concatenate([few, many], axis=1)
    return _nodes(truth, z, y, t[:, None], weights[:, None] * widths)


@output_rule.register
def _users_density(truth: likelihoods.LogDensity, z: Cavity) -> OutputNodes:
    if truth.outcomes is None:
        return _continuous(truth, z)
    if not z.is_real:
        return _by_sampling(truth, z)
    t, weights = _over_t(z, jnp.zeros_like(z.var), jnp.sqrt(z.var))
    return _nodes(truth, z, truth.outcomes.astype(t.dtype)[:, None], t[None], weights[None])


@output_rule.register(likelihoods.Gaussian)
@output_rule.register(Additive)
def _continuous(truth: Likelihood, z: Cavity) -> OutputNodes:
    """For a real y of unknown law, panels between and beyond a few draws of it."""
    if truth.loses_phase:
        t, weights = _over_size_of_t(z, jnp.sqrt(z.var))
    elif z.is_real:
        t, weights = panel_rule(jnp.linspace(-5, 5, 9, dtype=z.var.dtype))
        weights *= jnp.exp(-t * t / 2)
    else:
        return _by_sampling(truth, z)
    quantiles = jnp.asarray(scipy.special.ndtri((np.arange(_PILOTS) + 0.5) / _PILOTS), t.dtype)
    places = z.mean(t)[:, None] + times(jnp.sqrt(z.var), quantiles)[None]
    draws = jax.lax.stop_gradient(_nan_if_improper(truth.sample(jax.random.key(0), places)).real)

    def around(draws: Array) -> tuple[Array, Array]:
        low, high = jnp.min(draws), jnp.max(draws)
        tails = (high - low) * jnp.asarray(_TAILS, draws.dtype)
        return panel_rule(draws, low - tails, high + tails)

    y, widths = jax.vmap(around)(draws)
    return _nodes(truth, z, y, t[:, None], weights[:, None] * widths)


def _labels(truth: Labelled, z: Cavity, labels: Array, borders: Array) -> OutputNodes:
    """Each label has a rule over t that resolves the `borders` of its own cell.

    The real and imaginary parts of a complex z are independent and alike, so a node repeats one.
    """
    deviation = jnp.sqrt(z.share * (z.var + truth.noise_power(z.dtype)))
    t, weights = jax.vmap(lambda own: _over_t(z, own, deviation))(borders)
    if z.is_real:
        return _nodes(truth, z, labels[:, None], t, weights)
    y, t = (jax.lax.complex(v, v) for v in (labels[:, None], math.sqrt(z.share) * t))
    return _nodes(truth, z, y, t, weights, parts=2)


def _by_sampling(truth: Likelihood, z: Cavity) -> OutputNodes:
    t, noise = jax.random.normal(jax.random.key(0), (2, _SAMPLES), z.dtype)
    y = truth.sample(jax.random.key(1), z.mean(t) + times(jnp.sqrt(z.var), noise)).astype(z.dtype)
    mass = jnp.full(_SAMPLES, 1 / _SAMPLES, z.var.dtype)
    return OutputNodes(y, t, mass, truth.log_evidence(y, z.mean(t), z.var))


def _over_t(z: Cavity, places: Array, width: Scalar) -> tuple[Array, Array]:
    """Nodes and unnormalised weights for N(0, 1): for t, or sqrt(2) Re t if t is complex.

    The panels are 1 wide. Where the cavity's mean is near one of `places`, the likelihood changes
    fast, so there each panel spans only `width` of that mean.
    """
    slope = math.sqrt(z.share) * jnp.where(jnp.abs(z.slope) > 1e-6 * width, z.slope, 1e-6 * width)
    near = bell_edges((places - z.offset) / slope, width / jnp.abs(slope), 1.0)
    whole = bell_edges(0.0, jnp.ones_like(slope), 1.0)
    t, weights = panel_rule(whole, jnp.clip(near, -REACH, REACH))
    return t, weights * jnp.exp(-t * t / 2)


def _over_size_of_t(z: Cavity, width: Scalar) -> tuple[Array, Array]:
    """A rule for a likelihood that is blind to the phase, dense within `width` of z = 0.

    It is over |t| if t is complex. A real t keeps its sign, which matters under an offset.
    """
    if z.is_real:
        return _over_t(z, jnp.zeros_like(width), width)
    deviations = jnp.stack([jnp.ones_like(width), width / jnp.maximum(jnp.abs(z.slope), 2 * width)])
    t, weights = panel_rule(bell_edges(0.0, deviations, 2 / 3, outward=True))
    return t.astype(z.dtype), weights * t * jnp.exp(-t * t)


def _nodes(
    truth: Likelihood, z: Cavity, y: Array, t: Array, weights: Array, parts: int = 1
) -> OutputNodes:
    y, t, weights = (v.ravel() for v in jnp.broadcast_arrays(y, t, weights))
    log_evidence = truth.log_evidence(y, z.mean(t), z.var)
    return OutputNodes(y, t, *probabilities(weights, log_evidence, parts))


def _nan_if_improper(draws: Array) -> Array:
    """NaN for a density over y whose mass runs off to infinity, as one of labels does."""
    return jnp.where(jnp.mean(jnp.abs(draws) > _IMPROPER) > 0.1, jnp.nan, draws)


def is_additive(likelihood: Likelihood) -> bool:
    """Whether only y - z matters."""
    if isinstance(likelihood, likelihoods.LogDensity):
        return likelihood.is_additive
    return isinstance(likelihood, likelihoods.Gaussian | Additive)


class _NoiseLaw(eqx.Module):
    """An additive likelihood as a law for y - z."""

    likelihood: Likelihood

    def log_evidence(self, r: Array, var: Array) -> Array:
        return self.likelihood.log_evidence(r, jnp.zeros_like(r), var)


def noise_quantiles(truth: Likelihood, dtype: DTypeLike) -> Array:
    """The quantiles of y - z under an additive likelihood."""
    draws = truth.sample(jax.random.key(0), jnp.zeros(PILOT_SIZE, dtype))
    return pilot_quantiles(_nan_if_improper(draws), symmetric=False)


def additive_rule(
    truth: Likelihood, error: Scalar, dtype: DTypeLike, symmetric: bool, quantiles: Array | None
) -> OutputNodes:
    """A rule over y - p alone, with p at 0, where z - p has variance `error`.

    Without the noise's `quantiles`, the true likelihood and the solver's are both Gaussian. Then
    only squares are averaged, which one node does exactly.
    """
    if quantiles is None:
        y = jnp.sqrt(error + truth.value("noise_var", dtype)).astype(dtype)[None]
        return OutputNodes(y, 0 * y, jnp.ones_like(y.real), truth.log_evidence(y, 0 * y, error))
    no_kinks = quantiles[:0]
    y, *weights = input_rule(_NoiseLaw(truth), error, dtype, symmetric, quantiles, no_kinks)
    return OutputNodes(y, jnp.zeros_like(y), *weights)
