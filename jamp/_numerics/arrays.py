"""Small array helpers that work alike on real and complex numbers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PyTree

from jamp._numerics.devices import at_full_precision, on_one_cpu

Shape = tuple[int, ...]

_TINY, _SMALL, _HUGE = 32, 2**13, 2**19  # entries
_STREAM = 0x6A616D70  # or a probe would be the first row of a matrix that was drawn from its seed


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
        return _sum_in_slabs(lambda rows: x[rows], x.size, 4)
    if _TINY < x.size <= _SMALL and on_one_cpu():  # XLA would make a single row two reductions
        return _sum_in_halves(x)
    return matmul(x, jnp.ones(x.size, x.dtype))


def totals(*terms: Array) -> tuple[Array, ...]:
    """The sums of real arrays of one size. Small ones share a product, which compiles to one
    kernel where each sum would take three."""
    if terms[0].size > _SMALL:
        return tuple(map(total, terms))
    rows = jnp.stack([term.ravel() for term in terms])
    return tuple(matmul(rows, jnp.ones(rows.shape[1], rows.dtype)))


@jax.jit
def packed(scalars: Sequence[Array]) -> Array:
    """`jnp.stack` in one kernel. Past eight, XLA gives each operand of a stack its own."""
    index, vector = jnp.arange(len(scalars)), jnp.zeros(len(scalars), scalars[0].dtype)
    for k, scalar in enumerate(scalars):
        vector = jnp.where(index == k, scalar, vector)
    return vector


@jax.jit
def _sum_in_halves(x: Array) -> Array:
    halves = jnp.pad(x, (0, x.size % 2)).reshape(2, -1)
    return fold(jnp.add, matmul(halves, jnp.ones(halves.shape[1], x.dtype)))


def _sum_in_slabs(terms: Callable[[slice], Array], length: int, count: int) -> Array:
    """The sum of `terms` along their first axis. `count` equal slabs add up in one fused pass,
    where a reduction would first store them all."""
    edges = [k * (length // count) for k in range(count + 1)]
    *slabs, rest = (terms(slice(*ends)) for ends in itertools.pairwise([*edges, length]))
    sums = fold(jnp.add, slabs)
    return matmul(jnp.ones(len(sums), sums.dtype), sums) + jnp.sum(rest, axis=0)


def fold(join: Callable[[Array, Array], Array], terms: Iterable[Array]) -> Array:
    """Reduce over a short first axis as a chain, which fuses where a reduction would not."""
    return functools.reduce(join, terms)


def along_first_axis(values: ArrayLike | Sequence[float], like: Array) -> Array:
    """Constants at the precision of `like`, on an axis in front of its own."""
    return jnp.asarray(values, real_dtype(like.dtype)).reshape(-1, *[1] * like.ndim)


def energy(x: Array) -> Array:
    return total(abs2(x))


def inner(a: Array, b: Array) -> Array:
    """The real inner product."""
    return total((a.conj() * b).real)


def all_finite(tree: PyTree) -> Array:
    flags = (jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, flags, jnp.array(True))


def real_dtype(dtype: DTypeLike) -> np.dtype:
    return jnp.finfo(dtype).dtype


def complex_dtype(dtype: DTypeLike) -> np.dtype:
    return np.promote_types(dtype, np.complex64)


def resolution(dtype: DTypeLike) -> float:
    """The least variance that means anything beside numbers of order one."""
    return (4 * float(jnp.finfo(dtype).eps)) ** 2


def times(weight: ArrayLike, x: Array) -> Array:
    """A real weight times a real or complex array, also under strict dtype promotion."""
    return jnp.asarray(weight).astype(x.dtype) * x


def rescale(value: ArrayLike, factor: Array, units: int) -> Array:
    """value * factor**units, at the precision of `factor`, whose square may be out of range."""
    dtype = complex_dtype(factor.dtype) if jnp.iscomplexobj(value) else factor.dtype
    value = jnp.asarray(value, dtype)
    for _ in range(abs(units)):
        value = times(factor if units > 0 else 1 / factor, value)
    return value


def ratio(top: Array, bottom: Array, otherwise: ArrayLike = 0.0) -> Array:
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
    """The sum of term(weights[i], matrix[i]) over the rows of a large matrix, on one CPU."""
    return _sum_in_slabs(lambda rows: term(weights[rows, None], matrix[rows]), len(matrix), 32)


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


def setup_probes(seed: int, count: int, shape: Shape, dtype: DTypeLike) -> Array:
    """Gaussian probes for measuring an operator; fixed, so that a batch shares the work.

    Small ones are constants, which cost no compile time; the compiler would hold many copies of
    large ones. The barrier keeps XLA from running the operator on them while it compiles.
    """
    if count * math.prod(shape) > _HUGE:
        draws = jax.random.normal(jax.random.key(seed), (count, *shape), jnp.float32)
    else:
        draws = jnp.asarray(
            np.random.default_rng([_STREAM, seed]).standard_normal((count, *shape)), "float32"
        )
    return jax.lax.optimization_barrier(draws).astype(dtype)
