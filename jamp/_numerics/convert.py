"""Arrays as people bring them, turned into floating arrays or refused by name."""

import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jamp._numerics.arrays import Shape
from jamp._numerics.batching import is_traced
from jamp._numerics.types import Numbers

T = TypeVar("T")

_ALIGNMENT = 64


def as_numbers(value: Any, name: str) -> Numbers:
    """A JAX array if `value` holds one that is traced or is one, else a plain NumPy array."""
    if isinstance(value, jax.Array):
        return value
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill them in, or leave their rows out")
    if isinstance(value, list | tuple) and is_traced(value):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows must all have one length") from error
    if array.dtype == object and all(isinstance(v, numbers.Number) for v in array.flat):
        array = np.array(array.tolist())
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        found = type(value).__name__ if array.ndim == 0 else f"an array of {array.dtype}"
        raise TypeError(f"{name} must be an array of numbers, not {found}")
    return array


def floating_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype to compute in for data of `dtype`; float32 for whole numbers that it holds."""
    dtype = np.dtype(dtype)
    is_complex = dtype.kind == "c"
    wide = dtype.itemsize > (8 if is_complex else 4 if dtype.kind == "f" else 2)
    table = (np.complex64, np.complex128) if is_complex else (np.float32, np.float64)
    return jax.dtypes.canonicalize_dtype(table[wide])


def to_device(array: Numbers, dtype: DTypeLike) -> jax.Array:
    """`array` as a JAX array of `dtype`.

    JAX adopts an aligned buffer without copying it, and NumPy fills a large one six times as
    fast as JAX's own copy, which would take as long as the solve.
    """
    if isinstance(array, jax.Array):
        return array if array.dtype == dtype else array.astype(dtype)
    size = array.size * np.dtype(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = buffer[-buffer.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(array.shape)
    with np.errstate(over="ignore"):  # reported later, as data that is not finite
        aligned[...] = array
    return jax.device_put(aligned)


def as_floating(value: Any, name: str) -> jax.Array:
    array = as_numbers(value, name)
    return to_device(array, floating_dtype(array.dtype))


def as_mask(value: Any, name: str) -> Numbers:
    """A boolean array. Zeros and ones pass too; indices and weights do not."""
    mask = as_numbers(value, name)
    if mask.dtype != bool and not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise TypeError(f"{name} must be boolean, True where observed; not indices or weights")
    return mask.astype(bool)


def as_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer (static under jit), not {value!r}")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)


def as_shape(value: Any, name: str) -> Shape:
    return tuple(as_count(size, name) for size in (value if np.iterable(value) else (value,)))


def as_key(key: Any) -> jax.Array:
    is_array = isinstance(key, jax.Array | np.ndarray)
    if is_array and key.dtype == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    if is_array and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and not key.ndim:
        return key
    raise TypeError(f"key must be one key from jax.random.key(seed), not {key!r}")


def replaced(module: T, /, **fields: object) -> T:
    """A copy of `module` with some fields replaced, unchecked. `eqx.tree_at` and
    `dataclasses.replace` would add a tenth to a small solve."""
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **fields)
    return changed


def as_pytree_function(fn: Callable[..., T]) -> Callable[..., T]:
    """`fn` in a form that may cross `jit`: a bare function is not a valid leaf."""
    return jax.tree_util.Partial(fn) if jax.tree_util.all_leaves([fn]) else fn
