"""Fusion: making the kernels of a graph, and putting them in order."""

from __future__ import annotations

import dataclasses
import functools

from hybridize._compiler import joining
from hybridize._compiler.backend import FusionLimits
from hybridize._compiler.placement import (
    POINTWISE,
    VIEWS,
    Placement,
    behind,
    grows_in_place,
    overwritten,
)
from hybridize._compiler.program import Access, Resolver
from hybridize._compiler.rewriting import Declined
from hybridize._compiler.schedule import Kernel, Schedule, Step, step_reads
from hybridize._ir import Block, Dim, Graph, Node, Value
from hybridize._ops.creation import Constant, Iota, SizeValue
from hybridize._ops.gathering import Take
from hybridize._ops.movement import Concat, Reshape, UpdateSlice
from hybridize._ops.reductions import Reduce
from hybridize._ops.scalar import AsSize


def _needs_no_kernel(node: Node) -> bool:
    if node.regions or node.op.has_effect or node.op.runs_on_host:
        return True
    is_scalar = isinstance(node.op, POINTWISE) and not node.result.shape
    return is_scalar or isinstance(node.op, Constant | SizeValue | AsSize)


class _Scheduler:
    def __init__(
        self, graph: Graph, limits: FusionLimits, declined: list[Declined], fuse: bool
    ) -> None:
        self.limits = limits
        self.placement = Placement(graph, limits, declined, fuse)
        self.stored = self.placement.stored
        self.order = {node: position for position, node in enumerate(graph.walk())}
        self.steps: dict[Block, list[Step]] = {}
        self._schedule(graph)
        if fuse:
            self.steps[graph] = joining.with_updates_last(graph, self.steps[graph], limits)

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
                while self.placement.fuse and joining.merge_last(steps, self._joined):
                    pass
        steps += waiting.values()
        self.steps[block] = steps
        self._drop_unread_stores(block)
        if self.placement.fuse:
            by_rows = functools.partial(joining.joined_by_rows, limits=self.limits)
            self.steps[block] = []
            for step in steps:
                self.steps[block].append(step)
                while joining.merge_last(self.steps[block], by_rows):
                    pass
            self._hide_private_values(block)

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
            op = root.op_as(Reduce)
            kept = tuple(0 if a in op.axes else at for a, at in enumerate(resolver.point))
            element = resolver.value(root.operands[0], resolver.point)
            resolver.store(element, root.result, kept, op.kind)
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
                axis = node.op_as(Concat).axis
                starts = tuple(end if a == axis else 0 for a in range(rank))
                steps = (1,) * rank
                end = end + part.shape[axis]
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
            if position in anchor.op.strided_operands:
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
        if joining.can_summarize(first, second, self.limits):
            return self._with_summary(first, self._reduction(first.roots[1:] + second.roots))
        if not joining.can_merge(first, second, self.limits):
            return None
        return (self._loop if first.kind == "loop" else self._reduction)(first.roots + second.roots)

    def _with_summary(self, kernel: Kernel, summary: Kernel) -> Kernel:
        result = kernel.outputs[0]
        reads = dict.fromkeys(
            (v for v in (*kernel.reads, *summary.reads) if v is not result), False
        )
        return dataclasses.replace(
            kernel,
            roots=[kernel.roots[0], *summary.roots],
            outputs=[result, *summary.outputs],
            programs=[kernel.programs[0], *summary.programs],
            nodes=sorted({*kernel.nodes, *summary.nodes}, key=self.order.__getitem__),
            reads=reads,
        )

    def _read_in(self, block: Block) -> set[Value]:
        return {v for step in self.steps[block] for v in step_reads(step)}.union(block.results)

    def _hide_private_values(self, block: Block) -> None:
        read = self._read_in(block)
        for step in self.steps[block]:
            if isinstance(step, Kernel) and step.kind == "rows":
                step.private = [value for value in step.outputs if value not in read]
                step.outputs = [value for value in step.outputs if value in read]

    def _drop_unread_stores(self, block: Block) -> None:
        read = self._read_in(block)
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


def schedule(
    graph: Graph, limits: FusionLimits, declined: list[Declined], fuse: bool = True
) -> Schedule:
    scheduler = _Scheduler(graph, limits, declined, fuse)
    return Schedule(graph, scheduler.steps, scheduler.placement.aliases)
