"""When two or more kernels of a block can become one."""

from __future__ import annotations

from collections.abc import Callable

from hybridize._compiler.backend import FusionLimits
from hybridize._compiler.program import Access
from hybridize._compiler.schedule import Kernel, Step, step_reads
from hybridize._ir import Graph, Value

_SMALLEST_GROUP = 2
_LOOK_BACK = 12


def can_merge(first: Kernel, second: Kernel, limits: FusionLimits) -> bool:
    if first.anchor or second.anchor or first.kind != second.kind:
        return False
    domain = first.programs[0].domain
    if (
        domain != second.programs[0].domain
        or len(first.nodes + second.nodes) > limits.largest_merge
    ):
        return False
    passed = [value for value in first.outputs if value in second.reads]
    if first.kind == "reduce" and (passed or first.reduced_axes != second.reduced_axes):
        return False
    shared = any(value.shape == domain and value in second.reads for value in first.reads)
    return bool(passed or shared) and all(second.reads[value] for value in passed)


def _works_on_rows(kernel: Kernel, limits: FusionLimits) -> bool:
    if kernel.anchor is not None:
        return False
    *rows, length = kernel.programs[0].domain or (1,)
    if kernel.kind == "reduce" and kernel.reduced_axes != (len(rows),):
        return False
    return bool(rows) and (
        not isinstance(length, int) or length == 1 or length in limits.row_lengths
    )


def joined_by_rows(first: Kernel, second: Kernel, limits: FusionLimits) -> Kernel | None:
    """One kernel, if each row of the second needs only the same row of the first."""
    if first.kind == second.kind == "loop" or not (
        _works_on_rows(first, limits) and _works_on_rows(second, limits)
    ):
        return None
    programs = first.programs + second.programs
    if (
        len({program.domain[:-1] for program in programs}) > 1
        or len(programs) > limits.most_row_stages
    ):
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


def merge_last(steps: list[Step], join: Callable[[Kernel, Kernel], Kernel | None]) -> bool:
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


def can_summarize(first: Kernel, second: Kernel, limits: FusionLimits) -> bool:
    """Whether the second reduces the columns of what a product or window, the first, gives."""
    has_epilogue = first.kind == "special" and first.programs
    if not (limits.summarizes_columns and has_epilogue and second.kind == "reduce"):
        return False
    result, *summaries = first.outputs
    if not first.roots[0].op.takes_summary:
        return False
    if second.reduced_axes != tuple(range(result.type.rank - 1)):
        return False
    is_small = len(first.nodes + second.nodes) <= limits.largest_merge
    return is_small and second.reads.get(result, False) and not second.reads.keys() & summaries


def with_updates_last(graph: Graph, steps: list[Step], limits: FusionLimits) -> list[Step]:
    """Only at the end of a call may an input be written over, which saves a scatter its copy."""
    read, inputs = {value for step in steps for value in step_reads(step)}, set(graph.parameters)
    scatters: dict[Step, None] = {
        step: None
        for step in steps
        if isinstance(step, Kernel) and step.anchor and step.base in inputs
        if read.isdisjoint(step.outputs)
    }
    others = [step for step in steps if step not in scatters]
    return [*_with_last_loops_grouped(others, limits), *scatters]


def _with_last_loops_grouped(steps: list[Step], limits: FusionLimits) -> list[Step]:
    """Join the loops at the end that nothing waits for, such as an optimiser's for each weight."""
    start = len(steps)
    read: set[Value] = set()
    found: list[Kernel] = []
    while start and len(found) < limits.largest_group and _may_be_passed(step := steps[start - 1]):
        if isinstance(step, Kernel) and step.kind == "loop" and read.isdisjoint(step.outputs):
            found.append(step)
        read.update(step_reads(step))
        start -= 1
    if len(found) < _SMALLEST_GROUP:
        return steps
    group = Kernel("group", [], [], members=found[::-1])
    for member in group.members:
        group.roots += member.roots
        group.outputs += member.outputs
        group.nodes += member.nodes
        group.reads |= dict.fromkeys(member.reads, False)
    rest = [step for step in steps if step not in group.members]
    if len(found) == limits.largest_group:
        rest = _with_last_loops_grouped(rest, limits)
    return [*rest, group]


def _may_be_passed(step: Step) -> bool:
    """Waiting past heavier work would keep inputs alive for long, or force a copy."""
    if isinstance(step, Kernel):
        return step.anchor is None
    return not (step.regions or step.has_effect or step.op.runs_on_host)
