"""Saving and loading models."""

import os
from collections.abc import Callable
from typing import TypedDict, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jamp import _weights, denoisers
from jamp._parameters.models import unscheduled
from jamp.learn._leaves import unwrap
from jamp.learn._unfolded import LAMP, LDAMP, LISTA, LVAMP, Unfolded
from jamp.operators import Dense, Factorized

_NETWORKS: dict[str, Callable[..., Unfolded]] = {
    kind.__name__: kind for kind in (LAMP, LDAMP, LISTA, LVAMP)
}


class _Recipe(TypedDict):
    """The form of an unfolded network, as its file holds it."""

    network: str
    layers: int
    tied: bool
    shape: tuple[int, int]
    complex: bool
    options: dict[str, bool]
    truncated: bool
    knots: int | None
    cut: str


def save(path: str | os.PathLike[str], model: PyTree) -> None:
    """Write the numbers in `model`, any pytree, as safetensors. A crash leaves the old file."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes (path, model), but the path is a {type(path).__name__}")
    _weights.write(path, _weights.arrays_of(model), _recipe(model))


def load(path: str | os.PathLike[str], like: PyTree = None) -> PyTree:
    """The model that `save` wrote. Nothing in the file is ever run.

    `like` is a model of the same form, such as an untrained one. An unfolded network on a matrix,
    with one of jamp's shrinkers, needs none. A damaged or newer file raises `ValueError`.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(path := pathlib.Path(folder) / "net.safetensors", LAMP(np.eye(2, 3), 5))
    ...     load(path).layers
    5
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load takes (path, like), but the path is a {type(path).__name__}")
    arrays, recipe = _weights.read(path)
    if like is not None:
        return _weights.restored(like, arrays, path)
    if recipe is None:
        raise ValueError(f"{path} holds only a model's numbers: pass like=, a model of that form")
    return _weights.restored(_blank(cast(_Recipe, recipe)), arrays, path)


def _recipe(model: PyTree) -> _Recipe | None:
    """What `_build` needs to make a network of this form, if it can."""
    if type(model) not in _NETWORKS.values():
        return None
    A, shrinker = unwrap(model.A), unscheduled(unwrap(model.denoiser))
    A = A.inner if isinstance(A, Factorized) else A
    if type(A) is not Dense or type(shrinker) not in (denoisers.Shrinkage, denoisers.SoftThreshold):
        return None
    recipe: _Recipe = {
        "network": type(model).__name__,
        "layers": model.layers,
        "tied": model.tied,
        "shape": A.shape,
        "complex": A.is_complex,
        "options": {"exact_variances": model.exact_variances} if isinstance(model, LVAMP) else {},
        "truncated": model.depth is not None,
        "knots": shrinker.logits.shape[-1] if isinstance(shrinker, denoisers.Shrinkage) else None,
        "cut": "weight" if shrinker.is_proximal else "alpha",
    }
    blank = eqx.filter_eval_shape(_build, recipe)
    structure: object = jax.tree.structure(blank)
    is_same = structure == jax.tree.structure(model) and all(
        np.shape(a) == np.shape(b)
        for a, b in zip(*map(jax.tree.leaves, (blank, model)), strict=True)
    )
    return recipe if is_same else None


def _blank(recipe: _Recipe) -> Unfolded:
    """A network of zeros. Only its shapes are traced, since building one would run an SVD."""

    def zeros(leaf: PyTree) -> PyTree:
        is_array = isinstance(leaf, jax.ShapeDtypeStruct)
        return jax.device_put(np.zeros(leaf.shape, leaf.dtype)) if is_array else leaf

    return jax.tree.map(zeros, eqx.filter_eval_shape(_build, recipe))


def _build(recipe: _Recipe) -> Unfolded:
    shrinker: denoisers.Denoiser = denoisers.SoftThreshold(**{recipe["cut"]: 1.0})
    if recipe["knots"]:
        shrinker = denoisers.Shrinkage(jnp.zeros(recipe["knots"]))
    m, n = recipe["shape"]
    A = jnp.eye(m, n, dtype=complex if recipe["complex"] else float)
    net = _NETWORKS[recipe["network"]](
        A, recipe["layers"], tied=recipe["tied"], denoiser=shrinker, **recipe["options"]
    )
    return net.up_to(1) if recipe["truncated"] else net
