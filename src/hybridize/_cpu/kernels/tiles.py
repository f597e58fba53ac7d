"""The register tile, and the loop nest around it that products and convolutions share.

The left operand is never copied: a table gives, for each row and tap, where its run of `depth`
elements starts. Taps that fall in the padding point at zeros.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hybridize._cpu import bfloat16, units
from hybridize._cpu.builder import Builder, Int, Val, Variable, element_type
from hybridize._cpu.kernels.base import Epilogue, KernelBuilder, divides
from hybridize._cpu.target import Target
from hybridize._errors import UnsupportedError
from hybridize._ir import Dim, DType, dtypes, sizes

_TABLE_ENTRIES = 4096
_MOST_TAPS = 1 << 13
_TASK_PRODUCTS = 1 << 17  # multiply-adds in the smallest task worth sharing out


def tile_rows(target: Target, vectors: int) -> int:
    """As many rows as leave a register for each vector of the panel, and one for the broadcast."""
    return min((target.registers - vectors - 2) // vectors, 10 if target.registers >= 32 else 6)


def accumulate(
    b: Builder,
    sums: Sequence[Sequence[Variable]],
    left: Sequence[Val],
    right: Sequence[Val],
    pairs: bool = False,
) -> None:
    """Add the outer product of the elements at `left` and the vectors `right`."""
    for address, line in zip(left, sums, strict=True):
        x = b.splat(b.load(address, right[0].element), right[0].lanes)
        for total, vector in zip(line, right, strict=True):
            total.set((bfloat16.multiply_pairs if pairs else b.fma)(x, vector, total.get()))


def _tile(b: Builder, element: str, lanes: int, vectors: int, rows: int, pairs: bool) -> None:
    _, table, taps, depth, step, panel, ahead, pace, out = b.parameters
    sums = [[b.variable(0, element, lanes) for _ in range(vectors)] for _ in range(rows)]
    weights, fetched = b.variable(panel), b.variable(ahead)
    with b.loop(0, taps) as tap:
        starts = [b.load(table.at(taps * row + tap), "ptr") for row in range(rows)]
        with b.loop(0, depth) as c:
            b.prefetch(fetched.get())
            fetched.set(fetched.get().at(pace, "i8"))
            right = [
                b.load(weights.get().at(v * lanes, element), element, lanes) for v in range(vectors)
            ]
            weights.set(weights.get().at(vectors * lanes, element))
            along = c * step
            accumulate(b, sums, [start.at(along, element) for start in starts], right, pairs)
    for position, total in enumerate(total for line in sums for total in line):
        b.store(total.get(), out.at(position * lanes, element))


@functools.cache
def tile_unit(target: Target, dtype: DType, vectors: int) -> units.Unit:
    """`(rows, table, taps, depth, step, panel, ahead, pace, out)`: up to `tile_rows` rows by a panel.

    Meanwhile it prefetches from `ahead`, moving on by `pace` bytes for each row of the panel.
    """
    pairs = dtype == dtypes.uint16
    if pairs:
        dtype, target = dtypes.float32, replace(target, features=target.features + ",+avx512bf16")
    b = Builder(["i64", "ptr", "i64", "i64", "i64", "ptr", "ptr", "i64", "ptr"])
    for rows in range(tile_rows(target, vectors), 0, -1):
        with b.when(b.parameters[0].eq(rows)):
            _tile(b, element_type(dtype), target.lanes(dtype), vectors, rows, pairs)
            b.finish()
    return units.function_unit(target, b)


@dataclass
class Product:
    """`batches` products of `rows` x (`taps` * `depth`) by panels that cover `columns`."""

    k: KernelBuilder
    dtype: DType
    width: int
    batches: Dim
    rows: Dim
    columns: Dim
    depth: Dim
    taps: int = 1
    step: Dim = 1  # between neighbouring elements of a row

    def __post_init__(self) -> None:
        if self.taps > _MOST_TAPS:
            raise UnsupportedError(
                f"A window of {self.taps} positions is too large; the limit is {_MOST_TAPS}."
            )
        self.operand, self.flops = (
            self.dtype,
            2 * self.batches * self.rows * self.columns * self.depth * self.taps,
        )
        if self.operand == dtypes.uint16:  # bfloat16, which is read in pairs
            self.dtype, self.depth = dtypes.float32, self.depth // 2
        self.element, self.lanes = element_type(self.dtype), self.k.target.lanes(self.dtype)
        self.tall = tile_rows(self.k.target, self.width // self.lanes)
        self.most_tiles = max(_TABLE_ENTRIES // self.taps // self.tall, 1)
        self.panel_size = self.depth * self.taps * self.width

    @property
    def description(self) -> str:
        return f"{self.tall}x{self.width} tile" + (
            "" if self.operand == self.dtype else " in bfloat16"
        )

    def _split(self) -> tuple[Val, Val]:
        """The tiles and the panels in one task.

        Threads share out rows while all the weights fit in a core's cache, and weights otherwise.
        """
        k, batches = self.k, self.k.most(self.k.loose(self.batches), 1)
        panels = k.most(k.loose(sizes.ceil_div(self.columns, self.width)), 1)
        rows, size = k.most(k.loose(self.rows), 1), k.most(k.loose(self.panel_size), 1)
        tiles, least = k.ceil_div(rows, self.tall), k.ceil_div(_TASK_PRODUCTS, size)
        fits = size * panels * self.dtype.itemsize <= k.target.l2_bytes // 2
        by_rows = fits & (tiles * batches >= k.threads * 4)
        across = k.select(by_rows, panels, k.least(k.ceil_div(least, k.most(rows, 4)), panels))
        wanted = k.ceil_div(
            k.threads * k.select(by_rows, 8, 4), k.ceil_div(panels, across) * batches
        )
        down = k.select(by_rows, k.least(k.ceil_div(tiles, wanted), 16), k.ceil_div(tiles, wanted))
        down = k.least(k.most(down, k.ceil_div(least, across * self.tall)), self.most_tiles)
        return k.ceil_div(tiles, k.ceil_div(tiles, down)), across

    def emit(
        self,
        panels_of: Callable[[Val], Val],
        fill_table: Callable[[Val, Val, Val, Val], None],
        finish: Callable[[Val, Val, Val, Val], None],
        prepare: Callable[[Val, Val, Val], None] | None = None,
    ) -> None:
        """The whole kernel, from three parts that the caller writes.

        `panels_of(batch)` is the address of a batch's panels. `fill_table(table, batch, first, end)`
        lists the rows in that range. `finish(batch, row, column, sums)` stores one row of a tile.
        `prepare(batch, row, column)` may prefetch for it, before the tile is computed.
        """
        k = self.k
        down, across = self._split()
        rows, panels = k.loose(self.rows), k.loose(sizes.ceil_div(self.columns, self.width))
        grid = [
            k.loose(self.batches),
            k.ceil_div(rows, down * self.tall),
            k.ceil_div(panels, across),
        ]
        k.set_tasks(k.value(grid[0]) * grid[1] * grid[2])
        batch, block, group = map(k.value, k.unravel(k.task, grid))
        first = block * down * self.tall
        end = k.least(first + down * self.tall, rows)
        table = k.stack("ptr", self.most_tiles * self.tall * self.taps)
        sums = k.stack(self.element, self.tall * self.width)
        fill_table(table, batch, first, end)
        weights, size = panels_of(batch), k.loose(self.panel_size)
        # Each tile fetches its share of the next panel from memory.
        pace = k.ceil_div(self.width * self.dtype.itemsize, k.ceil_div(end - first, self.tall))
        pace = k.least(pace, 64)
        with k.loop(group * across, k.least(group * across + across, panels)) as index:
            panel = weights.at(index * size, self.element)
            ahead = k.variable(panel.at(size, self.element))
            with k.loop(first, end, self.tall) as top:
                count = k.least(end - top, self.tall)
                if prepare is not None:
                    with k.loop(top, top + count) as row:
                        prepare(batch, row, index * self.width)
                self.call_tile(
                    count, table.at((top - first) * self.taps), panel, ahead.get(), pace, sums
                )
                ahead.set(ahead.get().at(pace * k.loose(self.depth * self.taps), "i8"))
                with k.loop(0, count) as row:
                    finish(
                        batch,
                        top + row,
                        index * self.width,
                        sums.at(row * self.width, self.element),
                    )

    def call_tile(
        self, count: Int, table: Val, panel: Val, ahead: Val, pace: Int, out: Val
    ) -> None:
        k = self.k
        unit = tile_unit(k.target, self.operand, self.width // self.lanes)
        k.call_unit(
            unit,
            count,
            table,
            self.taps,
            k.loose(self.depth),
            k.loose(self.step),
            panel,
            ahead,
            pace,
            out,
        )

    def finish_row(self, epilogue: Epilogue, row: Int, shift: Int, column: Val, sums: Val) -> None:
        """Run the epilogue on one row of a tile, whose columns are `shift` further in the result."""
        k, index = self.k, epilogue.row(row)

        def finish(at: Int, mask: Val | None) -> None:
            value = k.load(sums.at(at, self.element), self.element, self.lanes)
            epilogue.finish(index, column + at + shift, value, mask)

        if divides(self.width, self.columns) and epilogue.is_short:
            for at in range(0, self.width, self.lanes):
                finish(at, None)
            return
        count = k.least(k.loose(self.columns) - column, self.width)
        for start, mask in k.vectors(0, count, self.lanes, divides(self.lanes, self.columns)):
            finish(start, mask)
