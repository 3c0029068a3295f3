"""What the support leaves of y: white noise, and perhaps a dense Gaussian floor in x.

Zhou, Carbonetto and Stephens, Polygenic modeling with Bayesian sparse linear mixed models, 2013.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.arrays import abs2, energy, resolution, times, total
from jamp._numerics.batching import constant
from jamp._numerics.types import LikeZ, Scalar
from jamp.operators import Operator
from jamp.solvers.gibbs._design import Design, adjoint_of_each

_SNRS = 10 ** (np.arange(-10, 51, 2) / 10)
_CENTRED = 1e-6
FLOOR_SHARE = 0.02
"""The prior probability of a floor under a sparse x: where A cannot tell, it is noise."""


class Data(NamedTuple):
    y: Inexact[Array, "rows L"]  # in the design's rows
    outside: Scalar  # the energy of the rest of it
    leaks: Inexact[Array, "L N"]  # A^H times that rest: 0, but not its derivative in A
    measurements: Scalar  # the independent ones in a column
    noise_var: Scalar | None  # None if it is learned

    @classmethod
    def of(
        cls, design: Design, A: Operator, y: Array, live: LikeZ, noise_var: Scalar | None
    ) -> "Data":
        inside, outside = design.turned(y)
        leaks = adjoint_of_each(A, constant(outside.T))
        # Centring leaves one measurement fewer, whose value of 0 would pass for a lack of noise.
        is_centred = (energy(A.adjoint(live)) < _CENTRED * total(design.energies)) & (
            energy(jnp.sum(y, axis=0)) <= _CENTRED * energy(y)
        )
        count = jnp.maximum(total(live.real) - is_centred.astype(live.real.dtype), 1)
        data = cls(inside, energy(outside), leaks - constant(leaks), count, None)
        return data._replace(
            noise_var=None if noise_var is None else jnp.maximum(noise_var, data.least_noise)
        )

    @property
    def energy(self) -> Scalar:
        return jnp.sum(abs2(self.y)) + self.outside + self.least_noise

    @property
    def half(self) -> float:
        return 1.0 if jnp.iscomplexobj(self.y) else 0.5

    @property
    def least_noise(self) -> Scalar:
        """Inner products with y carry its rounding, so a sum of them must not pass for a signal."""
        return resolution(self.y.dtype) * jnp.maximum(self.measurements, 100)

    def log_det(self, design: Design, snr: Scalar) -> Scalar:
        return self.y.shape[1] * jnp.sum(jnp.log1p(snr * design.eigenvalues))

    def by_snr(
        self, design: Design, residual: Array, noise_var: Scalar | None
    ) -> tuple[Array, Array, Array]:
        """Each floor's power over the noise, from 0; its log evidence; and the whitened energy."""
        snrs, size = (
            jnp.asarray(np.r_[0, _SNRS], self.measurements.dtype),
            self.measurements * self.y.shape[1],
        )
        powers = jnp.sum(abs2(residual), axis=1)[None] / (
            1 + snrs[:, None] * design.eigenvalues[None]
        )
        energies = jnp.sum(powers, axis=1) + self.outside + size * self.least_noise
        misfits = (
            size * jnp.log(energies / energies[0]) if noise_var is None else energies / noise_var
        )
        log_dets = jax.vmap(lambda snr: self.log_det(design, snr))(snrs)
        return snrs, -self.half * (log_dets + misfits), energies

    def drawn_noise(
        self, key: Array, design: Design, residual: Array, has_floor: bool
    ) -> tuple[Scalar, Scalar, Scalar]:
        """The floor's power over the noise, the noise, and the noise that the residual shows."""
        first, second = jax.random.split(key)
        snrs, log_evidence, energies = self.by_snr(design, residual, self.noise_var)
        log_prior = jnp.where(snrs > 0, np.log(FLOOR_SHARE / len(_SNRS)), 0).astype(snrs.dtype)
        index = jax.random.categorical(first, log_evidence + log_prior) if has_floor else 0
        shape = self.half * self.measurements * self.y.shape[1]
        shown = self.half * energies[index] / jax.random.gamma(second, shape, dtype=snrs.dtype)
        return snrs[index], shown if self.noise_var is None else self.noise_var, shown


class GaussianPosterior(NamedTuple):
    """Of an x that is all floor, exactly, with the floor's power and the noise summed out."""

    x: Inexact[Array, "L N"]
    x_var: Float[Array, "L N"]
    noise_var: Scalar
    z_var: Scalar
    log_odds: Scalar  # its evidence over that of y alone as noise

    @classmethod
    def of(cls, design: Design, data: Data) -> "GaussianPosterior":
        snrs, log_evidence, energies = data.by_snr(design, data.y, data.noise_var)
        noise_vars = energies / jnp.maximum(data.measurements * data.y.shape[1] - 1 / data.half, 1)
        noise_vars = noise_vars if data.noise_var is None else jnp.full_like(snrs, data.noise_var)

        def given(snr: Scalar, noise_var: Scalar) -> tuple[Array, Array, Scalar]:
            weights, v = 1 / (1 + snr * design.eigenvalues), snr * design.floor_shape
            x = times(v[None], design.adjoint(times(weights[None], data.y.T)))
            var = noise_var * v * jnp.maximum(1 - v * design.weighted_energies(weights), 0)
            return x, var, noise_var * jnp.sum(1 - weights) / data.measurements

        xs, vars, z_vars = jax.vmap(given)(snrs[1:], noise_vars[1:])
        shares = jax.nn.softmax(log_evidence[1:])
        x = jnp.sum(times(shares[:, None, None], xs), axis=0)
        x_var = jnp.sum(shares[:, None, None] * (vars[:, None] + abs2(xs - x[None])), axis=0)
        log_odds = jax.nn.logsumexp(log_evidence[1:]) - np.log(len(_SNRS)).item() - log_evidence[0]
        return cls(x, x_var, jnp.sum(shares * noise_vars[1:]), jnp.sum(shares * z_vars), log_odds)
