"""Kernels for reductions, alone or among other passes over the same rows."""

from __future__ import annotations

import functools

from hybridize._compiler.program import Access, Instruction, KernelProgram, Store, merge_axes, work
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import arithmetic
from hybridize._cpu.codegen.builder import Int, Val, Variable, element_type
from hybridize._cpu.kernels.base import (
    TASK_ELEMENTS,
    Code,
    KernelBuilder,
    Launch,
    Temporary,
    divides,
)
from hybridize._cpu.kernels.programs import (
    CHUNK,
    Evaluator,
    last_extent,
    point_cost,
    program_lanes,
)
from hybridize._cpu.target import Target
from hybridize._ir import Dim, DType, TensorType, sizes
from hybridize._ops.reductions import COMBINERS, neutral

_MOST_PARTS = 64
_ROWS_TOGETHER = 8  # enough to overlap their latencies, and few enough to stay in L1


class Totals:
    """One vector accumulator for each store of a reduction."""

    def __init__(self, k: KernelBuilder, program: KernelProgram, lanes: int) -> None:
        self.k, self.lanes = k, lanes
        self.folds: list[tuple[str, DType]] = [
            (store.kind, program.instructions[store.instruction].dtype) for store in program.stores
        ]
        self.totals: list[Variable] = [
            k.variable(neutral(kind, dtype), element_type(dtype), lanes)
            for kind, dtype in self.folds
        ]

    def add(self, values: list[Val], mask: Val | None = None) -> None:
        for (kind, dtype), total, value in zip(self.folds, self.totals, values, strict=True):
            folded = arithmetic.elementwise(COMBINERS[kind], dtype, total.get(), value)
            total.set(folded if mask is None else self.k.select(mask, folded, total.get()))

    def values(self) -> list[Val]:
        return [total.get() for total in self.totals]

    def across_lanes(self) -> list[Val]:
        return [
            self.k.across(value, functools.partial(arithmetic.elementwise, COMBINERS[kind], dtype))
            for (kind, dtype), value in zip(self.folds, self.values(), strict=True)
        ]


def _store_totals(
    k: KernelBuilder,
    program: KernelProgram,
    point: list[Int],
    part: Int,
    size: Dim,
    values: list[Val],
    mask: Val | None,
) -> None:
    for store, value in zip(program.stores, values, strict=True):
        offset = k.value(part) * k.loose(size) + k.offset(0, store.access.strides, point)
        k.store(value, k.pointer(store.target).at(offset, value.element), mask)


def _reduce_rows(target: Target, program: KernelProgram, kept: int, parts: Dim) -> Launch:
    """The last axis is reduced: vectors run along it. The first `kept` axes stay."""
    k = KernelBuilder(target)
    lanes = program_lanes(target, program)
    inner = program.domain[-1]
    outer, middle = program.domain[:kept], program.domain[kept:-1]
    size = sizes.product(outer)
    length = last_extent(k, inner)
    chunks = sizes.ceil_div(inner, CHUNK)
    units = k.value(k.loose(sizes.product(middle) * chunks))
    each = k.ceil_div(units, k.loose(parts))
    first, end = k.share(k.loose(size * parts), each * k.least(length, CHUNK) * point_cost(program))
    evaluator = Evaluator(k, program, lanes)
    with k.walk(first, end, [k.loose(extent) for extent in (parts, *outer)]) as (_, (part, *index)):
        totals, extents = Totals(k, program, lanes), [*map(k.loose, (*middle, chunks))]
        with k.walk(each * part, k.least(each * part + each, units), extents) as (
            _,
            (*rest, chunk),
        ):
            # Totals of chunks are added up, which keeps the rounding of long sums small.
            start, subtotals = k.value(chunk) * CHUNK, Totals(k, program, lanes)
            stop = length if chunks == 1 else k.least(start + CHUNK, length)
            for at, mask in k.vectors(
                0 if chunks == 1 else start, stop, lanes, divides(lanes, inner)
            ):
                subtotals.add(evaluator.evaluate([*index, *rest, at], mask), mask)
            totals.add(subtotals.values())
        point = [*index, *[0] * (len(middle) + 1)]
        _store_totals(k, program, point, part, size, totals.across_lanes(), None)
    return k.launch()


def _reduce_columns(target: Target, program: KernelProgram, kept: int, parts: Dim) -> Launch:
    """The last axis stays, as do the first `kept`: vectors hold neighbouring results."""
    k = KernelBuilder(target)
    lanes = program_lanes(target, program)
    inner = program.domain[-1]
    outer, middle = program.domain[:kept], program.domain[kept:-1]
    together = next((n for n in (4, 2) if divides(n * lanes, inner) and point_cost(program) < 3), 1)
    blocks, rows = sizes.ceil_div(inner, together * lanes), k.value(k.loose(sizes.product(middle)))
    each = k.ceil_div(rows, k.loose(parts))
    items = k.loose(parts * sizes.product(outer) * blocks)
    first, end = k.share(items, each * (together * lanes * point_cost(program)))
    evaluator, size = Evaluator(k, program, lanes), sizes.product(outer) * inner
    extents = [k.loose(extent) for extent in (parts, *outer, blocks)]
    with k.walk(first, end, extents) as (_, (part, *index, block)):
        columns = [k.value(block) * (together * lanes) + n * lanes for n in range(together)]
        mask = None if divides(lanes, inner) else k.first_lanes(k.loose(inner) - columns[0], lanes)
        totals = [Totals(k, program, lanes) for _ in columns]
        stop = k.least(each * part + each, rows)
        with k.loop(each * part, stop, 256) as start:
            subtotals = [Totals(k, program, lanes) for _ in columns]
            with k.walk(start, k.least(start + 256, stop), [*map(k.loose, middle)]) as (_, rest):
                for subtotal, column in zip(subtotals, columns, strict=True):
                    subtotal.add(evaluator.evaluate([*index, *rest, column], mask))
            for total, subtotal in zip(totals, subtotals, strict=True):
                total.add(subtotal.values())
        for total, column in zip(totals, columns, strict=True):
            point = [*index, *[0] * len(middle), column]
            _store_totals(k, program, point, part, size, total.values(), mask)
    return k.launch()


def fold_parts(target: Target, stores: list[Store], partials: list[Temporary]) -> list[Launch]:
    """Finish reductions from partial results of shape `(parts, size)`."""
    parts, size = partials[0].type.shape
    program = KernelProgram((parts, size))
    for position, (store, partial) in enumerate(zip(stores, partials, strict=True)):
        load = Instruction("load", partial.type.dtype, partial, (), Access(0, (size, 1)))
        program.instructions.append(load)
        program.stores.append(Store(position, store.target, Access(0, (0, 1)), store.kind))
    if sizes.known_at_least(_MOST_PARTS, parts):
        return [_reduce_columns(target, program, 0, 1)]
    return _reduce(target, program, (0,))


def reduce_code(target: Target, kernel: Kernel) -> Code:
    (program,) = kernel.programs
    launches = _reduce(target, program, kernel.reduced_axes)
    algorithm = "reduction" if len(launches) == 1 else "reduction in two stages"
    return Code(algorithm, launches, program.flops)


def _reduce(target: Target, program: KernelProgram, axes: tuple[int, ...]) -> list[Launch]:
    others = [axis for axis in range(len(program.domain)) if axis not in axes]
    kept, reduced = (merge_axes(program.domain, program.accesses(), a) for a in (others, axes))
    by_columns = bool(kept and reduced and kept[-1][-1] > reduced[-1][-1])
    order = [*kept[:-1], *reduced, kept[-1]] if by_columns else [*kept, *(reduced or [[]])]
    size, depth = (
        sizes.product(program.domain[axis] for axis in group) for group in (others, axes)
    )
    program, write = program.regrouped(order), _reduce_columns if by_columns else _reduce_rows
    # Few results give few tasks, so their terms are shared out too. The split depends on sizes alone.
    parts: Dim = 1
    if isinstance(size, int) and size <= (4096 if by_columns else 8):
        parts = sizes.larger(
            1, sizes.smaller(depth // max(TASK_ELEMENTS // max(size, 1), 64), _MOST_PARTS)
        )
    stores, leading = program.stores, len(kept) - by_columns
    if parts == 1:
        return [write(target, program, leading, 1)]
    partials = [Temporary(TensorType(store.target.type.dtype, (parts, size))) for store in stores]
    program.stores = [
        Store(s.instruction, p, s.access, s.kind) for s, p in zip(stores, partials, strict=True)
    ]
    return [write(target, program, leading, parts), *fold_parts(target, stores, partials)]


def _row_stage(k: KernelBuilder, evaluator: Evaluator, index: list[Int]) -> None:
    program, lanes = evaluator.program, evaluator.lanes
    length, whole = last_extent(k, program.domain[-1]), divides(lanes, program.domain[-1])
    if not program.stores[0].kind:
        for at, mask in k.vectors(0, length, lanes, whole):
            evaluator.run([*index, at], mask)
        return
    totals = Totals(k, program, lanes)
    with k.loop(0, length, CHUNK) as start:
        subtotals = Totals(k, program, lanes)
        for at, mask in k.vectors(start, k.least(start + CHUNK, length), lanes, whole):
            subtotals.add(evaluator.evaluate([*index, at], mask), mask)
        totals.add(subtotals.values())
    _store_totals(k, program, [*index, 0], 0, 0, totals.across_lanes(), None)


def rows_code(target: Target, kernel: Kernel) -> Code:
    k, rows = KernelBuilder(target), kernel.programs[0].domain[:-1]
    accesses = [access for program in kernel.programs for access in program.accesses()]
    groups = [*merge_axes(rows, accesses, range(len(rows))), [len(rows)]]
    programs = [program.regrouped(groups) for program in kernel.programs]
    cost = sum(program.domain[-1] * point_cost(program) + 16 for program in programs)
    first, end = k.share(k.loose(sizes.product(rows)), k.loose(cost))
    evaluators = [Evaluator(k, program, program_lanes(target, program)) for program in programs]
    extents = [k.loose(extent) for extent in programs[0].domain[:-1]]
    scratch = {value: k.pointer(Temporary(value.type)) for value in kernel.private}
    with k.loop(first, end, _ROWS_TOGETHER) as top:
        for value, start in scratch.items():
            # A task keeps reusing the memory of its first rows, which stays in L1.
            back = (first - top) * k.loose(value.shape[-1])
            k.moved[value] = start.at(back, element_type(value.dtype))
        for evaluator in evaluators:
            with k.walk(top, k.least(top + _ROWS_TOGETHER, end), extents) as (_, index):
                _row_stage(k, evaluator, index)
    return Code(f"{len(programs)} passes over each row", [k.launch()], work(programs))
