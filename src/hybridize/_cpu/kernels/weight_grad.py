"""The gradient of a convolution's weight: a product whose inner axis runs over the pixels."""

from __future__ import annotations

import math
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Val, element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder
from hybridize._cpu.kernels.products import Image, window_runs
from hybridize._cpu.kernels.tiles import accumulate, tile_rows
from hybridize._cpu.lowered import PartialWeightGrad
from hybridize._cpu.target import Target
from hybridize._errors import UnsupportedError
from hybridize._ir import sizes

_PIXELS = 128  # of the result's gradient, which are packed once and stay in L1 for all taps
_TOTALS_BYTES = 160 << 10
_LARGEST_TOTALS = 2 << 20


class _WeightGrad:
    """A task owns one panel of output channels and one block of input channels, for all taps."""

    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        (self.x, self.grad), self.result = kernel.anchor.operands, kernel.anchor.result
        self.op, self.k = kernel.anchor.op_as(PartialWeightGrad).inner, KernelBuilder(target)
        self.filters: Any = self.result.shape[1:]
        self.element, self.lanes = element_type(self.x.dtype), target.lanes(self.x.dtype)
        self.columns = self.filters[0] // self.op.groups
        self.down, self.across, self.depth = window_runs(self.op, self.filters)
        self.vectors = max(
            1, min(4 if target.registers >= 32 else 2, math.ceil(self.columns / self.lanes))
        )
        self.width, taps = self.vectors * self.lanes, self.down * self.across
        choices = range(min(tile_rows(target, self.vectors), max(self.depth, 1)), 0, -1)
        self.tall = min(choices, key=lambda rows: math.ceil(self.depth / rows) * (rows + 0.5))
        self.tiles = math.ceil(self.depth / self.tall)
        tile_bytes = taps * self.tall * self.width * self.x.dtype.itemsize
        if tile_bytes > _LARGEST_TOTALS:
            raise UnsupportedError(f"A window of {taps} positions is too large to train natively.")
        self.blocks = max(1, math.ceil(self.tiles / max(min(_TOTALS_BYTES // tile_bytes, 12), 1)))
        self.each = max(1, math.ceil(self.tiles / self.blocks))
        self.totals_size = self.each * taps * self.tall * self.width

    def _first_row(self, tile: Val) -> Val:
        """The last tile overlaps the one before it, so that it needs no code of its own."""
        return self.k.least(tile * self.tall, self.depth - self.tall)

    def _totals(self, totals: Val, tile: Val, tap: Val) -> Val:
        return totals.at((tap * self.each + tile) * (self.tall * self.width), self.element)

    def _pack(self, panel: Val, first: Val, end: Val, start: Val, count: Val) -> None:
        k, element, lanes = self.k, self.element, self.lanes
        with k.loop(first, end) as pixel:
            row = k.pointer(self.grad).at(pixel * self.filters[0] + start, element)
            for at in range(0, self.width, lanes):
                mask = None if self.columns % self.width == 0 else k.first_lanes(count - at, lanes)
                value = k.load(row.at(at, element), element, lanes, mask)
                k.store(value, panel.at((pixel - first) * self.width + at, element))

    def _accumulate(self, totals: Val, table: Val, panel: Val, count: Val, row: Val) -> None:
        k, element, lanes = self.k, self.element, self.lanes
        places = [totals.at(n * lanes, element) for n in range(self.tall * self.vectors)]
        flat = [k.variable(k.load(place, element, lanes)) for place in places]
        sums = [flat[n * self.vectors : (n + 1) * self.vectors] for n in range(self.tall)]
        with k.loop(0, count) as pixel:
            left = k.load(table.at(pixel), "ptr").at(row, element)
            right = panel.at(pixel * self.width, element)
            vectors = [
                k.load(right.at(v * lanes, element), element, lanes) for v in range(self.vectors)
            ]
            accumulate(k, sums, [left.at(n, element) for n in range(self.tall)], vectors)
        for total, place in zip(flat, places, strict=True):
            k.store(total.get(), place)

    def _write(
        self, totals: Val, tiles: tuple[Val, Val], part: Val, start: Val, count: Val
    ) -> None:
        """From (tap, input channel, output channel) to the weight's own layout."""
        k, element = self.k, self.element
        out, channels, height, width = self.filters
        with k.loop(0, count) as column, k.loop(*tiles) as tile, k.loop(0, self.tall) as n:
            weights = k.pointer(self.result).at(
                (part * out + start + column) * (channels * height * width), element
            )
            row = self._first_row(tile) + n
            place = row % channels * (height * width) + row // channels
            for tap in k.each(self.down * self.across, self.down * self.across <= 9):
                total = self._totals(totals, tile - tiles[0], k.value(tap)).at(
                    n * self.width + column, element
                )
                k.store(
                    k.load(total, element),
                    weights.at(place + tap * (width // self.across), element),
                )

    def emit(self) -> None:
        k = self.k
        element = self.element
        parts = self.k.loose(self.result.shape[0])
        grid = [parts, self.op.groups, math.ceil(self.columns / self.width), self.blocks]
        k.set_tasks(k.value(parts) * (math.prod(grid[1:]) if self.depth else 0))
        part, group, panel_index, block = map(k.value, k.unravel(k.task, grid))
        pixels = k.loose(sizes.product(self.grad.shape[:3]))
        each, image = k.ceil_div(pixels, parts), Image(k, self.x, self.op)
        stop = k.least(part * each + each, pixels)
        start = group * self.columns + panel_index * self.width
        count = k.least(self.columns - panel_index * self.width, self.width)
        tiles = block * self.each, k.least(block * self.each + self.each, self.tiles)
        totals, table = k.buffer(element, self.totals_size), k.stack("ptr", _PIXELS)
        panel = k.buffer(element, _PIXELS * self.width)
        k.call("memset", "ptr", totals, k.value(0, "i32"), self.totals_size * self.x.dtype.itemsize)
        with k.loop(part * each, stop, _PIXELS) as first:
            end = k.least(first + _PIXELS, stop)
            self._pack(panel, first, end, start, count)
            with k.loop(0, self.down) as i, k.loop(0, self.across) as j:
                with k.walk(first, end, [*map(k.loose, self.grad.shape[:3])]) as (pixel, (n, y, x)):
                    address, inside = image.tap(n, image.corner(y, x), i, j)
                    address, zeros = (
                        address.at(group * self.depth, element),
                        k.zeros(self.depth, self.x.dtype),
                    )
                    k.store(k.select(inside, address, zeros), table.at(pixel - first))
                with k.loop(*tiles) as tile:
                    place = self._totals(totals, tile - tiles[0], i * self.across + j)
                    self._accumulate(place, table, panel, end - first, self._first_row(tile))
        self._write(totals, tiles, part, start, count)


def weight_grad_code(target: Target, kernel: Kernel) -> Code:
    plan = _WeightGrad(target, kernel)
    plan.emit()
    flops = 2 * sizes.product(plan.grad.shape[:3]) * sizes.product(plan.filters)
    return Code(f"weight gradient, {plan.tall}x{plan.width} tile", [plan.k.launch()], flops)
