"""One problem in the units that solvers work in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, resolution, times, total
from jamp._numerics.convert import replaced
from jamp.denoisers import Posterior
from jamp.operators._views import Weighted, join_parts, split_parts
from jamp.solvers._models import declares_units

_LEAST_CURVATURE = 0.05  # the part of the curvatures' total size that must be left in their sum


class Units(NamedTuple):
    """The user's x and z are the solver's times these."""

    x: Array
    z: Array


class Problem(eqx.Module):
    """data ~ likelihood(A x), with A's columns and the entries of A x of order one.

    That lets every floor be a constant, and keeps float32 in range whatever the user's units.
    """

    A: Weighted
    y: Array  # the measurements under Gaussian noise; otherwise numbers about as large as A x
    data: Array  # the measurements as the likelihood takes them
    observed: Array  # the rows of A that count
    seen: Array  # the entries of `data` that count
    prior: Any  # a denoiser; between steps, perhaps a PerStep
    likelihood: Any
    key: Array | None
    units: Units
    frobenius: Array  # a rough |A|^2
    is_white: bool = eqx.field(static=True)  # y = A x + Gaussian noise of one variance
    is_stacked: bool = eqx.field(static=True)  # `data` is complex, and A x its two real parts
    is_coupled: bool = eqx.field(static=True)  # see `each_column`
    around: Array | None = None  # where a nonlinear A was measured
    survey: Any = None  # what the solver's `prepare` found out about A
    chain: Any = None  # the prepared layers of a generative prior
    gains: Any = None  # a belief about unknown factors on the rows of A
    holds_scale: Array | None = None  # whether each step must keep the power of A x
    needs_rest: bool = eqx.field(default=False, static=True)  # of the variances too, not only x
    learns_noise: bool = eqx.field(default=False, static=True)

    @property
    def count(self) -> Array:
        """The number of measurements."""
        return total(self.observed.astype(self.frobenius.dtype))

    def each_column(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        """`compute(self, *arguments)`; for each column, if the prior couples several.

        The columns then lie along a last axis of the measurements, the likelihood's arrays, the
        arguments and the result.
        """
        if not self.is_coupled:
            return compute(self, *arguments)

        def one(own: dict[str, Any], *arguments: Any) -> Any:
            return compute(replaced(self, is_coupled=False, **own), *arguments)

        own = {name: getattr(self, name) for name in ("y", "data", "seen", "likelihood")}
        last = eqx.if_array(-1)
        return eqx.filter_vmap(one, in_axes=last, out_axes=last)(own, *arguments)

    @property
    def prior_unit(self) -> Array:
        """What turns the solver's x into the prior's."""
        return jnp.ones_like(self.units.x) if declares_units(self.prior) else self.units.x

    @property
    def likelihood_unit(self) -> Array:
        return jnp.ones_like(self.units.z) if declares_units(self.likelihood) else self.units.z

    def for_prior(self, r: Array, var: Array) -> tuple[Array, Array]:
        return times(self.prior_unit, r), var * self.prior_unit * self.prior_unit

    def gained(self, p: Array, var: Array) -> tuple[Array, Array]:
        """The belief about the gains times A x."""
        mean, doubt = self.gains
        return mean * p, abs2(mean) * var + doubt * (abs2(p) + var)

    def for_likelihood(self, p: Array, var: Array) -> tuple[Array, Array, Array]:
        if self.gains is not None:
            p, var = self.gained(p, var)
        if self.is_stacked:
            p, var = join_parts(p), (var[0] + var[1]) / 2
        unit = self.likelihood_unit
        return self.data, times(unit, p), var * unit * unit

    def _for_denoiser(self, r: Array, var: Array) -> tuple[Array, Array]:
        r, level = self.for_prior(r, var)
        return r, level if self.prior.is_separable else 1 / jnp.mean(1 / level)

    def estimate(self, r: Array, var: Array, turn: Array | None) -> Array:
        """The mean alone, which spares a denoiser its probe. See `Denoiser.in_turn`."""
        seen = self._for_denoiser(r, var)
        x = self.prior(*seen) if turn is None else self.prior.in_turn(*seen, turn)
        return times(1 / self.prior_unit, x)

    def denoise(self, r: Array, var: Array) -> tuple[Array, Array]:
        """The mean and variance of x given r = x + N(0, var)."""
        r, level = self._for_denoiser(r, var)
        # One key for the run: with a fresh probe each step it would never settle.
        posterior, inverse = self.prior.posterior(r, level, key=self.key), 1 / self.prior_unit
        return times(inverse, posterior.mean), posterior.var * inverse * inverse

    def observe(self, p: Array, p_var: Array) -> Posterior:
        """The posterior of z ~ N(p, p_var) given the data; that prior where nothing is seen."""
        y, mean, var = self.for_likelihood(p, p_var)
        found, unit = self.likelihood.message(y, mean, var), self.likelihood_unit
        s = times(unit, jnp.where(self.seen, found.score, 0))
        s_var = jnp.where(self.seen, found.curvature, 0) * unit * unit
        kept = jnp.where(self.seen, found.var / var, 1)
        if self.is_stacked:
            s, s_var, kept = split_parts(s), jnp.stack([s_var] * 2), jnp.stack([kept] * 2)
        if self.gains is not None:
            share = abs2(self.gains.mean) * p_var / self.gained(p, p_var)[1]
            s, s_var = self.gains.mean.conj() * s, abs2(self.gains.mean) * s_var
            kept = 1 - share + share * kept
        if not self.is_white:  # outliers and lost phases curve the wrong way, and may outweigh
            lacking = jnp.maximum(_LEAST_CURVATURE * total(jnp.abs(s_var)) - total(s_var), 0)
            added = ratio(lacking, total(jnp.abs(s_var))) * jnp.abs(s_var)
            s_var, kept = s_var + added, kept - added * p_var
        return Posterior(p + times(p_var, s), kept * p_var, s, s_var)

    def trust(self, s: Array, s_var: Array) -> Array:
        """The factor that brings the precision of the messages in line with their residual.

        It is 1 under a given Bayesian model or a fixed penalty, whose fixed point it would move.
        With a learned noise it tends to 1, and meanwhile covers for parameters that are wrong.
        """
        if self.prior.is_proximal or (self.prior.is_bayesian and not self.learns_noise):
            return jnp.ones((), s_var.dtype)
        expected = total(s_var)
        return ratio(expected, total(abs2(s) + resolution(s.dtype) * s_var**2), 1.0)
