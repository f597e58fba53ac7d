"""Matrix products and direct convolution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.program import Access, broadcast_strides, merge_axes
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int, Val, element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder, divides
from hybridize._cpu.kernels.blocking import Product
from hybridize._cpu.kernels.epilogues import Epilogue, launches_with, summary_of
from hybridize._cpu.kernels.programs import is_long
from hybridize._cpu.kernels.tiles import Tile
from hybridize._cpu.lowered import PackedConv
from hybridize._cpu.target import Target
from hybridize._ir import Dim, Shape, Value, sizes

_UNROLLED_TAPS = 9


class _Fused(Product):
    """A product whose sums go through its kernel's epilogue."""

    def place(self, batch: Val) -> tuple[Int, Int, Int]:
        """The row, the column and the summary's part at which a batch begins in the result."""
        raise NotImplementedError

    def code(self, name: str, kernel: Kernel, parts: Dim) -> Code:
        if is_long(kernel.programs[0]) and self.tile.vectors % 2 == 0:
            self.stored_lanes *= 2
        self.epilogue = Epilogue(self.k, kernel.programs[0], self.stored_lanes, self.tall)
        self.rows_together = 1 if self.rows == 1 else self.epilogue.together
        self.summary = summary_of(self.k, kernel, parts)
        self.finishes_briefly, self.has_parts = self.epilogue.is_short, self.summary is not None
        flags = kernel.roots[0].operands[2:]
        if flags and not self.has_parts and self.step == 1:
            self.skip_zeros_if(self.k.load(self.k.pointer(flags[0]), "i1"))
        self.emit()
        return Code(f"{name}, {self.description}", launches_with(self.k, self.summary), self.flops)

    def prepare(self, batch: Val, row: Val, column: Val) -> None:
        top, left, _ = self.place(batch)
        self.epilogue.prefetch(self.epilogue.row(row + top), column + left, self.width)

    def finish(self, batch: Val, row: Val, sums: Iterator[tuple[Val, Val, Val | None]]) -> None:
        top, left, _ = self.place(batch)
        index = self.epilogue.row(row + top)
        for value, column, mask in sums:
            self.epilogue.finish(index, column + left, value, mask)

    def finish_stored(
        self, batch: Val, rows: Sequence[Val], lines: Sequence[Val], column: Val, count: Int
    ) -> None:
        k, lanes, (top, left, _) = self.k, self.stored_lanes, self.place(batch)
        indices = [self.epilogue.row(row + top) for row in rows]
        for at, mask in k.vectors(0, count, lanes, divides(lanes, self.columns)):
            sums = [k.load(line.at(at, self.element), self.element, lanes) for line in lines]
            self.epilogue.finish_rows(indices, column + at + left, sums, mask)

    def after_part(
        self, batch: Val, part: Val, rows: Sequence[Val], columns: Sequence[Val]
    ) -> None:
        assert self.summary is not None
        top, left, first_part = self.place(batch)
        span = rows[0] + top, rows[1] + top
        self.summary.add(part + first_part, lambda: [span], columns[0] + left, columns[1] + left)


class MatrixProduct(_Fused):
    """With a `tile` of its own, the right operand is one matrix of `depth` rows in that tile's form."""

    def __init__(
        self, target: Target, kernel: Kernel, tile: Tile | None = None, depth: int = 0
    ) -> None:
        assert kernel.anchor is not None
        (a, self.packed, *_), views = kernel.anchor.operands, kernel.views
        self.source, self.view = views.get(0, (a, Access(0, sizes.dense_strides(a.shape))))
        *leading, columns = kernel.anchor.result.shape
        batch = tuple(leading[:-1])
        shape = self.packed.shape
        strides = self.view.strides
        self.left = (*broadcast_strides(a.shape[:-2], strides[:-2], batch), strides[-2])
        self.right = (*broadcast_strides(shape[:-3], sizes.dense_strides(shape)[:-3], batch), 0)
        # The trailing axes over which the panels stay the same are all rows of one product.
        split = max((axis + 1 for axis, stride in enumerate(self.right) if stride != 0), default=0)
        self.leading, self.batch_shape = tuple(leading), leading[:split]
        width: Any = tile.vectors * target.lanes(tile.dtype) if tile else shape[-1]
        counts = (
            sizes.product(leading[:split]),
            sizes.product(leading[split:]),
            columns,
            depth or a.shape[-1],
        )
        super().__init__(KernelBuilder(target), a.dtype, width, counts, 1, strides[-1], tile)

    def _start(self, value: Value, offset: Dim, strides: Shape, batch: Val) -> Val:
        k = self.k
        index = k.unravel(batch, [k.loose(size) for size in self.batch_shape])
        offset_here = k.offset(offset, strides[: len(index)], index)
        return k.pointer(value).at(offset_here, element_type(value.dtype))

    def panels_of(self, batch: Val) -> Val:
        return self._start(self.packed, 0, self.right, batch)

    def list_rows(self, table: Val, batch: Val, first: Val, end: Val) -> None:
        k, base = self.k, self._start(self.source, self.view.offset, self.left, batch)
        axes = range(len(self.batch_shape), len(self.leading))
        groups = merge_axes(self.leading, [Access(0, self.left)], axes)
        extents = [k.loose(sizes.product(self.leading[a] for a in group)) for group in groups]
        with k.walk(first, end, extents) as (row, index):
            offset = k.offset(0, tuple(self.left[group[-1]] for group in groups), index)
            k.store(base.at(offset, element_type(self.source.dtype)), table.at(row - first))

    def place(self, batch: Val) -> tuple[Int, Int, Int]:
        if self.batches == 1:
            return 0, 0, 0
        parts = self.k.loose(self.parts) if self.has_parts else 0
        return batch * self.k.loose(self.rows), 0, batch * parts


def matmul_code(target: Target, kernel: Kernel) -> Code:
    product = MatrixProduct(target, kernel)
    return product.code("matrix product", kernel, product.batches * product.parts)


@dataclass
class Image:
    """An NHWC operand under a sliding window. `op` has the stride, padding and dilation."""

    k: KernelBuilder
    value: Value
    op: Any

    def corner(self, y: Int, x: Int) -> tuple[Val, Val]:
        """Where the window of an output pixel begins."""
        top, left = (
            self.k.value(at) * self.op.stride[a] - self.op.padding[a] for a, at in enumerate((y, x))
        )
        return top, left

    def pixel(self, n: Int, y: Val, x: Val) -> tuple[Val, Val]:
        """The address of a pixel, and whether it is inside the image."""
        k, (_, height, width, channels) = self.k, self.value.shape
        offset = ((k.value(n) * k.loose(height) + y) * k.loose(width) + x) * k.loose(channels)
        address = k.pointer(self.value).at(offset, element_type(self.value.dtype))
        # Padding that is negative at the far edge crops by ending the output early.
        return address, y.within(k.loose(height)) & x.within(k.loose(width))

    def tap(self, n: Int, corner: tuple[Val, Val], i: Int, j: Int) -> tuple[Val, Val]:
        y, x = (
            at + step * gap for at, step, gap in zip(corner, (i, j), self.op.dilation, strict=True)
        )
        return self.pixel(n, y, x)

    @property
    def is_padded(self) -> bool:
        return not all(sizes.known_at_least(0, width) for width in self.op.padding)

    def moved(self, corner: Val, i: Int, j: Int) -> Val:
        """The address of a tap, from that of the window's corner."""
        k, (_, _, width, channels) = self.k, self.value.shape
        down, across = width * channels * self.op.dilation[0], channels * self.op.dilation[1]
        offset = k.value(i) * k.size(down) + k.value(j) * k.size(across)
        return corner.at(offset, element_type(self.value.dtype))


def window_runs(op: Any, filters: Any) -> tuple[int, int, int]:
    """Taps down, taps across, and the length of each tap's run of memory.

    With no padding to the sides, a whole row of the window is one run.
    """
    _, channels, height, width = filters
    unpadded = op.padding[1] <= 0 and sizes.known_at_least(0, op.padding[3])
    if unpadded and op.groups == 1 and op.dilation[1] == 1:
        return height, 1, width * channels
    return height, width, channels


class Convolution(_Fused):
    """Each group is a batch. A `tile` of its own takes one pixel for each tap."""

    def __init__(self, target: Target, kernel: Kernel, filters: Any, tile: Tile | None = None):
        assert kernel.anchor is not None
        x, self.packed, *_ = kernel.anchor.operands
        k, op = KernelBuilder(target), kernel.anchor.op_as(ChannelsLast).inner
        self.pixels = kernel.anchor.result.shape[:3]
        self.image = Image(k, x, op)
        width: Any = self.packed.shape[-1]
        self.down, self.across, self.run = window_runs(op, filters)
        depth = self.run
        if tile is not None:
            _, depth, self.down, self.across = filters
            self.run, width = cast(int, x.shape[-1]), tile.vectors * target.lanes(tile.dtype)
        counts = (op.groups, sizes.product(self.pixels), filters[0] // op.groups, depth)
        super().__init__(k, x.dtype, width, counts, self.down * self.across, 1, tile)

    def panels_of(self, batch: Val) -> Val:
        size = self.k.loose(sizes.product(self.packed.shape[1:]))
        return self.k.pointer(self.packed).at(batch * size, self.element)

    def list_rows(self, table: Val, batch: Val, first: Val, end: Val) -> None:
        k, image, dtype = self.k, self.image, self.image.value.dtype
        with k.walk(first, end, [k.loose(size) for size in self.pixels]) as (row, (n, y, x)):
            corner, entries = image.corner(y, x), table.at((row - first) * self.taps)
            start = image.tap(n, corner, 0, 0)[0].at(batch * self.run, element_type(dtype))
            unroll = self.taps <= _UNROLLED_TAPS
            for i in k.each(self.down, unroll):
                for j in k.each(self.across, unroll):
                    address = image.moved(start, i, j)
                    if image.is_padded:
                        inside = image.tap(n, corner, i, j)[1]
                        address = k.select(inside, address, k.zeros(self.run, dtype))
                    k.store(address, entries.at(i * self.across + j))

    def place(self, batch: Val) -> tuple[Int, Int, Int]:
        return 0, 0 if self.batches == 1 else batch * self.k.loose(self.columns), 0


def convolution_code(target: Target, kernel: Kernel) -> Code:
    product = Convolution(target, kernel, kernel.roots[0].op_as(PackedConv).filters)
    return product.code("direct convolution", kernel, product.parts)
