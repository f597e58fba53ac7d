"""A product that skips the zeros of its left operand, of which a ReLU leaves many.

One row at a time meets a span of panels. A mask of the row's elements that are not zero drives the
loop, and the weights that these select are read from L1. The terms that remain are added in the
dense tile's order, so either gives the same sums, as long as the weights are finite.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hybridize._cpu.codegen.builder import Val, Variable
from hybridize._cpu.target import Target
from hybridize._ir import Dim

if TYPE_CHECKING:
    from hybridize._cpu.kernels.blocking import Block, Product

MOST_ROWS = 200  # of a task, whose sums are in its workspace
_FEWEST_ROWS = 12  # fewer do not pay for bringing a chunk of weights into L1
_SAMPLES = 16
_ROWS_AHEAD = 6  # of the row that is being finished, for which the epilogue prefetches
_LINE = 64
_CHUNKS = (64, 32)


def span_panels(target: Target, columns: Dim, width: int, depth: Dim) -> int:
    """How many panels make a span, in float32; 0 if this product cannot skip zeros."""
    if not (isinstance(columns, int) and isinstance(depth, int) and target.is_x86 and depth):
        return 0
    if columns % width or depth % _CHUNKS[-1] or target.name == "generic":
        return 0
    vectors, panels = 4 * width // target.vector_bytes, columns // width
    # Eight sums keep the multipliers busy. Four are still worth it.
    fitting = [n for n in range(1, 13) if panels % n == 0 and 4 <= n * vectors <= 12]
    return min(fitting, key=lambda n: abs(n * vectors - 8.4), default=0)


class SparseRows:
    """The code for one task of a product."""

    def __init__(self, product: Product, block: Block, table: Val) -> None:
        self.p, self.k, self.block, self.table = product, product.k, block, table
        self.columns = product.span * product.width
        self.vectors, room = self.columns // product.lanes, self.k.target.l1_bytes * 2 // 3
        fitting = (n for n in _CHUNKS if product.depth % n == 0 and 4 * n * self.columns <= room)
        self.chunk = next(fitting, _CHUNKS[-1])

    def _row(self, row: Val, tap: Val, start: Val) -> Val:
        entry = self.table.at((row - self.block.first) * self.p.taps + tap)
        return self.k.load(entry, "ptr").at(start, "float")

    def _mask(self, elements: Val) -> Val:
        """A bit for each element of a chunk that is not zero."""
        k = self.k
        lanes = self.p.lanes
        bits = self.k.value(0)
        for at in range(0, self.chunk, lanes):
            found = k.load(elements.at(at, "float"), "float", lanes).ne(0.0)
            bits |= k.emit(f"i{lanes}", f"bitcast {found} to i{lanes}").to("i64", "zext") << at
        return bits

    def is_worthwhile(self) -> Val:
        """Whether a sample of the block has enough zeros."""
        k = self.k
        _, first, end, _, _ = self.block
        count = self.k.variable(0)
        chunks = k.value(k.loose(self.p.depth // self.chunk))
        with k.loop(0, _SAMPLES) as n:
            row = first + (end - first) * n // _SAMPLES
            mask = self._mask(self._row(row, n % self.p.taps, n * 5 % chunks * self.chunk))
            count.set(count.get() + k.intrinsic("ctpop", mask))
        limit = int(_SAMPLES * self.chunk * (0.72 if self.vectors >= 8 else 0.55))
        return (count.get() < limit) & (end - first >= _FEWEST_ROWS)

    def emit(self) -> None:
        k, p, block = self.k, self.p, self.block
        self.partial = k.buffer("float", p.most_tiles * p.tall * self.columns)
        size, depth = k.value(k.loose(p.panel_size)), k.value(k.loose(p.depth))
        total = depth * p.taps
        with k.loop(block.first_panel, block.end_panel, p.span) as index:
            weights = p.panels_of(block.batch).at(index * size, "float")
            with k.loop(0, p.taps) as tap, k.loop(0, depth, self.chunk) as start:
                done = tap * depth + start
                is_last = (done + self.chunk).eq(total)
                panels = [weights.at(size * n + done * p.width, "float") for n in range(p.span)]
                # The chunk after the last is the first of the next span.
                gap = k.select(is_last, size * (p.span - 1), 0) + self.chunk * p.width
                self._chunk(panels, gap, (tap, start), done.eq(0), is_last, index * p.width)

    def _chunk(
        self,
        panels: list[Val],
        gap: Val,
        place: tuple[Val, Val],
        is_first: Val,
        is_last: Val,
        column: Val,
    ) -> None:
        k, p, (batch, first, end, _, _) = self.k, self.p, self.block
        lines = self.chunk * p.width * 4 // _LINE
        each = k.ceil_div(lines, end - first)
        following = k.variable(self._mask(self._row(first, *place)))
        with k.loop(first, end) as row:
            elements, mask = self._row(row, *place), k.variable(following.get())
            following.set(self._mask(self._row(k.least(row + 1, end - 1), *place)))
            for line in range(0, 4 * self.chunk, _LINE):
                k.prefetch(elements.at(4 * self.chunk + line, "i8"))
            with k.loop((row - first) * each, k.least((row - first + 1) * each, lines)) as turn:
                for panel in panels:
                    k.prefetch(panel.at(gap, "float").at(turn * _LINE, "i8"))
            with k.when(is_last):
                for n in range(p.span):
                    p.prepare(batch, k.least(row + _ROWS_AHEAD, end - 1), column + n * p.width)
            kept = self.partial.at((row - first) * self.columns, "float")
            sums = self._resumed(kept, is_first)
            self._add_terms(sums, elements, mask, panels)
            self._put(sums, kept, is_last, row, column)

    def _resumed(self, kept: Val, is_first: Val) -> list[Variable]:
        k, lanes = self.k, self.p.lanes
        sums = [k.variable(0, "float", lanes) for _ in range(self.vectors)]
        with k.when(~is_first):
            for n, total in enumerate(sums):
                total.set(k.load(kept.at(n * lanes, "float"), "float", lanes))
        return sums

    def _add_terms(
        self, sums: list[Variable], elements: Val, mask: Variable, panels: list[Val]
    ) -> None:
        k, lanes, width = self.k, self.p.lanes, self.p.width
        top, after = k.label(), k.label()
        k.branch(mask.get().ne(0), top, after, likely=True)
        k.begin(top)
        at = k.call("llvm.cttz.i64", "i64", mask.get(), k.value(1, "i1"))
        mask.set(mask.get() & mask.get() - 1)
        x = k.splat(k.load(elements.at(at, "float"), "float"), lanes)
        rows = [panel.at(at * width, "float") for panel in panels]
        places = [row.at(n, "float") for row in rows for n in range(0, width, lanes)]
        for total, place in zip(sums, places, strict=True):
            total.set(k.fma(x, k.load(place, "float", lanes), total.get()))
        k.branch(mask.get().ne(0), top, after, likely=True)
        k.begin(after)

    def _put(self, sums: list[Variable], kept: Val, is_last: Val, row: Val, column: Val) -> None:
        k, p, lanes = self.k, self.p, self.p.lanes
        for is_done in k.either(is_last) if p.finishes_briefly else [False]:
            if is_done:
                done = ((total.get(), column + n * lanes, None) for n, total in enumerate(sums))
                p.finish(self.block.batch, row, done)
                continue
            for n, total in enumerate(sums):
                k.store(total.get(), kept.at(n * lanes, "float"))
        if not p.finishes_briefly:
            with k.when(is_last):
                p.finish(self.block.batch, row, p.stored_sums(kept, column, self.columns))
