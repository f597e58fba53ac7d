"""Checkpoints: all that a training run needs to go on exactly, in one safetensors file.

Tensors are stored under their paths, such as "model.fc.weight". The rest is JSON in the metadata,
so loading runs no code.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from hybridize import random
from hybridize._errors import ArgumentError, DTypeError, FormatError
from hybridize._files import MissingFileError, PathLike, atomic_write
from hybridize._ops.creation import as_tensor
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor

FORMAT, VERSION = "hybridize-checkpoint", 1


def _encode(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """JSON for a value. Each JSON object is `{kind: content}`, never the user's own dict."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray) and value.dtype.kind in "biuf":
        while path in arrays:
            path += "_"
        # As the file will hold it, or the checksum would not match.
        arrays[path] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"tensor" if isinstance(value, Tensor) else "array": path}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{path}.{n}", arrays) for n, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        entries = [
            [_encode(key, path, arrays), _encode(item, f"{path}.{key}".lstrip("."), arrays)]
            for key, item in value.items()
        ]
        return {"dict": entries}
    raise DTypeError(
        f"A checkpoint cannot hold {path}, a {type(value).__name__}. "
        "Use tensors, numbers, strings, and lists, tuples and dicts of them."
    )


def _decode(data: Any, arrays: Mapping[str, Array]) -> Any:
    match data:
        case list():
            return [_decode(item, arrays) for item in data]
        case {"tensor": name}:
            return as_tensor(arrays[name])
        case {"array": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(_decode(item, arrays) for item in items)
        case {"dict": entries}:
            return {_decode(key, arrays): _decode(item, arrays) for key, item in entries}
    return data


def _checksum(text: str, arrays: Mapping[str, Array]) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, total)
    return f"{total:08x}"


def _parts(**parts: Any) -> dict[str, Any]:
    given = {name: part for name, part in parts.items() if part is not None}
    for name, part in given.items():
        if not hasattr(part, "load_state_dict"):
            raise DTypeError(f"{name} is a {type(part).__name__}. Pass the {name} itself.")
    return given


def _require_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"The checkpoint's path comes first, but got a {type(path).__name__}.")


def _kind(part: Any) -> str:
    return next(c.__name__ for c in type(part).__mro__ if not c.__name__.startswith("_"))


def save_checkpoint(
    path: PathLike,
    model: Any,
    optimizer: Any = None,
    scheduler: Any = None,
    *,
    loader: Any = None,
    **extra: Any,
) -> None:
    """Write these objects' state, the random state and any `extra` values, such as `epoch=3`.

    If writing fails or is interrupted, an earlier file at `path` stays whole.
    """
    _require_path(path)
    parts = _parts(model=model, optimizer=optimizer, scheduler=scheduler, loader=loader)
    content = {name: part.state_dict() for name, part in parts.items()}
    content |= {"random": random.get_state(), "extra": extra}
    content["kinds"] = {name: _kind(part) for name, part in parts.items()}
    arrays: dict[str, Array] = {}
    text = json.dumps(_encode(content, "", arrays))
    metadata = {"format": FORMAT, "version": str(VERSION), "content": text}
    metadata["crc32"] = _checksum(text, arrays)
    with atomic_write(path) as temporary:
        try:
            safetensors.numpy.save_file(arrays, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def _read(path: PathLike) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no checkpoint at {path}. Check the path.")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise FormatError(f"{path} is not a checkpoint. Read weights with hz.load_weights.")
            if int(metadata["version"]) > VERSION:
                raise FormatError(
                    f"{path} has checkpoint version {metadata['version']}, but this release reads "
                    f"up to {VERSION}. Upgrade hybridize."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(metadata["content"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        return dict(_decode(json.loads(metadata["content"]), arrays))
    except FormatError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise FormatError(f"{path} is damaged or is not a checkpoint: {error}.") from None


def load_checkpoint(
    path: PathLike, model: Any, optimizer: Any = None, scheduler: Any = None, *, loader: Any = None
) -> dict[str, Any]:
    """Restore these objects and the random state, and return the `extra` values that were saved.

    A checkpoint that does not fit changes nothing.
    """
    _require_path(path)
    parts = _parts(model=model, optimizer=optimizer, scheduler=scheduler, loader=loader)
    content = _read(path)
    for name in parts:
        if name not in content:
            raise ArgumentError(f"{path} holds no {name}. Load it without one.")
    if scheduler is not None and content["kinds"]["scheduler"] != _kind(scheduler):
        saved = content["kinds"]["scheduler"]
        raise ArgumentError(
            f"{path} holds a {saved}, not a {_kind(scheduler)}. Build the same one."
        )
    touched = []
    try:
        for name, part in parts.items():
            touched.append((part, part.state_dict()))
            part.load_state_dict(content[name])
        random.set_state(content["random"])
    except BaseException:
        for part, state in touched:
            part.load_state_dict(state)
        raise
    return dict(content["extra"])
