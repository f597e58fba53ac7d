"""Pooling, and convolution in groups of one channel or a few. Vectors run along the outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import cast

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import arithmetic
from hybridize._cpu.codegen.builder import Int, Val, Variable, element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder, Launch, divides
from hybridize._cpu.kernels.epilogues import Epilogue, launches_with, summary_of
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.lowered import Window
from hybridize._cpu.target import Target
from hybridize._ir import sizes

_UNROLLED_TAPS = 25
_LISTED_TAPS = 256
_TOGETHER = 4  # neighbouring pixels of the result, which share their loads
_CHANNELS = 1024  # in one pass, and so in the stand-in for a pixel of the padding
_PART_GROUPS = 16
_AHEAD = 512  # elements, at which the result's memory is prefetched


class _Window:
    """Works on groups of pixels in a row. A table lists the pixels of the input that a group sees."""

    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        (self.x, *self.weights), self.op = kernel.anchor.operands, kernel.anchor.op_as(Window).inner
        *self.pixels, self.channels = kernel.anchor.result.shape
        window = self.weights[0].shape[:2] if self.weights else self.op.kernel
        self.window = cast(tuple[int, int], window)
        # The channels that a group reads, and those that it gives.
        self.inputs = cast(int, self.weights[0].shape[2]) if self.weights else 1
        self.outputs = cast(int, self.channels) // self.op.groups if self.weights else 1
        self.k, self.kernel = KernelBuilder(target), kernel
        self.element, self.lanes = element_type(self.x.dtype), target.lanes(self.x.dtype)
        # A whole cache line at a time, which also gives enough independent sums to fill the core.
        if target.vector_bytes < 64 and divides(2 * self.lanes, self.channels):
            self.lanes *= 2
        self.is_max = not self.weights and self.op.kind == "max"
        self.taps = math.prod(self.window)
        self.image = Image(self.k, self.x, self.op)
        self.is_listed = self.taps <= _LISTED_TAPS and self.window[1] <= _UNROLLED_TAPS
        self.together = _TOGETHER if self.is_listed else 1
        self.grid = (*self.pixels[:2], sizes.ceil_div(self.pixels[2], self.together))

    def _neutral(self) -> Val:
        return self.k.value(-math.inf if self.is_max else 0, self.element, self.lanes)

    def _first_input(self, channel: Int) -> Int:
        """Of the group that begins with this output."""
        return channel if self.inputs == self.outputs else channel // self.outputs * self.inputs

    def _read(self, address: Val, mask: Val | None) -> Val:
        """For each lane, one input of its group. The first group's is at `address`."""
        k, groups = self.k, self.lanes // self.outputs
        if self.inputs > 1:
            items = (address.at(n * self.inputs, self.element) for n in range(groups))
            return k.joined([k.splat(k.load(at, self.element), self.outputs) for at in items])
        found = k.load(address, self.element, groups, mask)
        if groups in (1, self.lanes):
            return k.splat(found, self.lanes)
        return k.shuffle(found, found, [lane // self.outputs for lane in range(self.lanes)])

    def _weight(self, i: Int, j: Int, n: Int, c: Val, mask: Val | None) -> Val | None:
        if not self.weights:
            return None
        k, tap = self.k, self.k.value(i * self.window[1] + j)
        place = (tap * self.inputs + n) * self.channels + c
        return k.load(
            k.pointer(self.weights[0]).at(place, self.element), self.element, self.lanes, mask
        )

    def _fold(self, total: Variable, value: Val, weight: Val | None) -> None:
        if weight is not None:
            total.set(self.k.fma(value, weight, total.get()))
        else:
            fold = "maximum" if self.is_max else "add"
            total.set(arithmetic.elementwise(fold, self.x.dtype, value, total.get()))

    def _column(self, pixel: int, j: int) -> int:
        """Where a tap of one of a group's pixels is, from the group's corner."""
        return int(pixel * self.op.stride[1] + j * self.op.dilation[1])

    def _list_pixels(
        self, n: Int, corner: tuple[Val, Val], start: Int
    ) -> Callable[[Int, int], Val]:
        """Fills the table. Gives the address of channel `start` by row of the window and column."""
        k = self.k
        image = self.image
        taps = range(self.window[1])
        columns = sorted({self._column(p, j) for p in range(self.together) for j in taps})
        table, (_, height, width, _) = k.stack("ptr", self.window[0] * len(columns)), self.x.shape
        inside = [(corner[1] + column).within(k.loose(width)) for column in columns]
        for i in k.each(self.window[0], self.taps <= _UNROLLED_TAPS):
            y = corner[0] + i * self.op.dilation[0]
            row = image.pixel(n, y, corner[1])[0].at(self._first_input(start), self.element)
            for place, column in enumerate(columns):
                address = row.at(k.size(column * self.x.shape[3]), self.element)
                is_there = inside[place] & y.within(k.loose(height))
                k.store(
                    k.select(is_there, address, self.filler), table.at(i * len(columns) + place)
                )
        return lambda i, column: k.load(table.at(i * len(columns) + columns.index(column)), "ptr")

    def _rows_and_inputs(self) -> Iterator[tuple[Int, Int]]:
        for i in self.k.each(self.window[0], self.taps <= _UNROLLED_TAPS):
            for n in self.k.each(self.inputs, self.inputs == 1):
                yield i, n

    def _listed_totals(
        self, address: Callable[[Int, int], Val], start: Int, at: Val, mask: Val | None
    ) -> list[Val]:
        k = self.k
        element = self.element
        taps = range(self.window[1])
        totals = [k.variable(self._neutral()) for _ in range(self.together)]
        for i, n in self._rows_and_inputs():
            weights = [self._weight(i, j, n, at + start, mask) for j in taps]
            seen, own = dict[int, Val](), self._first_input(at) + n
            for (pixel, total), j in itertools.product(enumerate(totals), taps):
                if (column := self._column(pixel, j)) not in seen:
                    seen[column] = self._read(address(i, column).at(own, element), mask)
                self._fold(total, seen[column], weights[j])
        return [total.get() for total in totals]

    def _single_total(self, n: Int, corner: tuple[Val, Val], c: Val, mask: Val | None) -> Val:
        k = self.k
        element = self.element
        total = self.k.variable(self._neutral())
        for i, own in self._rows_and_inputs():
            with k.loop(0, self.window[1]) as j:
                address, inside = self.image.tap(n, corner, i, j)
                address = address.at(self._first_input(c) + own, element)
                value = self._read(k.select(inside, address, self.filler), mask)
                self._fold(total, value, self._weight(i, j, own, c, mask))
        return total.get()

    def _group(self, n: Int, y: Int, x: Val, start: Int, count: Int) -> None:
        k = self.k
        corner = self.image.corner(y, x)
        width = self.k.loose(self.pixels[2])
        address = self._list_pixels(n, corner, start) if self.is_listed else None
        first = (k.value(n) * k.loose(self.pixels[1]) + y) * width + x
        # A pixel beyond the row's end stands in for the last one, which is stored after it.
        rows = [self.epilogue.row(first + k.least(p, width - x - 1)) for p in range(self.together)]
        ahead = k.most(_AHEAD // k.most(k.loose(self.channels), 1), self.together)
        later = [self.epilogue.row(first + ahead + p) for p in range(self.together)]
        for at, mask in k.vectors(0, count, self.lanes, divides(self.lanes, self.channels)):
            if address is None:
                totals = [self._single_total(n, corner, at + start, mask)]
            else:
                totals = self._listed_totals(address, start, at, mask)
            for row in later:
                self.epilogue.prefetch(row, at + start, 1)
            self.epilogue.finish_rows(rows[::-1], at + start, totals[::-1], mask)

    def _groups(self, first: Val, end: Val) -> None:
        k, channels = self.k, self.k.loose(self.channels)
        is_narrow = sizes.known_at_least(_CHANNELS, self.channels)
        with k.walk(first, end, [k.loose(size) for size in self.grid]) as (_, (n, y, x)):
            left = k.value(x) * self.together
            if is_narrow:
                self._group(n, y, left, 0, channels)
            else:
                with k.loop(0, channels, _CHANNELS) as start:
                    self._group(n, y, left, start, k.least(channels - start, _CHANNELS))

    def _first_pixel(self, group: Val) -> Val:
        across = self.k.loose(self.grid[2])
        return group // across * self.k.loose(self.pixels[2]) + group % across * self.together

    def emit(self) -> list[Launch]:
        k, groups = self.k, sizes.product(self.grid)
        each = _PART_GROUPS if len(self.kernel.programs) > 1 else 1
        parts = sizes.ceil_div(groups, each)
        cost = self.channels * (self.taps * self.inputs // 2 + 1)
        first, end = k.share(k.loose(parts), k.loose(cost * each * self.together))
        self.epilogue = Epilogue(k, self.kernel.programs[0], self.lanes, self.together)
        room = _CHANNELS * -(-self.inputs // self.outputs)
        self.filler = k.buffer(self.element, room)
        with k.loop(0, k.least(k.loose(self.x.shape[3]), room), self.lanes) as at:
            k.store(self._neutral(), self.filler.at(at, self.element))
        if (summary := summary_of(k, self.kernel, parts)) is None:
            self._groups(first, end)
        else:
            with k.loop(first, end) as part:
                top, bottom = part * each, k.least(part * each + each, k.loose(groups))
                self._groups(top, bottom)
                span = self._first_pixel(top), self._first_pixel(bottom)
                summary.add(part, lambda: [span], 0, k.loose(self.channels))
        return launches_with(k, summary)


def window_code(target: Target, kernel: Kernel) -> Code:
    plan = _Window(target, kernel)
    flops = sizes.product(plan.pixels) * plan.channels * plan.taps
    if not plan.weights:
        return Code("pooling window", plan.emit(), flops)
    name = "depthwise convolution" if plan.inputs == 1 else "convolution of narrow groups"
    return Code(name, plan.emit(), 2 * flops * plan.inputs)
