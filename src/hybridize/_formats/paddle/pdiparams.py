"""`.pdiparams`: tensors back to back, in the order of their names, which only the program has."""

from __future__ import annotations

from pathlib import Path

from hybridize._formats.operators.storage import Cursor, files_beside
from hybridize._formats.operators.table import parsing
from hybridize._formats.paddle.pdmodel import declaration
from hybridize._formats.paddle.protobuf import Message
from hybridize._formats.untrusted_files import format_error, open_file
from hybridize._ops.op import Array


def _require_version(file: Cursor) -> None:
    if file.integer("I") != 0:
        raise ValueError("a tensor is of an unknown version")


def read_pdiparams(path: Path) -> list[Array]:
    with open_file(path) as stream, parsing(path, "a .pdiparams file"):
        file = Cursor(stream, path)
        arrays = []
        while file.remaining:
            _require_version(file)
            for _ in range(file.integer("Q")):
                file.take(file.integer("Q"))  # offsets of sequences, which weights do not use
            _require_version(file)
            arrays.append(file.array(*declaration(Message(file.take(file.integer("i"))))))
    return arrays


def find_pdiparams(program: Path) -> Path:
    every = files_beside(program, ".pdiparams")
    found = [path for path in every if path.stem == program.stem]
    others = {p.stem for suffix in (".pdmodel", ".json") for p in files_beside(program, suffix)}
    found = found or [path for path in every if path.stem not in others]
    if len(found) != 1:
        listed = ", ".join(path.name for path in found)
        cause = f"several weight files ({listed})" if found else "no .pdiparams file"
        raise format_error(program, f"it has {cause} beside it. Name one with params=.")
    return found[0]
