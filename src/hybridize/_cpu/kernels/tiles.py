"""The register tile: a few rows of a product's left operand times one panel of its right.

The left operand is never copied: a table gives, for each row and tap, where its run of `depth`
elements starts. Taps that fall in the padding point at zeros.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hybridize._cpu import bfloat16
from hybridize._cpu.codegen import units
from hybridize._cpu.codegen.builder import Builder, Int, Val, Variable, element_type
from hybridize._cpu.kernels import dots
from hybridize._cpu.lowered import sum_dtype
from hybridize._cpu.target import Target
from hybridize._ir import Dim, DType, dtypes

_BYTES_A_STEP = 256  # of weights, in the four cycles of a multiply-add: all that L2 can give
_UNROLLED = 4
_STEPS_A_FETCH = 2  # in an unrolled loop


def unrolling(target: Target) -> int:
    """With few registers a step is so short that the loop's own instructions slow a shared core."""
    return _UNROLLED if target.registers < 32 else 1


def rounds(b: Builder, steps: Int, each: int, is_even: bool = False) -> Iterator[tuple[Val, int]]:
    """Loops over steps, `each` at a time and then one by one: the first of a trip, and their count."""
    rest = 0 if is_even or each == 1 else steps % each
    with b.loop(0, steps - rest, each, hot=True) as first:
        yield first, each
    if isinstance(rest, Val) or rest:
        with b.loop(steps - rest, steps) as first:
            yield first, 1


def tile_rows(target: Target, vectors: int) -> int:
    """As many rows as leave a register for each vector of the panel, and one for the broadcast."""
    return min((target.registers - vectors - 1) // vectors, 10 if target.registers >= 32 else 6)


def accumulate(
    b: Builder,
    sums: Sequence[Sequence[Variable]],
    left: Sequence[Val],
    right: Sequence[Val],
    multiply: Callable[[Val, Val, Val], Val] | None = None,
) -> None:
    """Add the outer product of the elements at `left` and the vectors `right`."""
    for address, line in zip(left, sums, strict=True):
        x = b.splat(b.load(address, right[0].element), right[0].lanes)
        for total, vector in zip(line, right, strict=True):
            total.set((multiply or b.fma)(x, vector, total.get()))


class Operands(NamedTuple):
    """Two streams are prefetched meanwhile. Each moves on by its pace for each row of the panel."""

    table: Val
    taps: Int
    depth: Int
    step: Int  # between neighbouring elements of a row
    panel: Val
    first_stream: Val
    first_pace: Int
    second_stream: Val
    second_pace: Int


@dataclass(frozen=True)
class Tile:
    """A `dtype` of under 32 bits is read in words of neighbours: uint16 is bfloat16, which is
    summed in float32, and integers are summed in int32."""

    target: Target
    dtype: DType
    vectors: int
    # Steps in one trip of the loop. With more than one, a row's elements must be neighbours.
    unrolled: int = field(default=1, kw_only=True)
    is_even: bool = field(default=True, kw_only=True)  # whether no steps are left over

    @property
    def steps_a_fetch(self) -> int:
        return min(self.unrolled, _STEPS_A_FETCH)

    @property
    def sum_dtype(self) -> DType:
        return sum_dtype(self.dtype)

    @property
    def rows(self) -> int:
        return tile_rows(self.target, self.vectors)

    @property
    def remark(self) -> str:
        name = "bfloat16" if self.dtype == dtypes.uint16 else self.dtype
        return "" if self.dtype.kind == "f" else f" in {name}"

    def steps(self, depth: Dim) -> Dim:
        """The rows of a panel, for one tap."""
        return depth // max(4 // self.dtype.itemsize, 1)

    @property
    def step_size(self) -> int:
        """What a row of a panel takes, in elements of `sum_dtype`."""
        return self.vectors * self.target.lanes(self.sum_dtype)

    @property
    def extended_target(self) -> Target:
        """The target for code that holds this tile."""
        needs = {dtypes.uint16: "avx512bf16", dtypes.uint8: self.target.dot_feature}
        return self.target.with_feature(needs.get(self.dtype, ""))

    def _multiply(self, x: Val, weights: Val, total: Val) -> Val:
        if self.dtype == dtypes.uint16:
            return bfloat16.multiply_pairs(x, weights, total)
        if self.dtype == dtypes.uint8:
            return dots.add_byte_quads(total, x, weights)
        if self.dtype == dtypes.int16:
            return total + dots.word_pairs(self.target, x, weights)
        return total.builder.fma(x, weights, total)

    def panels_for(self, rows: int) -> int:
        """Few rows take several panels at once, or each sum would wait for its previous term."""
        wanted = _BYTES_A_STEP // (rows * self.vectors * self.target.vector_bytes)
        return max(min(wanted, 4, self.rows // rows), 1)

    def emit(
        self, b: Builder, rows: int, given: Operands, gaps: Sequence[Int] = (0,)
    ) -> list[list[Val]]:
        """The sums of each row, in registers, for the panels at `gaps` from the given one."""
        element, lanes = element_type(self.sum_dtype), self.target.lanes(self.sum_dtype)
        places = [(gap, at * lanes) for gap in gaps for at in range(self.vectors)]
        sums = [[b.variable(0, element, lanes) for _ in places] for _ in range(rows)]
        weights = b.variable(given.panel)
        streams = [
            (b.variable(given.first_stream), given.first_pace),
            (b.variable(given.second_stream), given.second_pace),
        ]
        if len(gaps) > 1:  # the streams are paced for one panel at a time
            streams = []

        def step(left: Sequence[Val], fetches: bool) -> None:
            for stream, pace in streams if fetches else ():
                b.prefetch(stream.get())
                stream.set(stream.get().at(pace * self.steps_a_fetch, "i8"))
            addresses = [weights.get().at(gap, element).at(at, element) for gap, at in places]
            right = [b.load(address, element, lanes) for address in addresses]
            weights.set(weights.get().at(self.vectors * lanes, element))
            accumulate(b, sums, left, right, self._multiply)

        for tap in b.each(given.taps, isinstance(given.taps, int) and given.taps == 1):
            starts = [b.load(given.table.at(given.taps * row + tap), "ptr") for row in range(rows)]
            for c, count in rounds(b, given.depth, self.unrolled, self.is_even):
                along = c * given.step if self.unrolled == 1 else c
                left = [row.at(along, element) for row in starts]
                for n in range(count):
                    step([row.at(n, element) for row in left], n % self.steps_a_fetch == 0)
        return [[total.get() for total in line] for line in sums]


@functools.cache
def tile_unit(tile: Tile) -> units.Unit:
    """`(rows, panels, out, *operands)`: the sums of up to the tile's rows, in memory.

    There may be up to `tile.panels_for(rows)` panels. Each row takes as much room as they do.
    """
    kinds = ["ptr", "i64", "i64", "i64", "ptr", "ptr", "i64", "ptr", "i64"]
    b = Builder(["i64", "i64", "ptr", *kinds])
    count, panels, out, *operands = b.parameters
    given, width = Operands(*operands), tile.vectors * tile.target.lanes(tile.sum_dtype)
    size = b.value(given.taps) * given.depth * width
    # Only whole tiles are worth the time that it takes to compile an unrolled loop.
    others = [tile_unit(replace(tile, unrolled=1, is_even=True))] if tile.unrolled > 1 else []
    for rows in [tile.rows] if others else range(tile.rows, 0, -1):
        for together in sorted({1, tile.panels_for(rows)}):
            with b.when(count.eq(rows) & (panels <= together)):
                # The last panel stands in for those that are missing.
                gaps = [0, *(b.least(n, panels - 1) * size for n in range(1, together))]
                for row, line in enumerate(tile.emit(b, rows, given, gaps)):
                    for at, total in enumerate(line):
                        place = panels * (row * width) + at * total.lanes
                        b.store(total, out.at(place, total.element))
                b.finish()
    for unit in others:
        b.call(unit.exports[0], "void", *b.parameters)
    return units.function_unit(tile.extended_target, b, others)
