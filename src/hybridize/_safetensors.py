"""Reading safetensors files, including the dtypes that NumPy lacks, and writing them in pieces.

The library copies every tensor out of the bytes that it is given, and twice into those that it
makes. Here the arrays are views of one buffer, so a weight is read once and never moved.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybridize._errors import FormatError
from hybridize._files import FileError, MissingFileError

_DTYPES = {"BOOL": "u1", "F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}
_LONGEST_HEADER = 100_000_000  # the format's own limit
# What to look for in a folder, best first.
_CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index*.json",
    "*.safetensors",
)


def _as_array(name: str, entry: dict[str, Any], data: NDArray[Any], source: str) -> NDArray[Any]:
    kind, shape = entry["dtype"], entry["shape"]
    if kind not in _DTYPES:
        raise FormatError(f"{name} in {source} has the dtype {kind}. Convert it to float32.")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{name} has a size that is not a count")
    array = np.require(data.view(_DTYPES[kind]).reshape(shape), requirements="A")
    if kind == "BOOL":  # native code takes a boolean's byte to be 0 or 1
        return np.asarray(array != 0)
    if kind == "BF16":  # the upper half of a float32
        return np.asarray(np.left_shift(array, 16, dtype=np.uint32)).view(np.float32)
    return array.astype(np.float32) if kind == "F16" else array


def _parse(data: NDArray[Any], source: str) -> dict[str, NDArray[Any]]:
    length = int.from_bytes(data[:8].tobytes(), "little")
    if length > min(len(data) - 8, _LONGEST_HEADER):
        raise ValueError("its header is cut short, or too long")
    entries, body = json.loads(data[8 : 8 + length].tobytes()), data[8 + length :]
    entries.pop("__metadata__", None)
    arrays, position = {}, 0
    for name in sorted(entries, key=lambda name: entries[name]["data_offsets"]):
        start, end = entries[name]["data_offsets"]
        if not position == start <= end <= len(body):
            raise ValueError(f"the bytes of {name} are missing, or out of place")
        arrays[name], position = _as_array(name, entries[name], body[start:end], source), end
    if position != len(body):
        raise ValueError("it has bytes after its last tensor")
    return dict(sorted(arrays.items()))


def parse_safetensors(data: bytes | NDArray[Any], source: str) -> dict[str, NDArray[Any]]:
    """The arrays in a file's bytes, which they share, by sorted name. `source` is for errors."""
    try:
        return _parse(np.frombuffer(data, np.uint8), source)
    except FormatError:
        raise
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(
            f"{source} is not a complete safetensors file ({error}). Download or save it again."
        ) from None


def _contents(path: Path) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            data = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
            return data[: file.readinto(data.data)]
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _shard_names(index: Path) -> dict[str, str]:
    """The file that holds each tensor."""
    try:
        shards = dict(json.loads(_contents(index).tobytes())["weight_map"])
    except (KeyError, RecursionError, TypeError, ValueError):
        raise FormatError(f"{index} is not JSON with a weight_map. Download it again.") from None
    for name in shards.values():
        if not (isinstance(name, str) and name.isprintable() and name == Path(name).name):
            raise FormatError(f"{index} names the shard {name!r}, which is not a file beside it.")
    return shards


def _read_shards(index: Path) -> dict[str, NDArray[Any]]:
    shards = _shard_names(index)
    paths = {name: index.parent / name for name in shards.values()}
    files = {name: parse_safetensors(_contents(path), str(path)) for name, path in paths.items()}
    for key, name in shards.items():
        if key not in files[name]:
            raise FormatError(
                f"{index} places {key} in {name}, which lacks it. Download both again."
            )
    return {key: files[shards[key]][key] for key in sorted(shards)}


def _checkpoint_in(folder: Path) -> Path:
    """The folder's one index or file. Among several, the one with Hugging Face's usual name."""
    for pattern in _CHECKPOINTS:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            listed = ", ".join(path.name for path in found)
            raise FormatError(f"{folder} holds {listed}. Name one, or add the index of the shards.")
        if found and re.search(r"-\d+-of-0*(?!1\.)[1-9]\d*\.", found[0].name):
            raise FormatError(f"{folder} holds only the shard {found[0].name}. Fetch the rest.")
        if found:
            return found[0]
    raise FormatError(f"{folder} holds no safetensors file. Name the file of weights.")


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays of a file, an index of shards or a folder. Half floats are widened to float32."""
    file = _checkpoint_in(Path(path)) if os.path.isdir(path) else Path(path)
    if file.suffix.lower() == ".json":
        return _read_shards(file)
    return parse_safetensors(_contents(file), str(file))


def safetensors_pieces(arrays: Mapping[str, NDArray[Any]]) -> tuple[int, Iterator[Any]]:
    """The length of a file of these arrays, and its bytes as buffers, most of them the arrays' own."""
    # The widest dtypes come first, so that every array is aligned.
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    entries, end = {}, 0
    for name in names:
        array = arrays[name]
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [end, end := end + array.nbytes]
        entries[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    body = (np.ravel(arrays[name]).view(np.uint8).data for name in names)
    return 8 + len(header) + end, itertools.chain([len(header).to_bytes(8, "little"), header], body)
