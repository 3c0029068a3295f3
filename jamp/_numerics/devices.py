"""Where arrays live. JAX's partitioner shards a solve; this keeps out of its way."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, auto_axes, get_abstract_mesh
from jax.typing import ArrayLike
from jaxtyping import PyTree

P = ParamSpec("P")
T = TypeVar("T")


def on_one_cpu() -> bool:
    """Whether it pays to rearrange a matrix or a batch for the cache.

    With more devices either may be sharded, which a trace cannot see, and would then be gathered.
    """
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def at_full_precision(product: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
    """Accelerators round float32 products unless asked not to. The CPU never does, and asking
    there takes XLA off its fast kernels."""
    exact = functools.partial(product, precision=jax.lax.Precision.HIGHEST)
    return jax.lax.platform_dependent(a, b, cpu=product, default=exact)


def safe_to_batch(with_svd: Callable[..., T]) -> Callable[..., T]:
    """jaxlib 0.10 deadlocks if a batch of SVDs runs on as many CPU devices as there are cores."""
    if jax.default_backend() != "cpu" or on_one_cpu():
        return with_svd
    return jax.custom_batching.sequential_vmap(with_svd)


def _meshes(tree: PyTree) -> list[AbstractMesh]:
    return [jax.typeof(v).sharding.mesh for v in jax.tree.leaves(tree) if isinstance(v, jax.Array)]


def is_on_mesh(tree: PyTree) -> bool:
    """Whether an array in `tree` was placed on several devices."""
    return any(mesh.size > 1 for mesh in _meshes(tree))


def on_host(array: ArrayLike) -> np.ndarray:
    """A NumPy copy, also of an array that other processes hold a part of."""
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        return process_allgather(array, tiled=True)
    return np.asarray(array)


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """`eqx.filter_jit`, with the partitioner in charge also on a mesh with explicit axes, where
    each sum would have to name the sharding of its result. Results are then replicated."""

    @functools.wraps(function)
    def automatic(*arguments: P.args, **options: P.kwargs) -> T:
        arrays, rest = eqx.partition((arguments, options), eqx.is_array)
        mesh = next((m for m in (get_abstract_mesh(), *_meshes(arrays)) if m.explicit_axes), None)
        if mesh is None:
            return function(*arguments, **options)
        others = []

        def of_arrays(arrays: PyTree) -> PyTree:
            arguments, options = eqx.combine(arrays, rest)
            results, other = eqx.partition(function(*arguments, **options), eqx.is_array)
            others.append(other)
            return results

        results = auto_axes(of_arrays, out_sharding=NamedSharding(mesh, PartitionSpec()))(arrays)
        return eqx.combine(results, *others)

    return eqx.filter_jit(automatic)
