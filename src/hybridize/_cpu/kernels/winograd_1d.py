"""Convolution along one axis by Winograd's F(4, 3) or F(4, 4).

A long filter is cut into pieces of four taps. As that is also the step from tile to tile, each piece
reads what was transformed for a later tile. With dilation, the tiles of the phases take turns.
A short filter with a stride of two is one piece, whose points are those of both phases.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int, Val
from hybridize._cpu.kernels.base import Code, KernelBuilder
from hybridize._cpu.kernels.blocking import Block, Product
from hybridize._cpu.kernels.epilogues import Epilogue
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.kernels.tiles import Operands, tile_unit
from hybridize._cpu.kernels.transforms import times
from hybridize._cpu.kernels.winograd_range import MAGNITUDE, MAY_OVERFLOW, WIDEST_RANGE
from hybridize._cpu.lowered import Winograd1d
from hybridize._cpu.target import Target
from hybridize._ir import dtypes, sizes

_M = Winograd1d.outputs
_TASK_BYTES = 192 << 10
_FEWEST_TILES = 24  # in a task, which reads all the weights
_SKEW = 16  # floats between tiles. They also hold the largest magnitude of each of a tile's pixels.


class _Run(Product):
    """A task's tiles, which lie in one row of the image. Each point is a batch."""

    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        k, op = KernelBuilder(target), kernel.anchor.op_as(Winograd1d)
        x, self.transformed, self.plain = kernel.anchor.operands
        self.image, self.op, self.shape = Image(k, x, op.inner), op, kernel.anchor.result.shape
        self.out, self.channels, _, self.length = op.filters
        self.gap, self.points = op.inner.dilation[1], len(op.matrices[2])
        self.stride, self.seen = op.inner.stride[1], len(op.matrices[2].T)  # pixels, by one piece
        self.tiles = sizes.ceil_div(self.shape[2], _M * self.gap) * self.gap
        counts = (self.points, self.tiles, self.out, self.channels)
        super().__init__(k, dtypes.float32, op.width, counts, op.pieces)
        self.input_row, self.sum_row = (self.points * n + _SKEW for n in (self.channels, self.out))
        most = max(_TASK_BYTES // (4 * (self.input_row + self.sum_row)), _FEWEST_TILES)
        self.most = min(most // self.tall, self.most_tiles) * self.tall
        self.beyond = (op.pieces - 1) * self.gap
        self.inputs = k.buffer("float", (self.most + self.beyond) * self.input_row)
        self.sums = k.buffer("float", self.most * self.sum_row)

    def panels_of(self, batch: Val) -> Val:
        size = sizes.product(self.transformed.shape[1:])
        return self.k.pointer(self.transformed).at(batch * size, "float")

    def _input(self, tile: Val, point: Int) -> Val:
        return self.inputs.at(tile * self.input_row + point * self.channels, "float")

    def _sum(self, tile: Val, point: Int) -> Val:
        return self.sums.at(tile * self.sum_row + point * self.out, "float")

    def list_rows(self, table: Val, batch: Val, first: Val, end: Val) -> None:
        with self.k.loop(first, end) as tile, self.k.loop(0, self.taps) as piece:
            entry = table.at((tile - first) * self.taps + piece)
            self.k.store(self._input(tile + piece * self.gap, batch), entry)

    def finish(self, batch: Val, row: Val, sums: Iterator[tuple[Val, Val, Val | None]]) -> None:
        for value, column, mask in sums:
            self.k.store(value, self._sum(row, batch).at(column, "float"), mask)

    def _start(self, tile: Val) -> Val:
        """The first output of one of this task's tiles."""
        tile += self.first
        return tile // self.gap * (_M * self.gap) + tile % self.gap

    def _pixel(self, tile: Val, step: Int) -> Val:
        k, (n, y) = self.k, self.row
        address, inside = self.image.tap(n, self.image.corner(y, self._start(tile)), 0, step)
        return k.select(inside, address, k.zeros(self.channels, dtypes.float32))

    def _transform_input(self, tile: Val) -> None:
        k, lanes = self.k, self.lanes
        pixels = [self._pixel(tile, step) for step in range(self.seen)]
        peaks = [k.variable(0, "i32", lanes) for _ in pixels]
        with k.loop(0, self.channels, lanes) as c:
            line = [k.load(pixel.at(c, "float"), "float", lanes) for pixel in pixels]
            for point, value in enumerate(times(self.op.matrices[2], line)):
                k.store(value, self._input(tile, point).at(c, "float"))
            for peak, x in zip(peaks, line, strict=True):
                peak.set(k.most(peak.get(), x.to("i32", "bitcast") & MAGNITUDE))
        for step, bits in enumerate(peak.get() for peak in peaks):
            largest = k.call(f"llvm.vector.reduce.smax.{bits.suffix}", "i32", bits)
            k.store(largest, self._input(tile, self.points).at(step, "i32"))

    def _is_too_wide(self, tile: Val) -> Val:
        """Whether some output's window is dwarfed by the pixels that are mixed with it."""
        k, span = self.k, _M * (self.taps - 1) + self.seen
        own, whole = k.variable(0, "i32", _M), k.variable(0, "i32")
        with k.loop(0, span) as step:
            piece = k.least(step // _M, self.taps - 1)
            peaks = self._input(tile + piece * self.gap, self.points)
            peak = k.load(peaks.at(step - piece * _M, "i32"), "i32")
            sees = (step.to("i32", "trunc") - k.steps(_M, "i32") * self.stride).within(self.length)
            own.set(k.most(own.get(), k.select(sees, peak, 0)))
            whole.set(k.most(whole.get(), peak))
        is_dwarfed = k.any_lane(own.get() < whole.get() - WIDEST_RANGE)
        return is_dwarfed | (whole.get() >= MAY_OVERFLOW)

    def _compute_directly(self, tile: Val) -> None:
        """The outputs take the place of the tile's first sums."""
        k, null = self.k, self.k.value(0, "ptr")
        table, sums = k.stack("ptr", _M * self.length), k.stack("float", self.tall * self.width)
        with k.loop(0, _M) as output, k.loop(0, self.length) as tap:
            k.store(
                self._pixel(tile, output * self.stride + tap), table.at(output * self.length + tap)
            )
        with k.loop(0, self.out, self.width) as column:
            panel = k.pointer(self.plain).at(column * (self.length * self.channels), "float")
            operands = Operands(table, self.length, self.channels, 1, panel, null, 0, null, 0)
            k.call_unit(tile_unit(self.tile), _M, 1, sums, *operands)
            count = k.least(self.out - column, self.width)
            with k.loop(0, _M) as output, k.loop(0, count, self.lanes) as c:
                value = k.load(sums.at(output * self.width + c, "float"), "float", self.lanes)
                k.store(value, self._sum(tile, output).at(column + c, "float"))

    def _finish_tile(self, tile: Val, epilogue: Epilogue) -> None:
        k, (n, y), is_direct = self.k, self.row, self._is_too_wide(tile)
        width, start = k.loose(self.shape[2]), self._start(tile)
        with k.when(is_direct):
            self._compute_directly(tile)
        corner = (k.value(n) * k.loose(self.shape[1]) + y) * width + start
        # An output beyond the row's end stands in for the first, which is stored after it.
        places = [k.select(start + at * self.gap < width, at * self.gap, 0) for at in range(_M)]
        rows = [epilogue.row(corner + place) for place in places]
        with k.when(start < width), k.loop(0, self.out, self.lanes) as c:
            addresses = (self._sum(tile, point).at(c, "float") for point in range(self.points))
            line = [k.load(address, "float", self.lanes) for address in addresses]
            pairs = zip(line, times(self.op.matrices[0], line), strict=False)
            values = [k.select(is_direct, own, mixed) for own, mixed in pairs]
            epilogue.finish_rows(rows[::-1], c, values[::-1], None)

    def emit_kernel(self, kernel: Kernel) -> None:
        k, tiles = self.k, self.k.value(self.k.loose(self.tiles))
        rows = k.value(k.loose(sizes.product(self.shape[:2])))
        groups, runs = k.ceil_div(tiles, self.tall), k.ceil_div(tiles, self.most)
        even = k.least(k.ceil_div(runs, k.threads) * k.threads, groups)
        runs = k.select(rows < 4 * k.threads, even, runs)
        k.set_tasks(rows * runs)
        *self.row, run = k.unravel(k.task, [1, k.loose(self.shape[1]), runs])
        edges: Any = (k.least(groups * (run + n) // runs * self.tall, tiles) for n in (0, 1))
        self.first, end = edges
        count, epilogue = end - self.first, Epilogue(k, kernel.programs[0], self.lanes, _M)
        with k.loop(0, count + self.beyond) as tile:
            self._transform_input(tile)
        with k.loop(0, self.points) as point:
            self.compute(Block(point, k.value(0), count, k.value(0), k.value(self.panels)))
        with k.loop(0, count) as tile:
            self._finish_tile(tile, epilogue)


def winograd_1d_code(target: Target, kernel: Kernel) -> Code:
    run = _Run(target, kernel)
    run.emit_kernel(kernel)
    flops = 2 * sizes.product(run.shape) * run.channels * run.length
    name = f"Winograd F({_M},{run.op.piece_taps}) along one axis, {run.description}"
    return Code(name, [run.k.launch()], flops)
