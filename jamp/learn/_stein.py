"""Stein's unbiased risk estimate: a denoiser's error, without the truth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize_scalar

from jamp._numerics.arrays import abs2, broadcasts_to
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count, as_floating, as_key
from jamp._parameters import POSITIVE
from jamp.denoisers import Denoiser, as_denoiser
from jamp.denoisers._base import DenoiserLike, probed_slopes

_PER_DECADE = 2


def _risk(denoiser: Denoiser, r: Array, var: Array, keys: Array, stride: float = 0.1) -> Array:
    """mean(|x - r|^2 - var + 2 var dx/dr), with one probe for each key."""

    def probed(r: Array, var: Array) -> Array:
        """Not told of the probe, a denoiser has too large a slope; told of all, too small a one."""
        return denoiser(r, (1 + stride**2 / 2) * var)

    x = denoiser(r, var)
    slopes = jax.lax.map(lambda key: probed_slopes(probed, r, var, x, key, stride), keys)
    return jnp.mean(abs2(x - r) + jnp.broadcast_to(var, r.shape) * (2 * jnp.mean(slopes, 0) - 1))


_compiled_risk = eqx.filter_jit(_risk)


def training_risk(denoiser: Denoiser, r: Array, var: Array, key: Array) -> Array:
    """A probe of the usual size adds 1% to the noise. A network that sees many entries learns to
    notice that, and to fake a small slope."""
    return _risk(denoiser, r, var, key[None], 0.1 if denoiser.is_separable else 0.01)


def sure(
    denoiser: DenoiserLike, r: Any, var: Any, *, probes: int = 4, key: Array | None = None
) -> Array:
    """The mean of |denoiser(r, var) - x|^2, for r = x + independent Gaussian noise of `var`.

    It is unbiased, and scatters by about var sqrt(2 / r.size), so it can be negative. `var` must
    be right: what it is off by, the result is too. Each of the `probes` costs one more call.
    Ramani, Blu and Unser, Monte-Carlo SURE: a black-box optimization of regularization parameters
    for general denoising algorithms, 2008.

    >>> r = 2 + jax.random.normal(jax.random.key(1), (100_000,))
    >>> round(float(sure(lambda r, var: r / 2, r, 1.0)), 2)
    1.25
    """
    r, var = as_floating(r, "r"), POSITIVE.checked(as_floating(var, "var"), "var")
    if not broadcasts_to(var.shape, r.shape):
        raise ValueError(f"var has shape {var.shape}, but r has {r.shape}")
    if not (is_traced(r) or np.isfinite(np.asarray(r)).all()):
        raise ValueError("r is not finite: it holds NaN or infinity")
    # Folded, since a key that also drew the noise would give a probe that follows the noise.
    key = jax.random.fold_in(jax.random.key(0) if key is None else as_key(key), 0x50BE)
    keys = jax.random.split(key, as_count(probes, "probes"))
    return _compiled_risk(as_denoiser(denoiser), r, jnp.asarray(var, r.real.dtype), keys)


class Choice(NamedTuple):
    """The best denoiser, its strength, and its error as `sure` estimates it."""

    denoiser: DenoiserLike
    strength: float
    error: Array


def pick_strength(
    make: Callable[[Array], DenoiserLike],
    r: Any,
    var: Any,
    *,
    between: tuple[float, float] = (1e-12, 1e12),
    key: Array | None = None,
) -> Choice:
    """The denoiser `make(strength)` that has the least error on r by `sure`.

    It tries two strengths a decade `between` two limits, and refines the best to 2%.

    >>> import jamp
    >>> r = jax.random.normal(jax.random.key(1), (10_000,)).at[:1000].add(9.0)
    >>> round(pick_strength(lambda a: jamp.denoisers.SoftThreshold(alpha=a), r, 1.0).strength, 1)
    1.1
    """
    if not (np.shape(between) == (2,) and 0 < between[0] < between[1] < np.inf):
        raise ValueError(f"between must be two positive numbers, the lower first; not {between}")

    def error(exponent: float) -> float:
        found = float(sure(make(jnp.asarray(10.0 ** float(exponent))), r, var, probes=1, key=key))
        return found if np.isfinite(found) else np.inf

    low, high = np.log10(between)
    exponents = np.linspace(low, high, int(_PER_DECADE * (high - low)) + 2)
    errors = [error(exponent) for exponent in exponents]
    best = int(np.argmin(errors))
    if not np.isfinite(errors[best]):
        raise ValueError(f"the denoiser is not finite at any strength between {between}")
    inner = errors[1] if best == 0 else errors[-2]
    if best in (0, len(errors) - 1) and errors[best] < inner - 1e-3 * abs(inner):
        raise ValueError(
            f"the error still falls at strength {10 ** exponents[best]:.0e}: widen between"
        )
    around = exponents[max(best - 1, 0)], exponents[min(best + 1, len(exponents) - 1)]
    refined = minimize_scalar(error, bounds=around, options={"xatol": 0.01})
    strength = float(10 ** (refined.x if refined.fun < errors[best] else exponents[best]))
    denoiser = make(jnp.asarray(strength))
    return Choice(denoiser, strength, sure(denoiser, r, var, key=key))
