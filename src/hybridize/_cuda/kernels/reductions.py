"""Reductions, and kernels that take a few rows through several of them.

A tile has the kept axes down its side and the reduced ones across. No sum uses atomics, so the
order of its terms depends on sizes alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from hybridize._compiler.program import Instruction, KernelProgram, Store, work
from hybridize._compiler.schedule import Kernel
from hybridize._cuda.kernels import arithmetic
from hybridize._cuda.kernels.loops import BLOCK, WARPS
from hybridize._cuda.kernels.programs import Evaluation, Point, locate, spread
from hybridize._cuda.kernels.writer import (
    Axis,
    Code,
    Launch,
    Temporary,
    Writer,
    all_of,
    filled,
    tile_side,
    triton_type,
)
from hybridize._ir import Dim, DType, TensorType, Value, sizes
from hybridize._ops.reductions import COMBINERS, neutral

DOWN, ACROSS = "[:, None]", "[None, :]"
_FREE_ROW = 128  # the columns of a tile, for rows of any length
_SHORT = 4096  # a reduction of up to this many terms is not shared among programs
_ENOUGH_PROGRAMS = 512
_FEWEST_STEPS = 8  # of one that shares it

Tile = tuple[int, int]


def _row_tile(rows: Dim, length: Dim) -> Tile:
    across = tile_side(length, BLOCK) if isinstance(length, int) else _FREE_ROW
    return tile_side(rows, BLOCK // across), across


def _column_tile(columns: Dim, length: Dim) -> Tile:
    down = tile_side(columns, 64)
    return down, tile_side(length, BLOCK // down)


@contextmanager
def _between(w: Writer, first: str, end: str, width: int) -> Iterator[Axis]:
    with w.loop(first, end, width) as start:
        yield w.span(start, width, end, ACROSS)


@contextmanager
def _along(w: Writer, length: Dim, width: int) -> Iterator[Axis]:
    """A row that fits the tile needs no loop, so what is loaded of it stays in registers."""
    with w.steps(length, width) as start:
        yield w.span(start, width, w.size(length), ACROSS)


def _across(total: str, kind: str, dtype: DType) -> str:
    """Folds the columns of a tile."""
    if kind == "prod":
        return f"tl.reduce({total}, 1, product, keep_dims=True)"
    folded = f"tl.{kind}({total}.to(tl.int8), 1" if dtype.kind == "b" else f"tl.{kind}({total}, 1"
    folded += f", keep_dims=True).to({triton_type(dtype)})"
    return f"with_nan({folded}, {total})" if dtype.kind == "f" and kind != "sum" else folded


def _fold(
    w: Writer,
    stores: Sequence[Store],
    tile: Tile,
    steps: AbstractContextManager[Axis],
    terms: Callable[[Axis], Sequence[str]],
) -> list[str]:
    """For each store, a column that has the reduction of its terms over all the steps."""
    folds = [(store.kind, store.target.dtype) for store in stores]
    totals = [w.variable(filled(neutral(*fold), fold[1], tile), "total") for fold in folds]
    with steps as columns:
        for (kind, dtype), total, term in zip(folds, totals, terms(columns), strict=True):
            combined = arithmetic.elementwise(COMBINERS[kind], dtype, total, term)
            w.line(f"{total} = tl.where({columns.mask}, {combined}, {total})")
    return [w.variable(_across(total, *fold)) for total, fold in zip(totals, folds, strict=True)]


class _Reduction:
    def __init__(self, kernel: Kernel) -> None:
        (self.program,) = kernel.programs
        domain, self.reduced = self.program.domain, kernel.reduced_axes
        self.kept = [axis for axis in range(len(domain)) if axis not in self.reduced]
        self.count = sizes.product(domain[axis] for axis in self.kept)
        self.length = sizes.product(domain[axis] for axis in self.reduced)
        last = max((axis for axis, size in enumerate(domain) if size != 1), default=0)
        self.is_of_rows = last in self.reduced
        self.tile = (_row_tile if self.is_of_rows else _column_tile)(self.count, self.length)
        self.blocks = sizes.ceil_div(self.count, self.tile[0])

    def launches(self) -> list[Launch]:
        parts = self._parts()
        if parts == 1:
            return [self._whole()]
        types = (TensorType(s.target.dtype, (parts, self.count)) for s in self.program.stores)
        partials = [Temporary(type) for type in types]
        return [self._in_parts(partials, parts), self._of_parts(partials, parts)]

    def _parts(self) -> Dim:
        """Among how many programs each reduction is shared, where there would be too few."""
        is_short = isinstance(self.length, int) and self.length <= _SHORT
        if is_short or (self.is_of_rows and not isinstance(self.count, int)):
            return 1
        wanted = sizes.floor_div(_ENOUGH_PROGRAMS, sizes.larger(self.blocks, 1))
        return sizes.larger(1, sizes.smaller(wanted, self.length // (_FEWEST_STEPS * self.tile[1])))

    def _spread(self, w: Writer, flat: Axis, axes: Sequence[int]) -> dict[int, Axis]:
        return spread(w, flat, self.program.domain, axes, self.program.accesses())

    def _rows(self, w: Writer, block: str) -> Axis:
        return w.span(f"{block} * {self.tile[0]}", self.tile[0], w.size(self.count), DOWN)

    def _totals(self, w: Writer, rows: Axis, steps: AbstractContextManager[Axis]) -> list[str]:
        kept = self._spread(w, rows, self.kept)

        def terms(columns: Axis) -> list[str]:
            values = Evaluation(w, self.program, kept | self._spread(w, columns, self.reduced))
            return [values[store.instruction] for store in self.program.stores]

        return _fold(w, self.program.stores, self.tile, steps, terms)

    def _store(self, w: Writer, rows: Axis, totals: Sequence[str]) -> None:
        for store, total in zip(self.program.stores, totals, strict=True):
            w.store(store.target, rows.at, total, rows.mask)

    def _whole(self) -> Launch:
        w = Writer()
        rows = self._rows(w, w.program)
        self._store(w, rows, self._totals(w, rows, _along(w, self.length, self.tile[1])))
        return w.launch(self.blocks, WARPS)

    def _in_parts(self, partials: Sequence[Temporary], parts: Dim) -> Launch:
        w, width = Writer(), self.tile[1]
        part, block = w.unravel(w.program, (parts, self.blocks))
        rows = self._rows(w, block)
        share = w.size(sizes.ceil_div(self.length, parts * width) * width)
        first = w.let(f"{part} * {share}")
        end = w.let(f"tl.minimum({first} + {share}, {w.size(self.length)})")
        totals = self._totals(w, rows, _between(w, first, end, width))
        for partial, total in zip(partials, totals, strict=True):
            w.store(partial, f"{part} * {w.size(self.count)} + {rows.at}", total, rows.mask)
        return w.launch(self.blocks * parts, WARPS)

    def _of_parts(self, partials: Sequence[Temporary], parts: Dim) -> Launch:
        w = Writer()
        rows = self._rows(w, w.program)

        def terms(part: Axis) -> list[str]:
            offset = f"{rows.at} + {part.at} * {w.size(self.count)}"
            return [w.load(partial, offset, all_of(rows.mask, part.mask)) for partial in partials]

        steps = _between(w, "0", w.size(parts), self.tile[1])
        self._store(w, rows, _fold(w, self.program.stores, self.tile, steps, terms))
        return w.launch(self.blocks, WARPS)


def reduce_code(kernel: Kernel) -> Code:
    return Code("reduction", _Reduction(kernel).launches(), work(kernel.programs))


class _Rows:
    """Stages pass nothing through memory: a total stays in registers, and an element is computed
    again where it is read. So no thread has to wait for another's store."""

    def __init__(self, kernel: Kernel) -> None:
        self.w = w = Writer()
        self.kernel = kernel
        *leading, _ = domain = kernel.programs[0].domain
        lengths = [program.domain[-1] for program in kernel.programs]
        count = sizes.product(leading)
        self.tile = _row_tile(count, functools.reduce(sizes.larger, lengths))
        self.blocks = sizes.ceil_div(count, self.tile[0])
        self.rows = w.span(f"{w.program} * {self.tile[0]}", self.tile[0], w.size(count), DOWN)
        accesses = [access for program in kernel.programs for access in program.accesses()]
        self.point: Point = spread(w, self.rows, domain, range(len(leading)), accesses)
        self.totals: dict[Value, str] = {}
        self.elements: dict[Value, tuple[KernelProgram, int]] = {}
        self._evaluations: dict[tuple[int, Axis | None], Evaluation] = {}

    def launch(self) -> Launch:
        for program in self.kernel.programs:
            self._evaluations.clear()  # their names may be those of a loop that has ended
            if any(store.kind for store in program.stores):
                self._reduce(program)
            else:
                self._map(program)
        return self.w.launch(self.blocks, WARPS)

    def _at(self, program: KernelProgram, columns: Axis | None) -> Evaluation:
        """A stage at these columns, or at the first."""

        def in_registers(load: Instruction) -> str | None:
            if load.subject not in self.elements:
                return self.totals.get(load.subject)
            writer, position = self.elements[load.subject]
            steps = load.access is not None and load.access.strides[-1] != 0
            return self._at(writer, columns if steps else None)[position]

        key = (id(program), columns)
        if key not in self._evaluations:
            point = {**self.point, len(program.domain) - 1: columns} if columns else self.point
            self._evaluations[key] = Evaluation(self.w, program, point, "", in_registers)
        return self._evaluations[key]

    def _reduce(self, program: KernelProgram) -> None:
        def terms(columns: Axis) -> list[str]:
            return [self._at(program, columns)[store.instruction] for store in program.stores]

        steps = _along(self.w, program.domain[-1], self.tile[1])
        totals = _fold(self.w, program.stores, self.tile, steps, terms)
        for store, total in zip(program.stores, totals, strict=True):
            self.totals[store.target] = total
            if store.target in self.kernel.outputs:
                offset, mask = locate(self.w, store.access, self.point, [self.rows])
                self.w.store(store.target, offset, total, mask)

    def _map(self, program: KernelProgram) -> None:
        stores = [store for store in program.stores if store.target in self.kernel.outputs]
        if program.domain[-1] == 1:
            values = self._at(program, None)
            values.store(stores, [self.rows])
            self.totals |= {store.target: values[store.instruction] for store in program.stores}
            return
        if stores:
            with _along(self.w, program.domain[-1], self.tile[1]) as columns:
                self._at(program, columns).store(stores, [self.rows, columns])
        self.elements |= {store.target: (program, store.instruction) for store in program.stores}


def rows_code(kernel: Kernel) -> Code:
    return Code("rows", [_Rows(kernel).launch()], work(kernel.programs))
