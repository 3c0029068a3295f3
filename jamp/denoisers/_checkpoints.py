"""The tensors of a published checkpoint, from a file or the Hugging Face hub.

PyTorch's files hold a pickle. It is read here as data, and nothing that it names is imported.
"""

import contextlib
import io
import os
import pickletools
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

_STORAGES = {"torch FloatStorage": "<f4", "torch HalfStorage": "<f2", "torch DoubleStorage": "<f8"}
_STORAGES |= {"torch LongStorage": "<i8"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_PLAIN = ("BININT", "LONG", "BINFLOAT", "BINUNICODE", "SHORT_BIN", "BINSTRING", "GLOBAL")


class _Tensor(NamedTuple):
    storage: tuple[str, ...]  # "storage", its type, its key, and more that is not read
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _call(name: str, arguments: tuple[Any, ...]) -> Any:
    if name == "collections OrderedDict":
        return dict(*arguments)
    if name == "torch._utils _rebuild_tensor_v2":
        return _Tensor(*arguments[:4])
    if name == "torch._utils _rebuild_parameter":
        return arguments[0]
    raise ValueError(f"it holds an object of {name}; save the model's state_dict() instead")


def _parse(file: BinaryIO) -> Any:
    """One pickle of numbers, strings, containers and tensors."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    for operation, argument, _ in pickletools.genops(file):
        match name := operation.name:
            case "PROTO" | "STOP" | "BINPERSID":
                pass
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]  # type: ignore[index]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])  # type: ignore[index]
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(take(int(name[5:]) if name[5:] else None)))
            case "APPEND" | "APPENDS":
                items = take(1 if name == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = take(2 if name == "SETITEM" else None)
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "REDUCE":
                stack.append(_call(*take(2)))
            case "BUILD":  # a state_dict's notes on its modules
                take(1)
            case _ if name in _CONSTANTS or name.startswith(_PLAIN):
                stack.append(_CONSTANTS.get(name, argument))
            case _:
                raise ValueError(f"it holds more than tensors ({name}); save a state_dict()")
    return stack[-1]


def _read_torch(content: bytes) -> dict[str, np.ndarray]:
    file = io.BytesIO(content)
    stored: Callable[[str], bytes]
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(file)
        folder = archive.namelist()[0].split("/")[0]
        state = _parse(io.BytesIO(archive.read(f"{folder}/data.pkl")))

        def stored(key: str) -> bytes:
            return archive.read(f"{folder}/data/{key}")
    else:  # the older layout: three headers, the state, the order of the storages, and then those
        *_, state, keys = (_parse(file) for _ in range(5))
        types = {v.storage[2]: np.dtype(_STORAGES[v.storage[1]]) for v in state.values()}
        sizes = ((key, int.from_bytes(file.read(8), "little")) for key in keys)
        stored = {key: file.read(size * types[key].itemsize) for key, size in sizes}.__getitem__

    def array(tensor: _Tensor) -> np.ndarray:
        dtype = np.dtype(_STORAGES[tensor.storage[1]])
        offset, *strides = (dtype.itemsize * v for v in (tensor.offset, *tensor.strides))
        return np.ndarray(tensor.shape, dtype, stored(tensor.storage[2]), offset, strides)

    return {name: array(tensor) for name, tensor in state.items()}


def located(source: str | os.PathLike[str], *filenames: str) -> Path:
    """The first of these files in a folder or a repository of the hub."""
    if Path(source).is_dir():
        found = (Path(source, name) for name in filenames if Path(source, name).is_file())
        if path := next(found, None):
            return path
        raise FileNotFoundError(f"the folder {source} holds no {' or '.join(filenames)}")
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise FileNotFoundError(f"{source} is no folder, and no repository such as owner/model")
    from huggingface_hub import errors, hf_hub_download

    for name in filenames[:-1]:
        with contextlib.suppress(errors.EntryNotFoundError):
            return Path(hf_hub_download(source, name))
    return Path(hf_hub_download(source, filenames[-1]))


def read_checkpoint(source: str | os.PathLike[str], filename: str | None) -> dict[str, np.ndarray]:
    """From a path; or with `filename`, from that file in a folder or a repository of the hub."""
    path = Path(source) if filename is None else located(source, filename)
    content = path.read_bytes()
    try:
        return safetensors.numpy.load(content) if content[8:9] == b"{" else _read_torch(content)
    except (
        safetensors.SafetensorError,
        zipfile.BadZipFile,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} is damaged, or is not a file of weights: {error}") from error
