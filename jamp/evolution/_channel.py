"""The output step of state evolution: the moments of g_out, over the true law of y and p."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._numerics.types import Scalar
from jamp._parameters import Values
from jamp.evolution._moments import ErrorMoments
from jamp.evolution._output_rules import Cavity, OutputNodes, additive_rule, output_rule
from jamp.likelihoods import Likelihood
from jamp.likelihoods._base import SPECTRAL_OVERLAP

_LEAST_CURVATURE = 1e-10  # times the inverse variance of z


class OutputMoments(NamedTuple):
    """Means over the measurements, of s = g_out(y, p, p_var)."""

    gain: Scalar  # E[ds/dz] / s_var, which is 1 under the true likelihood
    s_power: Scalar  # E|s|^2
    s_var: Scalar  # -E[ds/dp]
    beta: Scalar  # z_var / p_var, the divergence of the posterior mean of z
    entropy: Scalar  # of y, given p


class _Quadrature(NamedTuple):
    nodes: OutputNodes
    p: Array  # the solver's, at each node
    p_var: Scalar
    cavity: Cavity  # the true law of z there


class OutputChannel(eqx.Module):
    """The true likelihood, and what of A shapes the law of each z."""

    truth: Likelihood
    row_energies: Float[Array, " groups"]  # relative ones, for equal groups of the rows of A
    offset: Scalar  # of z, from the mean of A
    noise_quantiles: Array | None  # of y - z, if that is additive and not white
    dtype: np.dtype = eqx.field(static=True)
    is_additive: bool = eqx.field(static=True)  # and the solver's likelihood too
    is_symmetric: bool = eqx.field(static=True)  # so that only |y - z| matters to either

    @property
    def is_white(self) -> bool:
        """Whether the true noise and the solver's are both Gaussian."""
        return self.is_additive and self.noise_quantiles is None

    def _quadrature(self, p: ErrorMoments, row: Scalar) -> _Quadrature:
        """Over y and p, for rows of relative energy `row`."""
        error, bias, power, p_var = p.in_units(row)
        offset, p_size = self.offset * jnp.sqrt(row), safe_sqrt(power)
        if self.is_additive:
            nodes = additive_rule(
                self.truth, error, self.dtype, self.is_symmetric, self.noise_quantiles
            )
            return _Quadrature(nodes, nodes.t, p_var, Cavity(0 * offset, p_size, error, self.dtype))
        # Under a wrong model, a part of z - p lies along p.
        along_p = ratio(bias, p_size)
        rest = jnp.maximum(error - along_p**2, 1e-6 * error)
        cavity = Cavity(offset, p_size + along_p, rest, self.dtype)
        nodes = output_rule(self.truth, cavity)
        return _Quadrature(nodes, cavity._replace(slope=p_size).mean(nodes.t), p_var, cavity)

    def g_out(self, likelihood: Likelihood | None, moments: ErrorMoments) -> OutputMoments:
        """The moments of s, from those of p. A `likelihood` of None is the true one."""

        def of_rows(row: Scalar) -> tuple[Scalar, ...]:
            (y, t, mass, log_evidence), p, p_var, cavity = self._quadrature(moments, row)
            model = self.truth if likelihood is None else likelihood
            _, z_var, s, curvature = model.message(y, p, p_var)

            def mean(values: Array) -> Scalar:
                return jnp.sum(mass * jnp.where(mass > 0, values, 0))

            s_power, entropy = mean(abs2(s)), -mean(log_evidence)
            s_var = s_power if likelihood is None else mean(curvature)
            ds_dz = s_var
            if not (likelihood is None or self.is_additive):
                true_score = self.truth.posterior(y, cavity.mean(t), cavity.var).score
                # Stein's lemma in z, or in p: that leaves a small error in the gain exact.
                by_z = mean((s * true_score.conj()).real)
                by_p = s_var * safe_sqrt(row * moments.power) + mean((s * t.conj()).real)
                ds_dz = jnp.where(cavity.slope**2 > cavity.var, ratio(by_p, cavity.slope), by_z)
            return row * ds_dz, row * s_power, row * s_var, mean(z_var) / p_var, entropy

        ds_dz, s_power, s_var, beta, entropy = map(jnp.mean, jax.vmap(of_rows)(self.row_energies))
        least = _LEAST_CURVATURE / (moments.var + moments.power)
        s_var, s_power = jnp.maximum(s_var, least), jnp.maximum(s_power, least)
        gain = jnp.ones_like(ds_dz) if likelihood is None else ds_dz / s_var
        gain = jnp.where(jnp.abs(gain) > 1e-6, gain, 1e-6)
        return OutputMoments(gain, s_power, s_var, beta, entropy)

    def em_update(
        self, likelihood: Likelihood, moments: ErrorMoments, names: tuple[str, ...]
    ) -> Values:
        """The solver's own EM update, with each node weighted by its probability.

        It cannot share the nodes of `g_out`: EM sees p at the end of the step, after the LMMSE
        estimator has renewed it and a held scale has changed it.
        """

        def of_rows(row: Scalar) -> tuple[Array, ...]:
            nodes, p, p_var, _ = self._quadrature(moments, row)
            return nodes.y, p, jnp.full_like(nodes.mass, p_var), nodes.mass * nodes.mass.size

        y, p, p_var, weights = map(jnp.ravel, jax.vmap(of_rows)(self.row_energies))
        return likelihood.em_update(y.astype(p.dtype), p, p_var, weights, names)

    def spectral_overlap(self, z_power: Scalar, ratio: Scalar) -> Scalar:
        """The squared overlap of a solver's spectral start with x, at `ratio` M / N.

        Luo, Alghamdi and Lu, Optimal spectral initialization for signal recovery, 2019.
        """
        uninformed = ErrorMoments.bayes_optimal(z_power, z_power)
        nodes, p, p_var, _ = self._quadrature(uninformed, jnp.ones_like(z_power))
        betas = (self.truth.posterior(nodes.y, p, p_var).var / p_var)[None]
        overlaps = jnp.linspace(SPECTRAL_OVERLAP, 0, 31, dtype=z_power.dtype)
        odds = (overlaps / (1 - overlaps))[:, None]
        inverse_ratios = jnp.sum(nodes.mass[None] * (betas - 1) ** 2 / (1 + betas * odds), axis=1)
        return jnp.interp(1 / ratio, inverse_ratios, overlaps)

    def measured_power(self, likelihood: Likelihood, z_power: Scalar) -> Scalar:
        """The power of z that a solver with this `likelihood` estimates from y alone."""
        z = jax.random.normal(jax.random.key(0), (2**12,), self.dtype)
        z = self.offset.astype(z.dtype) + times(jnp.sqrt(z_power / jnp.mean(abs2(z))), z)
        z_proxy = likelihood.stand_in(self.truth.sample(jax.random.key(1), z).astype(z.dtype))
        return jnp.mean(abs2(z_proxy - jnp.where(self.offset != 0, jnp.mean(z_proxy), 0)))
