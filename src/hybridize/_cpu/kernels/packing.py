"""Kernels that lay the right operand of a product out in panels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int, Val, element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder, divides
from hybridize._cpu.kernels.transforms import sandwich
from hybridize._cpu.kernels.transposing import transposed
from hybridize._cpu.lowered import INNER_TAPS, WINOGRAD, PackFilters, PackMatrix
from hybridize._cpu.target import Target
from hybridize._ir import Dim, Shape, sizes

_ROWS = 64  # rows of a panel in one unit of work


def _vectors(
    k: KernelBuilder, panel: Int, width: int, lanes: int, columns: Dim
) -> Iterator[tuple[Val, Val, Val | None]]:
    """Each vector of a panel: its place there, its first column, and which columns exist."""
    with k.loop(0, width, lanes) as at:
        column = k.value(panel) * width + at
        if divides(width, columns):
            yield at, column, None
            return
        left = k.loose(columns) - column
        for is_whole in k.either(left >= lanes):
            yield at, column, None if is_whole else k.first_lanes(left, lanes)


class _Strip(NamedTuple):
    """A vector's width of a matrix's columns, which begin at `corner`."""

    k: KernelBuilder
    corner: Val
    strides: Shape
    element: str
    lanes: int
    width: int  # of the panel that it goes to

    def _at(self, row: Val, column: int = 0) -> Val:
        return self.corner.at(self.k.offset(0, self.strides, [row, column]), self.element)

    def copy(self, rows: tuple[Val, Val], mask: Val | None, out: Val) -> None:
        k, lanes, (top, bottom), (down, across) = self.k, self.lanes, rows, self.strides
        if mask is None and self.element == "float" and down == 1 and across != 1:
            first, top = top, bottom - (bottom - top) % lanes
            with k.loop(first, top, lanes) as row:
                lines = [k.load(self._at(row, n), "float", lanes) for n in range(lanes)]
                for n, vector in enumerate(transposed(k, lines)):
                    k.store(vector, out.at((row + n) * self.width, "float"))
        with k.loop(top, bottom) as row:
            if across == 1:
                k.prefetch(self._at(row, self.width))  # for the next panel
            found = k.strided_load(self._at(row), across, self.element, lanes, mask)
            k.store(k.splat(found, lanes), out.at(row * self.width, self.element))


def pack_matrix_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (source, view), result = kernel.views[0], kernel.anchor.result
    *batch, depth, columns = kernel.anchor.operands[0].shape
    k = KernelBuilder(target)
    width = kernel.anchor.op_as(PackMatrix).width
    element = element_type(result.dtype)
    is_dense = view.strides[-1] == 1
    lanes = width if is_dense and divides(width, columns) else target.lanes(result.dtype)
    # Neighbouring units of work read neighbouring memory.
    order = -1 if is_dense else 1
    grid = (*batch, *(result.shape[-3], sizes.ceil_div(depth, _ROWS))[::order])
    first, end = k.share(k.loose(sizes.product(grid)), 2 * width * k.least(k.loose(depth), _ROWS))
    with k.walk(first, end, [k.loose(size) for size in grid]) as (flat, (*index, y, x)):
        panel, block = (y, x)[::order]
        before = flat // k.loose(grid[-2] * grid[-1]) * k.loose(result.shape[-3]) + panel
        out = k.pointer(result).at(before * k.loose(depth * width), element)
        top = k.value(block) * _ROWS
        rows = top, k.least(top + _ROWS, k.loose(depth))
        start = k.pointer(source).at(k.offset(view.offset, view.strides[:-2], index), element)
        for at, column, mask in _vectors(k, panel, width, lanes, columns):
            corner = start.at(k.offset(0, view.strides[-1:], [column]), element)
            strip = _Strip(k, corner, view.strides[-2:], element, lanes, width)
            strip.copy(rows, mask, out.at(at, element))
    return Code("packing into panels", [k.launch()])


def pack_filters_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (source, view), result, op = (
        kernel.views[0],
        kernel.anchor.result,
        kernel.anchor.op_as(PackFilters),
    )
    out, channels, height, across = kernel.anchor.operands[0].shape
    k = KernelBuilder(target)
    element = element_type(result.dtype)
    lanes = target.lanes(result.dtype)
    columns, grid = out // op.groups, (op.groups, result.shape[1], sizes.ceil_div(channels, 16))
    first, end = k.share(k.loose(sizes.product(grid)), k.loose(32 * op.width * height * across))

    def tap(index: list[Int], mask: Val | None) -> Val:
        address = k.pointer(source).at(k.offset(view.offset, view.strides, index), element)
        return k.splat(k.strided_load(address, view.strides[0], element, lanes, mask), lanes)

    with k.walk(first, end, [k.loose(size) for size in grid]) as (_, (group, panel, block)):
        size, each = result.shape[2] * op.width, sizes.product(result.shape) // op.groups
        offset = k.value(group) * k.loose(each) + k.value(panel) * k.loose(size)
        start = k.pointer(result).at(offset, element)
        top = k.value(block) * 16
        for at, column, mask in _vectors(k, panel, op.width, lanes, columns):
            first_filter = k.value(group) * k.loose(columns) + column
            with k.loop(top, k.least(top + 16, k.loose(channels))) as c:
                row = start.at(c * op.width + at, element)
                taps = k.stack(element, 9 * lanes) if op.tile else row
                step = lanes if op.tile else k.loose(channels * op.width)
                with k.loop(0, k.loose(height)) as i, k.loop(0, k.loose(across)) as j:
                    place = (i * k.loose(across) + j) * step
                    k.store(tap([first_filter, c, i, j], mask), taps.at(place, element))
                if op.tile:
                    nine = [k.load(taps.at(n * lanes, element), element, lanes) for n in range(9)]
                    points = sandwich(WINOGRAD[op.tile][1], [nine[:3], nine[3:6], nine[6:]])
                    for value in (*points, *(nine[n] for n in INNER_TAPS)):
                        k.store(value, row)
                        row = row.at(k.loose(sizes.product(result.shape[1:])), element)
    return Code(
        "Winograd transform and packing" if op.tile else "packing into panels", [k.launch()]
    )
