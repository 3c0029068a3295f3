"""Checks for your own operators, denoisers, priors and likelihoods.

Each raises `AssertionError`, naming the property that fails. They are seeded, and work with
numbers of order one unless given a `scale`.

>>> import jamp
>>> check_operator(jamp.operators.DCT(8))
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import Shape, abs2, times
from jamp.denoisers import Posterior, as_denoiser
from jamp.likelihoods import Likelihood
from jamp.operators import as_operator
from jamp.priors import Prior

__all__ = ["check_denoiser", "check_likelihood", "check_operator"]

_SAMPLES = (64, 64)
_STANDARD_ERRORS = 5


def _require(holds: Any, claim: str) -> None:
    if not np.all(holds):
        raise AssertionError(f"it is not true that {claim}")


def _agree(found: Any, expected: Any, claim: str, tolerance: float = 1e-3, size: Any = 0) -> None:
    found, expected = np.asarray(found, complex), np.asarray(expected, complex)
    _require(found.shape == expected.shape, f"{claim}: shapes {found.shape} and {expected.shape}")
    bound = tolerance * (np.linalg.norm(expected) + np.linalg.norm(np.asarray(size, complex)))
    _require(np.linalg.norm(found - expected) <= bound, claim)


def _averages_to_zero(values: Any, size: Any, claim: str) -> None:
    values = np.asarray(values, complex)
    rows = values.reshape(len(values), -1).mean(axis=1)  # a row's entries may be coupled
    bound = _STANDARD_ERRORS * rows.std() / np.sqrt(len(rows)) + 1e-2 * np.mean(np.asarray(size))
    _require(abs(rows.mean()) <= bound, claim)


def _normal(seed: int, shape: Shape, dtype: Any) -> Array:
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    return jnp.asarray((real + 1j * imaginary) / np.sqrt(2) if is_complex else real, dtype)


def check_operator(A: Any) -> None:
    """Shapes, linearity, the adjoint, what it declares of itself, and `ridge`, on real and complex
    input and under `jit`, `vmap` and `grad`."""
    A = as_operator(A)
    for dtype in (float, complex):
        inputs = _normal(0, (2, *A.input_shape), dtype), _normal(1, A.output_shape, dtype)
        (x, y), found = jax.device_get((inputs, _operator_products(A, *inputs)))
        z = found["images"]
        _require(z.shape[1:] == A.output_shape, "forward gives output_shape")
        _require(found["back"].shape == A.input_shape, "adjoint gives input_shape")
        _require(np.isfinite(z), "forward is finite")
        _require(np.iscomplexobj(z) == (A.is_complex or dtype is complex), "is_complex is right")
        _agree(found["mixed"], z[0] + found["factor"] * z[1], "forward is linear")
        size = np.linalg.norm(z[0]) * np.linalg.norm(y) / np.sqrt(y.size)
        _agree(np.vdot(found["back"], x[0]), np.vdot(y, z[0]), "<x, A^H y> = <A x, y>", size=size)
        pulled = found["back"] if dtype is complex else found["back"].real
        _agree(found["gradient"].conj(), pulled, "adjoint is the derivative of forward")
        _agree(found["pull"], found["push"], "ridge minimises |y - A x|^2 + weight |x|^2", 1e-2)
        _agree(found["residual"], found["misfit"], "ridge returns y - A x", size=y)
        if A.has_orthonormal_rows:
            _agree(found["round trip"], y, "A A^H = I, as has_orthonormal_rows declares")
        if A.has_flat_entries:
            sizes = found["column image"]
            _agree(
                sizes, np.full_like(sizes, found["row image"].mean()), "has_flat_entries is right"
            )
        if A.has_squares:
            _agree(found["column"], found["column image"], "squared gives the squared entries")
            _agree(found["row"], found["row image"], "squared_adjoint is the transpose of squared")


@eqx.filter_jit
def _operator_products(A: Any, x: Array, y: Array) -> dict[str, Any]:
    factor, images = -2j if jnp.iscomplexobj(x) else -2.0, jax.vmap(A.forward)(x)
    y = y.astype(images.dtype)
    back, weight = A.adjoint(y), jnp.sum(abs2(images)) / jnp.sum(abs2(x))
    ridge = A.ridge(y, weight)
    found = {
        "images": images,
        "factor": factor,
        "mixed": A.forward(x[0] + factor * x[1]),
        "back": back,
        "gradient": jax.grad(lambda v: jnp.sum(y.conj() * A.forward(v)).real)(x[0]),
        "round trip": A.forward(back),
        "pull": A.adjoint(y - A.forward(ridge.x)),
        "push": times(weight, ridge.x),
        "residual": ridge.residual,
        "misfit": y - A.forward(ridge.x),
    }
    u, v = (jnp.zeros_like(w.real).at[tuple(n // 3 for n in w.shape)].set(1) for w in (x[0], y))
    found |= {"column image": abs2(A.forward(u)), "row image": abs2(A.adjoint(v))}
    if A.has_squares:
        found |= {"column": A.squared(u), "row": A.squared_adjoint(v)}
    return found


def _examine(
    posterior: Callable[[Array], Posterior], evidence: Callable[[Array], Array] | None, r: Array
) -> dict[str, Any]:
    """The posterior at r; and for an exact one, the evidence and the derivatives of both."""
    found: dict[str, Any] = {"posterior": posterior(r)}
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


def _check_posterior(found: dict[str, Any], r: Any, var: float, truth: Any) -> None:
    (mean, spread, score, curvature), r = found["posterior"], np.asarray(r)
    _require(
        mean.shape == r.shape and mean.dtype == r.dtype, "the mean has the input's shape and dtype"
    )
    _require(
        all(np.isfinite(v).all() for v in jax.tree.leaves(found)),
        "all results and derivatives are finite",
    )
    _require(spread.dtype == r.real.dtype and np.all(spread >= 0), "var is real and at least 0")
    _agree(r + var * score, mean, "mean = input + var * score", size=r)
    _agree(
        var - var**2 * curvature,
        spread,
        "var = var_in - var_in^2 * curvature",
        size=var + 0 * spread,
    )
    if "evidence" not in found:
        return
    _agree(found["score"], score[..., 0], "the score is the slope of log_evidence", 1e-2)
    _agree(var * found["slope"], spread[..., 0], "var is var_in times the slope of the mean", 1e-2)
    error = np.asarray(truth) - mean
    _averages_to_zero(error, np.sqrt(spread), "the mean is unbiased on the model's own samples")
    _averages_to_zero(np.abs(error) ** 2 - spread, spread, "var is the error on its own samples")


def check_denoiser(
    denoiser: Any, shape: Shape = _SAMPLES, dtype: Any = float, scale: float = 1.0
) -> None:
    """Shapes, finite results and derivatives, and the identities of `Posterior`, under `jit` and
    `vmap`. A prior's moments, evidence and samples must also describe one normalised law."""
    denoiser = as_denoiser(denoiser)
    noise, is_prior = _normal(0, shape, dtype), isinstance(denoiser, Prior)
    x = scale * _normal(1, shape, dtype)
    if isinstance(denoiser, Prior):
        x, other = (
            eqx.filter_jit(denoiser.sample)(jax.random.key(k), shape, noise.dtype) for k in (0, 1)
        )
    for var in (0.03 * scale**2, scale**2):
        r = x + var**0.5 * noise
        found = jax.device_get(_examine_denoiser(denoiser, r, jnp.asarray(var, noise.real.dtype)))
        _check_posterior(found, r, var, x)
        _agree(
            found["batched"][0],
            found["posterior"].mean,
            "a call gives the posterior mean, also under vmap",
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
def _examine_denoiser(denoiser: Any, r: Array, var: Array) -> dict[str, Any]:
    evidence = (lambda r: denoiser.log_evidence(r, var)) if isinstance(denoiser, Prior) else None
    found = _examine(lambda r: denoiser.posterior(r, var), evidence, r)
    batched, pull = jax.vjp(jax.vmap(denoiser), r[None], var[None])
    return found | {"batched": batched, "gradients": pull(batched)}


def check_likelihood(
    likelihood: Likelihood,
    shape: Shape = _SAMPLES,
    dtype: Any = float,
    scale: float = 1.0,
    mean: float = 0.0,
) -> None:
    """That the moments, evidence and samples describe one law, with finite derivatives, under `jit`
    and `vmap`. z is drawn about `mean`, which must keep it where the likelihood is defined."""
    p, noise = mean + scale * _normal(0, shape, dtype), _normal(1, shape, dtype)
    for var in (0.03 * scale**2, scale**2):
        z = p + var**0.5 * noise
        found = jax.device_get(
            _examine_likelihood(likelihood, z, p, jnp.asarray(var, p.real.dtype))
        )
        _require(found["y"].shape == z.shape, "a sample has the shape of z")
        _require(~found["refused"], "samples are in range")
        _check_posterior(found, p, var, z)
        _agree(found["batched"][0], found["posterior"].mean, "vmap gives the same posterior")


@eqx.filter_jit
def _examine_likelihood(likelihood: Likelihood, z: Array, p: Array, var: Array) -> dict[str, Any]:
    y = likelihood.sample(jax.random.key(0), z)
    found = _examine(
        lambda p: likelihood.posterior(y, p, var), lambda p: likelihood.log_evidence(y, p, var), p
    )
    batched, pull = jax.vjp(
        jax.vmap(lambda p, var: likelihood.posterior(y, p, var).mean), p[None], var[None]
    )
    refused = likelihood.out_of_range(y.astype(z.dtype))
    return found | {"y": y, "refused": refused, "batched": batched, "gradients": pull(batched)}
