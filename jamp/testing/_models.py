"""Checks for denoisers, priors and likelihoods."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PyTree

from jamp._numerics.arrays import Shape, times
from jamp._numerics.types import Numbers
from jamp.denoisers import Denoiser, Posterior, as_denoiser
from jamp.denoisers._base import DenoiserLike
from jamp.likelihoods import Likelihood
from jamp.priors import Prior
from jamp.testing._claims import agree, normal, require

_SAMPLES = (64, 64)
_STANDARD_ERRORS = 5


def _averages_to_zero(values: ArrayLike, size: ArrayLike, claim: str) -> None:
    values = np.asarray(values, complex)
    rows = values.reshape(len(values), -1).mean(axis=1)  # a row's entries may be coupled
    bound = _STANDARD_ERRORS * rows.std() / np.sqrt(len(rows)) + 1e-2 * np.mean(np.asarray(size))
    require(abs(rows.mean()) <= bound, claim)


def _examine(
    posterior: Callable[[Array], Posterior], evidence: Callable[[Array], Array] | None, r: Array
) -> dict[str, PyTree]:
    """The posterior at r; and for an exact one, the evidence and the derivatives of both."""
    found: dict[str, PyTree] = {"posterior": posterior(r)}
    if evidence is not None:
        directions = jnp.array([1, 1j] if jnp.iscomplexobj(r) else [1], r.dtype)
        # Only the first of each row moves, in case the entries of a row are coupled.
        first = jnp.zeros_like(r).at[..., 0].set(1)

        def outputs(r: Array) -> tuple[Array, Array]:
            return posterior(r).mean[..., 0], jnp.sum(evidence(r), axis=-1)

        def along(direction: Array) -> tuple[Array, Array]:
            mean, rise = jax.jvp(outputs, (r,), (direction * first,))[1]
            return (direction.conj() * mean).real, times(rise, direction)

        slopes, scores = jax.vmap(along)(directions)
        found |= {"evidence": evidence(r), "slope": slopes.mean(0), "score": scores.mean(0)}
    return found


def _check_posterior(found: dict[str, PyTree], r: Numbers, var: float, truth: Numbers) -> None:
    (mean, spread, score, curvature), r = found["posterior"], np.asarray(r)
    require(
        mean.shape == r.shape and mean.dtype == r.dtype, "the mean has the input's shape and dtype"
    )
    require(
        all(np.isfinite(v).all() for v in jax.tree.leaves(found)),
        "all results and derivatives are finite",
    )
    require(spread.dtype == r.real.dtype and np.all(spread >= 0), "var is real and at least 0")
    agree(r + var * score, mean, "mean = input + var * score", size=r)
    agree(
        var - var**2 * curvature,
        spread,
        "var = var_in - var_in^2 * curvature",
        size=var + 0 * spread,
    )
    if "evidence" not in found:
        return
    agree(found["score"], score[..., 0], "the score is the slope of log_evidence", 1e-2)
    agree(var * found["slope"], spread[..., 0], "var is var_in times the slope of the mean", 1e-2)
    error = np.asarray(truth) - mean
    _averages_to_zero(error, np.sqrt(spread), "the mean is unbiased on the model's own samples")
    _averages_to_zero(np.abs(error) ** 2 - spread, spread, "var is the error on its own samples")


def check_denoiser(
    denoiser: DenoiserLike, shape: Shape = _SAMPLES, dtype: DTypeLike = float, scale: float = 1.0
) -> None:
    """Shapes, finite results and derivatives, and the identities of `Posterior`, under `jit` and
    `vmap`. A prior's moments, evidence and samples must also describe one normalised law."""
    denoiser = as_denoiser(denoiser)
    noise, is_prior = normal(0, shape, dtype), isinstance(denoiser, Prior)
    x = scale * normal(1, shape, dtype)
    if isinstance(denoiser, Prior):
        x, other = (
            eqx.filter_jit(denoiser.sample)(jax.random.key(k), shape, noise.dtype) for k in (0, 1)
        )
    for var in (0.03 * scale**2, scale**2):
        r = x + var**0.5 * noise
        found = jax.device_get(_examine_denoiser(denoiser, r, jnp.asarray(var, noise.real.dtype)))
        _check_posterior(found, r, var, x)
        agree(
            found["batched"][0],
            found["posterior"].mean,
            "a call gives the posterior mean, also under vmap",
        )
        if isinstance(denoiser, Prior) and denoiser.has_units:
            agree(
                denoiser.rescaled(jnp.asarray(3, r.real.dtype))(3 * r, jnp.asarray(9 * var)),
                3 * found["posterior"].mean,
                "every number with units is a parameter that declares them",
            )
        if is_prior and not denoiser.couples_columns:
            # Any density over the evidence averages to 1; this one is no wider than the noise.
            half, centre = 1.0 if jnp.iscomplexobj(r) else 0.5, np.asarray(other)
            log_normal = -half * (
                np.abs(np.asarray(r) - centre) ** 2 / var + np.log(np.pi / half * var)
            )
            _averages_to_zero(
                np.exp(log_normal - found["evidence"]) - 1, 1, "log_evidence is normalised"
            )


@eqx.filter_jit
def _examine_denoiser(denoiser: Denoiser, r: Array, var: Array) -> dict[str, PyTree]:
    evidence = (lambda r: denoiser.log_evidence(r, var)) if isinstance(denoiser, Prior) else None
    found = _examine(lambda r: denoiser.posterior(r, var), evidence, r)
    batched, pull = jax.vjp(jax.vmap(denoiser), r[None], var[None])
    return found | {"batched": batched, "gradients": pull(batched)}


def check_likelihood(
    likelihood: Likelihood,
    shape: Shape = _SAMPLES,
    dtype: DTypeLike = float,
    scale: float = 1.0,
    mean: float = 0.0,
) -> None:
    """That the moments, evidence and samples describe one law, with finite derivatives, under `jit`
    and `vmap`. z is drawn about `mean`, which must keep it where the likelihood is defined."""
    p, noise = mean + scale * normal(0, shape, dtype), normal(1, shape, dtype)
    for var in (0.03 * scale**2, scale**2):
        z = p + var**0.5 * noise
        found = jax.device_get(
            _examine_likelihood(likelihood, z, p, jnp.asarray(var, p.real.dtype))
        )
        require(found["y"].shape == z.shape, "a sample has the shape of z")
        require(~found["refused"], "samples are in range")
        _check_posterior(found, p, var, z)
        agree(found["batched"][0], found["posterior"].mean, "vmap gives the same posterior")


@eqx.filter_jit
def _examine_likelihood(
    likelihood: Likelihood, z: Array, p: Array, var: Array
) -> dict[str, PyTree]:
    y = likelihood.sample(jax.random.key(0), z)
    found = _examine(
        lambda p: likelihood.posterior(y, p, var), lambda p: likelihood.log_evidence(y, p, var), p
    )
    batched, pull = jax.vjp(
        jax.vmap(lambda p, var: likelihood.posterior(y, p, var).mean), p[None], var[None]
    )
    refused = likelihood.out_of_range(y.astype(z.dtype))
    return found | {"y": y, "refused": refused, "batched": batched, "gradients": pull(batched)}
