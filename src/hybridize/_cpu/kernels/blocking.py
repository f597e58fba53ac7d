"""The loop nest around the register tile, which products and convolutions share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from hybridize._cpu.codegen.builder import Int, Val, element_type
from hybridize._cpu.kernels import sparse
from hybridize._cpu.kernels.base import KernelBuilder, divides
from hybridize._cpu.kernels.tiles import Operands, Tile, tile_unit, unrolling
from hybridize._errors import UnsupportedError
from hybridize._ir import Dim, DType, sizes

_TABLE_ENTRIES = 4096
_MOST_TAPS = 1 << 13
_SHARED_VECTORS = 1 << 16  # multiply-adds of vectors in the smallest product that is shared out
_TASK_PRODUCTS = 1 << 18  # multiply-adds in the smallest task
# A product with fewer rows is bound by its weights, which are best split between the cores' caches.
_ROWS_A_READ = 32
_PART_TILES = 8  # in one part of a summary: they are still in L1
_STEPS_AHEAD = 16  # at which a transposed left operand is prefetched
_LINE = 64


class Block(NamedTuple):
    """One task's share of a product: rows and panels of one batch."""

    batch: Val
    first: Val
    end: Val
    first_panel: Val
    end_panel: Val


class Product:
    """`batches` products of `rows` x (`taps` * `depth`) by panels that cover `columns`.

    A subclass says where the operands are, and what becomes of the sums.
    """

    # Whether `finish` is so short that it may be repeated for each vector of a tile.
    finishes_briefly = True
    has_parts = False
    rows_together = 1
    # The panels that are never split between tasks, and a flag: whether zeros may be skipped.
    span, may_skip = 1, cast(Val | None, None)

    def __init__(
        self,
        k: KernelBuilder,
        dtype: DType,
        width: int,
        shape: tuple[Dim, Dim, Dim, Dim],
        taps: int = 1,
        step: Dim = 1,
        tile: Tile | None = None,
    ) -> None:
        if taps > _MOST_TAPS:
            raise UnsupportedError(
                f"A window of {taps} positions is too large; the limit is {_MOST_TAPS}."
            )
        self.k, self.width, self.taps, self.step = k, width, taps, step
        self.batches, self.rows, self.columns, depth = shape
        self.flops = 2 * sizes.product(shape) * taps
        self.lanes = self.stored_lanes = k.target.lanes(dtype)
        if tile is None:
            tile = Tile(k.target, dtype, width // self.lanes)
            if step == 1:
                each = unrolling(k.target)
                tile = replace(tile, unrolled=each, is_even=divides(each, tile.steps(depth)))
        self.tile = tile
        k.target = self.tile.extended_target
        self.depth = self.tile.steps(depth)
        self.element = element_type(self.tile.sum_dtype)
        self.itemsize = self.tile.sum_dtype.itemsize
        self.tall, self.panels = self.tile.rows, sizes.ceil_div(self.columns, width)
        self.panel_size = self.depth * taps * self.tile.step_size
        self.most_tiles = max(_TABLE_ENTRIES // taps // self.tall, 1)
        self.part_rows = min(_PART_TILES, self.most_tiles) * self.tall
        self.parts = sizes.ceil_div(self.rows, self.part_rows)

    def panels_of(self, batch: Val) -> Val:
        """The address of a batch's first panel."""
        raise NotImplementedError

    def list_rows(self, table: Val, batch: Val, first: Val, end: Val) -> None:
        """Fill the table with the address of each tap of each row."""
        raise NotImplementedError

    def finish(self, batch: Val, row: Val, sums: Iterator[tuple[Val, Val, Val | None]]) -> None:
        """Store some of a row. Each vector comes with its first column and its mask."""
        raise NotImplementedError

    def prepare(self, batch: Val, row: Val, column: Val) -> None:
        """Prefetch for the finishing of a row's panel, before its tile is computed."""

    def after_part(
        self, batch: Val, part: Val, rows: Sequence[Val], columns: Sequence[Val]
    ) -> None:
        """With `has_parts`: these ranges, of one of a batch's `parts`, have just been finished."""

    @property
    def description(self) -> str:
        text = f"{self.tall}x{self.width} tile{self.tile.remark}"
        return text if self.may_skip is None else f"{text} or skipping zeros"

    def skip_zeros_if(self, flag: Val) -> None:
        self.span = sparse.span_panels(self.k.target, self.columns, self.width, self.depth)
        self.may_skip, self.most_tiles = flag, min(self.most_tiles, sparse.MOST_ROWS // self.tall)

    def _split(self, unit: int) -> tuple[Val, Val]:
        """Into how many blocks the runs of `unit` rows are split, and into how many the panels.

        Threads share out rows while all the weights fit in a core's cache, and weights otherwise.
        """
        k = self.k
        batches, panels, rows, size = (
            k.most(k.loose(n), 1) for n in (self.batches, self.panels, self.rows, self.panel_size)
        )
        runs, work = k.ceil_div(rows, unit), k.most(rows, _ROWS_A_READ) * panels * size
        worthwhile = k.select(work < _SHARED_VECTORS * self.lanes, 1, work // _TASK_PRODUCTS)
        # Finer tasks would only be stolen by the core that does not hold their weights.
        coarse = k.least(worthwhile, k.most(worthwhile // 8, k.threads))
        worthwhile = k.select(rows < _ROWS_A_READ, coarse, worthwhile)
        fits = size * panels * self.itemsize <= k.target.l2_bytes // 2
        by_rows = fits & (runs * batches >= k.threads * 4)
        groups = k.select(by_rows, 1, k.most(k.least(panels // self.span, worthwhile), 1))
        # Each thread gets as many groups. With few panels and many rows, blocks even it out better.
        is_lumpy = groups.eq(panels) & (panels < k.threads * 12) & (rows >= 3 * _ROWS_A_READ)
        groups = k.select((groups > k.threads) & ~is_lumpy, groups - groups % k.threads, groups)
        # Skipping zeros gets through weights faster, so each must serve more rows.
        each = k.select(by_rows, 8, 4) // (1 if self.may_skip is None else 2)
        wanted = k.ceil_div(k.threads * each, groups * batches)
        most_rows = k.select(by_rows, min(16, self.most_tiles), self.most_tiles) * self.tall
        blocks = k.least(wanted, worthwhile // groups)
        blocks = k.most(blocks, k.ceil_div(runs, k.most(most_rows // unit, 1)))
        # Threads finish together only if each has as many tasks.
        is_even = (blocks * groups * batches % k.threads).eq(0) | blocks.eq(1) & groups.eq(1)
        blocks = k.select(is_even, blocks, k.ceil_div(blocks, k.threads) * k.threads)
        return k.least(blocks, runs), groups

    def emit(self) -> None:
        """The whole kernel."""
        k, unit = self.k, self.part_rows if self.has_parts else self.tall
        blocks, groups = self._split(unit)
        rows, panels = k.value(k.loose(self.rows)), k.value(k.loose(self.panels))
        is_empty = rows.eq(0) | panels.eq(0)
        k.set_tasks(k.select(is_empty, 0, blocks * groups * k.loose(self.batches)))
        batch, block, group = map(k.value, k.unravel(k.task, [1, blocks, groups]))
        runs, spans = k.ceil_div(rows, unit), panels // self.span
        first, end = (k.least(runs * (block + n) // blocks * unit, rows) for n in (0, 1))
        edges = (spans * (group + n) // groups * self.span for n in (0, 1))
        self.compute(Block(batch, first, end, *edges))

    def compute(self, block: Block) -> None:
        """A block of at most `most_tiles` tiles."""
        most = self.most_tiles * self.tall
        # Few rows need so short a table that it stays on the stack.
        rows = min(self.rows, most) if isinstance(self.rows, int) else most
        table = self.k.buffer("ptr", max(rows, 1) * self.taps)
        self.list_rows(table, block.batch, block.first, block.end)
        if self.may_skip is None:
            return self._dense(block, table)
        skipping = sparse.SparseRows(self, block, table)
        for skips in self.k.either(self.may_skip & skipping.is_worthwhile()):
            skipping.emit() if skips else self._dense(block, table)

    def _panels_together(self, rows: Val) -> Val:
        together = self.k.value(1)
        for few in range(1, self.tall):
            if self.tile.panels_for(few) > 1:
                together = self.k.select(rows.eq(few), self.tile.panels_for(few), together)
        return together

    def _rows_stream(self, entries: Val, is_first_panel: Val) -> tuple[Val, Val]:
        """Where a tile starts to prefetch the left operand, and at what pace."""
        k, first_row = self.k, self.k.load(entries, "ptr")
        if self.step == 1:  # the rows that follow, if they lie together and evict little
            size = k.value(k.loose(self.depth * self.taps * self.tall))
            is_wanted = is_first_panel & (size * self.itemsize <= k.target.l2_bytes // 8)
            return first_row.at(size, self.element), k.select(
                is_wanted, self.tall * self.itemsize, 0
            )
        # Its own later steps: in a transposed operand, each is on another cache line.
        step = k.value(k.loose(self.step))
        start = first_row.at(step * _STEPS_AHEAD + self.tall - 1, self.element)
        return start, step * self.itemsize

    def _dense(self, block: Block, table: Val) -> None:
        k, (batch, first, end, _, _) = self.k, block
        weights, size = self.panels_of(batch), k.loose(self.panel_size)
        steps = k.value(k.loose(self.depth * self.taps))
        # Each tile fetches its share of the next panel from memory: in two halves if that is large.
        share = k.ceil_div(self.width * self.itemsize, k.ceil_div(end - first, self.tall))
        fastest = k.select(end - first < self.tall, _LINE, _LINE // self.tile.steps_a_fetch)
        is_large = share > fastest
        pace = k.least(k.select(is_large, k.ceil_div(share, 2), share), fastest)
        together = self._panels_together(end - first)
        with k.loop(block.first_panel, block.end_panel, together) as index:
            count = k.least(together, block.end_panel - index)
            panel = weights.at(index * size, self.element)
            ahead = k.variable(panel.at(size, self.element))
            with k.loop(first, end, self.tall) as top:
                entries = table.at((top - first) * self.taps)
                rows_ahead, rows_pace = self._rows_stream(entries, index.eq(block.first_panel))
                second = k.select(
                    is_large, ahead.get().at(size * self.itemsize // 2, "i8"), rows_ahead
                )
                streams = (ahead.get(), pace, second, k.select(is_large, pace, rows_pace))
                depth, step = k.loose(self.depth), k.loose(self.step)
                operands = Operands(entries, self.taps, depth, step, panel, *streams)
                bottom = k.least(top + self.tall, end)
                self._tile(Block(batch, top, bottom, index, index + count), operands)
                ahead.set(ahead.get().at(pace * steps, "i8"))

    def _tile(self, block: Block, operands: Operands) -> None:
        k, (batch, top, bottom, first_panel, end_panel) = self.k, block
        column = first_panel * self.width
        count = k.least(end_panel * self.width, k.loose(self.columns)) - column
        with k.loop(top, bottom) as row:
            self.prepare(batch, row, column)
        is_whole = (bottom - top).eq(self.tall)
        if not (divides(self.width, self.columns) or k.target.has_cheap_masks):
            is_whole &= count.eq(self.width)
        is_short = isinstance(self.rows, int) and self.rows < self.tall
        inlines = self.finishes_briefly and not is_short
        for in_registers in k.either(is_whole) if inlines else [False]:
            if in_registers:
                self._in_registers(batch, top, column, operands)
            else:
                self._through_memory(block, count, operands)
        if self.has_parts:
            with k.when((bottom % self.part_rows).eq(0) | bottom.eq(k.loose(self.rows))):
                part, stop = top // self.part_rows, column + count
                self.after_part(batch, part, (part * self.part_rows, bottom), (column, stop))

    def _in_registers(self, batch: Val, top: Val, column: Val, operands: Operands) -> None:
        k, lines = self.k, self.tile.emit(self.k, self.tall, operands)
        columns = [column + at for at in range(0, self.width, self.lanes)]
        is_masked = k.target.has_cheap_masks and not divides(self.width, self.columns)
        masks = [
            k.first_lanes(k.loose(self.columns) - at, self.lanes) if is_masked else None
            for at in columns
        ]
        for row, sums in enumerate(lines):
            self.finish(batch, top + row, zip(sums, columns, masks, strict=True))

    def _through_memory(self, block: Block, count: Val, operands: Operands) -> None:
        k, (batch, top, bottom, first_panel, end_panel) = self.k, block
        sums, panels = k.stack(self.element, self.tall * self.width), end_panel - first_panel
        k.call_unit(tile_unit(self.tile), bottom - top, panels, sums, *operands)
        with k.loop(top, bottom, self.rows_together) as row:
            rows = k.run(row, self.rows_together, bottom)
            lines = [sums.at((at - top) * panels * self.width, self.element) for at in rows]
            self.finish_stored(batch, rows, lines, first_panel * self.width, count)

    def finish_stored(
        self, batch: Val, rows: Sequence[Val], lines: Sequence[Val], column: Val, count: Int
    ) -> None:
        """`finish` for `rows_together` rows whose sums are in memory. The last may be repeated."""
        self.finish(batch, rows[0], self.stored_sums(lines[0], column, count))

    def stored_sums(
        self, line: Val, column: Val, count: Int
    ) -> Iterator[tuple[Val, Val, Val | None]]:
        """For `finish`: a loop over sums that are in memory."""
        k, element, lanes = self.k, self.element, self.stored_lanes
        for at, mask in k.vectors(0, count, lanes, divides(lanes, self.columns)):
            yield k.load(line.at(at, element), element, lanes), column + at, mask
