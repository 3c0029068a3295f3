"""The linear step of state evolution: GAMP's matched filter, or VAMP's LMMSE estimator."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jamp._numerics.messages import MAX_ALPHA
from jamp._numerics.types import Scalar
from jamp.evolution._channel import OutputMoments
from jamp.evolution._moments import ErrorMoments, ScalarChannel
from jamp.operators._spectrum import Eigenvalues

_LEAST_WEIGHT = 1e-14


class LinearOutput(NamedTuple):
    r: ScalarChannel  # for a column of unit norm
    r_var_from_residual: Scalar  # for a solver that takes r.var from its residual
    p: ErrorMoments  # at the end of the step
    free_energy: Scalar  # this step's term of the replica free energy per column, for complex x


class LinearStep(eqx.Module):
    """What A does to the moments in one solver. A's columns are scaled to unit norm, so moments of
    x are those of x times the norms."""

    ratio: Scalar  # M / N, without rows and columns that are zero

    @abc.abstractmethod
    def forward(self, x: ErrorMoments) -> ErrorMoments:
        """The moments of A times an estimate of x."""

    def forward_var(self, var: Scalar) -> Scalar:
        """The variance of A x, for independent entries of x of variance `var`."""
        return self.forward(ErrorMoments(var, var, var, var)).var

    @abc.abstractmethod
    def cavity(self, x: ErrorMoments, last_p: ErrorMoments) -> ErrorMoments:
        """The moments of p, the cavity mean of z that g_out gets in this step."""

    @abc.abstractmethod
    def __call__(
        self,
        x: ErrorMoments,
        p: ErrorMoments,
        s: OutputMoments,
        x_power: Scalar,
        noise_var: Scalar | None,
    ) -> LinearOutput:
        """From g_out to r. `x_power` and `noise_var` are the true ones; the latter is None unless
        the noise is white."""

    @abc.abstractmethod
    def extrinsic(self, posterior: ErrorMoments, r: ScalarChannel, x_power: Scalar) -> ErrorMoments:
        """The x that the next linear step gets, from the denoiser's output and input."""


class MatchedFilter(LinearStep):
    """r = x + r_var A^H s, in AMP and GAMP.

    Rangan, Generalized approximate message passing, 2011.
    """

    def forward(self, x: ErrorMoments) -> ErrorMoments:
        return x.in_units(1 / self.ratio)

    def cavity(self, x: ErrorMoments, last_p: ErrorMoments) -> ErrorMoments:
        return self.forward(x)

    def __call__(
        self,
        x: ErrorMoments,
        p: ErrorMoments,
        s: OutputMoments,
        x_power: Scalar,
        noise_var: Scalar | None,
    ) -> LinearOutput:
        r_var = 1 / s.s_var
        r = ScalarChannel(s.gain, s.s_power * r_var * r_var, r_var)
        return LinearOutput(r, r.noise, p, -x.var / r_var)

    def extrinsic(self, posterior: ErrorMoments, r: ScalarChannel, x_power: Scalar) -> ErrorMoments:
        """The posterior as it is: the Onsager term acts on p instead."""
        return posterior


class LMMSEStep(LinearStep):
    """The LMMSE estimator of VAMP and its Onsager correction, in the symbols of `VAMP`.

    Fletcher, Rangan and Schniter, Inference in deep networks in high dimensions, 2018.
    """

    eigenvalues: Eigenvalues  # of A^H A, with counts per column

    @property
    def _mean_eigenvalue(self) -> Scalar:
        """Of A A^H."""
        return jnp.sum(self.eigenvalues.counts * self.eigenvalues.values) / self.ratio

    def forward(self, x: ErrorMoments) -> ErrorMoments:
        return x.in_units(self._mean_eigenvalue)

    def cavity(self, x: ErrorMoments, last_p: ErrorMoments) -> ErrorMoments:
        return last_p

    def __call__(
        self,
        x: ErrorMoments,
        p: ErrorMoments,
        s: OutputMoments,
        x_power: Scalar,
        noise_var: Scalar | None,
    ) -> LinearOutput:
        """Here `x` is r2, and `p` is p1."""
        (values, counts, rank), excess_gain = self.eigenvalues, s.gain - 1
        z_power = x_power * self._mean_eigenvalue

        def error_at_gain(u: ErrorMoments, true_power: Scalar) -> Scalar:
            """E|gain t - u|^2."""
            return u.error + excess_gain * (excess_gain * true_power - 2 * u.excess_overlap)

        # From the likelihood: p2 = gain z + N(0, noise_var), taken for z + N(0, p2_var).
        if noise_var is None:
            noise_var = jnp.maximum(s.s_power / s.s_var**2 - error_at_gain(p, z_power), 0)
        weight = jnp.maximum(s.beta / s.s_var / x.var, _LEAST_WEIGHT)
        p2_var, r2_error = weight * x.var, error_at_gain(x, x_power)

        # In each eigendirection, the estimate is a weighted mean of what p2 and r2 say.
        from_p2, from_r2 = values / (values + weight), weight / (values + weight)
        resolved = jnp.sum(counts * from_p2)

        def shares(size: Scalar) -> tuple[Scalar, Scalar, Scalar]:
            """The mean weights of p2 and r2 over `size` N directions, and their variance."""
            of_p2, of_r2 = resolved / size, self.eigenvalues.unresolved(weight, size) / size
            squares = jnp.sum(counts * (from_p2 * of_r2 - from_r2 * of_p2) ** 2)
            return of_p2, of_r2, (squares + (size - rank) * of_p2 * of_p2) / size

        # The extrinsic belief about x. `rest` is 1 - alpha2, without cancellation.
        rest, alpha2, scatter = shares(jnp.ones_like(rank))
        noise_gain = jnp.sum(counts * from_p2 / (values + weight))
        r1_noise = (r2_error * scatter + noise_var * noise_gain) / rest / rest
        r1 = ScalarChannel(s.gain, r1_noise, x.var * alpha2 / rest)

        # The extrinsic belief about z. `rest` is 1 - beta2.
        beta2, rest, scatter = shares(self.ratio)
        r2_gains = counts * values * (from_r2 / rest) / self.ratio
        excess = jnp.sum(r2_gains) * (x.excess_overlap - excess_gain * x_power)
        error = noise_var * (scatter / rest) / rest + r2_error * jnp.sum(r2_gains * from_r2 / rest)
        error += excess_gain * (excess_gain * z_power + 2 * excess)
        p1 = ErrorMoments.from_excess_overlap(
            error, excess + excess_gain * z_power, z_power, p2_var * beta2 / rest
        )

        log_det = jnp.sum(counts * jnp.log1p(values / weight))
        free_energy = log_det - jnp.log1p(x.var / r1.var) - self.ratio * jnp.log1p(p.var / p2_var)
        residual = r2_error * jnp.sum(r2_gains * from_r2) + noise_var * (rest + scatter / rest)
        return LinearOutput(r1, r1.var * residual / p2_var, p1, free_energy)

    def extrinsic(self, posterior: ErrorMoments, r: ScalarChannel, x_power: Scalar) -> ErrorMoments:
        """The moments of r2 = (x1 - alpha1 r1) / (1 - alpha1)."""
        divergence, excess_gain = posterior.var / r.var, r.gain - 1
        alpha = jnp.minimum(divergence, MAX_ALPHA)
        error = posterior.error + alpha * (alpha - 2 * divergence) * r.noise
        leak = alpha * excess_gain  # of x into r2, where the gain is not 1
        error += leak * (leak * x_power - 2 * posterior.excess_overlap)
        excess = (posterior.excess_overlap - leak * x_power) / (1 - alpha)
        return ErrorMoments.from_excess_overlap(
            error / (1 - alpha) ** 2, excess, x_power, alpha * r.var / (1 - alpha)
        )
