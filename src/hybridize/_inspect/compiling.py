"""`hz.compile_options`: switching passes off, and writing out the graph after each."""

from __future__ import annotations

import dataclasses
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridize._compiler.options import Options
from hybridize._files import FileError, PathLike
from hybridize._inspect.dot import to_dot
from hybridize._inspect.stages import Stage
from hybridize._inspect.text import kernel_lines
from hybridize._ir import format_graph
from hybridize._printable import printable
from hybridize._runtime.executable import Executable
from hybridize._runtime.watching import Run, Watcher, recompiled


class compile_options(Watcher):
    """Change how all graphs are compiled, within a `with` block or from `start()` on.

    `disable` names passes to leave out. With `dump`, each graph that runs gets a folder of its own
    there, which holds it as text and DOT after every pass that changed it.
    """

    def __init__(self, *, disable: Iterable[str] | str = (), dump: PathLike | None = None) -> None:
        names = disable.replace(",", " ").split() if isinstance(disable, str) else disable
        self._disabled = Options(disabled=frozenset(names)).disabled
        self._folder = None if dump is None else Path(dump).absolute()
        self._dumped: weakref.WeakSet[Executable] = weakref.WeakSet()

    def _adjusted(self, options: Options) -> Options:
        return dataclasses.replace(options, disabled=options.disabled | self._disabled)

    @contextmanager
    def _around_graph(self, run: Run) -> Iterator[None]:
        if self._folder is not None and run.executable not in self._dumped:
            there = recompiled(run.executable, device=run.executable.location(run.arrays).device)
            stage = Stage(there, there.channels_last_inputs(run.arrays), {})
            write_passes(stage, self._folder)
            self._dumped.add(run.executable)
        yield


def write_passes(stage: Stage, parent: Path) -> Path:
    """Write a stage's graphs into a new folder within `parent`, and return that folder."""
    steps = [
        (name, format_graph(graph).split("\n"), stage.draw(graph)) for name, graph in stage.steps
    ]
    steps.append(("fuse", list(kernel_lines(stage.kernels)), stage.draw_kernels()))
    try:
        folder = _new_folder(parent)
        for position, (name, lines, boxes) in enumerate(steps):
            stem = folder / f"{position:02}_{name}"
            text = "".join(f"{printable(line)}\n" for line in lines)
            stem.with_suffix(".txt").write_text(text, encoding="utf-8")
            stem.with_suffix(".dot").write_text(to_dot("", {name: boxes}), encoding="utf-8")
    except OSError as error:
        raise FileError(f"Cannot write the passes into {parent}: {error.strerror}.") from None
    return folder


def _new_folder(parent: Path) -> Path:
    os.makedirs(parent, exist_ok=True)
    serials = itertools.count(1)
    while True:
        folder = parent / f"graph{next(serials):03}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
