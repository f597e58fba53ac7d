"""Reading safetensors files, including the dtypes that NumPy lacks."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from hybridize._errors import FormatError
from hybridize._files import FileError, MissingFileError
from hybridize._ops.op import Array

_DTYPES = {"BOOL": "?", "F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


def _as_array(name: str, entry: dict[str, Any], source: str) -> Array:
    kind = entry["dtype"]
    if kind not in _DTYPES:
        raise FormatError(f"{name} in {source} has the dtype {kind}. Convert it to float32.")
    array = np.frombuffer(entry["data"], _DTYPES[kind]).reshape(entry["shape"])
    if kind == "BF16":  # the upper half of a float32
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if kind == "F16" else array


def parse_safetensors(data: bytes, source: str) -> dict[str, Array]:
    """The arrays in the bytes of a file, by sorted name. `source` names it in errors."""
    import safetensors

    try:
        entries = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        raise FormatError(
            f"{source} is not a complete safetensors file ({error}). Download or save it again."
        ) from None
    return {name: _as_array(name, entries[name], source) for name in sorted(entries)}


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in a file. float16 and bfloat16 are widened to float32."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return parse_safetensors(data, os.fspath(path))
