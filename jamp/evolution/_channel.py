"""The likelihood's half of a step: what its score says about z, on true measurements."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._parameters import Values
from jamp.evolution._moments import Guess
from jamp.evolution._output_rules import Cases, Cavity, additive_rule, output_rule
from jamp.likelihoods._base import SPECTRAL_OVERLAP

_LEAST_CURVATURE = 1e-10  # times the inverse variance of z


class Scores(NamedTuple):
    """Means over the measurements, of a score s that is gain * curvature * z and more."""

    gain: Array
    power: Array  # of s
    curvature: Array
    kept: Array  # the fraction of the variance of z that y leaves
    entropy: Array  # of y, given p


class _Rule(NamedTuple):
    cases: Cases
    p: Array
    var: Array
    z: Cavity


class Channel(eqx.Module):
    """The true likelihood. The rows of A come in equal groups, of relative energies `rows`."""

    truth: Any
    rows: Array
    offset: Array  # of z, from the mean of A
    marks: Array | None  # see `additive_rule`
    dtype: Any = eqx.field(static=True)
    is_additive: bool = eqx.field(static=True)  # and the solver's likelihood too
    folded: bool = eqx.field(static=True)

    @property
    def is_white(self) -> bool:
        return self.is_additive and self.marks is None

    def _rule(self, guess: Guess, row: Array) -> _Rule:
        error, bias, power, var = guess.in_units(row)
        offset, size = self.offset * jnp.sqrt(row), safe_sqrt(power)
        if self.is_additive:
            cases = additive_rule(self.truth, error, self.dtype, self.folded, self.marks)
            return _Rule(cases, cases.t, var, Cavity(0 * offset, size, error, self.dtype))
        explained = ratio(bias, size)
        rest = jnp.maximum(error - explained**2, 1e-6 * error)
        z = Cavity(offset, size + explained, rest, self.dtype)
        cases = output_rule(self.truth, z)
        return _Rule(cases, z._replace(slope=size).mean(cases.t), var, z)

    def observe(self, likelihood: Any, guess: Guess) -> Scores:
        """A `likelihood` of None is the true one."""

        def one(row: Array) -> Scores:
            (y, t, mass, log_evidence), p, var, z = self._rule(guess, row)
            found = (self.truth if likelihood is None else likelihood).message(y, p, var)

            def mean(values: Array) -> Array:
                return jnp.sum(mass * jnp.where(mass > 0, values, 0))

            power, entropy = mean(abs2(found.score)), -mean(log_evidence)
            curvature = power if likelihood is None else mean(found.curvature)
            pull = curvature  # the mean slope of the score in z
            if not (likelihood is None or self.is_additive):
                best = self.truth.posterior(y, z.mean(t), z.var)
                # Stein's lemma in z, or in p: that leaves a small error in the gain exact.
                by_z = mean((found.score * best.score.conj()).real)
                by_p = curvature * safe_sqrt(row * guess.power)
                by_p += mean((found.score * t.conj()).real)
                pull = jnp.where(z.slope**2 > z.var, ratio(by_p, z.slope), by_z)
            return Scores(row * pull, row * power, row * curvature, mean(found.var) / var, entropy)

        pull, power, curvature, kept, entropy = map(jnp.mean, jax.vmap(one)(self.rows))
        least = _LEAST_CURVATURE / (guess.var + guess.power)
        curvature, power = jnp.maximum(curvature, least), jnp.maximum(power, least)
        gain = jnp.ones_like(pull) if likelihood is None else pull / curvature
        return Scores(jnp.where(jnp.abs(gain) > 1e-6, gain, 1e-6), power, curvature, kept, entropy)

    def refit(self, likelihood: Any, guess: Guess, names: tuple[str, ...]) -> Values:
        """The solver's own EM update, with each case counted by its probability."""

        def one(row: Array) -> tuple[Array, ...]:
            cases, p, var, _ = self._rule(guess, row)
            return cases.y, p, jnp.full_like(cases.mass, var), cases.mass * cases.mass.size

        y, p, var, counts = map(jnp.ravel, jax.vmap(one)(self.rows))
        return likelihood.em_update(y.astype(p.dtype), p, var, counts, names)

    def spectral_overlap(self, power: Array, ratio: Array) -> Array:
        """The share of x's energy that a solver's spectral start holds, at `ratio` M / N.

        Luo, Alghamdi and Lu, Optimal spectral initialization for signal recovery, 2019.
        """
        cases, p, var, _ = self._rule(Guess.calibrated(power, power), jnp.ones_like(power))
        sizes = (self.truth.posterior(cases.y, p, var).var / var)[None]
        shares = jnp.linspace(SPECTRAL_OVERLAP, 0, 31, dtype=power.dtype)
        evidence = (
            cases.mass[None] * (sizes - 1) ** 2 / (1 + sizes * (shares / (1 - shares))[:, None])
        )
        return jnp.interp(1 / ratio, jnp.sum(evidence, axis=1), shares)

    def measured_power(self, likelihood: Any, power: Array) -> Array:
        """What a solver takes for the size of z, from y alone."""
        z = jax.random.normal(jax.random.key(0), (2**12,), self.dtype)
        z = self.offset.astype(z.dtype) + times(jnp.sqrt(power / jnp.mean(abs2(z))), z)
        z_proxy = likelihood.z_proxy(self.truth.sample(jax.random.key(1), z).astype(z.dtype))
        return jnp.mean(abs2(z_proxy - jnp.where(self.offset != 0, jnp.mean(z_proxy), 0)))
