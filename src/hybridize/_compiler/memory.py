"""The memory plan.

A value that lives and dies within its block gets a slot, which later values reuse. A slot is grown
to the largest size asked of it and kept between calls, so a warm call allocates nothing for it.
Values that leave their block or are updated in place are reference-counted instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hybridize._compiler.placement import overwritten
from hybridize._compiler.schedule import Kernel, Schedule, Step, step_reads
from hybridize._ir import Block, Dim, Node, Symbol, Value, sizes
from hybridize._ops.gathering import Scatter, Take

_TYPICAL_SIZE = 64  # stands for every free size when slots are compared
_WORST_FIT = 16
_LONG_LIFE = 24


def escaping_values(schedule: Schedule) -> set[Value]:
    """The values that must be reference-counted."""
    found = {value for block in schedule.steps for value in block.results}
    for node in reversed(list(schedule.graph.walk())):
        taken = overwritten(node)
        found.update(taken, node.results if taken else ())
        if node in schedule.aliases and node.result in found and node.result.shape:
            found.add(node.operands[0])
    return found


def reusable_inputs(schedule: Schedule, inputs: Sequence[Value]) -> dict[Value, Value]:
    """For results, the inputs that they may be written over if the caller gives those up.

    That is so once nothing reads the input again, no check can still fail, and no product or window is
    still to come: other Python threads wait from the first such write until the call ends.
    """
    graph, steps = schedule.graph, schedule.steps[schedule.graph]
    origin = {value: value for value in inputs if value.shape and not sizes.symbols_in(value.shape)}
    last: dict[Value, Step | None] = {}
    safe_from = 0
    for position, step in enumerate(steps):
        read = [origin[value] for value in step_reads(step) if value in origin]
        last.update({value: step for value in read if last.get(value, step) is not None})
        if isinstance(step, Kernel):
            if step.anchor is not None and not _is_scatter(step):
                safe_from = position + 1
            continue
        if step.regions:
            last.update(dict.fromkeys(read))  # its results may still point into them
        elif step in schedule.aliases and step.operands[0] in origin and step.result.shape:
            origin[step.result] = origin[step.operands[0]]
        if step.has_effect or step.regions or step.op.runs_on_host or isinstance(step.op, Take):
            safe_from = position + 1
    last.update({origin[value]: None for value in graph.results if value in origin})
    found: dict[Value, Value] = {}
    for step in steps[safe_from:]:
        if isinstance(step, Kernel) and step.kind in ("loop", "group") and step.anchor is None:
            loops = step.members or [step]
            readers = Counter(origin.get(value) for loop in loops for value in loop.reads)
            for loop in loops:
                free = [v for v, here in loop.reads.items() if here and readers[v] == 1]
                found |= _paired(loop.outputs, graph.results, [v for v in free if last[v] is step])
        elif isinstance(step, Kernel) and _is_scatter(step):
            base, others = step.base, {origin.get(value) for value in step.reads}
            if base is not None and last.get(base) is step and base not in others:
                found |= _paired(step.outputs, graph.results, [base])
    return found


def _is_scatter(kernel: Kernel) -> bool:
    return kernel.anchor is not None and isinstance(kernel.anchor.op, Scatter)


def _paired(outputs: list[Value], results: list[Value], free: list[Value]) -> dict[Value, Value]:
    found = {}
    for output in filter(results.__contains__, outputs):
        if (old := next((v for v in free if v.type == output.type), None)) is not None:
            found[output] = old
            free.remove(old)
    return found


def last_uses(
    block: Block, steps: list[Step], owned: list[Value]
) -> dict[Step | None, list[Value]]:
    """The block's own values, and those it `owned` on entry, by the step after which they are dead.

    Those that nothing reads at all on entry are under None.
    """
    last: dict[Value, Step | None] = dict.fromkeys(owned)
    for step in steps:
        last.update({value: step for value in step_reads(step) if value in last})
        last.update(dict.fromkeys(step.outputs if isinstance(step, Kernel) else step.results, step))
    dying: dict[Node | Kernel | None, list[Value]] = {None: []} | {step: [] for step in steps}
    returned = set(block.results)
    for value, user in last.items():
        if value not in returned:
            dying[user].append(value)
    return dying


def evaluated(size: Dim, known: Mapping[Symbol, Dim], default: int) -> int:
    values = {symbol: known.get(symbol, default) for symbol in sizes.symbols_in([size])}
    result = sizes.substitute(size, values)
    assert isinstance(result, int)
    return max(result, 0)


@dataclass(eq=False)
class Slot:
    index: int
    demands: set[Dim] = field(default_factory=set)
    typical: int = 0
    holders: int = 0


class Slots:
    """Hands out slots while the schedule is walked in order."""

    def __init__(self) -> None:
        self.all: list[Slot] = []

    def take(self, size: Dim, steps: int = 0) -> Slot:
        """The free slot that fits `size` bytes best. Decrement `holders` to give it back.

        What stays for many `steps`, as for a backward pass, must not tie up a larger slot.
        """
        slack = _WORST_FIT if steps < _LONG_LIFE else 1
        typical = evaluated(size, {}, _TYPICAL_SIZE)
        free = [s for s in self.all if not s.holders and s.typical <= slack * max(typical, 256)]
        slot = min(
            free, key=lambda s: (s.typical < typical, abs(s.typical - typical)), default=None
        )
        if slot is None:
            slot = Slot(len(self.all))
            self.all.append(slot)
        slot.demands.add(size)
        slot.typical, slot.holders = max(slot.typical, typical), 1
        return slot

    def total_bytes(self, known: Mapping[Symbol, Dim]) -> int:
        """The scratch memory for these sizes. A size that depends on the data counts as 1."""
        return sum(max(evaluated(size, known, 1) for size in slot.demands) for slot in self.all)
