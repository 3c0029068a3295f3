"""The input step of state evolution: the error of g_in on the true x, by quadrature or sampling."""

import abc
import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape, abs2, ratio, real_dtype, safe_sqrt, times
from jamp._numerics.messages import UNINFORMED, Belief
from jamp._numerics.quadrature import REACH
from jamp._numerics.types import LikeX, RealLikeX, Scalar
from jamp._parameters import Values
from jamp.denoisers import Denoiser, SoftThreshold
from jamp.evolution._input_rules import PILOT_SIZE, input_rule, needs_pilot, pilot_quantiles
from jamp.evolution._moments import ErrorMoments, LayerVariances, ScalarChannel
from jamp.priors import Prior

_SAMPLED_ENTRIES = 2**16
_EM_ENTRIES = 2**12


class InputMoments(NamedTuple):
    """Means over the entries, of g_in(r, r_var) against x."""

    weighted: ErrorMoments  # each entry by its column's energy, as A sees them
    unweighted: ErrorMoments
    information: Scalar | None  # I(x; r), under the true model
    layers: LayerVariances | None = None  # under a generative prior, for the next step


class Signal(eqx.Module):
    """The true x. In each method, `columns` are the energies of A's columns, which divide the
    noise in r."""

    mean: LikeX
    var: RealLikeX

    @property
    def power(self) -> Scalar:
        return jnp.mean(self.var + abs2(self.mean))

    def error_of_constant(self, mean: Array, var: Array) -> ErrorMoments:
        """The moments of an estimate `mean` that has seen no data, and believes in `var`."""
        mean, true = jnp.broadcast_arrays(mean, self.mean)
        error = jnp.mean(self.var) + jnp.mean(abs2(true - mean))
        bias = jnp.mean((mean.conj() * (true - mean)).real)
        return ErrorMoments(error, bias, jnp.mean(abs2(mean)), jnp.mean(var))

    def first_layers(self, error: Scalar | None) -> LayerVariances | None:
        """The state inside a generative prior, for a run from this error or else from the prior."""
        return None

    def with_layers(self, layers: LayerVariances | None) -> Self:
        """With the state that the last `g_in` left."""
        return self

    @abc.abstractmethod
    def g_in(self, denoiser: Denoiser | None, r: ScalarChannel, columns: Array) -> InputMoments:
        """The moments of the denoiser's output. A `denoiser` of None is the true prior."""

    @abc.abstractmethod
    def examples(self) -> tuple[Array, Array]:
        """Entries of x, and noise of variance 1 for each."""

    def em_update(
        self, prior: Prior, r: ScalarChannel, columns: Array, names: tuple[str, ...]
    ) -> Values:
        """The solver's own EM update, on the examples."""
        x, noise = self.examples()
        return prior.em_update(*_through(r, x, noise, jnp.resize(columns, x.shape)), names)


def mean_of_nonzero(columns: Array) -> Scalar:
    return ratio(jnp.sum(columns), jnp.sum(jnp.sign(columns)))


def _through(r: ScalarChannel, x: Array, noise: Array, columns: Array) -> Belief:
    """r and r_var for these draws of x and of unit noise. Under a zero column r says nothing."""
    mean = times(r.gain * jnp.sign(columns), x) + times(safe_sqrt(ratio(r.noise, columns)), noise)
    return Belief(mean, ratio(r.var, columns, UNINFORMED * jnp.mean(abs2(x))))


class IntegratedSignal(Signal):
    """iid entries under a separable denoiser, so that each moment is an integral over one r."""

    law: Prior
    quantiles: Array | None  # of a law that `needs_pilot`
    strata: Array | None  # equally likely values of x for EM, if the prior is learned
    is_symmetric: bool = eqx.field(static=True)  # so that only |r| matters

    @classmethod
    def of(cls, law: Prior, dtype: DTypeLike, symmetric: bool, learns: bool) -> Self:
        key, quantiles, strata = jax.random.key(0), None, None
        if needs_pilot(law):
            quantiles = pilot_quantiles(law.sample(key, (PILOT_SIZE,), dtype), symmetric)
        moments = law.moments(dtype)
        if learns or moments is None:
            draws = law.sample(key, (_SAMPLED_ENTRIES,), dtype)
            moments = moments or (jnp.mean(draws), jnp.var(draws))
            stride = _SAMPLED_ENTRIES // _EM_ENTRIES
            order = jnp.argsort(jnp.abs(draws) if jnp.iscomplexobj(draws) else draws)
            strata = draws[order[stride // 2 :: stride]] if learns else None
        return cls(moments[0].astype(dtype), moments[1], law, quantiles, strata, symmetric)

    def examples(self) -> tuple[Array, Array]:
        assert self.strata is not None
        # Steps of an irrational length give each stretch of x its fair share of the noise.
        steps = (np.arange(_EM_ENTRIES) + 0.5) * np.array([[5**0.5 - 1], [8**0.5]]) / 2
        real, imaginary = scipy.special.ndtri(steps % 1)
        noise = (real + 1j * imaginary) / 2**0.5 if jnp.iscomplexobj(self.strata) else real
        return self.strata, jnp.asarray(noise, self.strata.dtype)

    def g_in(self, denoiser: Denoiser | None, r: ScalarChannel, columns: Array) -> InputMoments:
        def of_columns(energy: Scalar) -> tuple[ErrorMoments, Scalar]:
            return self._integrate(
                denoiser, ScalarChannel(r.gain, r.noise / energy, r.var / energy)
            )

        moments, information = jax.vmap(of_columns)(columns)
        return InputMoments(
            ErrorMoments(*(jnp.mean(columns * v) for v in moments)),
            ErrorMoments(*map(jnp.mean, moments)),
            jnp.mean(information) if denoiser is None else None,
        )

    def _integrate(
        self, denoiser: Denoiser | None, r: ScalarChannel
    ) -> tuple[ErrorMoments, Scalar]:
        """The moments, and I(x; r). The true posterior does the integral over x."""
        noise, dtype = r.noise / r.gain**2, self.mean.dtype
        kinks = jnp.zeros(0, noise.dtype)
        if isinstance(denoiser, SoftThreshold):
            kinks = denoiser.cut(r.var)[None]
        elif denoiser is not None:
            kinks = jnp.sqrt(r.var) * jnp.arange(0.5, REACH, 0.5, dtype=noise.dtype)
        kinks /= jnp.abs(r.gain)
        nodes = input_rule(self.law, noise, dtype, self.is_symmetric, self.quantiles, kinks)
        true = self.law.posterior(nodes.r, noise)
        found = true if denoiser is None else denoiser.posterior(times(r.gain, nodes.r), r.var)
        miss = true.mean - found.mean
        terms = true.var + abs2(miss), (found.mean.conj() * miss).real, abs2(found.mean), found.var
        half = 1.0 if jnp.iscomplexobj(nodes.r) else 0.5
        entropy = -jnp.sum(nodes.mass * nodes.log_evidence)
        information = entropy - half * jnp.log(math.pi * math.e / half * noise)
        return ErrorMoments(*(jnp.sum(nodes.mass * v) for v in terms)), information


class SampledSignal(Signal):
    """Monte Carlo draws of the whole x, for a denoiser or a law that is not separable.

    The draws lie along a first axis. Every step reuses one noise, so that runs can settle.
    """

    x: Array
    noise: Array

    @classmethod
    def of(cls, truth: Prior | Array, shape: Shape, dtype: DTypeLike) -> Self:
        keys = jax.random.split(jax.random.key(0), math.ceil(_SAMPLED_ENTRIES / math.prod(shape)))
        noise = jax.random.normal(jax.random.key(1), (len(keys), *shape), dtype)
        if isinstance(truth, Prior):
            x = jax.vmap(lambda key: truth.sample(key, shape, dtype))(keys)
        else:
            x = jnp.broadcast_to(truth.astype(dtype), noise.shape)
        return cls(jnp.mean(x, axis=0), jnp.var(x, axis=0).astype(real_dtype(dtype)), x, noise)

    def examples(self) -> tuple[Array, Array]:
        return self.x[0], self.noise[0]

    def g_in(self, denoiser: Denoiser | None, r: ScalarChannel, columns: Array) -> InputMoments:
        assert denoiser is not None
        columns = jnp.resize(columns, self.mean.shape)
        weights = columns / jnp.mean(jnp.sign(columns))

        def of_draw(x: LikeX, noise: LikeX, key: Array) -> tuple[RealLikeX, ...]:
            noisy, var = _through(r, x, noise, columns)
            var = var if denoiser.takes_entry_variances else r.var / jnp.mean(columns)
            found = denoiser.posterior(noisy, var, key=key)
            miss = x - found.mean
            return abs2(miss), (found.mean.conj() * miss).real, abs2(found.mean), found.var

        keys = jax.random.split(jax.random.key(2), len(self.x))
        terms = jax.vmap(of_draw)(self.x, self.noise, keys)
        weighted = ErrorMoments(*(jnp.mean(weights[None] * v) for v in terms))
        return InputMoments(weighted, ErrorMoments(*map(jnp.mean, terms)), None)
