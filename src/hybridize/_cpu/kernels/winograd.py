"""3x3 convolution by Winograd's F(m, 3): transform the tiles, multiply, transform back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._compiler.fusion import Kernel
from hybridize._cpu.builder import Val
from hybridize._cpu.kernels.base import Code, Epilogue, KernelBuilder, Launch, Temporary
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.kernels.tiles import Product
from hybridize._cpu.lowered import WINOGRAD
from hybridize._cpu.target import Target
from hybridize._ir import TensorType, dtypes, sizes
from hybridize._ops.op import Array

_SKEW = 16  # floats between tiles, so that their rows do not all fall in one set of the cache


def _mix(weights: Array, values: Sequence[Val]) -> Val:
    pairs = [(float(w), value) for w, value in zip(weights, values, strict=True) if abs(w) > 1e-9]
    (weight, total), *rest = sorted(pairs, key=lambda pair: pair[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = total.builder.fma(value, weight, total)
    return total


def sandwich(matrix: Array, tile: Sequence[Sequence[Val]]) -> list[Val]:
    """`matrix @ tile @ matrix.T` on a tile of vectors, row after row."""
    half = [[_mix(row, column) for column in zip(*tile, strict=True)] for row in matrix]
    return [_mix(row, line) for line in half for row in matrix]


class _Winograd:
    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        self.target, self.kernel, self.op = target, kernel, kernel.anchor.op
        self.x, self.panels = kernel.anchor.operands
        self.shape, self.lanes = kernel.anchor.result.shape, target.lanes(dtypes.float32)
        self.m, self.side = self.op.packing.tile, self.op.packing.tile + 2
        self.out, self.channels = self.op.filters[:2]
        self.grid = (self.shape[0], *(sizes.ceil_div(size, self.m) for size in self.shape[1:3]))
        self.tiles = sizes.product(self.grid)
        # Each holds, for one tile after another, the channels of every point.
        self.inputs, self.sums = (
            Temporary(TensorType(dtypes.float32, (self.tiles, self.side**2 * count + _SKEW)))
            for count in (self.channels, self.out)
        )

    def _row(self, k: KernelBuilder, buffer: Temporary, tile: Val) -> Val:
        return k.pointer(buffer).at(tile * buffer.type.shape[1], "float")

    def _tiles(self, k: KernelBuilder, channels: int) -> Any:
        first, end = k.share(k.loose(self.tiles), 2 * self.side**2 * channels)
        return k.walk(first, end, [k.loose(size) for size in self.grid])

    def transform_input(self) -> Launch:
        k, side = KernelBuilder(self.target), self.side
        image, table = Image(k, self.x, self.op.inner), k.stack("ptr", side**2)
        with self._tiles(k, self.channels) as (tile, (n, y, x)):
            corner = image.corner(y * self.m, x * self.m)
            with k.loop(0, side) as i, k.loop(0, side) as j:
                address, inside = image.tap(n, corner, i, j)
                zeros = k.zeros(self.channels, dtypes.float32)
                k.store(k.select(inside, address, zeros), table.at(i * side + j))
            row = self._row(k, self.inputs, tile)
            with k.loop(0, self.channels, self.lanes) as c:
                pixels = [k.load(table.at(i), "ptr").at(c, "float") for i in range(side**2)]
                loaded = [k.load(pixel, "float", self.lanes) for pixel in pixels]
                square = [loaded[i * side : (i + 1) * side] for i in range(side)]
                for point, value in enumerate(sandwich(WINOGRAD[self.m][2], square)):
                    k.store(value, row.at(c, "float").at(point * self.channels, "float"))
        return k.launch()

    def multiply(self) -> tuple[Launch, Product]:
        k, width = KernelBuilder(self.target), self.op.packing.width
        product = Product(
            k, dtypes.float32, width, self.side**2, self.tiles, self.out, self.channels
        )

        def fill_table(table: Val, point: Val, first: Val, end: Val) -> None:
            with k.loop(first, end) as tile:
                row = self._row(k, self.inputs, tile).at(point * self.channels, "float")
                k.store(row, table.at(tile - first))

        def finish(point: Val, tile: Val, column: Val, sums: Val) -> None:
            row = self._row(k, self.sums, tile).at(point * self.out + column, "float")
            count = width if self.out % width == 0 else k.least(self.out - column, width)
            with k.loop(0, count, self.lanes) as at:
                k.store(k.load(sums.at(at, "float"), "float", self.lanes), row.at(at, "float"))

        size = sizes.product(self.panels.shape[1:])
        product.emit(
            lambda point: k.pointer(self.panels).at(point * size, "float"), fill_table, finish
        )
        return k.launch(), product

    def transform_output(self) -> Launch:
        k, m, side = KernelBuilder(self.target), self.m, self.side
        height, width = (k.loose(size) for size in self.shape[1:3])
        tiles, results = self._tiles(k, self.out), k.stack("float", m * m * self.lanes)
        epilogue = Epilogue(k, self.kernel.programs[0], self.lanes)
        with tiles as (tile, (n, y, x)), k.loop(0, self.out, self.lanes) as c:
            row = self._row(k, self.sums, tile).at(c, "float")
            loaded = [
                k.load(row.at(i * self.out, "float"), "float", self.lanes) for i in range(side**2)
            ]
            square = [loaded[i * side : (i + 1) * side] for i in range(side)]
            for position, value in enumerate(sandwich(WINOGRAD[m][0], square)):
                k.store(value, results.at(position * self.lanes, "float"))
            down, across = k.least(height - y * m, m), k.least(width - x * m, m)
            with k.loop(0, down) as i, k.loop(0, across) as j:
                pixel = (k.value(n) * height + y * m + i) * width + x * m + j
                value = k.load(results.at((i * m + j) * self.lanes, "float"), "float", self.lanes)
                epilogue.finish(epilogue.row(pixel), c, value, None)
        return k.launch()


def winograd_code(target: Target, kernel: Kernel) -> Code:
    plan = _Winograd(target, kernel)
    multiply, product = plan.multiply()
    launches = [plan.transform_input(), multiply, plan.transform_output()]
    flops = 18 * sizes.product(plan.shape) * plan.channels  # those of the convolution it stands for
    return Code(f"Winograd F({plan.m},3), {product.description}", launches, flops)
