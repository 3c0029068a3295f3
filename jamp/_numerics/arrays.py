"""Small array helpers that work alike on real and complex numbers."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.devices import at_full_precision, on_one_cpu

Shape = tuple[int, ...]
T = TypeVar("T")

_HUGE = 2**19  # entries


def abs2(x: Array) -> Array:
    """|x|^2, differentiable at zero."""
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2


def real_parts(x: Array) -> Array:
    """Along a new first axis: two if x is complex, else one."""
    return jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x[None]


def from_real_parts(parts: Array) -> Array:
    return jax.lax.complex(*parts) if len(parts) == 2 else parts[0]


def total(x: Array) -> Array:
    """The sum of x as a product, which XLA's CPU backend batches twice as fast as a sum."""
    x = x.ravel()
    if x.size > _HUGE and on_one_cpu():  # a product stores its terms, so first make them fewer
        *slabs, rest = (x[i] for i in _slabs(x.size, 4))
        x = functools.reduce(jnp.add, slabs)
        return matmul(x, jnp.ones(x.size, x.dtype)) + jnp.sum(rest)
    return matmul(x, jnp.ones(x.size, x.dtype))


def _slabs(length: int, count: int) -> list[slice]:
    """`count` equal runs of indices, and then the few that are left."""
    edges = [k * (length // count) for k in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise([*edges, length])))


def fold(join: Callable[[Array, Array], Array], terms: Array) -> Array:
    """Reduce over a short first axis as a chain, which fuses where a reduction would not."""
    return functools.reduce(join, terms)


def along_first_axis(values: Any, like: Array) -> Array:
    """Constants at the precision of `like`, on an axis in front of its own."""
    return jnp.asarray(values, real_dtype(like.dtype)).reshape(-1, *[1] * like.ndim)


def energy(x: Array) -> Array:
    return total(abs2(x))


def inner(a: Array, b: Array) -> Array:
    """The real inner product."""
    return total((a.conj() * b).real)


def real_dtype(dtype: Any) -> np.dtype:
    return jnp.finfo(dtype).dtype


def complex_dtype(dtype: Any) -> np.dtype:
    return np.promote_types(dtype, np.complex64)


def resolution(dtype: Any) -> float:
    """The least variance that means anything beside numbers of order one."""
    return (4 * float(jnp.finfo(dtype).eps)) ** 2


def times(weight: Any, x: Array) -> Array:
    """A real weight times a real or complex array, also under strict dtype promotion."""
    return jnp.asarray(weight).astype(x.dtype) * x


def blend(old: T, new: T, share: Any) -> T:
    """The pytree that is `share` of the way from `old` to `new`."""
    return jax.tree.map(lambda a, b: times(1 - share, a) + times(share, b), old, new)


def ratio(top: Array, bottom: Array, otherwise: Any = 0.0) -> Array:
    """top / bottom where bottom is positive, with finite gradients everywhere."""
    positive = bottom > 0
    return jnp.where(positive, top / jnp.where(positive, bottom, 1).astype(top.dtype), otherwise)


def safe_sqrt(x: Array) -> Array:
    """The square root, with gradient 0 at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def magnitude(x: Array) -> Array:
    """The mean of |x|: a scale that, unlike one from squares, stays in range whenever x does."""
    return total(jnp.abs(x)) / x.size


@jax.jit
def matmul(a: Array, b: Array) -> Array:
    return at_full_precision(jnp.matmul, a, b)


def sum_rows(term: Callable[[Array, Array], Array], weights: Array, matrix: Array) -> Array:
    """The sum of term(weights[i], matrix[i]) over the rows of a large matrix, on one CPU.

    Slabs of rows add up in one fused pass, where a reduction would first store its terms.
    """
    *slabs, rest = (term(weights[i, None], matrix[i]) for i in _slabs(len(matrix), 32))
    sums = functools.reduce(jnp.add, slabs)
    return matmul(jnp.ones(len(sums), sums.dtype), sums) + jnp.sum(rest, axis=0)


def sum_to(x: Array, shape: Shape) -> Array:
    """Undo a broadcast: sum x down to `shape`."""
    if math.prod(shape) == 1:
        return total(x).reshape(shape)
    lead = x.ndim - len(shape)
    axes = [*range(lead), *(lead + i for i, size in enumerate(shape) if size == 1)]
    return jnp.sum(x, axis=axes).reshape(shape)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)


def setup_probes(seed: int, count: int, shape: Shape, dtype: Any) -> Array:
    """Gaussian probes for measuring an operator; fixed, so that a batch shares the work.

    Small ones are constants, which cost no compile time; the compiler would hold many copies of
    large ones. The barrier keeps XLA from running the operator on them while it compiles.
    """
    if count * math.prod(shape) > _HUGE:
        draws = jax.random.normal(jax.random.key(seed), (count, *shape), jnp.float32)
    else:
        draws = jnp.asarray(np.random.default_rng(seed).standard_normal((count, *shape)), "float32")
    return jax.lax.optimization_barrier(draws).astype(dtype)
