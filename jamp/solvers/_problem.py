"""One problem in the units that solvers work in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import likelihoods
from jamp._engine import PerStep, at_step
from jamp._numerics.arrays import (
    Shape,
    abs2,
    broadcasts_to,
    energy,
    magnitude,
    ratio,
    resolution,
    times,
    total,
)
from jamp._numerics.convert import replaced
from jamp._parameters import Parametric, numbers_in
from jamp.operators import Operator
from jamp.operators._survey import outline
from jamp.operators._views import Weighted
from jamp.priors import Prior

_NOISELESS_WEIGHT = 1e4


class Units(NamedTuple):
    """The user's x and z are the solver's times these."""

    x: Array
    z: Array


class Problem(eqx.Module):
    """y ~ likelihood(A x), with A's columns and y's entries of order one.

    That lets every floor be a constant, and keeps float32 in range whatever the user's units.
    """

    A: Weighted
    y: Array
    observed: Array
    prior: Any  # a denoiser; between steps, perhaps a PerStep
    likelihood: Any
    key: Array | None
    units: Units
    frobenius: Array  # a rough |A|^2
    survey: Any = None  # what the solver's `prepare` found out about A
    learns_noise: bool = eqx.field(default=False, static=True)

    @property
    def count(self) -> Array:
        """The number of measurements."""
        return total(self.observed.astype(self.frobenius.dtype))

    @property
    def prior_unit(self) -> Array:
        """What turns the solver's x into the prior's."""
        return jnp.ones_like(self.units.x) if declares_units(self.prior) else self.units.x

    def for_prior(self, r: Array, var: Array) -> tuple[Array, Array]:
        return times(self.prior_unit, r), var * self.prior_unit * self.prior_unit

    def denoise(self, r: Array, var: Array) -> tuple[Array, Array]:
        """The mean and variance of x given r = x + N(0, var)."""
        r, level = self.for_prior(r, var)
        if isinstance(self.prior, Prior):
            posterior = self.prior.posterior(r, level)
        else:  # image denoisers take one noise level; a fresh probe each step would never settle
            posterior = self.prior.posterior(r, 1 / jnp.mean(1 / level), key=self.key)
        inverse = 1 / self.prior_unit
        return times(inverse, posterior.mean), posterior.var * inverse * inverse

    def score(self, p: Array, p_var: Array) -> tuple[Array, Array]:
        """The likelihood's score and curvature at z ~ N(p, p_var); 0 where nothing is observed."""
        posterior = self.likelihood.posterior(self.y, p, p_var)
        score, curvature = posterior.score, posterior.curvature
        return jnp.where(self.observed, score, 0), jnp.where(self.observed, curvature, 0)

    def trust(self, s: Array, s_var: Array) -> Array:
        """The factor that brings the precision of the messages in line with their residual.

        It is 1 under a given Bayesian model, whose fixed point it would move. With a learned
        noise it tends to 1, and meanwhile covers for parameters that are still wrong.
        """
        if isinstance(self.prior, Prior) and not self.learns_noise:
            return jnp.ones((), s_var.dtype)
        expected = total(s_var)
        return ratio(expected, total(abs2(s) + resolution(s.dtype) * s_var**2), 1.0)

    def require_white_gaussian_noise(self, solver: str) -> None:
        if not has_white_gaussian_noise(self.likelihood):
            raise TypeError(
                f"{solver} needs likelihoods.Gaussian, and cannot learn or schedule a noise_var "
                "per measurement: use solver=jamp.GAMP()"
            )


def has_white_gaussian_noise(likelihood: Any, columns: Shape = ()) -> bool:
    """Whether the noise is Gaussian and of one variance, once `pose` has whitened it."""
    scheduled = isinstance(likelihood, PerStep)
    model = likelihood.values if scheduled else likelihood
    if not isinstance(model, likelihoods.Gaussian):
        return False
    if eqx.is_array(model.noise_var) and not scheduled:
        return True
    shape = np.shape(numbers_in(model.noise_var))[
        scheduled or isinstance(model.noise_var, PerStep) :
    ]
    return broadcasts_to(shape, (1,) * len(shape) + columns)


def declares_units(model: Any) -> bool:
    """Whether a prior's parameters can be rescaled. Any other sees r in the user's units."""
    model = model.values if isinstance(model, PerStep) else model
    return isinstance(model, Parametric) and bool(model.specs())


def change_parameters(model: Any, change: Callable[[Parametric], Parametric]) -> Any:
    """Apply `change` to a model that has parameters, also through a `PerStep` around it."""
    if isinstance(model, PerStep):
        return PerStep(change_parameters(model.values, change))
    return change(model) if isinstance(model, Parametric) else model


def is_valid(model: Any) -> Array:
    model = model.values if isinstance(model, PerStep) else model
    return model.is_valid() if isinstance(model, Parametric) else jnp.array(True)


def _whiten(likelihood: Any, like: Array) -> tuple[Array | None, Any]:
    """Row weights that turn given, unequal Gaussian noise into white noise, and that noise."""
    if not isinstance(likelihood, likelihoods.Gaussian):
        return None, likelihood
    if not eqx.is_array(likelihood.noise_var) or likelihood.noise_var.size == 1:
        return None, likelihood
    noise_var = likelihood.value("noise_var", like.dtype)
    noise_var = jnp.broadcast_to(noise_var, like.shape)
    # Measurements without noise weigh a fixed amount more than the best of the others.
    best = jnp.min(jnp.where(noise_var > 0, noise_var, jnp.max(noise_var)))
    precision = ratio(best, noise_var, _NOISELESS_WEIGHT)
    scale = jnp.mean(precision)
    return jnp.sqrt(precision / scale), replaced(likelihood, noise_var=best / scale)


def pose(
    A: Operator, y: Array, mask: Array | None, prior: Any, likelihood: Any, key: Array | None
) -> tuple[Problem, Array]:
    """The normalised problem, and whether the input was valid.

    An invalid one becomes harmless, because under `vmap` it still runs beside the others.
    Nothing about A depends on y, so a batch shares all the work on A.
    """
    row_norms, gain = outline(A, y.dtype)
    observed = row_norms > 0 if mask is None else mask & (row_norms > 0)
    finite = jnp.isfinite(y) if mask is None else jnp.isfinite(y) | ~mask
    valid = jnp.all(finite) & jnp.any(observed) & is_valid(prior) & is_valid(likelihood)
    prior, likelihood = (change_parameters(m, Parametric.sanitised) for m in (prior, likelihood))

    weights, likelihood = _whiten(likelihood, y)
    orthonormal = A.has_orthonormal_rows and weights is None
    if mask is not None:
        weights = mask.astype(gain.dtype) if weights is None else jnp.where(mask, weights, 0)
    weights = jnp.ones_like(gain) if weights is None else weights
    y = jnp.where(valid & observed, y, 0)
    operator = Weighted(A, ratio(weights, gain), jnp.sign(gain), orthonormal)
    frobenius = jnp.sum(observed, dtype=gain.dtype) if orthonormal else energy(weights * row_norms)

    gain = jnp.where(gain > 0, gain, 1)
    if isinstance(at_step(likelihood, 0), likelihoods.Gaussian):
        y = times(weights, y)
        size = jax.lax.stop_gradient(magnitude(y))
        z_unit = jnp.where(size > 0, size, gain)
    else:  # y may be labels or counts, so z keeps the user's units
        z_unit = jnp.ones_like(gain)
    units = Units(z_unit / gain, z_unit)
    prior = change_parameters(prior, lambda m: m.rescaled(1 / units.x))
    likelihood = change_parameters(likelihood, lambda m: m.rescaled(1 / units.z))
    y = times(1 / units.z, y)
    return Problem(operator, y, observed, prior, likelihood, key, units, frobenius), valid
