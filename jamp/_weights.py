"""The weights file: safetensors, with a format version and a checksum. See docs/learning.md."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from jax.tree_util import KeyPath
from jaxtyping import PyTree

T = TypeVar("T")

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]


def _is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _name(path: KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def arrays_of(tree: PyTree) -> Arrays:
    """The numbers in a pytree, by the path to each."""
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if eqx.is_array_like(leaf)
    }


def _checksum(tensors: Arrays, header: str) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def write(
    path: str | os.PathLike[str], arrays: Arrays, recipe: Mapping[str, object] | None = None
) -> None:
    """Replace the file in one move, so that a crash leaves the old one."""
    pairs = sorted(name for name, v in arrays.items() if np.iscomplexobj(v))
    tensors = {
        name: np.stack([v.real, v.imag], -1) if name in pairs else v for name, v in arrays.items()
    }
    tensors = {name: np.asarray(v, order="C") for name, v in tensors.items()}
    header = json.dumps({"complex": pairs, "recipe": recipe})
    metadata = {
        "format": "jamp",
        "format_version": str(FORMAT_VERSION),
        "header": header,
        "sha256": _checksum(tensors, header),
    }
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(safetensors.numpy.save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[Arrays, Mapping[str, object] | None]:
    """The arrays and the recipe that `write` was given."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, tensors = file.metadata() or {}, {n: file.get_tensor(n) for n in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    version = metadata.get("format_version", "")
    if metadata.get("format") != "jamp" or not version.isdecimal():
        raise ValueError(f"{path} has no jamp format version: jamp.learn.save did not write it")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this jamp's "
            f"{FORMAT_VERSION}: upgrade jamp"
        )
    if metadata.get("sha256") != _checksum(tensors, metadata.get("header", "")):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    header = json.loads(metadata["header"])
    for name in header["complex"]:
        tensors[name] = tensors[name][..., 0] + 1j * tensors[name][..., 1]
    return tensors, header["recipe"]


def restored(like: T, arrays: Arrays, source: str | os.PathLike[str]) -> T:
    """`like`, with every number in it taken from `arrays`."""
    wanted = arrays_of(like)

    def kind(found: Arrays, name: str) -> str:
        if name not in found:
            return "missing"
        return f"{'complex' if np.iscomplexobj(found[name]) else 'real'} {found[name].shape}"

    for name in sorted(wanted.keys() | arrays.keys()):
        if kind(arrays, name) != kind(wanted, name):
            raise ValueError(
                f"{source} holds another model: {name} is {kind(arrays, name)} there, and "
                f"{kind(wanted, name)} here"
            )

    def fill(path: KeyPath, leaf: PyTree) -> PyTree:
        if not eqx.is_array_like(leaf):
            return leaf
        array = arrays[_name(path)]
        if _is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
        if isinstance(leaf, jax.Array):
            return jnp.asarray(array)
        return array if eqx.is_array(leaf) else array.item()

    return jax.tree.map_with_path(fill, like)
