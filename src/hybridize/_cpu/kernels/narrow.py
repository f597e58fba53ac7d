"""Register tiles that load narrow weights, and the rounding of the other operand for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Builder, Int, Val, Variable
from hybridize._cpu.kernels import dots
from hybridize._cpu.kernels.base import Code, KernelBuilder, divides
from hybridize._cpu.kernels.products import Convolution, MatrixProduct
from hybridize._cpu.kernels.tiles import Operands, Tile
from hybridize._cpu.narrow import (
    SMALLEST_MAGNITUDE,
    NarrowConv,
    NarrowMatMul,
    QuantizeRows,
    Records,
)
from hybridize._cpu.target import Target
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops.narrow import BLOCK, GROUP, PANEL, block_rows, rows_for

_LINE = 64
# Bytes ahead of a panel's stream at which it is prefetched. Hardware alone starts again at each page.
_AHEAD = 2048
_CHAINS = 8  # of multiply-adds, that keep a core busy
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits


@dataclass(frozen=True)
class _NarrowTile(Tile):
    """It may span several stored panels, which lie one after another."""

    format: str

    @property
    def remark(self) -> str:
        return f" of {self.format} weights"

    def steps(self, depth: Any) -> Dim:
        return rows_for(self.format, depth)

    def panels_for(self, rows: int) -> int:
        return 1

    def _places(self, b: Builder, given: Operands, itemsize: int) -> list[Int]:
        """The bytes from a row of the first panel to each vector of the tile."""
        size = b.value(given.taps) * given.depth * (PANEL * itemsize)
        lanes = self.target.lanes(self.dtype)
        columns = (divmod(vector * lanes, PANEL) for vector in range(self.vectors))
        return [size * panel + at * itemsize if panel else at * itemsize for panel, at in columns]

    def _prefetch(self, b: Builder, row: Val, places: Sequence[Int]) -> None:
        for place in places[:: PANEL // self.target.lanes(self.dtype)]:
            b.prefetch(row.at(place, "i8").at(_AHEAD, "i8"))

    @staticmethod
    def _taps(b: Builder, rows: int, given: Operands) -> Iterator[list[Val]]:
        for tap in b.each(given.taps, isinstance(given.taps, int) and given.taps == 1):
            yield [b.load(given.table.at(given.taps * row + tap), "ptr") for row in range(rows)]


@dataclass(frozen=True)
class HalfTile(_NarrowTile):
    @property
    def step_size(self) -> int:
        return super().step_size // 2

    @property
    def extended_target(self) -> Target:
        """Every CPU with AVX2 converts float16."""
        return self.target.with_feature("f16c" if self.target.name == "avx2" else "")

    def _widened(self, bits: Val) -> Val:
        if self.format == "bfloat16":
            return (bits.to("i32", "zext") << 16).to("float", "bitcast")
        if self.target.name != "generic":
            return bits.to("half", "bitcast").to("float", "fpext")
        moved = bits.to("i32", "sext") << 13 & 0x8FFFE000  # which is right for finite numbers
        return moved.to("float", "bitcast") * 2.0**112

    def emit(
        self, b: Builder, rows: int, given: Operands, gaps: Sequence[Int] = (0,)
    ) -> list[list[Val]]:
        lanes, places = self.target.lanes(self.dtype), self._places(b, given, 2)
        # A few rows keep several sets of sums, or each sum would wait for its previous term.
        ways = max(min(_CHAINS // (rows * self.vectors), 4), 1)
        sets = [
            [[b.variable(0, "float", lanes) for _ in places] for _ in range(rows)]
            for _ in range(ways)
        ]
        weights = b.variable(given.panel)

        def step(starts: list[Val], c: Val, sums: list[list[Variable]], fetches: bool) -> None:
            row, along = weights.get(), c * given.step
            if fetches:
                self._prefetch(b, row, places)
            right = [self._widened(b.load(row.at(at, "i8"), "i16", lanes)) for at in places]
            weights.set(row.at(PANEL, "i16"))
            for start, line in zip(starts, sums, strict=True):
                x = b.splat(b.load(start.at(along, "float"), "float"), lanes)
                for total, vector in zip(line, right, strict=True):
                    total.set(b.fma(x, vector, total.get()))

        together = max(ways, _LINE // (2 * PANEL))
        whole = b.value(given.depth) // together * together
        for starts in self._taps(b, rows, given):
            with b.loop(0, whole, together, hot=True) as c:
                for n in range(together):
                    step(starts, c + n, sets[n % ways], n % 2 == 0)
            with b.loop(whole, given.depth) as c:
                step(starts, c, sets[0], False)
        return [
            [
                sum((total.get() for total in others), first.get())
                for first, *others in zip(*lines, strict=True)
            ]
            for lines in zip(*sets, strict=True)
        ]


@dataclass(frozen=True)
class IntegerTile(_NarrowTile):
    """A group's products are summed exactly, in registers. The float sums may live in memory."""

    records: Records

    @property
    def rows(self) -> int:
        return min((self.target.registers - 4) // self.vectors - 1, 8)

    @property
    def extended_target(self) -> Target:
        return self.target.with_feature(self.target.dot_feature)

    @property
    def _sums_in_halves(self) -> bool:
        """A group's products with int4 weights fit in 16 bits."""
        return self.records.field == 8 and not self.target.dot_feature

    def _codes(self, word: Val, part: int) -> Val:
        """One weight in each field of the word."""
        bits, field = self.records.bits, self.records.field
        if bits == field:
            return word
        halves, b = dots.retyped(word, "i16"), word.builder
        moved = b.binary("lshr", halves, part * bits) if part else halves
        if field == 16 and (part + 1) * bits == field:
            return moved
        return moved & ((1 << bits) - 1) * (0x101 if field == 8 else 1)

    def _added(self, total: Val, codes: Val, x: Val) -> Val:
        if self.target.dot_feature:
            return dots.add_byte_quads(total, codes, x)
        pairs = dots.byte_pairs if self._sums_in_halves else dots.word_pairs
        return total + pairs(self.target, codes, x)

    def _group(
        self, b: Builder, records: list[Val], weights: Val, places: list[Int]
    ) -> list[list[Val]]:
        """The integer sums of one group, for each row and vector."""
        lanes, code_words = self.target.lanes(self.dtype), self.records.code_words
        parts = self.records.field // self.records.bits
        biases = [b.splat(b.load(x.at(code_words + 1, "i32"), "i32"), lanes) for x in records]
        zero = b.value(0, "i16", 2 * lanes)
        sums = [[b.variable(zero if self._sums_in_halves else x) for _ in places] for x in biases]
        words = code_words // parts
        for word in range(words) if len(records) <= 2 else _hot_range(b, words):
            row = weights.at(word * PANEL, "i32")
            self._prefetch(b, row, places)
            for part in range(parts):
                right = [self._codes(b.load(row.at(at, "i8"), "i32", lanes), part) for at in places]
                for record, line in zip(records, sums, strict=True):
                    x = b.splat(b.load(record.at(word * parts + part, "i32"), "i32"), lanes)
                    for total, codes in zip(line, right, strict=True):
                        total.set(self._added(total.get(), codes, x))
        if not self._sums_in_halves:
            return [[total.get() for total in line] for line in sums]
        ones = b.value(1, "i16", 2 * lanes)
        biases = [b.load(x.at(code_words + 1, "i32"), "i32") for x in records]
        return [
            [dots.word_pairs(self.target, total.get(), ones) + bias for total in line]
            for line, bias in zip(sums, biases, strict=True)
        ]

    def emit(
        self, b: Builder, rows: int, given: Operands, gaps: Sequence[Int] = (0,)
    ) -> list[list[Val]]:
        lanes, places = self.target.lanes(self.dtype), self._places(b, given, 4)
        sums = [[b.variable(0, "float", lanes) for _ in places] for _ in range(rows)]
        weights, length = b.variable(given.panel), block_rows(self.records.bits)
        for starts in self._taps(b, rows, given):
            with b.loop(0, b.value(given.depth) // length) as block:
                top = weights.get()
                self._prefetch(b, top, places)
                weights.set(top.at(length * PANEL, "i32"))
                for half in b.each(2, rows == 1):
                    along = (block * 2 + half) * self.records.words
                    records = [start.at(along, "i32") for start in starts]
                    codes = top.at((half * (length // 2) + 1) * PANEL, "i32")
                    totals = self._group(b, records, codes, places)
                    shift = b.value(16 - half * 16).to("i32", "trunc")
                    both = [b.load(top.at(at, "i8"), "i32", lanes) for at in places]
                    scales = [(x << shift & 0xFFFF0000).to("float", "bitcast") for x in both]
                    for record, line, exact in zip(records, sums, totals, strict=True):
                        own = b.load(record.at(self.records.code_words, "i32"), "float")
                        for total, x, scale in zip(line, exact, scales, strict=True):
                            total.set(b.fma(x.to("float", "sitofp"), scale * own, total.get()))
        return [[total.get() for total in line] for line in sums]


def _hot_range(b: Builder, count: int) -> Iterator[Val]:
    with b.loop(0, count, hot=True) as index:
        yield index


def _tile(target: Target, op: NarrowMatMul | NarrowConv) -> Tile:
    vectors = 4 if target.name != "avx2" and target.registers >= 32 else 2
    vectors = max(vectors, PANEL // target.lanes(dtypes.float32))
    if op.records is None:
        return HalfTile(target, dtypes.float32, vectors, op.weight.format)
    return IntegerTile(target, dtypes.float32, vectors, op.weight.format, op.records)


def matmul_code(target: Target, kernel: Kernel) -> Code:
    op = kernel.roots[0].op_as(NarrowMatMul)
    product = MatrixProduct(target, kernel, _tile(target, op), op.weight.shape[1])
    return product.code("matrix product", kernel, product.parts)


def convolution_code(target: Target, kernel: Kernel) -> Code:
    op = kernel.roots[0].op_as(NarrowConv)
    product = Convolution(target, kernel, op.weight.shape, _tile(target, op))
    return product.code("direct convolution", kernel, product.parts)


def _store_record(k: KernelBuilder, records: Records, x: Val, out: Val) -> None:
    """As integers, magnitudes have NaN for their greatest, so that it reaches the scale."""
    magnitudes = x.to("i32", "bitcast") & 0x7FFFFFFF
    largest = k.call(f"llvm.vector.reduce.smax.{magnitudes.suffix}", "i32", magnitudes)
    largest = largest.to("float", "bitcast")
    inverse = k.select(largest > SMALLEST_MAGNITUDE, 127.0 / largest, 0.0)
    codes = (x * inverse + _ROUNDER).to("i32", "bitcast") - 0x4B400000
    # Saturating, as the instructions that pack do.
    limit = 1 << records.field - 1
    narrow = k.least(k.most(codes, -limit), limit - 1).to(f"i{records.field}", "trunc")
    k.store(k.shuffle(narrow, narrow, records.order), out)
    total = k.call(f"llvm.vector.reduce.add.{codes.suffix}", "i32", codes)
    k.store(largest / 127.0, out.at(records.code_words, "i32"))
    k.store(-total << records.bits - 1, out.at(records.code_words + 1, "i32"))


def quantize_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (source, view), result = kernel.views[0], kernel.anchor.result
    *leading, length = kernel.anchor.operands[0].shape
    k, records = KernelBuilder(target), kernel.anchor.op_as(QuantizeRows).records
    first, end = k.share(k.loose(sizes.product(leading)), k.loose(length))
    with k.walk(first, end, [k.loose(size) for size in leading]) as (row, index):
        out = k.pointer(result).at(row * k.loose(result.shape[-1]), "i32")
        with k.loop(0, k.loose(sizes.ceil_div(length, BLOCK) * 2)) as group:
            offset = k.offset(view.offset, view.strides, [*index, group * GROUP])
            left = k.most(k.loose(length) - group * GROUP, 0)
            mask = None if divides(BLOCK, length) else k.first_lanes(left, GROUP)
            address = k.pointer(source).at(offset, "float")
            x = k.splat(k.strided_load(address, view.strides[-1], "float", GROUP, mask), GROUP)
            x = x if mask is None else k.select(mask, x, 0.0)
            _store_record(k, records, x, out.at(group * records.words, "i32"))
    return Code("rounding to 8 bits", [k.launch()])
