"""Linking units into a shared library for Linux.

It is linked against empty stand-ins for the C library. So it names those libraries but no version of
any symbol, runs on old systems, and needs no system root to be built for another CPU.
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
from pathlib import Path

from hybridize._cpu.codegen import units
from hybridize._errors import UnsupportedError

_SYSTEM_LIBRARIES = ("libc.so.6", "libm.so.6", "libpthread.so.0")


def _linker(triple: str) -> str:
    if "linux" not in triple:
        raise UnsupportedError(
            "Shared libraries can be built for Linux only. Export to ONNX instead."
        )
    architecture = triple.split("-")[0]
    names = [os.environ.get("LD", ""), f"{architecture}-linux-gnu-ld", "ld.lld"]
    for name in names + ["ld"] * (architecture == platform.machine()):
        if found := name and shutil.which(name):
            return found
    raise UnsupportedError(
        f"Building a library needs a linker for {architecture}, and none is on the PATH. "
        f"Install lld, or binutils for {architecture}, or name one in LD."
    )


def link(unit: units.Unit, name: str, folder: Path) -> Path:
    """A library in `folder` that exports the unit's functions and nothing else."""
    linker = _linker(unit.target.triple)

    def run(output: str, *arguments: str) -> None:
        command = [linker, "-shared", "-o", output, "-soname", output, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise UnsupportedError(f"The linker {linker} failed:\n{done.stderr}")

    objects = {f"{part.key}.o": part for part in unit.closure()}
    parts = {**objects, "empty.o": units.library_unit(unit.target, {})}
    files = units.object_files(parts.values())
    for file, part in parts.items():
        (folder / file).write_bytes(files[part.key])
    for library in _SYSTEM_LIBRARIES:
        run(library, "empty.o")
    (folder / "exports").write_text(f"{{ global: {'; '.join(unit.exports)}; local: *; }};")
    # The pool's threads outlive every model, so the code may never be unloaded.
    options = [
        "--version-script=exports",
        "--hash-style=both",
        "-z",
        "noexecstack",
        "-z",
        "nodelete",
    ]
    run(name, *options, *objects, "--no-as-needed", *_SYSTEM_LIBRARIES)
    return folder / name
