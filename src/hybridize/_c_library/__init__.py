"""A model as a shared library, a C header and a file of weights."""

from __future__ import annotations

import tempfile
from pathlib import Path

from hybridize._c_library import header, interface, linking
from hybridize._c_library.layout import Library
from hybridize._cpu.target import host_target, named_target
from hybridize._files import atomic_write
from hybridize._formats.model import Model


def build_library(model: Model, folder: Path, name: str, cpu: str | None = None) -> list[Path]:
    """Write `libNAME.so`, `NAME.h` and `NAME.weights`. `cpu` defaults to this machine's."""
    name = header.identifier(name)
    library = Library(model, name, named_target(cpu) if cpu else host_target())
    paths = [folder / f"lib{name}.so", folder / f"{name}.h", folder / f"{name}.weights"]
    with tempfile.TemporaryDirectory() as scratch:
        linked = linking.link(interface.interface_unit(library), paths[0].name, Path(scratch))
        contents = [
            [linked.read_bytes()],
            [header.header_text(library).encode()],
            library.weights.pieces(),
        ]
    folder.mkdir(parents=True, exist_ok=True)
    for path, pieces in zip(paths, contents, strict=True):
        with atomic_write(path) as draft, draft.open("wb") as file:
            file.writelines(pieces)
    return paths
