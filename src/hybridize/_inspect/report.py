"""What `hz.explain` returns."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridize._compiler.rewriting import Declined
from hybridize._errors import ArgumentError, Location
from hybridize._files import PathLike
from hybridize._inspect import dot, page, text
from hybridize._inspect.compiling import write_passes
from hybridize._inspect.diagram import Box
from hybridize._inspect.kernels import BOOKKEEPING, KernelReport, count_fusions, location_text
from hybridize._inspect.saving import save_by_suffix
from hybridize._inspect.stages import Stage
from hybridize._inspect.subjects import Subject
from hybridize._inspect.wording import describe, user_name
from hybridize._ir import Graph, Source, sizes
from hybridize._printable import printable

if TYPE_CHECKING:
    from hybridize._inspect.profiling import Profile


@dataclass(frozen=True)
class DeclinedFusion:
    """A fusion that was not made. `location` is the line of what stood in its way."""

    fusion: str
    operation: str
    reason: str
    module: str
    location: Location | None
    _sources: tuple[Source, ...] = field(repr=False)

    def __str__(self) -> str:
        return printable(f"{self.fusion}, for {self.operation}: {self.reason}")

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("fusion", "operation", "reason", "module")}
        return plain | {"location": location_text(self.location)}


def _declined(record: Declined) -> DeclinedFusion:
    fusion = " ".join(map(user_name, record.fusion.split(" ")))
    source = record.source
    sources = (source, record.other) if record.other else (source,)
    return DeclinedFusion(
        fusion, describe(source), record.reason, source.module, record.location, sources
    )


def _count_operations(graph: Graph) -> int:
    return len({node.source for node in graph.walk() if not isinstance(node.op, BOOKKEEPING)})


class Report:
    """What one call runs: its kernels, the fusions that were declined, and what it assumes.

    `backward_kernels` run if `backward()` is later called on the result, and `weight_kernels` run
    only when the weights have changed. Set `profile` to colour the pictures by measured time.
    """

    def __init__(self, name: str, subject: Subject, call: Stage, backward: Stage | None) -> None:
        self.name, self._call, self._backward = name, call, backward
        self._captured = subject.runner.graph
        self.kernels: list[KernelReport] = call.kernels
        self.backward_kernels: list[KernelReport] = backward.kernels if backward else []
        self.weight_kernels: list[KernelReport] = call.weight_kernels
        records = [*call.plan.declined, *(backward.plan.declined if backward else ())]
        self.declined: list[DeclinedFusion] = [_declined(record) for record in records]
        self.specialized: list[str] = list(subject.specialized)
        self.guards: list[str] = list(subject.guards)
        self.python_calls: list[str] = subject.python_calls
        self.operations: int = _count_operations(self._captured)
        self.parameters: int = subject.parameter_count
        arguments = self._captured.parameters[: -len(subject.outside) or None]
        self.inputs: list[str] = [
            f"{value.name or 'input'}: {call.printer.attribute(value.type)}"
            for value in arguments
            if value.name or len(arguments) == 1
        ]
        self.sizes: dict[str, Any] = {call.printer.symbol(s): n for s, n in call.known.items()}
        self.target: str = call.plan.target
        self.profile: Profile | None = None

    @property
    def fusions(self) -> dict[tuple[str, ...], int]:
        """How many kernels carry out each run of two or more operations, most frequent first."""
        return count_fusions(self.kernels)

    @property
    def flops(self) -> int | None:
        """For the example's sizes, with each kernel counted once. None if a size is unknown."""
        counts = [kernel.flops for kernel in self.kernels if kernel.flops is not None]
        return sum(counts) if len(counts) == len(self.kernels) else None

    @property
    def scratch_bytes(self) -> int | None:
        """The memory for intermediate values. A size that depends on the data counts as 1."""
        dims = [dim for value in self._captured.parameters for dim in value.shape]
        if not set(sizes.symbols_in(dims)) <= set(self._call.known):
            return None
        return self._call.plan.main.scratch_bytes(self._call.known)

    def summary(self) -> str:
        """The part of the text that fits a screen."""
        return text.summary(self)

    def __str__(self) -> str:
        return text.whole(self)

    def __repr__(self) -> str:
        return self.summary()

    def to_dict(self) -> dict[str, Any]:
        plain = (
            *("name", "target", "inputs", "sizes", "operations", "parameters", "flops"),
            *("scratch_bytes", "specialized", "guards", "python_calls"),
        )
        lists = ("kernels", "backward_kernels", "weight_kernels", "declined")
        return (
            {name: getattr(self, name) for name in plain}
            | {"fusions": [{"ops": ops, "count": n} for ops, n in self.fusions.items()]}
            | {name: [item.to_dict() for item in getattr(self, name)] for name in lists}
        )

    def save(self, path: Any) -> None:
        """Write the report as `.txt`, `.json`, `.dot`, `.svg` or `.html`."""
        writers = {
            ".txt": lambda: f"{self}\n",
            ".json": lambda: json.dumps(self.to_dict(), indent=1) + "\n",
            ".dot": self._dot,
            ".svg": lambda: dot.to_svg(self._dot()),
            ".html": lambda: page.to_html(self),
        }
        save_by_suffix(path, writers)

    def save_passes(self, folder: PathLike) -> Path:
        """Write the graph as text and DOT after each pass that changed it. Returns where."""
        return write_passes(self._call, Path(folder))

    def _repr_html_(self) -> str:
        return page.framed(page.to_html(self))

    def _dot(self) -> str:
        seconds = self._seconds()
        slowest = max(seconds.values(), default=0) or 1
        heat = {kernel: time / slowest for kernel, time in seconds.items()}
        after = {f"After: {name}": boxes for name, boxes in self._plans().items()}
        panels = {"Before: operations": self._call.draw(self._captured)} | after
        return dot.to_dot(f"{self.name}: {text.headline(self)}", panels, heat)

    def _steps(self) -> dict[str, list[Box]]:
        graphs = dict(self._call.steps) | {"captured": self._captured}
        return {name: self._call.draw(graph) for name, graph in graphs.items()}

    def _plans(self) -> dict[str, list[Box]]:
        backward = {"backward kernels": self._backward.draw_kernels()} if self._backward else {}
        return {"kernels": self._call.draw_kernels()} | backward

    def _seconds(self) -> dict[KernelReport, float]:
        """Each kernel's time in one call. The profile may be of another capture."""
        if self.profile is None:
            return {}
        found = self.profile._seconds_of(self.kernels)
        if not found and self.kernels:
            raise ArgumentError(
                "The report's profile is of other kernels. "
                "Profile the same model, with the same inputs and in the same mode."
            )
        return found | self.profile._seconds_of(self.backward_kernels)
