"""Matrix products and direct convolution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hybridize._compiler.fusion import Kernel
from hybridize._compiler.program import Access, merge_axes
from hybridize._cpu.builder import Int, Val, element_type
from hybridize._cpu.kernels.base import Code, Epilogue, KernelBuilder
from hybridize._cpu.kernels.tiles import Product
from hybridize._cpu.target import Target
from hybridize._ir import Dim, Shape, Value, sizes


def _broadcast_strides(shape: Shape, strides: Shape, batch: Shape) -> Shape:
    """Strides over the axes of `batch` for an operand whose own axes broadcast to them."""
    own = zip(shape, strides, batch[len(batch) - len(shape) :], strict=True)
    scaled = [
        stride if size == full else stride * sizes.smaller(size - 1, 1)
        for size, stride, full in own
    ]
    return (0,) * (len(batch) - len(shape)) + tuple(scaled)


def dense_strides(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


def matmul_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (a, panels), (source, view) = kernel.anchor.operands, kernel.views[0]
    *leading, columns = kernel.anchor.result.shape
    batch = tuple(leading[:-1])
    left = (*_broadcast_strides(a.shape[:-2], view.strides[:-2], batch), view.strides[-2])
    right = (*_broadcast_strides(panels.shape[:-3], dense_strides(panels.shape)[:-3], batch), 0)
    # The trailing axes over which the panels stay the same are all rows of one product.
    split = max((axis + 1 for axis, stride in enumerate(right) if stride != 0), default=0)
    groups = merge_axes(tuple(leading), [Access(0, left)], range(split, len(leading)))
    k, element, rows = KernelBuilder(target), element_type(a.dtype), sizes.product(leading[split:])
    width: Any = panels.shape[-1]
    batches, step = sizes.product(leading[:split]), view.strides[-1]
    product = Product(k, a.dtype, width, batches, rows, columns, a.shape[-1], step=step)
    epilogue = Epilogue(k, kernel.programs[0], product.lanes)

    def start(value: Value, offset: Dim, strides: Shape, batch: Val) -> Val:
        index = k.unravel(batch, [k.loose(size) for size in leading[:split]])
        return k.pointer(value).at(
            k.offset(offset, strides[:split], index), element_type(value.dtype)
        )

    def fill_table(table: Val, batch: Val, first: Val, end: Val) -> None:
        base = start(source, view.offset, left, batch)
        extents = [k.loose(sizes.product(leading[axis] for axis in group)) for group in groups]
        with k.walk(first, end, extents) as (row, index):
            offset = k.offset(0, tuple(left[group[-1]] for group in groups), index)
            k.store(base.at(offset, element), table.at(row - first))

    def finish(batch: Val, row: Val, column: Val, sums: Val) -> None:
        product.finish_row(epilogue, batch * k.loose(rows) + row, 0, column, sums)

    def prepare(batch: Val, row: Val, column: Val) -> None:
        epilogue.prefetch(epilogue.row(batch * k.loose(rows) + row), column, width)

    product.emit(lambda batch: start(panels, 0, right, batch), fill_table, finish, prepare)
    return Code(f"matrix product, {product.description}", [k.launch()], product.flops)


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


def window_runs(op: Any, filters: Any) -> tuple[int, int, int]:
    """Taps down, taps across, and the length of each tap's run of memory.

    With no padding to the sides, a whole row of the window is one run.
    """
    _, channels, height, width = filters
    unpadded = op.padding[1] <= 0 and sizes.known_at_least(0, op.padding[3])
    if unpadded and op.groups == 1 and op.dilation[1] == 1:
        return height, 1, width * channels
    return height, width, channels


def convolution_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (x, panels), op = kernel.anchor.operands, kernel.anchor.op
    conv, (*pixels, _) = op.inner, kernel.anchor.result.shape
    k, element, columns = KernelBuilder(target), element_type(x.dtype), op.filters[0] // conv.groups
    down, across, depth = window_runs(conv, op.filters)
    rows = sizes.product(pixels)
    product = Product(
        k, x.dtype, op.packing.width, conv.groups, rows, columns, depth, down * across
    )
    epilogue, image = Epilogue(k, kernel.programs[0], product.lanes), Image(k, x, conv)

    def fill_table(table: Val, group: Val, first: Val, end: Val) -> None:
        with k.walk(first, end, [k.loose(size) for size in pixels]) as (row, (n, y, x_)):
            corner, entries = image.corner(y, x_), table.at((row - first) * (down * across))
            with k.loop(0, down) as i, k.loop(0, across) as j:
                address, inside = image.tap(n, corner, i, j)
                address = k.select(
                    inside, address.at(group * depth, element), k.zeros(depth, x.dtype)
                )
                k.store(address, entries.at(i * across + j))

    def panels_of(group: Val) -> Val:
        return k.pointer(panels).at(
            group * k.loose(sizes.product(panels.shape[1:])), product.element
        )

    def finish(group: Val, row: Val, column: Val, sums: Val) -> None:
        product.finish_row(epilogue, row, group * k.loose(columns), column, sums)

    product.emit(panels_of, fill_table, finish)
    return Code(f"direct convolution, {product.description}", [k.launch()], product.flops)
