"""What attention's kernels share: a block of queries, one in each lane, against a run of keys.

With queries in the lanes, keys and values are read where they lie, with any strides, and softmax
needs no sum across lanes. Only the block of queries is copied, into a panel.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import vector_math
from hybridize._cpu.codegen.builder import Int, Val
from hybridize._cpu.kernels.base import KernelBuilder, Launch, Temporary, divides
from hybridize._cpu.kernels.tiles import accumulate, rounds, tile_rows, unrolling
from hybridize._cpu.kernels.transposing import transposed
from hybridize._cpu.target import Target
from hybridize._ir import Dim, TensorType, dtypes, sizes
from hybridize._ops.attention import Attending, AttentionGrad

QUERY, KEY, VALUE, SCALE = range(4)
SLACK = 16  # rows that a panel has beyond its last, for whole tiles and squares
_ABREAST = 3  # rows of scores whose exponentials overlap
_LARGEST_BUFFER = 1 << 15  # elements


@dataclass
class Matrix:
    """One head of an operand."""

    k: KernelBuilder
    start: Val
    row_stride: Dim
    column_stride: Dim
    columns: Dim
    is_padded: bool = False  # whether a tile may read rows past the last, and drop what they give

    def at(self, row: Int, column: Int = 0) -> Val:
        offset = self.k.offset(0, (self.row_stride, self.column_stride), (row, column))
        return self.start.at(offset, "float")

    def load(self, row: Int, column: Int, lanes: int, mask: Val | None = None) -> Val:
        vector = self.k.strided_load(self.at(row, column), self.column_stride, "float", lanes, mask)
        return self.k.splat(vector, lanes)


class Heads:
    """The operands and sizes of an attention kernel, for one of its launches."""

    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        self.kernel, self.anchor, self.k = kernel, kernel.anchor, KernelBuilder(target)
        self.op: Attending = kernel.anchor.op.inner  # type: ignore[attr-defined]
        self.shapes = [x.shape for x in kernel.anchor.operands]
        *self.batch, self.queries, self.depth = self.shapes[QUERY]
        self.keys, self.value_depth = self.shapes[VALUE][-2:]
        self.heads = sizes.product(self.batch)
        pairs = zip(self.shapes[KEY][:-2], self.shapes[VALUE][:-2], strict=True)
        self.shared_batch = tuple(sizes.larger(a, b) for a, b in pairs)
        last = len(self.shapes) - 1
        self.mask_position = last if last > SCALE + isinstance(self.op, AttentionGrad) else None
        self.lanes = target.lanes(dtypes.float32)

    @property
    def flops(self) -> Dim:
        return 2 * self.heads * self.queries * self.keys * (self.depth + self.value_depth)

    @property
    def extents(self) -> list[Int]:
        return [self.k.loose(size) for size in self.batch]

    def scale(self) -> Val:
        return self.k.load(self.k.pointer(self.anchor.operands[SCALE]), "float")

    def shared_head(self, index: Sequence[Int]) -> Sequence[Int]:
        """The index of the keys and values that a head of queries attends to."""
        if self.op.groups == 1:
            return index
        k, last = self.k, self.k.loose(self.shared_batch[-1] - 1)
        return [*index[:-1], k.least(k.value(index[-1]) // k.size(self.op.groups), last)]

    def matrix(self, position: int, index: Sequence[Int]) -> Matrix:
        is_shared = position in (KEY, VALUE)
        return self.own_matrix(position, self.shared_head(index) if is_shared else index)

    def own_matrix(self, position: int, index: Sequence[Int]) -> Matrix:
        k, (source, view), shape = self.k, self.kernel.views[position], self.shapes[position]
        if position in (KEY, VALUE) and shape[:-2] != self.shared_batch:  # it may have one head
            index = [*index[:-1], k.least(index[-1], k.loose(shape[-3] - 1))]
        start = k.pointer(source).at(k.offset(view.offset, view.strides[:-2], index), "float")
        return Matrix(k, start, view.strides[-2], view.strides[-1], shape[-1])

    def mask(self, index: Sequence[Int]) -> Matrix | None:
        return None if self.mask_position is None else self.matrix(self.mask_position, index)

    def masked(self, scores: Val, mask: Val) -> Val:
        return self.k.select(mask.eq(0.0), scores, mask) if self.op.replaces else scores + mask

    def finite_top(self, top: Val) -> Val:
        return self.k.select(top.eq(-math.inf), 0.0, top)

    def inverse(self, top: Val, total: Val) -> Val:
        """What turns the exponentials of a query's scores into its weights."""
        k = self.k
        is_zero = top.eq(-math.inf) if self.op.zeroes_blind else k.value(k.loose(self.keys)).eq(0)
        return 1.0 / k.select(is_zero & total.eq(0.0), 1.0, total)

    @property
    def may_skip(self) -> bool:
        return self.op.causal or self.mask_position is not None


def greater(x: Val, y: Val) -> Val:
    """A NaN among the scores need not win here, since it reaches their sum."""
    return x.builder.select(y > x, y, x)


def tameness_launch(target: Target, kernel: Kernel, flags: Temporary, least_queries: int) -> Launch:
    """For each head, whether no infinity or NaN can come of the keys that a mask hides."""
    h = Heads(target, kernel)
    k, lanes = h.k, h.lanes
    count = k.select(k.value(k.loose(h.queries)) < least_queries, 0, k.loose(h.heads))
    first, end = k.share(count, k.loose(h.keys * (h.depth + h.value_depth)))
    read = [position for position in kernel.views if position != h.mask_position]
    with k.walk(first, end, h.extents) as (head, index):
        largest = k.variable(0, "i32", lanes)
        for position in read:
            x, columns = h.matrix(position, index), h.shapes[position][-1]
            with k.loop(0, k.loose(h.shapes[position][-2])) as row:
                for at, mask in k.vectors(0, k.size(columns), lanes, divides(lanes, columns)):
                    bits = x.load(row, at, lanes, mask).to("i32", "bitcast") & 0x7FFFFFFF
                    largest.set(k.most(largest.get(), bits))
        is_wild = k.any_lane(largest.get() > (127 + 40) << 23)
        is_tame = ~is_wild & (k.intrinsic("fabs", h.scale()) < 2.0**20)
        k.store(is_tame, k.pointer(flags).at(head, "i8"))
    return k.launch()


class Blocks(Heads):
    """A panel has a row of `width` queries for each key, or for each feature."""

    def __init__(self, target: Target, kernel: Kernel) -> None:
        super().__init__(target, kernel)
        self.width = max(2 * self.lanes, 16 if target.registers >= 32 else 0)
        self.places = range(0, self.width, self.lanes)
        self.tall = min(tile_rows(target, len(self.places)), 8)
        self.blocks = sizes.ceil_div(self.queries, self.width)

    def panel(self, rows: Dim, owners: Dim, owner: Val) -> Val:
        """Room for a panel. One of unknown length is a part of memory that `owners` share out."""
        size = (rows + SLACK) * self.width
        if isinstance(size, int) and size <= _LARGEST_BUFFER:
            return self.k.buffer("float", size)
        shared = Temporary(TensorType(dtypes.float32, (owners, size)))
        return self.k.pointer(shared).at(owner * self.k.loose(size), "float")

    def read(self, panel: Val, row: Int) -> list[Val]:
        start = panel.at(self.k.value(row) * self.width, "float")
        return [self.k.load(start.at(at, "float"), "float", self.lanes) for at in self.places]

    def write(self, panel: Val, row: Int, vectors: Sequence[Val]) -> None:
        start = panel.at(self.k.value(row) * self.width, "float")
        for at, vector in zip(self.places, vectors, strict=True):
            self.k.store(vector, start.at(at, "float"))

    def filled(self, number: float) -> list[Val]:
        return [self.k.value(number, "float", self.lanes) for _ in self.places]

    def _squares(
        self, x: Matrix, rows: tuple[Val, Val], start: Int, stop: Int, whole: bool
    ) -> Iterator[tuple[Val, Val]]:
        """Each vector of these columns of `x`, transposed, with its offset in a panel of them."""
        k, (first, end) = self.k, rows
        with k.loop(0, self.width, self.lanes) as at:
            lines = k.run(k.least(first + at, end - 1), self.lanes, end)
            for column, mask in k.vectors(start, stop, self.lanes, whole):
                square = transposed(k, [x.load(line, column, self.lanes, mask) for line in lines])
                corner = (column - start) * self.width + at
                for n, vector in enumerate(square):
                    yield corner + n * self.width, vector

    def pack(self, x: Matrix, rows: tuple[Val, Val], panel: Val) -> None:
        whole = divides(self.lanes, x.columns)
        for offset, vector in self._squares(x, rows, 0, self.k.size(x.columns), whole):
            self.k.store(vector, panel.at(offset, "float"))

    def unpack(self, panel: Val, factors: Val, x: Matrix, rows: tuple[Val, Val]) -> None:
        """Store a panel, times a row of `factors`, as rows of `x`."""
        k, lanes, (first, end) = self.k, self.lanes, rows
        with k.loop(0, end - first, lanes) as at:
            factor = k.load(factors.at(at, "float"), "float", lanes)
            for column, mask in k.vectors(0, k.size(x.columns), lanes, divides(lanes, x.columns)):
                corner = panel.at(column * self.width + at, "float")
                lines = (corner.at(n * self.width, "float") for n in range(lanes))
                square = transposed(k, [k.load(line, "float", lanes) * factor for line in lines])
                for n, vector in enumerate(square):
                    with k.when(first + at + n < end):
                        k.store(vector, x.at(first + at + n, column), mask)

    def multiply(
        self,
        count: Int,
        row_at: Callable[[Int], Val],
        step: Dim,
        depth: Int,
        panel: Val,
        take: Callable[[Val, list[Val]], None],
        is_padded: bool = False,
    ) -> None:
        """Give `take` each of `count` rows times a panel, and perhaps a few past the end."""
        k = self.k
        # LLVM would work out the rows that stand in for missing ones on each trip of a longer loop.
        is_exact = is_padded or isinstance(count, int)
        unrolled = unrolling(k.target) if is_exact and isinstance(step, int) else 1

        def tile(top: Val, tall: int) -> None:
            sums = [[k.variable(zero) for zero in self.filled(0)] for _ in range(tall)]
            rows = [top + n for n in range(tall)]
            starts = [row_at(row if is_exact else k.least(row, count - 1)) for row in rows]
            for c, each in rounds(k, depth, unrolled if tall == self.tall else 1):
                left = [row.at(c * k.size(step), "float") for row in starts]
                right = panel.at(c * self.width, "float")
                for n in range(each):
                    moved = [row.at(k.size(step * n), "float") for row in left]
                    accumulate(k, sums, moved, self.read(right, n))
            for row, line in zip(rows, sums, strict=True):
                take(row, [total.get() for total in line])

        rest = count % self.tall if isinstance(count, int) else 0
        with k.loop(0, count - rest, self.tall) as top:
            tile(top, self.tall)
        if rest:
            tile(k.value(count - rest), rest)

    def dots(self, x: Matrix, first: Val, count: Val, panel: Val, out: Val, scale: Any = 1) -> None:
        """`out` gets a row for each of these rows of `x`: its products with the panel's columns."""
        self.multiply(
            count,
            lambda n: x.at(first).at(self.k.value(n) * self.k.size(x.row_stride), "float"),
            x.column_stride,
            self.k.size(x.columns),
            panel,
            lambda row, sums: self.write(out, row, [total * scale for total in sums]),
            x.is_padded,
        )

    def mix(
        self, x: Matrix, first: Val, count: Val, weights: Val, take: Callable[..., None]
    ) -> None:
        """Give `take`, for each column of `x`, the weighted sums of these rows."""
        columns = self.k.size(x.columns)
        self.multiply(columns, lambda c: x.at(first, c), x.row_stride, count, weights, take)

    def combine(
        self,
        mask: Matrix,
        rows: tuple[Val, Val],
        keys: tuple[Val, Val],
        panel: Val,
        function: Callable[[Val, Val], Val],
    ) -> None:
        """Replace each element of a panel of keys by a function of it and of the mask there."""
        k, (first, end) = self.k, keys
        if mask.row_stride == 0:
            with k.loop(first, end) as key:
                item = k.splat(k.load(mask.at(0, key), "float"), self.lanes)
                line = self.read(panel, key - first)
                self.write(panel, key - first, [function(x, item) for x in line])
            return
        for offset, vector in self._squares(mask, rows, first, end, False):
            address = panel.at(offset, "float")
            k.store(function(k.load(address, "float", self.lanes), vector), address)

    def hide_later_keys(
        self, first_query: Val, keys: tuple[Val, Val], panel: Val, fill: float
    ) -> None:
        k, (first, end) = self.k, keys
        with k.loop(k.most(first, first_query + 1), end) as key:
            ahead = k.least(key - first_query, self.width).to("i32", "trunc")
            later = [k.steps(self.lanes, "i32") + at < ahead for at in self.places]
            pairs = zip(later, self.read(panel, key - first), strict=True)
            self.write(panel, key - first, [k.select(hides, fill, x) for hides, x in pairs])

    def score(
        self,
        index: Sequence[Int],
        rows: tuple[Val, Val],
        keys: tuple[Val, Val],
        queries: Val,
        scores: Val,
        matrix: Matrix,
    ) -> None:
        """Fill a panel with the scaled and masked scores of a panel of queries, for keys of `matrix`."""
        first, end = keys
        self.dots(matrix, first, end - first, queries, scores, self.scale())
        if (mask := self.mask(index)) is not None:
            self.combine(mask, rows, keys, scores, self.masked)
        if self.op.causal:
            self.hide_later_keys(rows[0], keys, scores, -math.inf)

    def fold(
        self, panel: Val, count: Val, start: Sequence[Val], function: Callable[[Val, Val], Val]
    ) -> list[Val]:
        k, totals = self.k, [self.k.variable(x) for x in start]
        for row, each in rounds(k, count, 4):
            rows = [self.read(panel.at(row * self.width, "float"), n) for n in range(each)]
            for total, *column in zip(totals, *rows, strict=True):
                total.set(function(total.get(), functools.reduce(function, column)))
        return [total.get() for total in totals]

    def exponentiate(self, scores: Val, count: Val, tops: Sequence[Val]) -> list[Val]:
        """Replace scores by the exponentials of their distances from the top. Gives their sums."""
        k, shift = self.k, self.k.joined([self.finite_top(top) for top in tops] * _ABREAST)
        total = k.variable(0, "float", self.width)
        for n in range(_ABREAST - 1):
            self.write(scores, count + n, self.filled(-math.inf))
        with k.loop(0, count, _ABREAST, hot=True) as row:
            address = scores.at(row * self.width, "float")
            weights = vector_math.weight(k.load(address, "float", shift.lanes) - shift)
            k.store(weights, address)
            total.set(total.get() + functools.reduce(operator.add, k.parted(weights, _ABREAST)))
        return k.parted(total.get(), len(self.places))

    def visible_keys(
        self, index: Sequence[Int], rows: tuple[Val, Val], is_tame: Val
    ) -> tuple[Val, Val]:
        """The run of keys outside which these queries see nothing."""
        k = self.k
        first, end = k.variable(0), k.variable(k.loose(self.keys))
        with k.when(is_tame):
            if self.op.causal:
                end.set(k.least(end.get(), rows[1]))
            if (mask := self.mask(index)) is not None:
                for edge, step in ((end, -self.lanes), (first, self.lanes)):
                    with k.forever() as found:
                        k.leave_if(end.get() - first.get() <= self.lanes, found)
                        k.leave_if(self._sees(mask, rows, edge.get() + min(step, 0)), found)
                        edge.set(edge.get() + step)
        return first.get(), end.get()

    def _sees(self, mask: Matrix, rows: tuple[Val, Val], key: Val) -> Val:
        k, (first, end) = self.k, rows
        seen = k.variable(-math.inf, "float", self.lanes)
        with k.loop(first, first + 1 if mask.row_stride == 0 else end) as row:
            items = mask.load(row, key, self.lanes)
            seen.set(k.select(items.eq(-math.inf), seen.get(), items))
        return k.any_lane(seen.get().ne(-math.inf))
