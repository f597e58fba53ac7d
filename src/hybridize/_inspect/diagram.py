"""Graphs and schedules as boxes and arrows, which DOT and the HTML page then draw."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hybridize._compiler.schedule import Kernel, Schedule, step_reads
from hybridize._inspect.kernels import BOOKKEEPING, KernelReport, region_name
from hybridize._inspect.wording import user_name
from hybridize._ir import Block, Graph, Node, Source, Value
from hybridize._ir.printer import Printer

_DEEPEST_MODULE = 12


@dataclass(frozen=True)
class Frame:
    """A module, or a branch or loop, that holds boxes."""

    name: str
    # None for a module. A region's serial number tells it from its neighbours.
    region: int | None = None


@dataclass(eq=False)
class Box:
    """An input, an output, one user-level operation, or one kernel."""

    kind: str
    label: str
    frames: tuple[Frame, ...] = ()
    sources: list[Source] = field(default_factory=list)
    # The ops of the intermediate representation that carry it out.
    primitives: list[str] = field(default_factory=list)
    type: str = ""
    kernel: KernelReport | None = None
    after: dict[Box, None] = field(default_factory=dict)


def _module_parts(module: str) -> list[str]:
    """A module's path. Files that name layers `stage1_conv0` have no other sign of nesting."""
    parts = re.split("[./]" if re.search("[./]", module) else "(?<=[0-9])_", module)
    return [part for part in parts if part][:_DEEPEST_MODULE]


def _within(frames: tuple[Frame, ...], module: str) -> tuple[Frame, ...]:
    """The frames around a region, then those of the module that are not among them yet."""
    outer, parts = [frame.name for frame in frames if frame.region is None], _module_parts(module)
    shared = 0
    while shared < min(len(outer), len(parts)) and outer[shared] == parts[shared]:
        shared += 1
    return (*frames, *map(Frame, parts[shared:]))


class _Drawing:
    def __init__(self, graph: Graph, inputs: Sequence[int], printer: Printer) -> None:
        self.printer, self.regions = printer, 0
        self.boxes: dict[Box, None] = {}
        self.origins: dict[Value, dict[Box, None]] = {}
        for position in inputs:
            value = graph.parameters[position]
            self.add(Box("input", value.name or "input"), (), [value])

    def behind(self, values: Iterable[Value]) -> dict[Box, None]:
        return {box: None for value in values for box in self.origins.get(value, ())}

    def add(self, box: Box, reads: Iterable[Value], results: Sequence[Value]) -> None:
        """Put a box last, or move it there."""
        self.boxes.pop(box, None)
        self.boxes[box] = None
        box.after.update(self.behind(reads))
        if results:
            box.type = self.printer.attribute(results[0].type)
        self.origins.update({value: {box: None} for value in results})

    def pass_through(self, node: Node) -> None:
        self.origins.update(dict.fromkeys(node.results, self.behind(node.operands)))

    def control(self, node: Node, frames: tuple[Frame, ...]) -> None:
        frames = _within(frames, node.source.module)
        head = Box("control", node.op.name, frames, [node.source], [node.op.name])
        self.add(head, node.operands, ())
        for position, region in enumerate(node.regions):
            self.regions += 1
            self.origins.update({value: {head: None} for value in region.parameters})
            self.block(region, (*frames, Frame(region_name(node, position), self.regions)))
        for offset, result in enumerate(node.results, -len(node.results)):
            behind = self.behind(region.results[offset] for region in node.regions)
            self.origins[result] = behind | ({head: None} if len(node.regions) > 1 else {})

    def block(self, block: Block, frames: tuple[Frame, ...]) -> None:
        boxes: dict[Source, Box] = {}
        for node in block.nodes:
            source = node.source
            if node.regions:
                self.control(node, frames)
            elif not isinstance(node.op, BOOKKEEPING):
                if source not in boxes:
                    name, inner = user_name(source.operation), _within(frames, source.module)
                    boxes[source] = Box("operation", name, inner, [source])
                boxes[source].primitives.append(node.op.name)
                self.add(boxes[source], node.operands, node.results)

    def finish(self, graph: Graph) -> list[Box]:
        self.block(graph, ())
        output = Box("output", "output" if len(graph.results) == 1 else "outputs")
        self.add(output, graph.results, graph.results[:1])
        order = {box: position for position, box in enumerate(self.boxes)}
        for box in self.boxes:  # work on weights may come before the operation that it belongs to
            box.after = {other: None for other in box.after if order[other] < order[box]}
        return list(self.boxes)


class _KernelDrawing(_Drawing):
    schedule: Schedule
    reports: dict[Kernel, KernelReport]

    def block(self, block: Block, frames: tuple[Frame, ...]) -> None:
        for step in self.schedule.steps[block]:
            if isinstance(step, Kernel):
                report, inner = self.reports[step], _within(frames, self.reports[step].module)
                primitives = [node.op.name for node in step.nodes]
                sources = [operation._source for operation in report.operations]
                box = Box("kernel", " + ".join(report.ops), inner, sources, primitives)
                box.kernel = report
                self.add(box, step_reads(step), step.outputs)
            elif step.regions:
                self.control(step, frames)
            elif step.op.runs_on_host:
                name, inner = user_name(step.source.operation), _within(frames, step.source.module)
                box = Box("python", name, inner, [step.source], [step.op.name])
                self.add(box, step.operands, step.results)
            else:
                self.pass_through(step)


def draw_graph(graph: Graph, inputs: Sequence[int], printer: Printer) -> list[Box]:
    """One box for each operation, in execution order. Of the parameters only `inputs` are drawn."""
    return _Drawing(graph, inputs, printer).finish(graph)


def draw_kernels(
    schedule: Schedule, reports: Sequence[KernelReport], inputs: Sequence[int], printer: Printer
) -> list[Box]:
    drawing = _KernelDrawing(schedule.graph, inputs, printer)
    drawing.schedule, drawing.reports = schedule, {report._kernel: report for report in reports}
    return drawing.finish(schedule.graph)
