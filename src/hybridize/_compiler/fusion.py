"""Fusion: a graph becomes, for each block, a list of kernels and of nodes that need none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from hybridize._compiler.placement import (
    POINTWISE,
    VIEWS,
    Placement,
    behind,
    grows_in_place,
    overwritten,
)
from hybridize._compiler.program import Access, Program, Resolver
from hybridize._compiler.rewriting import Declined
from hybridize._ir import Block, Dim, Graph, Node, Source, Value
from hybridize._ops.creation import Constant, Iota, SizeValue
from hybridize._ops.gathering import Take
from hybridize._ops.movement import Concat, Reshape, UpdateSlice
from hybridize._ops.reductions import Reduce
from hybridize._ops.scalar import AsSize

_LOOK_BACK = 12
_LARGEST_MERGE = 96
_MOST_STAGES = 10
# Shorter rows would leave lanes idle, and longer ones are better shared among threads.
_ROW_LENGTHS = range(8, 1 << 16)


@dataclass(eq=False)
class Kernel:
    """Nodes that run together, with nothing between them in memory.

    `kind` is `loop`, `reduce`, `rows` or `special`. A `rows` kernel takes a few rows at a time
    through all its programs, as softmax needs. A special kernel is written for its `anchor`'s op,
    and its program, if it has one, is the epilogue.
    """

    kind: str
    roots: list[Node]
    outputs: list[Value]
    anchor: Node | None = None
    programs: list[Program] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    reads: dict[Value, bool] = field(default_factory=dict)
    # For each strided operand of the anchor, the value in memory and how it is stepped through.
    views: dict[int, tuple[Value, Access]] = field(default_factory=dict)
    # The value whose memory the output starts from.
    base: Value | None = None

    @property
    def sources(self) -> list[Source]:
        """The user-level operations, in order. Views count only where there is nothing else."""
        working = [node for node in self.nodes if not isinstance(node.op, VIEWS)]
        return list(dict.fromkeys(node.source for node in working or self.nodes))


Step = Kernel | Node


def step_reads(step: Step) -> list[Value]:
    if isinstance(step, Node):
        return step.reads()
    return list(dict.fromkeys([*step.reads, *([step.base] if step.base else [])]))


@dataclass
class Schedule:
    graph: Graph
    steps: dict[Block, list[Step]]
    aliases: set[Node]

    def kernels(self, block: Block | None = None) -> Iterator[Kernel]:
        """All kernels in execution order."""
        for step in self.steps[block or self.graph]:
            if isinstance(step, Kernel):
                yield step
            else:
                for region in step.regions:
                    yield from self.kernels(region)


def _needs_no_kernel(node: Node) -> bool:
    if node.regions or node.op.has_effect or node.op.runs_on_host:
        return True
    is_scalar = isinstance(node.op, POINTWISE) and not node.result.shape
    return is_scalar or isinstance(node.op, Constant | SizeValue | AsSize)


class _Scheduler:
    def __init__(self, graph: Graph, declined: list[Declined], fuse: bool) -> None:
        self.placement = Placement(graph, declined, fuse)
        self.stored = self.placement.stored
        self.order = {node: position for position, node in enumerate(graph.walk())}
        self.steps: dict[Block, list[Step]] = {}
        self._schedule(graph)

    def _schedule(self, block: Block) -> None:
        epilogues = self.placement.epilogues
        ends = {(epilogues[node] or [node])[-1]: node for node in block.nodes if node in epilogues}
        steps: list[Step] = []
        # A reshape waits until it is read, or it would stand between kernels that could merge.
        waiting: dict[Value, Node] = {}
        for node in block.nodes:
            for region in node.regions:
                self._schedule(region)
            is_alias = node in self.placement.aliases
            if is_alias and isinstance(node.op, Reshape) and node.result.shape:
                waiting[node.result] = node
            elif node in ends:
                _append(steps, self._special(ends[node], node), waiting)
            elif is_alias or _needs_no_kernel(node):
                _append(steps, node, waiting)
            elif self.stored.intersection(node.results):
                _append(steps, self._kernel(node), waiting)
                while self.placement.fuse and _merge_last(steps, self._joined):
                    pass
        steps += waiting.values()
        self.steps[block] = steps
        self._drop_unread_stores(block)
        if self.placement.fuse:
            self.steps[block] = []
            for step in steps:
                self.steps[block].append(step)
                while _merge_last(self.steps[block], _joined_by_rows):
                    pass

    def _absorb(self, kernel: Kernel, resolver: Resolver) -> None:
        kernel.nodes = sorted(
            {*kernel.nodes, *kernel.roots, *resolver.nodes}, key=self.order.__getitem__
        )
        for value, here in resolver.reads.items():
            kernel.reads[value] = kernel.reads.get(value, True) and here

    def _kernel(self, node: Node) -> Kernel:
        if isinstance(node.op, Reduce):
            return self._reduction([node])
        if isinstance(node.op, Concat | UpdateSlice):
            return self._windows(node)
        if isinstance(node.op, (*POINTWISE, *VIEWS, Take, Iota)):
            return self._loop([node])
        return self._special(node, node)

    def _loop(self, roots: list[Node]) -> Kernel:
        outputs = [root.result for root in roots]
        resolver = Resolver(outputs[0].shape, self.stored, outputs)
        for output in outputs:
            resolver.store(resolver.value(output, resolver.point), output, resolver.point)
        kernel = Kernel("loop", roots, outputs, programs=[resolver.program])
        self._absorb(kernel, resolver)
        return kernel

    def _reduction(self, roots: list[Node]) -> Kernel:
        resolver = Resolver(roots[0].operands[0].shape, self.stored)
        for root in roots:
            kept = tuple(0 if a in root.op.axes else at for a, at in enumerate(resolver.point))
            element = resolver.value(root.operands[0], resolver.point)
            resolver.store(element, root.result, kept, root.op.kind)
        kernel = Kernel("reduce", roots, [r.result for r in roots], programs=[resolver.program])
        self._absorb(kernel, resolver)
        return kernel

    def _windows(self, node: Node) -> Kernel:
        """One loop for each operand that is written into a window of the result."""
        kernel, rank = Kernel("loop", [node], [node.result], anchor=node), node.result.type.rank
        kernel.base = next(iter(overwritten(node)), None)
        end: Dim = node.operands[0].shape[0] if grows_in_place(node) else 0
        for part in node.operands[1 if kernel.base else 0 :]:
            if isinstance(node.op, UpdateSlice):
                starts, steps = node.op.starts, node.op.steps
            else:
                starts, steps = [end if a == node.op.axis else 0 for a in range(rank)], (1,) * rank  # type: ignore[assignment]
                end = end + part.shape[node.op.axis]
            resolver = Resolver(part.shape, self.stored)
            place = zip(starts, steps, resolver.point, strict=True)
            index = tuple(start + step * at for start, step, at in place)
            resolver.store(resolver.value(part, resolver.point), node.result, index)
            kernel.programs.append(resolver.program)
            self._absorb(kernel, resolver)
        return kernel

    def _special(self, anchor: Node, last: Node) -> Kernel:
        kernel = Kernel("special", [anchor], list(last.results), anchor, nodes=[anchor])
        kernel.base = next(iter(overwritten(anchor)), None)
        for position, operand in enumerate(anchor.operands):
            if position in getattr(anchor.op, "strided_operands", ()):
                resolver = Resolver(operand.shape, self.stored)
                load = resolver.program.instructions[resolver.value(operand, resolver.point)]
                value = load.subject if load.kind == "load" else behind(operand, VIEWS)
                kernel.views[position] = (value, load.access or Access(0, (0,) * operand.type.rank))
                kernel.reads[value] = False
                self._absorb(kernel, resolver)
            elif position or kernel.base is None:
                kernel.reads[operand] = False
        if anchor in self.placement.epilogues:
            resolver = Resolver(last.result.shape, self.stored, [last.result])
            resolver.anchor = anchor.result
            resolver.store(resolver.value(last.result, resolver.point), last.result, resolver.point)
            kernel.programs.append(resolver.program)
            self._absorb(kernel, resolver)
        return kernel

    def _joined(self, first: Kernel, second: Kernel) -> Kernel | None:
        if not _can_merge(first, second):
            return None
        return (self._loop if first.kind == "loop" else self._reduction)(first.roots + second.roots)

    def _drop_unread_stores(self, block: Block) -> None:
        read = {value for step in self.steps[block] for value in step_reads(step)}
        read.update(block.results)
        for step in self.steps[block]:
            if isinstance(step, Kernel) and step.kind == "loop" and step.anchor is None:
                step.outputs = [value for value in step.outputs if value in read]
                program = step.programs[0]
                program.stores = [store for store in program.stores if store.target in read]


def _append(steps: list[Step], step: Step, waiting: dict[Value, Node]) -> None:
    for value in step_reads(step):
        if value in waiting:
            _append(steps, waiting.pop(value), waiting)
    steps.append(step)


def _can_merge(first: Kernel, second: Kernel) -> bool:
    if first.anchor or second.anchor or first.kind != second.kind:
        return False
    domain = first.programs[0].domain
    if domain != second.programs[0].domain or len(first.nodes + second.nodes) > _LARGEST_MERGE:
        return False
    passed = [value for value in first.outputs if value in second.reads]
    if first.kind == "reduce" and (passed or first.roots[0].op.axes != second.roots[0].op.axes):
        return False
    shared = any(value.shape == domain and value in second.reads for value in first.reads)
    return bool(passed or shared) and all(second.reads[value] for value in passed)


def _works_on_rows(kernel: Kernel) -> bool:
    if kernel.anchor is not None:
        return False
    *rows, length = kernel.programs[0].domain or (1,)
    if kernel.kind == "reduce" and kernel.roots[0].op.axes != (len(rows),):
        return False
    return bool(rows) and (not isinstance(length, int) or length == 1 or length in _ROW_LENGTHS)


def _joined_by_rows(first: Kernel, second: Kernel) -> Kernel | None:
    """One kernel, if each row of the second needs only the same row of the first."""
    if first.kind == second.kind == "loop" or not (
        _works_on_rows(first) and _works_on_rows(second)
    ):
        return None
    programs = first.programs + second.programs
    if len({program.domain[:-1] for program in programs}) > 1 or len(programs) > _MOST_STAGES:
        return None
    written = {s.target: s.access for program in first.programs for s in program.stores}
    loads = [i for p in second.programs for i in p.instructions if i.kind == "load"]
    loads = [load for load in loads if load.subject in written]
    for load in loads:
        row = written[load.subject].strides[:-1]
        if load.access not in (Access(0, (*row, 0)), Access(0, (*row, 1))):
            return None
        if load.access.strides[-1] == 1 and load.subject.shape[-1] == 1:
            return None
    if not loads:
        return None
    reads = dict.fromkeys((v for v in (*first.reads, *second.reads) if v not in written), False)
    nodes = list(dict.fromkeys(first.nodes + second.nodes))
    outputs = first.outputs + second.outputs
    return Kernel("rows", first.roots + second.roots, outputs, None, programs, nodes, reads)


def _merge_last(steps: list[Step], join: Callable[[Kernel, Kernel], Kernel | None]) -> bool:
    """Move an earlier kernel down into the newest one, if `join` can make one of them."""
    last = steps[-1]
    needed_between: set[Value] = set()
    if not isinstance(last, Kernel):
        return False
    for position in range(len(steps) - 2, max(len(steps) - 2 - _LOOK_BACK, -1), -1):
        other = steps[position]
        if other.base if isinstance(other, Kernel) else other.regions:
            break  # reading later than an update in place would force a copy
        is_free = isinstance(other, Kernel) and needed_between.isdisjoint(other.outputs)
        if isinstance(other, Kernel) and is_free and (joined := join(other, last)):
            steps[-1] = joined
            del steps[position]
            return True
        needed_between.update(step_reads(other))
    return False


def schedule(graph: Graph, declined: list[Declined], fuse: bool = True) -> Schedule:
    scheduler = _Scheduler(graph, declined, fuse)
    return Schedule(graph, scheduler.steps, scheduler.placement.aliases)
