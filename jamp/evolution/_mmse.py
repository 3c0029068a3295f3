"""The error of a prior's denoiser on its own samples."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import complex_dtype
from jamp._numerics.quadrature import multiscale_rule
from jamp.priors._mixture import Mixture


def mmse(prior: Mixture, var: Array, is_complex: bool) -> Array:
    """E|x - E[x | r]|^2 for r = x + N(0, var): the posterior variance, averaged over r."""
    _, means, vars = prior.parts(complex_dtype(var.dtype) if is_complex else var.dtype)
    deviations = jnp.sqrt((vars + var) / (1 + is_complex))
    means, deviations = jax.lax.stop_gradient((means, deviations))  # any nearby rule would do
    r, weights = multiscale_rule(means.real, deviations)
    if is_complex:
        imaginary, more_weights = multiscale_rule(means.imag, deviations)
        r = jax.lax.complex(*jnp.meshgrid(r, imaginary, indexing="ij"))
        weights = jnp.outer(weights, more_weights)
    mass = weights * jnp.exp(prior.log_evidence(r, var))
    return jnp.sum(mass * prior.posterior(r, var).var) / jnp.sum(mass)
