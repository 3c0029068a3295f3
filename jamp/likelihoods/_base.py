"""What every likelihood provides."""

import abc
from collections.abc import Collection
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jamp._numerics.arrays import abs2, ratio, resolution, safe_sqrt, sum_to, times, totals
from jamp._numerics.types import LikeY, LikeZ, MaskOfZ, Numbers, RealLikeZ, Scalar, VarOfZ
from jamp._parameters import Parametric, Values
from jamp._parameters.ascent import ascend
from jamp.denoisers import Posterior
from jamp.denoisers._base import observation

START_SNR = 100.0
SPECTRAL_OVERLAP = 0.3  # the share of the energy of x that a spectral start is believed to hold

_OUTLIER = 5.0


class Likelihood(Parametric):
    """A law for y given z, entry by entry. Every method takes z ~ N(p, var) beforehand.

    A subclass defines `posterior`, `log_evidence` and `sample`; `jamp.testing` checks them.
    """

    y_has_units: ClassVar[bool] = False
    """Whether y scales with z, as a voltage does and a label does not."""
    expects: ClassVar[str] = "finite numbers"
    """What y may hold, for an error message."""

    @property
    def loses_phase(self) -> bool:
        """Whether y is blind to the sign or phase of z, so that a run needs a spectral start."""
        return False

    @abc.abstractmethod
    def posterior(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        """The exact moments of z given y. The score is GAMP's g_out."""

    @abc.abstractmethod
    def log_evidence(self, y: LikeY, p: LikeZ, var: VarOfZ) -> RealLikeZ:
        """The log density or probability of y, entry by entry."""

    @abc.abstractmethod
    def sample(self, key: Array, z: LikeZ) -> LikeY:
        """A draw of y."""

    def message(self, y: LikeY, p: LikeZ, var: VarOfZ) -> Posterior:
        """What solvers use: the posterior, unless part of it would mislead them."""
        return self.posterior(y, p, var)

    def check(self, y: Numbers, z_dtype: DTypeLike) -> None:
        """Raise if this kind of y, or of z, cannot go with the likelihood."""

    def out_of_range(self, y: LikeY) -> MaskOfZ:
        """Where y holds what it cannot. It is NaN where nothing is observed."""
        return jnp.zeros(y.shape, bool)

    def stand_in(self, y: LikeY) -> LikeZ:
        """Numbers about as large as z, from y alone. Runs take their units and start from them."""
        # Magnitudes get alternating signs, or a solver would take them for the mean of A.
        signs = 1 - 2 * (jnp.arange(y.size).reshape(y.shape) % 2)
        return times(signs, y) if self.loses_phase else without_outliers(y)

    def em_start(self, power: Scalar) -> Values:
        """A start for each learned parameter, for z of mean square `power`."""
        return self.neutral_values(power / START_SNR)

    def em_update(
        self,
        y: LikeY,
        p: LikeZ,
        var: RealLikeZ,
        observed: MaskOfZ | RealLikeZ,
        names: Collection[str],
    ) -> Values:
        """New values of the parameters `names` that raise the evidence of y where `observed`.

        By default they come from the derivatives of `log_evidence`. State evolution gives a weight
        for each entry in place of that mask.
        """
        counts = observed.astype(var.dtype)

        def evidence(likelihood: Likelihood, _: bool) -> Array:
            return counts * jnp.where(counts > 0, likelihood.log_evidence(y, p, var), 0)

        return ascend(self, names, evidence)


def measurement(
    y: ArrayLike, p: ArrayLike, var: ArrayLike, *parameters: ArrayLike
) -> tuple[Array, ...]:
    """Like `observation`, with y first, in the dtype of p. Both are complex if either is."""
    p = jnp.asarray(p)
    if jnp.iscomplexobj(y) and not jnp.iscomplexobj(p):
        p = p.astype(jnp.asarray(y).dtype)
    p, var, _, *rest = observation(p, var, jnp.zeros(jnp.shape(y)), *parameters)
    return jnp.broadcast_to(jnp.asarray(y, p.dtype), p.shape), p, var, *rest


def without_outliers(y: Array) -> Array:
    """y, with entries far above the median size brought down."""
    size = jnp.abs(y)
    limit = _OUTLIER * jnp.nan_to_num(jnp.nanmedian(jnp.where(size > 0, size, jnp.nan)))
    return y * jnp.minimum(ratio(limit, size), 1).astype(y.dtype)


def noise_growth(posterior: Posterior, weights: Array, shape: tuple[int, ...]) -> Array:
    """The factor by which a noise variance of `shape` should grow.

    Under the right one, the squared score averages to the curvature. Plain EM has this fixed
    point too, but stalls from a start that is far too small.
    """
    terms = weights * abs2(posterior.score), weights * posterior.curvature
    found, expected = (sum_to(v, shape) for v in terms) if shape else totals(*terms)
    return ratio(found, expected, 1.0)


class NoisyInput(Likelihood):
    """A likelihood that sees z + N(0, noise_var)."""

    def em_start(self, power: Scalar) -> Values:
        return {"noise_var": power / START_SNR}

    def em_update(
        self,
        y: LikeY,
        p: LikeZ,
        var: RealLikeZ,
        observed: MaskOfZ | RealLikeZ,
        names: Collection[str],
    ) -> Values:
        noise_var = self.value("noise_var", p.dtype)
        growth = noise_growth(
            self.posterior(y, p, var), observed.astype(var.dtype), noise_var.shape
        )
        return {"noise_var": jnp.maximum(noise_var * growth, resolution(p.dtype))}


def with_noise(key: Array, z: ArrayLike, noise_var: ArrayLike) -> Array:
    z, noise_var = observation(z, noise_var)
    return z + times(safe_sqrt(noise_var), jax.random.normal(key, z.shape, z.dtype))
