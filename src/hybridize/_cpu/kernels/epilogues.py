"""What a product or a window does with its output, seen as rows and columns, as it makes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from hybridize._compiler.program import KernelProgram, merge_axes
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int, Val, element_type
from hybridize._cpu.kernels.base import KernelBuilder, Launch, Temporary
from hybridize._cpu.kernels.programs import Evaluator, is_costly, is_long, program_lanes
from hybridize._cpu.kernels.reductions import Totals, fold_parts
from hybridize._ir import Dim, TensorType, dtypes

# Gives ranges of rows, if need be from inside the loops that it emits.
Spans = Callable[[], Iterable[tuple[Int, Int]]]
_VECTORS_TOGETHER = 8  # at most
_SHORT = 14  # instructions


def _as_rows(program: KernelProgram) -> KernelProgram:
    last = len(program.domain) - 1
    groups = merge_axes(program.domain, program.accesses(), range(last))
    return program.regrouped([*groups, [last]])


class Epilogue:
    """Finishes and stores the output."""

    def __init__(self, k: KernelBuilder, program: KernelProgram, lanes: int, rows: int) -> None:
        """The kernel has so many `rows` to finish at a time."""
        self.k, self.evaluator = k, Evaluator(k, _as_rows(program), lanes)
        self.extents = [k.loose(extent) for extent in self.evaluator.program.domain[:-1]]
        # How many points to finish together.
        vectors = max(lanes // k.target.lanes(dtypes.float32), 1)
        most = max(_VECTORS_TOGETHER // vectors, 1) if is_long(program) else 1
        self.together = -(-rows // -(-rows // most))
        self.is_short = len(program.instructions) <= _SHORT and not any(
            is_costly(item, self.evaluator.invariant) for item in program.instructions
        )

    def row(self, flat: Int) -> list[Int]:
        return self.k.unravel(flat, self.extents)

    def finish(self, row: Sequence[Int], column: Int, value: Val, mask: Val | None) -> None:
        self.evaluator.run([*row, column], mask, value)

    def finish_rows(
        self, rows: Sequence[Sequence[Int]], column: Int, values: Sequence[Val], mask: Val | None
    ) -> None:
        """The same columns of some rows, which are stored in their order."""
        for at in range(0, len(rows), self.together):
            points = [[*row, column] for row in rows[at : at + self.together]]
            self.evaluator.run_together(points, mask, values[at : at + self.together])

    def prefetch(self, row: Sequence[Int], column: Int, count: int) -> None:
        """Start fetching the part of a row that is about to be read or written."""
        k, program, uniform = self.k, self.evaluator.program, self.evaluator.invariant
        places = [
            (item.subject, item.access) for item in program.instructions if item.kind == "load"
        ]
        for value, access in places + [(store.target, store.access) for store in program.stores]:
            if (
                access
                and access.strides[-1] == 1
                and set(access.strides[:-1]) - {0}
                and all(position in uniform for position, _ in access.indirect)
            ):
                element = element_type(value.dtype)
                start = k.pointer(value).at(
                    self.evaluator.offset(access, uniform, [*row, column]), element
                )
                for line in range(0, count * value.dtype.itemsize, 64):
                    k.prefetch(start.at(line, "i8"))


class Summary:
    """Reduces the columns of a kernel's output, if it is asked to, in parts of a few rows.

    The parts depend on sizes alone, so the result does not depend on which thread took which.
    """

    def __init__(self, k: KernelBuilder, kernel: Kernel, parts: Dim) -> None:
        self.k, self.program = k, _as_rows(kernel.programs[1])
        self.lanes = program_lanes(k.target, self.program)
        self.evaluator = Evaluator(k, self.program, self.lanes)
        self.columns = self.program.domain[-1]
        self.partials = [
            Temporary(TensorType(store.target.dtype, (parts, self.columns)))
            for store in self.program.stores
        ]

    def add(self, part: Int, spans: Spans, start: Int, stop: Int) -> None:
        """Take in these columns of some rows, which have just been stored."""
        k, extents = self.k, [*map(self.k.loose, self.program.domain[:-1])]
        for column, mask in k.vectors(start, stop, self.lanes, False):
            totals = Totals(k, self.program, self.lanes)
            for first, end in spans():
                with k.walk(first, end, extents) as (_, row):
                    totals.add(self.evaluator.evaluate([*row, column], mask))
            place = k.value(part) * k.loose(self.columns) + column
            for partial, total in zip(self.partials, totals.values(), strict=True):
                k.store(total, k.pointer(partial).at(place, total.element), mask)


def summary_of(k: KernelBuilder, kernel: Kernel, parts: Dim) -> Summary | None:
    return Summary(k, kernel, parts) if len(kernel.programs) > 1 else None


def launches_with(k: KernelBuilder, summary: Summary | None) -> list[Launch]:
    """The kernel's own launch, and those that finish its summary."""
    rest = fold_parts(k.target, summary.program.stores, summary.partials) if summary else []
    return [k.launch(), *rest]
