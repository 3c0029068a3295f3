"""Saving and loading models."""

import os
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jamp import _weights, denoisers
from jamp._parameters.models import unscheduled
from jamp.learn._leaves import unwrap
from jamp.learn._unfolded import LAMP, LDAMP, LISTA, LVAMP
from jamp.operators import Dense, Factorized

_NETWORKS = {kind.__name__: kind for kind in (LAMP, LDAMP, LISTA, LVAMP)}


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Write the numbers in `model`, any pytree, as safetensors. A crash leaves the old file."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes (path, model), but the path is a {type(path).__name__}")
    _weights.write(path, _weights.arrays_of(model), _recipe(model))


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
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
    if like is None and recipe is None:
        raise ValueError(f"{path} holds only a model's numbers: pass like=, a model of that form")
    return _weights.restored(_blank(recipe) if like is None else like, arrays, path)


def _recipe(model: Any) -> dict[str, Any] | None:
    """What `_blank` needs to make a network of this form, if it can."""
    if type(model) not in _NETWORKS.values():
        return None
    A, shrinker = unwrap(model.A), unscheduled(unwrap(model.denoiser))
    A = A.inner if isinstance(A, Factorized) else A
    if type(A) is not Dense or type(shrinker) not in (denoisers.Shrinkage, denoisers.SoftThreshold):
        return None
    recipe = {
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
    blank = eqx.filter_eval_shape(_blank, recipe)
    structure: Any = jax.tree.structure(blank)
    is_same = structure == jax.tree.structure(model) and all(
        np.shape(a) == np.shape(b)
        for a, b in zip(*map(jax.tree.leaves, (blank, model)), strict=True)
    )
    return recipe if is_same else None


def _blank(recipe: dict[str, Any]) -> Any:
    shrinker: denoisers.Denoiser = denoisers.SoftThreshold(**{recipe["cut"]: 1.0})
    if recipe["knots"]:
        shrinker = denoisers.Shrinkage(jnp.zeros(recipe["knots"]))
    m, n = recipe["shape"]
    A = jnp.eye(m, n, dtype=complex if recipe["complex"] else float)
    net = _NETWORKS[recipe["network"]](
        A, recipe["layers"], tied=recipe["tied"], denoiser=shrinker, **recipe["options"]
    )
    return net.up_to(1) if recipe["truncated"] else net
