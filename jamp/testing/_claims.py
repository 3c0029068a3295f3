"""What the checks share."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jamp._numerics.arrays import Shape


def require(holds: ArrayLike, claim: str) -> None:
    if not np.all(holds):
        raise AssertionError(f"it is not true that {claim}")


def agree(
    found: ArrayLike, expected: ArrayLike, claim: str, tolerance: float = 1e-3, size: ArrayLike = 0
) -> None:
    found, expected = np.asarray(found, complex), np.asarray(expected, complex)
    require(found.shape == expected.shape, f"{claim}: shapes {found.shape} and {expected.shape}")
    bound = tolerance * (np.linalg.norm(expected) + np.linalg.norm(np.asarray(size, complex)))
    require(np.linalg.norm(found - expected) <= bound, claim)


def normal(seed: int, shape: Shape, dtype: DTypeLike) -> Array:
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    return jnp.asarray((real + 1j * imaginary) / np.sqrt(2) if is_complex else real, dtype)
