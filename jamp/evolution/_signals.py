"""The denoiser's half of a step: its error on the true signal, by quadrature or by sampling."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jamp._numerics.arrays import Shape, abs2, ratio, real_dtype, safe_sqrt, times
from jamp._numerics.messages import UNINFORMED
from jamp._numerics.quadrature import REACH
from jamp._parameters import Values
from jamp.denoisers import SoftThreshold
from jamp.evolution._input_rules import PILOT_SIZE, input_rule, needs_pilot, pilot_marks
from jamp.evolution._moments import Guess, Noisy
from jamp.priors import Prior

_SAMPLED_ENTRIES = 2**16
_EM_ENTRIES = 2**12


class Denoised(NamedTuple):
    passed: Guess  # each entry weighed by its column's energy
    plain: Guess
    information: Array | None  # I(x; r), under the true model
    memory: Any = None  # for the next step, of a denoiser that has one


class Signal(eqx.Module):
    """The true x. `columns` are the squared norms of A's columns, which divide the noise in r."""

    mean: Array
    var: Array

    @property
    def power(self) -> Array:
        return jnp.mean(self.var + abs2(self.mean))

    def guessed_by(self, mean: Array, var: Array) -> Guess:
        mean, true = jnp.broadcast_arrays(mean, self.mean)
        error = jnp.mean(self.var) + jnp.mean(abs2(true - mean))
        bias = jnp.mean((mean.conj() * (true - mean)).real)
        return Guess(error, bias, jnp.mean(abs2(mean)), jnp.mean(var))

    def first_memory(self, error: Array | None) -> Any:
        """For a run that starts at this error, or from the prior."""
        return None

    def remembering(self, memory: Any) -> "Signal":
        return self

    @abc.abstractmethod
    def denoise(self, denoiser: Any, r: Noisy, columns: Array) -> Denoised:
        """A `denoiser` of None is the true prior."""

    @abc.abstractmethod
    def examples(self) -> tuple[Array, Array]:
        """Entries of x, and noise of variance 1 for each."""

    def refit(self, prior: Prior, r: Noisy, columns: Array, names: tuple[str, ...]) -> Values:
        """The solver's own EM update, on the examples."""
        x, noise = self.examples()
        return prior.em_update(*_seen(x, noise, r, jnp.resize(columns, x.shape)), names)


def mean_of_live(columns: Array) -> Array:
    return ratio(jnp.sum(columns), jnp.sum(jnp.sign(columns)))


def _seen(x: Array, noise: Array, r: Noisy, columns: Array) -> tuple[Array, Array]:
    """The denoiser's input and its variance. Under a zero column it says nothing."""
    seen = times(r.gain * jnp.sign(columns), x) + times(safe_sqrt(ratio(r.noise, columns)), noise)
    return seen, ratio(r.var, columns, UNINFORMED * jnp.mean(abs2(x)))


def _draws(law: Prior, shape: Shape, dtype: Any) -> Array:
    return law.sample(jax.random.key(0), shape, dtype)


class Integrated(Signal):
    """Independent entries of one law, under a denoiser that treats each alone."""

    law: Prior
    marks: Array | None
    strata: Array | None  # equally likely values of x, if the prior is learned
    folded: bool = eqx.field(static=True)

    @classmethod
    def of(cls, law: Prior, dtype: Any, folded: bool, learns: bool) -> "Integrated":
        marks = strata = None
        if needs_pilot(law):
            marks = pilot_marks(_draws(law, (PILOT_SIZE,), dtype), folded)
        moments = law.moments(dtype)
        if learns or moments is None:
            draws = _draws(law, (_SAMPLED_ENTRIES,), dtype)
            moments = moments or (jnp.mean(draws), jnp.var(draws))
            stride = _SAMPLED_ENTRIES // _EM_ENTRIES
            order = jnp.argsort(jnp.abs(draws) if jnp.iscomplexobj(draws) else draws)
            strata = draws[order[stride // 2 :: stride]] if learns else None
        return cls(moments[0].astype(dtype), moments[1], law, marks, strata, folded)

    def examples(self) -> tuple[Array, Array]:
        assert self.strata is not None
        # Steps of an irrational length give each stretch of x its fair share of the noise.
        steps = (np.arange(_EM_ENTRIES) + 0.5) * np.array([[5**0.5 - 1], [8**0.5]]) / 2
        real, imaginary = scipy.special.ndtri(steps % 1)
        noise = (real + 1j * imaginary) / 2**0.5 if jnp.iscomplexobj(self.strata) else real
        return self.strata, jnp.asarray(noise, self.strata.dtype)

    def denoise(self, denoiser: Any, r: Noisy, columns: Array) -> Denoised:
        guesses, information = jax.vmap(
            lambda column: self._one(denoiser, Noisy(r.gain, r.noise / column, r.var / column))
        )(columns)
        return Denoised(
            Guess(*(jnp.mean(columns * v) for v in guesses)),
            Guess(*map(jnp.mean, guesses)),
            jnp.mean(information) if denoiser is None else None,
        )

    def _one(self, denoiser: Any, r: Noisy) -> tuple[Guess, Array]:
        level, dtype = r.noise / r.gain**2, self.mean.dtype
        kinks = jnp.zeros(0, level.dtype)
        if isinstance(denoiser, SoftThreshold):
            kinks = denoiser.cut(r.var)[None]
        elif denoiser is not None:
            kinks = jnp.sqrt(r.var) * jnp.arange(0.5, REACH, 0.5, dtype=level.dtype)
        nodes = input_rule(self.law, level, dtype, self.folded, self.marks, kinks / jnp.abs(r.gain))
        best = self.law.posterior(nodes.r, level)
        found = best if denoiser is None else denoiser.posterior(times(r.gain, nodes.r), r.var)
        miss = best.mean - found.mean
        terms = best.var + abs2(miss), (found.mean.conj() * miss).real, abs2(found.mean), found.var
        half = 1.0 if jnp.iscomplexobj(nodes.r) else 0.5
        entropy = -jnp.sum(nodes.mass * nodes.log_evidence)
        information = entropy - half * jnp.log(math.pi * math.e / half * level)
        return Guess(*(jnp.sum(nodes.mass * v) for v in terms)), information


class Sampled(Signal):
    """Whole signals along a first axis. Every step reuses one noise, so that runs can settle."""

    x: Array
    noise: Array

    @classmethod
    def of(cls, truth: Prior | Array, shape: Shape, dtype: Any) -> "Sampled":
        keys = jax.random.split(jax.random.key(0), math.ceil(_SAMPLED_ENTRIES / math.prod(shape)))
        noise = jax.random.normal(jax.random.key(1), (len(keys), *shape), dtype)
        if isinstance(truth, Prior):
            x = jax.vmap(lambda key: truth.sample(key, shape, dtype))(keys)
        else:
            x = jnp.broadcast_to(truth.astype(dtype), noise.shape)
        return cls(jnp.mean(x, axis=0), jnp.var(x, axis=0).astype(real_dtype(dtype)), x, noise)

    def examples(self) -> tuple[Array, Array]:
        return self.x[0], self.noise[0]

    def denoise(self, denoiser: Any, r: Noisy, columns: Array) -> Denoised:
        columns = jnp.resize(columns, self.mean.shape)
        weights = columns / jnp.mean(jnp.sign(columns))

        def one(x: Array, noise: Array, key: Array) -> Guess:
            seen, var = _seen(x, noise, r, columns)
            var = var if denoiser.takes_entry_variances else r.var / jnp.mean(columns)
            found = denoiser.posterior(seen, var, key=key)
            miss = x - found.mean
            return Guess(abs2(miss), (found.mean.conj() * miss).real, abs2(found.mean), found.var)

        terms = jax.vmap(one)(self.x, self.noise, jax.random.split(jax.random.key(2), len(self.x)))
        passed = Guess(*(jnp.mean(weights[None] * v) for v in terms))
        return Denoised(passed, Guess(*map(jnp.mean, terms)), None)
