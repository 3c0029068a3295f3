"""The orthonormal cosine transform of type II."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike


def along_each_axis(transform: Callable[[Array], Array], x: Array) -> Array:
    """Apply a real transform of the last axis to every axis, and to both parts of complex x."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(
            *jax.vmap(lambda v: along_each_axis(transform, v))(jnp.stack([x.real, x.imag]))
        )
    for _ in x.shape:
        x = jnp.moveaxis(transform(x), -1, 0)
    return x


def _twiddles(n: int, dtype: DTypeLike) -> Array:
    """exp(-i pi k / 2n) up to k = n / 2, from two short tables: a long one is slow to compile."""
    side = math.isqrt(n // 2) + 1
    coarse, fine = (
        jnp.asarray(np.exp(-0.5j * np.pi * np.arange(side) * stride / n), dtype)
        for stride in (side, 1)
    )
    return jnp.outer(*jax.lax.optimization_barrier((coarse, fine))).ravel()[: n // 2 + 1]


def cosine_transform(x: Array) -> Array:
    """By one real FFT of the same length (Makhoul, 1980)."""
    n = x.shape[-1]
    spectrum = jnp.fft.rfft(jnp.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], axis=-1))
    turned = spectrum * jnp.expand_dims(_twiddles(n, spectrum.dtype), range(x.ndim - 1))
    low, high = turned.real, -turned.imag[..., 1 : (n + 1) // 2]
    parts = [low[..., :1] / math.sqrt(2), low[..., 1:], high[..., ::-1]]
    return math.sqrt(2 / n) * jnp.concatenate(parts, axis=-1)


def inverse_cosine_transform(coefficients: Array) -> Array:
    return jax.linear_transpose(cosine_transform, coefficients)(coefficients)[0]
