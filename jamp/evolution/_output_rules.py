"""Quadrature over y and a solver's guess p of z, for each kind of true likelihood."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jamp import likelihoods
from jamp._numerics.arrays import times
from jamp._numerics.quadrature import REACH, bell_edges, panel_rule
from jamp.evolution._input_rules import PILOT_SIZE, input_rule, normalised, pilot_marks
from jamp.likelihoods._additive import Additive
from jamp.likelihoods._labels import Labelled

_SAMPLES = 2**16
_EXACT_COUNTS = 16  # above these, a sum over counts is an integral
_PILOTS = 16
_TAILS = np.array([0.15, 0.4, 0.8, 1.6, 4, 12, 50, 400])  # in ranges of the pilot draws
_IMPROPER = 1e12


class Cavity(NamedTuple):
    """z ~ N(offset + slope t, var), for t ~ N(0, 1). Both are circular if `dtype` is complex."""

    offset: Array
    slope: Array
    var: Array
    dtype: Any

    @property
    def share(self) -> float:
        """Of a variance, in each real part."""
        return 0.5 if jnp.issubdtype(self.dtype, jnp.complexfloating) else 1.0

    def mean(self, t: Array) -> Array:
        return self.offset.astype(t.dtype) + times(self.slope, t)


class Cases(NamedTuple):
    y: Array
    t: Array
    mass: Array
    log_evidence: Array


def output_rule(truth: Any, z: Cavity) -> Cases:
    is_real = z.share == 1
    if isinstance(truth, Labelled):
        return _labels(truth, z)
    if isinstance(truth, likelihoods.Magnitude):
        return _magnitudes(truth, z)
    if isinstance(truth, likelihoods.Poisson):
        return _counts(truth, z)
    if isinstance(truth, likelihoods.LogDensity) and truth.outcomes is not None:
        return _outcomes(truth, z) if is_real else _sampled(truth, z)
    if isinstance(truth, likelihoods.LogDensity | likelihoods.Gaussian | Additive):
        return _continuous(truth, z) if is_real or truth.loses_phase else _sampled(truth, z)
    return _sampled(truth, z)


def _over_t(z: Cavity, places: Array, blur: Array) -> tuple[Array, Array]:
    """Nodes and weights for one real part of t, in its own deviations. They are dense where
    z is within `blur` of `places`."""
    slope = math.sqrt(z.share) * jnp.where(jnp.abs(z.slope) > 1e-6 * blur, z.slope, 1e-6 * blur)
    near = bell_edges((places - z.offset) / slope, blur / jnp.abs(slope), 1.0)
    whole = bell_edges(0.0, jnp.ones_like(slope), 1.0)
    t, weights = panel_rule(whole, jnp.clip(near, -REACH, REACH))
    return t, weights * jnp.exp(-t * t / 2)


def _over_size(z: Cavity, blur: Array) -> tuple[Array, Array]:
    """The same for |t|, where the likelihood is blind to a phase; for t itself, off centre."""
    if z.share == 1:
        return _over_t(z, jnp.zeros_like(blur), blur)
    one = jnp.ones_like(blur)
    deviations = jnp.stack([one, blur / jnp.maximum(jnp.abs(z.slope), 2 * blur)])
    t, weights = panel_rule(bell_edges(0.0, deviations, 2 / 3, outward=True))
    return t.astype(z.dtype), weights * t * jnp.exp(-t * t)


def _weighed(truth: Any, z: Cavity, y: Array, t: Array, weights: Array, parts: int = 1) -> Cases:
    y, t, weights = (v.ravel() for v in jnp.broadcast_arrays(y, t, weights))
    return Cases(y, t, *normalised(weights, truth.log_evidence(y, z.mean(t), z.var), parts))


def _labels(truth: Labelled, z: Cavity) -> Cases:
    """Each label has a rule that resolves its own cell. Two parts are alike, so they go as one."""
    if isinstance(truth, likelihoods.Quantized):
        edges = truth.value("edges", z.dtype)
        edges = jnp.where(jnp.isfinite(edges), edges, 0)
        labels = jnp.arange(len(edges) + 1, dtype=edges.dtype)
        places = jnp.stack([jnp.r_[edges[:1], edges], jnp.r_[edges, edges[-1:]]], axis=1)
    else:
        labels, places = jnp.asarray([-1, 1], z.var.dtype), jnp.zeros((2, 1), z.var.dtype)
    blur = jnp.sqrt(z.share * (z.var + truth.noise_power(z.dtype)))
    t, weights = jax.vmap(lambda own: _over_t(z, own, blur))(places)
    if z.share == 1:
        return _weighed(truth, z, labels[:, None], t, weights)
    y, t = (jax.lax.complex(v, v) for v in (labels[:, None], math.sqrt(z.share) * t))
    return _weighed(truth, z, y, t, weights, parts=2)


def _outcomes(truth: likelihoods.LogDensity, z: Cavity) -> Cases:
    assert truth.outcomes is not None
    t, weights = _over_t(z, jnp.zeros_like(z.var), jnp.sqrt(z.var))
    return _weighed(truth, z, truth.outcomes.astype(t.dtype)[:, None], t[None], weights[None])


def _magnitudes(truth: likelihoods.Magnitude, z: Cavity) -> Cases:
    blur = jnp.sqrt(z.share * (z.var + truth.value("noise_var", z.dtype)))
    t, weights = _over_size(z, blur)
    size = jnp.abs(z.mean(t))[:, None]
    fractions, shares = (v[None] for v in panel_rule(jnp.linspace(0, 1, 11, dtype=blur.dtype)))
    below = jnp.minimum(size, REACH * blur)
    span = below + REACH * blur
    y = size + (span * fractions - below)
    return _weighed(truth, z, y, t[:, None], weights[:, None] * span * shares)


def _counts(truth: likelihoods.Poisson, z: Cavity) -> Cases:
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
    return _weighed(truth, z, y, t[:, None], weights[:, None] * widths)


def _continuous(truth: Any, z: Cavity) -> Cases:
    """For a real y of unknown law, panels between and beyond a few draws of it."""
    if truth.loses_phase:
        t, weights = _over_size(z, jnp.sqrt(z.var))
    else:
        t, weights = panel_rule(jnp.linspace(-5, 5, 9, dtype=z.var.dtype))
        weights *= jnp.exp(-t * t / 2)
    quantiles = jnp.asarray(scipy.special.ndtri((np.arange(_PILOTS) + 0.5) / _PILOTS), t.dtype)
    places = z.mean(t)[:, None] + times(jnp.sqrt(z.var), quantiles)[None]
    draws = jax.lax.stop_gradient(_proper(truth.sample(jax.random.key(0), places)).real)

    def around(draws: Array) -> tuple[Array, Array]:
        low, high = jnp.min(draws), jnp.max(draws)
        tails = (high - low) * jnp.asarray(_TAILS, draws.dtype)
        return panel_rule(draws, low - tails, high + tails)

    y, widths = jax.vmap(around)(draws)
    return _weighed(truth, z, y, t[:, None], weights[:, None] * widths)


def _proper(draws: Array) -> Array:
    """NaN for a density over y whose mass runs off to infinity, as one of labels does."""
    return jnp.where(jnp.mean(jnp.abs(draws) > _IMPROPER) > 0.1, jnp.nan, draws)


def _sampled(truth: Any, z: Cavity) -> Cases:
    t, noise = jax.random.normal(jax.random.key(0), (2, _SAMPLES), z.dtype)
    y = truth.sample(jax.random.key(1), z.mean(t) + times(jnp.sqrt(z.var), noise)).astype(z.dtype)
    mass = jnp.full(_SAMPLES, 1 / _SAMPLES, z.var.dtype)
    return Cases(y, t, mass, truth.log_evidence(y, z.mean(t), z.var))


def is_additive(likelihood: Any) -> bool:
    """Whether only y - z matters."""
    if isinstance(likelihood, likelihoods.LogDensity):
        return likelihood.is_additive
    return isinstance(likelihood, likelihoods.Gaussian | Additive)


class _Noise(eqx.Module):
    """An additive likelihood as a law for y - z."""

    likelihood: Any

    def log_evidence(self, r: Array, var: Array) -> Array:
        return self.likelihood.log_evidence(r, jnp.zeros_like(r), var)


def noise_marks(truth: Any, dtype: Any) -> Array:
    draws = truth.sample(jax.random.key(0), jnp.zeros(PILOT_SIZE, dtype))
    return pilot_marks(_proper(draws), folded=False)


def additive_rule(truth: Any, var: Array, dtype: Any, folded: bool, marks: Array | None) -> Cases:
    """Over y - p alone, where z - p has variance `var`. Without marks, the solver's likelihood is
    Gaussian like the true one, and one node averages its squares exactly."""
    if marks is None:
        y = jnp.sqrt(var + truth.value("noise_var", dtype)).astype(dtype)[None]
        return Cases(y, 0 * y, jnp.ones_like(y.real), truth.log_evidence(y, 0 * y, var))
    r, mass, log_evidence = input_rule(_Noise(truth), var, dtype, folded, marks, marks[:0])
    return Cases(r, jnp.zeros_like(r), mass, log_evidence)
