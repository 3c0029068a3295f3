"""What a solver is given."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import Shape, abs2, ratio, resolution, times, total, totals
from jamp._numerics.messages import Belief
from jamp._numerics.types import LikeX, LikeZ, MaskOfZ, RealLikeX, RealLikeZ, Scalar
from jamp._parameters.models import Units, model_unit
from jamp.denoisers import Denoiser, Posterior
from jamp.likelihoods import Likelihood
from jamp.operators._views import Weighted, join_parts, split_parts

_LEAST_CURVATURE = 0.05  # the part of the curvatures' total size that must be left in their sum


class Problem(eqx.Module):
    """y ~ likelihood(A x), with x ~ prior; scaled so that A's columns and A x are of order one.

    That lets every floor be a constant, and keeps float32 in range whatever the user's units.
    Learned parameters are already filled in when a solver takes a step.
    """

    A: Weighted
    """An operator, whose rows are 0 where a mask leaves y out."""
    y: Array
    mask: Array
    """True for the entries of y that count."""
    prior: Denoiser
    likelihood: Likelihood
    key: Array | None
    z_proxy: LikeZ
    """y under Gaussian noise; otherwise numbers about as large as A x, to start from."""
    live_rows: MaskOfZ
    """True for the rows of A that are not 0."""
    frobenius: Scalar
    """A rough sum of all |A_ij|^2."""
    units: Units
    is_white: bool = eqx.field(static=True)
    """Whether y is A x plus Gaussian noise of one variance."""
    is_stacked: bool = eqx.field(static=True)  # y is complex, and A x holds its two real parts
    columns: Shape = eqx.field(static=True)  # (L,) for coupled columns, until `Columns` parts them
    axis_name: str | None = eqx.field(default=None, static=True)  # of those columns, after that
    learns_noise: bool = eqx.field(default=False, static=True)

    @property
    def count(self) -> Scalar:
        """M, the number of measurements."""
        return total(self.live_rows.astype(self.frobenius.dtype))

    @property
    def noise_var(self) -> Scalar:
        """If the noise `is_white`."""
        return jnp.mean(self.likelihood.value("noise_var", self.frobenius.dtype))

    def g_in(self, r: LikeX, r_var: RealLikeX) -> Posterior:
        """The posterior of x, given r = x + N(0, r_var) and the prior."""
        # One key for the run: with a fresh probe each step it would never settle.
        posterior = self.prior.posterior(*self.for_prior(r, r_var), key=self.key)
        return jax.tree.map(self.own_column, posterior.scaled(1 / self.prior_unit))

    def g_out(self, p: LikeZ, p_var: RealLikeZ) -> Posterior:
        """The posterior of z, given z ~ N(p, p_var) and y. Its score is GAMP's g_out, and its
        curvature is minus the derivative of that in p."""
        found = self.likelihood.message(self.y, *self.for_likelihood(p, p_var))
        _, z_var, s, s_var = found.scaled(1 / self.likelihood_unit)
        s, s_var = jnp.where(self.mask, s, 0), jnp.where(self.mask, s_var, 0)
        if self.is_stacked:
            s, s_var = split_parts(s), jnp.stack([s_var] * 2)
        p_var = jnp.broadcast_to(jnp.maximum(p_var, resolution(p.dtype)), p.shape)
        mask, z_var = (jnp.broadcast_to(v, p.shape) for v in (self.mask, z_var))
        z_var = jnp.where(mask, z_var, p_var)
        if not self.is_white:  # outliers and lost phases curve the wrong way, and may outweigh
            size, net = totals(jnp.abs(s_var), s_var)
            added = jnp.maximum(_LEAST_CURVATURE - ratio(net, size, 1.0), 0) * jnp.abs(s_var)
            s_var, z_var = s_var + added, z_var - added * p_var * p_var
        return Posterior(p + times(p_var, s), z_var, s, s_var)

    def residual_scale(self, s: LikeZ, s_var: RealLikeZ) -> Scalar:
        """sum(s_var) / sum(|s|^2), which makes the precision of r that which the residual shows.

        It is 1 under a given Bayesian model or a fixed penalty, whose fixed point it would move.
        With a learned noise it tends to 1, and meanwhile covers for parameters that are wrong.
        """
        if self.prior.is_proximal or (self.prior.is_bayesian and not self.learns_noise):
            return jnp.ones((), s_var.dtype)
        expected, found = totals(s_var, abs2(s) + resolution(s.dtype) * s_var**2)
        return ratio(expected, found, 1.0)

    @property
    def prior_unit(self) -> Scalar:
        return model_unit(self.prior, self.units.x)

    @property
    def likelihood_unit(self) -> Scalar:
        return model_unit(self.likelihood, self.units.z)

    def for_prior(self, r: LikeX, r_var: RealLikeX) -> Belief:
        """r and r_var as the prior's methods take them."""
        r, r_var = map(self.all_columns, (r, jnp.broadcast_to(r_var, r.shape)))
        r, r_var = Belief(r, r_var).scaled(self.prior_unit)
        return Belief(r, r_var if self.prior.takes_entry_variances else 1 / jnp.mean(1 / r_var))

    def for_likelihood(self, p: LikeZ, p_var: RealLikeZ) -> Belief:
        """p and p_var as the likelihood's methods take them."""
        p_var = jnp.broadcast_to(jnp.maximum(p_var, resolution(p.dtype)), p.shape)
        if self.is_stacked:
            p, p_var = join_parts(p), (p_var[0] + p_var[1]) / 2
        return Belief(p, p_var).scaled(self.likelihood_unit)

    def all_columns(self, v: Array) -> Array:
        """If this is one of several coupled columns, the v of each, along a new last axis."""
        return v if self.axis_name is None else jax.lax.all_gather(v, self.axis_name, axis=v.ndim)

    def own_column(self, v: Array) -> Array:
        """The inverse of `all_columns`."""
        return v if self.axis_name is None else v[..., jax.lax.axis_index(self.axis_name)]
