"""Random matrices: their laws, for state evolution, and draws from them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import matmul, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count, as_numbers
from jamp._numerics.types import Numbers

__all__ = ["IID", "Spectrum"]


def _is_complex(dtype: DTypeLike) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.complexfloating))


class IID(eqx.Module):
    """m by n, with independent Gaussian entries of variance 1/m.

    For state evolution `m` may be any positive number, traced too.

    >>> IID(3, 5).sample(jax.random.key(0)).shape
    (3, 5)
    """

    m: Numbers
    n: int = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)

    def __init__(self, m: Any, n: int, dtype: DTypeLike = float) -> None:
        m = as_numbers(m, "m")
        if m.ndim or not (is_traced(m) or 0 < float(m) < np.inf):
            raise ValueError(f"m must be one positive number, not {m}")
        self.m, self.n, self.is_complex = m.astype(float), as_count(n, "n"), _is_complex(dtype)

    def sample(self, key: Array) -> Array:
        if is_traced(self.m) or float(self.m) % 1:
            raise ValueError("to draw a matrix, m must be a whole number and not traced")
        m = int(self.m)
        return jax.random.normal(key, (m, self.n), complex if self.is_complex else float) / m**0.5


class Spectrum(eqx.Module):
    """m by n, with the given singular values and uniformly random singular vectors.

    Up to min(m, n) values may be given; the rest are zero.

    >>> Spectrum([3.0, 1.0], 2, 4).sample(jax.random.key(0)).shape
    (2, 4)
    """

    singular_values: Array
    m: int = eqx.field(static=True)
    n: int = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)

    def __init__(self, singular_values: Any, m: int, n: int, dtype: DTypeLike = float) -> None:
        values = as_numbers(singular_values, "singular_values")
        self.m, self.n, self.is_complex = as_count(m, "m"), as_count(n, "n"), _is_complex(dtype)
        if values.ndim != 1 or not 0 < len(values) <= min(m, n):
            raise ValueError(
                f"singular_values must list 1 to {min(m, n)} numbers, not have shape {values.shape}"
            )
        known = np.ones(1) if is_traced(values) else np.asarray(values)
        if jnp.iscomplexobj(values) or not (
            np.all((known >= 0) & (known < np.inf)) and known.any()
        ):
            raise ValueError("singular_values must be real, finite, at least 0 and not all 0")
        self.singular_values = jnp.asarray(values, float)

    def sample(self, key: Array) -> Array:
        dtype, rank = complex if self.is_complex else float, len(self.singular_values)

        def frame(key: Array, size: int) -> Array:
            q, r = jnp.linalg.qr(jax.random.normal(key, (size, rank), dtype))
            return q * jnp.sign(jnp.diag(r))[None, :]  # QR's own signs are not uniform

        left, right = map(frame, jax.random.split(key), (self.m, self.n))
        return matmul(times(self.singular_values[None, :], left), right.conj().T)
