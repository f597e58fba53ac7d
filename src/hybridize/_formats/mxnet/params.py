"""`.params`: a list of arrays, then their names."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._formats.operators.storage import MAX_RANK, Cursor, files_beside
from hybridize._formats.operators.table import parsing
from hybridize._formats.untrusted_files import format_error, open_file
from hybridize._ops.op import Array

_FILE, _V1, _V2, _V3 = 0x112, 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_NAMES = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16"
DTYPES = dict(enumerate(_NAMES.split()))


def _read_array(file: Cursor) -> Array:
    version = file.integer("I")
    if version in (_V2, _V3) and file.integer("i") != 0:
        cause = "it holds a sparse array. Convert it with tostype('default') and save it again."
        raise format_error(file.path, cause)
    tagged = version in (_V1, _V2, _V3)
    rank = file.integer("i") if tagged else version
    if not 0 <= rank <= MAX_RANK:
        raise format_error(file.path, "an array in it is corrupt, or is of a newer version.")
    if rank == 0 and version != _V3:
        return np.zeros(0, np.float32)
    shape = [file.integer("q" if tagged else "I") for _ in range(rank)]
    file.take(8)  # the device that it was on
    code = file.integer("i")
    if code not in DTYPES:
        raise format_error(file.path, f"an array in it has the unknown dtype {code}.")
    return file.array(DTYPES[code], shape)


def read_stored(path: Any) -> dict[str, Array]:
    """The arrays under their names as stored, `arg:` and `aux:` included."""
    with open_file(path) as stream, parsing(path, "an MXNet .params file"):
        file = Cursor(stream, path)
        if file.integer("Q") != _FILE:
            raise format_error(path, "it is not an MXNet .params file.")
        file.take(8)
        arrays = [_read_array(file) for _ in range(file.integer("Q"))]
        names = [str(file.take(file.integer("Q")), "utf-8") for _ in range(file.integer("Q"))]
    if file.remaining or (names and not len(set(names)) == len(names) == len(arrays)):
        raise format_error(path, "it is corrupt: its names do not match its arrays.")
    return dict(zip(names or map(str, range(len(arrays))), arrays, strict=True))


def bare(name: str) -> str:
    return name[4:] if name.startswith(("arg:", "aux:")) else name


def read_params(path: Any) -> dict[str, Array]:
    """The arrays by name. Those of an unnamed list are called "0", "1" and so on."""
    return {bare(name): array for name, array in read_stored(path).items()}


def find_params(symbol: Path) -> Path | None:
    """The weights of `NAME-symbol.json`: `NAME-EPOCH.params`, or the folder's only ones."""
    prefix = re.sub(r"[-_.]?symbol$", "", symbol.stem, flags=re.IGNORECASE)
    every = files_beside(symbol, ".params")
    found = [
        p for p in every if re.fullmatch(re.escape(prefix) + r"(-\d+)?", p.stem, re.IGNORECASE)
    ]
    others = [p for p in files_beside(symbol, ".json") if p.stem.lower().endswith("symbol")]
    found = found or (every if len(others) <= 1 else [])
    if len(found) > 1:
        names = ", ".join(p.name for p in found)
        cause = f"several weight files lie beside it ({names}). Choose an epoch with params=."
        raise format_error(symbol, cause)
    return found[0] if found else None
