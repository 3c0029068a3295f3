"""Empirical Bayes: a denoiser that learns its prior from its own input."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, along_first_axis, matmul, ratio, resolution, times
from jamp._numerics.convert import as_count
from jamp._numerics.types import LikeX, VarOfX
from jamp.denoisers._base import Denoiser, Posterior, compiled, observation
from jamp.denoisers._histogram import Histogram

_WIDE = 6  # components that start around the mode
_WIDEST = 1e6  # of those, over the noise
_TOLL = 3.0  # samples that a component pays in each step
_NEAR, _FAR = 1.5, 4.0  # in standard deviations: too close for a new component, and far enough
_CHUNK = 4096


class _Mixture(NamedTuple):
    """Gaussians for x. Each array has a second axis of length 1, against the samples."""

    weights: Array
    means: Array
    vars: Array

    def shares(self, squares: Array, var: Array, is_complex: bool) -> Array:
        """Of each component in the samples whose squared distances from it are `squares`."""
        total, is_alive = self.vars + var, self.weights > 0
        logits = -(squares / total + jnp.log(total)) / (1 if is_complex else 2)
        logits += jnp.log(jnp.where(is_alive, self.weights, 1))
        return jax.nn.softmax(jnp.where(is_alive, logits, -jnp.inf), axis=0)


def _seeded(cells: Histogram, count: int) -> _Mixture:
    """Narrow components on crowded cells that none covers yet, and wide ones around the mode."""
    means, counts, var = jax.lax.stop_gradient((cells.means, cells.counts, jnp.mean(cells.var)))

    def seed(nearest: Array, _: None) -> tuple[Array, Array]:
        need = jnp.sqrt(counts) * (jnp.clip(nearest / var, 1e-3, _FAR**2) - _NEAR**2)
        best = jnp.argmax(jnp.where(counts > 0, need, -jnp.inf))
        return jnp.minimum(nearest, abs2(means - means[best])), best

    _, picked = jax.lax.scan(seed, jnp.full_like(counts, jnp.inf), length=count)
    centres = cells.means[picked][:, None]
    squares = abs2(cells.means[None] - centres)
    owned = jax.nn.one_hot(jnp.argmin(squares, 0), count, dtype=var.dtype, axis=0) * counts[None]
    weights = jnp.sum(owned, 1, keepdims=True)
    vars_ = ratio(jnp.sum(owned * squares, 1, keepdims=True), weights)
    reach = jnp.minimum(1 + jnp.max(jnp.where(counts > 0, squares[0], 0)) / var, _WIDEST)
    wide = var * reach ** along_first_axis([(k + 1) / _WIDE for k in range(_WIDE)], counts)
    return _Mixture(
        jnp.concatenate([weights, jnp.full_like(wide, jnp.sum(counts) / 20)]),
        jnp.concatenate([centres, jnp.broadcast_to(centres[:1], wide.shape)]),
        jnp.concatenate([vars_, wide]),
    )


def _refitted(old: _Mixture, cells: Histogram) -> _Mixture:
    """A step of EM. The toll ends components that only fit chance, or that repeat another."""
    errors, var = cells.means[None] - old.means, cells.var[None]
    squares = abs2(errors) + cells.spreads[None]
    shares = old.shares(squares, var, jnp.iscomplexobj(errors))
    gains = (old.vars + jnp.min(var)) / (old.vars + var)  # all 1, under noise of one variance

    def summed(terms: Array) -> Array:
        return matmul(terms, cells.counts.astype(terms.dtype))[:, None]

    def averaged(values: Array, weights: Array) -> Array:
        return summed(times(weights, values)) / (summed(weights) + 1e-6).astype(values.dtype)

    move = averaged(errors, shares * gains)
    vars_ = jnp.maximum(averaged(squares - var, shares * gains**2) - abs2(move), 0)
    counts = summed(shares)
    toll = jnp.minimum(_TOLL, jnp.max(counts) / 2)
    return _Mixture(jnp.maximum(counts - toll, 0), old.means + move, vars_)


class Tweedie(Denoiser):
    """x = r + var d/dr log p(r), where p is estimated from the entries of r themselves.

    The entries of x are taken to be independent draws of one unknown law, real or complex. p is
    the noise on a mixture of up to `components` Gaussians, whose means and variances are free, so
    they can be atoms. `steps` of penalised EM fit it to a histogram, in time linear in r's size.
    Efron, Tweedie's formula and selection bias, 2011. Figueiredo and Jain, Unsupervised learning
    of finite mixture models, 2002.

    >>> x = jnp.repeat(jnp.array([100.0, 107.0]), 1000)
    >>> r = x + 0.5 * jax.random.normal(jax.random.key(0), x.shape)
    >>> bool(jnp.mean((Tweedie()(r, 0.25) - x) ** 2) < 0.002)
    True
    """

    fits_itself: ClassVar[bool] = True

    components: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)

    def __init__(self, *, components: int = 72, steps: int = 300) -> None:
        self.components, self.steps = as_count(components, "components"), as_count(steps, "steps")

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        return self.posterior(r, var).mean

    @compiled
    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        is_even, (r, var) = jnp.size(var) == 1, observation(r, var)
        least = jnp.maximum(
            resolution(r.dtype) * jnp.mean(abs2(r)), jnp.finfo(r.dtype).tiny ** 0.75
        )
        unit = jax.lax.stop_gradient(jnp.maximum(1 / jnp.mean(1 / var), least))
        samples = times(jax.lax.rsqrt(unit), r).ravel()
        levels = jnp.maximum(var, least).ravel()[: 1 if is_even else None] / unit

        cells = Histogram.of(samples, levels)
        # One sample's worth of a component that covers them all takes outliers off the others.
        centre = jnp.mean(samples)
        cover = (jnp.ones_like(unit), centre, 4 * jnp.max(abs2(samples - centre)))

        def covered(law: Sequence[Array]) -> _Mixture:
            return _Mixture(*(jnp.vstack([v, u[None]]) for v, u in zip(law, cover, strict=True)))

        refit = jax.checkpoint(
            lambda old, _: (covered([v[:-1] for v in _refitted(old, cells)]), None)
        )
        law, _ = jax.lax.scan(refit, covered(_seeded(cells, self.components)), length=self.steps)

        def moments(chunk: Array, level: Array) -> tuple[Array, Array]:
            errors, total = chunk[None] - law.means, law.vars + level[None]
            shares = law.shares(abs2(errors), level[None], jnp.iscomplexobj(r))
            pulls = -times(1 / total, errors)
            score = jnp.sum(times(shares, pulls), 0)
            doubt = law.vars / total + level[None] * abs2(pulls - score[None])
            return score, jnp.sum(shares * doubt, 0)

        def chunks(values: Array) -> Array:
            width = min(_CHUNK, len(values))
            return jnp.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)

        if is_even:
            found = jax.lax.map(lambda chunk: moments(chunk, levels), chunks(samples))
        else:
            found = jax.lax.map(lambda pair: moments(*pair), (chunks(samples), chunks(levels)))
        score, slope = (v.ravel()[: r.size].reshape(r.shape) for v in found)
        score = times(jax.lax.rsqrt(unit), score)
        return Posterior(r + times(var, score), slope * var, score, ratio(1 - slope, var))
