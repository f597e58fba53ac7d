"""Kernels for the steps that a CPU's driver does itself: arithmetic on scalars, and `x[i]`.

The host computes what it can. But a scalar may be on the device, and to fetch it would mean to
wait. So such steps get a kernel too, which is launched only if an operand turns out to be there.
"""

from __future__ import annotations

from collections import Counter

from hybridize._compiler.placement import POINTWISE
from hybridize._compiler.program import Resolver
from hybridize._compiler.schedule import Kernel, Schedule, Step, step_reads
from hybridize._ir import Block, Node, Value
from hybridize._ops.control import While
from hybridize._ops.creation import Constant, SizeValue
from hybridize._ops.gathering import Take
from hybridize._ops.scalar import AsSize

SPARE = "spare"  # the kind of such a kernel
_LONGEST_RUN = 48


def _kernel(nodes: list[Node], outputs: list[Value]) -> Kernel:
    inner = [node.result for node in nodes]
    operands = {operand for node in nodes for operand in node.operands}
    resolver = Resolver(inner[0].shape, operands, inner)
    for output in outputs:
        resolver.store(resolver.value(output, resolver.point), output, resolver.point)
    reads = {x: False for node in nodes for x in node.operands if x not in inner}
    return Kernel(SPARE, nodes, outputs, None, [resolver.program], nodes, reads)


class _Rescheduler:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.on_host: set[Value] = set()  # whatever the graph's inputs are
        for node in schedule.graph.walk():
            if isinstance(node.op, While):
                self.on_host |= {node.regions[0].parameters[0], node.results[0]}
            elif isinstance(node.op, (*POINTWISE, Constant, SizeValue, AsSize)):
                is_known = isinstance(node.op, AsSize) or self.on_host.issuperset(node.operands)
                if is_known and not node.result.shape:
                    self.on_host.add(node.result)

    def steps(self, block: Block) -> list[Step]:
        """Arithmetic is put off until something needs it, so that one launch does much of it."""
        old = self.schedule.steps[block]
        readers = Counter([*(value for step in old for value in step_reads(step)), *block.results])
        steps: list[Step] = []
        run: list[Node] = []

        def finish_run() -> None:
            inside = Counter(value for node in run for value in node.reads())
            outputs = [node.result for node in run if readers[node.result] > inside[node.result]]
            steps.extend([_kernel(run.copy(), outputs)] if outputs else [])
            run.clear()

        for step in old:
            if len(run) == _LONGEST_RUN:
                finish_run()
            if isinstance(step, Node) and self._may_be_on_device(step, POINTWISE):
                run.append(step)
                continue
            if any(value.producer in run for value in step_reads(step)):
                finish_run()
            is_lookup = isinstance(step, Node) and self._may_be_on_device(step, (Take,), 1)
            steps.append(_kernel([step], [step.result]) if is_lookup else step)  # type: ignore[list-item, union-attr]
        finish_run()
        return steps

    def _may_be_on_device(self, node: Node, kinds: tuple[type, ...], first: int = 0) -> bool:
        return isinstance(node.op, kinds) and not self.on_host.issuperset(node.operands[first:])


def with_spare_kernels(schedule: Schedule) -> Schedule:
    rescheduler = _Rescheduler(schedule)
    steps = {block: rescheduler.steps(block) for block in schedule.steps}
    return Schedule(schedule.graph, steps, schedule.aliases)
