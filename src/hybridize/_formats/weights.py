"""`hz.load_weights`: arrays by name, from the files that other frameworks write."""

from __future__ import annotations

import io
import math
import tokenize
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._formats.hz.archive import read_archive
from hybridize._formats.untrusted_files import (
    as_path,
    format_error,
    open_file,
    read_head,
    reading_zip,
    valid_booleans,
)
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of
from hybridize._safetensors import read_safetensors

_MXNET_MAGIC = (0x112).to_bytes(8, "little")
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def load_weights(path: Any) -> dict[str, Array]:
    """The arrays in a `.safetensors`, `.npz`, `.params`, `.pdparams` or `.hz` file.

    A safetensors checkpoint may also be given as its folder, or as the index of its shards.
    """
    file = as_path(path)
    if file.is_dir() or file.match("*.safetensors.index*.json"):
        return read_safetensors(file)
    head, suffix = read_head(file), file.suffix.lower()
    if suffix not in _READERS:
        suffix = _suffix_by_content(head, suffix)
    if suffix not in _READERS:
        raise format_error(file, f"weights must be in one of {', '.join(_READERS)}.")
    return dict(_READERS[suffix](file))


def _suffix_by_content(head: bytes, suffix: str) -> str:
    if head.startswith(_MXNET_MAGIC):
        return ".params"
    return ".safetensors" if head[8:9] == b"{" else suffix


def read_npz(
    path: Path, choose: Callable[[Iterable[str]], Iterable[str]] = list
) -> dict[str, Array]:
    """The arrays whose names `choose` picks. The others need not be numbers."""
    with open_file(path) as file, reading_zip(file, path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        return {
            key: read_npy(archive.read(members[key]), members[key], path) for key in choose(members)
        }


def read_npy(data: bytes, name: str, path: Path) -> Array:
    """Unlike `np.load`, this believes a declared shape only if the bytes are there."""
    stream, subject = io.BytesIO(data), "it" if name == path.name else f"its member {name}"
    try:
        shape, fortran, dtype = _HEADER_READERS[np.lib.format.read_magic(stream)](stream)
    except (KeyError, SyntaxError, TypeError, ValueError, tokenize.TokenError):
        raise format_error(path, f"{subject} is not a NumPy array.") from None
    if dtype.kind not in "biuf":
        raise format_error(path, f"{subject} holds {dtype}, not numbers. Pickles are never loaded.")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise format_error(path, f"{subject} declares shape {shape}, which its bytes do not fill.")
    flat = valid_booleans(np.frombuffer(data, dtype, offset=stream.tell()))
    return flat.reshape(shape, order="F" if fortran else "C").astype(dtype.newbyteorder("="), "C")


def _read_hz(path: Path) -> dict[str, Array]:
    with open_file(path) as file:
        model = read_archive(file, path)
    return {key: array_of(model.tensors[name]) for key, name in model.keys.items()}


def _read_params(path: Path) -> dict[str, Array]:
    from hybridize._formats.mxnet import read_params

    return read_params(path)


def _read_pdparams(path: Path) -> dict[str, Array]:
    from hybridize._formats.paddle import read_pdparams

    return read_pdparams(path)


_READERS: dict[str, Callable[[Path], dict[str, Array]]] = {
    ".safetensors": read_safetensors,
    ".npz": read_npz,
    ".params": _read_params,
    ".pdparams": _read_pdparams,
    ".hz": _read_hz,
}
