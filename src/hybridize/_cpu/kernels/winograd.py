"""3x3 convolution by Winograd's F(m, 3): transform the tiles, multiply, transform back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int, Val
from hybridize._cpu.kernels.base import Code, KernelBuilder, Launch, Temporary
from hybridize._cpu.kernels.blocking import Block, Product
from hybridize._cpu.kernels.epilogues import Epilogue, Summary, launches_with, summary_of
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.kernels.tiles import Tile, tile_rows
from hybridize._cpu.kernels.transforms import sandwich
from hybridize._cpu.kernels.winograd_range import DIRECT, direct_unit, verdict_unit
from hybridize._cpu.lowered import WINOGRAD, PackedConv
from hybridize._cpu.target import Target
from hybridize._ir import TensorType, dtypes, sizes

_TASK_BYTES, _MOST_BYTES = 256 << 10, 3 << 19  # of a task's buffers: as wished, and at most
_FEWEST_RUNS = 3  # that a task's buffers hold
_MANY_TILES = 96
_LIGHT_WEIGHTS = 5 << 19  # bytes, up to which one step loses little even with few tiles
_SKEW = 16  # floats between tiles or points, so that they do not all fall in one set of the cache


class _Layout:
    """The sizes of one group of a convolution. A tile's row in a buffer has every point's channels."""

    group: Int = 0  # the one that a task is at

    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        self.target, self.kernel, self.op = target, kernel, kernel.anchor.op_as(PackedConv)
        self.x, self.packed = kernel.anchor.operands
        self.shape, self.lanes = kernel.anchor.result.shape, target.lanes(dtypes.float32)
        self.m, self.side = self.op.packing.tile, self.op.packing.tile + 2
        self.groups: int = self.op.inner.groups
        self.out, self.channels = cast(tuple[int, int], self.op.filters[:2])
        self.out //= self.groups
        self.grid = (self.shape[0], *(sizes.ceil_div(size, self.m) for size in self.shape[1:3]))
        self.tiles, self.points = sizes.product(self.grid), self.side**2
        # The tiles that are kept together: the rows of one register tile.
        self.run = min(tile_rows(target, self.op.packing.width // self.lanes), 6)
        self.runs = sizes.ceil_div(self.tiles, self.run)
        self.takes_one_step = self._suits_one_step()
        self.input_step, self.sum_step = (
            n if self.takes_one_step or n % 64 else n + _SKEW for n in (self.channels, self.out)
        )
        self.input_row = self.points * self.input_step + _SKEW
        self.sum_row = self.points * self.sum_step + _SKEW

    def _suits_one_step(self) -> bool:
        """Each task then reads all the weights, where three steps send all the tiles through memory."""
        weights = 4 * self.points * self.channels * self.out
        fits = 4 * self.points * (self.channels + self.out) * self.run * _FEWEST_RUNS <= _MOST_BYTES
        if self.groups > 1 or not fits:
            return self.groups > 1
        if isinstance(self.tiles, int):
            return self.tiles >= _MANY_TILES or weights <= max(self.target.l2_bytes, 1 << 20)
        return weights <= _LIGHT_WEIGHTS

    def weights(self, k: KernelBuilder) -> Val:
        size = k.size(sizes.product(self.packed.shape) // self.groups)
        return k.pointer(self.packed).at(self.group * size, "float")

    def existing(self, k: KernelBuilder, y: Int, x: Int) -> tuple[Val, Val]:
        """How many of a tile's outputs are in the image, down and across."""
        height, width = (k.value(k.loose(size)) for size in self.shape[1:3])
        return k.least(height - y * self.m, self.m), k.least(width - x * self.m, self.m)

    def verdict(self, inputs: Val, tile: Val) -> Val:
        """Where a tile's verdict is kept: in the gap after its transformed pixels."""
        return inputs.at(tile * self.input_row + self.points * self.input_step, "float")


def _list_pixels(k: KernelBuilder, s: _Layout, n: Int, y: Int, x: Int) -> Val:
    """A table with the address of each pixel that a tile reads."""
    image = Image(k, s.x, s.op.inner)
    table = k.stack("ptr", s.points)
    corner = image.corner(y * s.m, x * s.m)
    with k.loop(0, s.side) as i:
        for j in range(s.side):
            address, inside = image.tap(n, corner, i, j)
            zeros = k.zeros(s.channels, dtypes.float32)
            address = address.at(s.group * s.channels, "float")
            k.store(k.select(inside, address, zeros), table.at(i * s.side + j))
    return table


def _transform_inputs(k: KernelBuilder, s: _Layout, first: Val, end: Val, rows: Val) -> None:
    """Here and below, `rows` is where the row of tile 0 would be."""
    side = s.side
    with k.walk(first, end, [k.loose(size) for size in s.grid]) as (tile, (n, y, x)):
        table = _list_pixels(k, s, n, y, x)
        judge = verdict_unit(s.target, s.m)
        k.call_unit(judge, table, s.channels, *s.existing(k, y, x), s.verdict(rows, tile))
        row = rows.at(tile * s.input_row, "float")
        with k.loop(0, s.channels, s.lanes) as c:
            pixels = [k.load(table.at(i), "ptr").at(c, "float") for i in range(s.points)]
            loaded = [k.load(pixel, "float", s.lanes) for pixel in pixels]
            square = [loaded[i * side : (i + 1) * side] for i in range(side)]
            for point, value in enumerate(sandwich(WINOGRAD[s.m][2], square)):
                k.store(value, row.at(c, "float").at(point * s.input_step, "float"))


class _Products(Product):
    """Each point is a batch, and each tile a row."""

    def __init__(self, k: KernelBuilder, s: _Layout, inputs: Val, sums: Val) -> None:
        super().__init__(
            k, dtypes.float32, s.op.packing.width, (s.points, s.tiles, s.out, s.channels)
        )
        self.s, self.inputs, self.sums = s, inputs, sums

    def panels_of(self, batch: Val) -> Val:
        size = sizes.product(self.s.packed.shape[1:])
        return self.s.weights(self.k).at(batch * size, "float")

    def list_rows(self, table: Val, batch: Val, first: Val, end: Val) -> None:
        with self.k.loop(first, end) as tile:
            row = self.inputs.at(tile * self.s.input_row + batch * self.s.input_step, "float")
            self.k.store(row, table.at(tile - first))

    def finish(self, batch: Val, row: Val, sums: Iterator[tuple[Val, Val, Val | None]]) -> None:
        start = self.sums.at(row * self.s.sum_row + batch * self.s.sum_step, "float")
        for value, column, mask in sums:
            self.k.store(value, start.at(column, "float"), mask)


def _correct(k: KernelBuilder, s: _Layout, verdict: Val, row: Val, results: Val) -> None:
    """Take the direct sums from the row, or clear the rounding error of windows of zeros."""
    with k.loop(0, s.m * s.m) as position:
        place = results.at(position * s.lanes, "float")
        value = k.load(place, "float", s.lanes)
        # A product, so that a weight that is NaN still shows.
        value = k.select((verdict >> position & 1).ne(0), k.fma(value, 0, 0), value)
        direct = k.load(row.at(position * s.out, "float"), "float", s.lanes)
        k.store(k.select(verdict.eq(DIRECT), direct, value), place)


def _transform_sums(
    k: KernelBuilder, s: _Layout, first: Val, end: Val, inputs: Val, rows: Val
) -> None:
    m, side, lanes = s.m, s.side, s.lanes
    height, width = (k.loose(size) for size in s.shape[1:3])
    epilogue, results = Epilogue(k, s.kernel.programs[0], lanes, m), k.stack("float", m * m * lanes)
    together = epilogue.together
    with k.walk(first, end, [k.loose(size) for size in s.grid]) as (tile, (n, y, x)):
        down, across = s.existing(k, y, x)
        verdict = k.load(s.verdict(inputs, tile))
        with k.when(verdict.eq(DIRECT)):
            direct = direct_unit(Tile(s.target, dtypes.float32, s.op.packing.width // lanes), m)
            operands = (_list_pixels(k, s, n, y, x), s.channels, s.weights(k), s.out)
            k.call_unit(direct, *operands, rows.at(tile * s.sum_row, "float"))
        corner = (k.value(n) * height + y * m) * width + x * m
        with k.loop(0, s.out, lanes) as c:
            row = rows.at(tile * s.sum_row + c, "float")
            points = [row.at(i * s.sum_step, "float") for i in range(s.points)]
            loaded = [k.load(point, "float", lanes) for point in points]
            for point in () if s.takes_one_step else points:
                k.prefetch(point.at(s.sum_row, "float"))
            square = [loaded[i * side : (i + 1) * side] for i in range(side)]
            for position, value in enumerate(sandwich(WINOGRAD[m][0], square)):
                k.store(value, results.at(position * lanes, "float"))
            with k.when(verdict.ne(0)):
                _correct(k, s, verdict, row, results)
            with k.loop(0, down) as i, k.loop(0, across, together) as start:
                places = k.run(start, together, across)
                sums = [results.at((i * m + j) * lanes, "float") for j in places]
                pixels = [epilogue.row(corner + i * width + j) for j in places]
                values = [k.load(at, "float", lanes) for at in sums]
                epilogue.finish_rows(pixels, c + s.group * s.out, values, None)


def _summarize(k: KernelBuilder, s: _Layout, first: Val, end: Val) -> Summary | None:
    """Each run of tiles is a part."""
    summary = summary_of(k, s.kernel, s.runs)
    height, width = (k.loose(size) for size in s.shape[1:3])

    def spans() -> Iterator[tuple[Val, Val]]:
        grid = [k.loose(size) for size in s.grid]
        with (
            k.walk(top, k.least(top + s.run, end), grid) as (_, (n, y, x)),
            k.loop(y * s.m, k.least(y * s.m + s.m, height)) as row,
        ):
            start = (k.value(n) * height + row) * width
            yield start + x * s.m, start + k.least(x * s.m + s.m, width)

    if summary is not None:
        with k.loop(first, end, s.run) as top:
            summary.add(top // s.run, spans, s.group * s.out, (s.group + 1) * s.out)
    return summary


def _tiles_of(k: KernelBuilder, s: _Layout, runs: Sequence[Val]) -> tuple[Val, Val]:
    return runs[0] * s.run, k.least(runs[1] * s.run, k.loose(s.tiles))


def _in_three_steps(s: _Layout) -> tuple[list[Launch], Product]:
    inputs, sums = (
        Temporary(TensorType(dtypes.float32, (s.tiles, n))) for n in (s.input_row, s.sum_row)
    )
    before, k, after = (KernelBuilder(s.target) for _ in range(3))
    first, end = before.share(before.loose(s.tiles), 2 * s.input_row)
    _transform_inputs(before, s, first, end, before.pointer(inputs))
    product = _Products(k, s, k.pointer(inputs), k.pointer(sums))
    product.emit()
    if len(s.kernel.programs) > 1:
        first, end = _tiles_of(after, s, after.share(after.loose(s.runs), 2 * s.run * s.sum_row))
    else:
        first, end = after.share(after.loose(s.tiles), 2 * s.sum_row)
    _transform_sums(after, s, first, end, after.pointer(inputs), after.pointer(sums))
    last = launches_with(after, _summarize(after, s, first, end))
    return [before.launch(), k.launch(), *last], product


def _in_one_step(s: _Layout) -> tuple[list[Launch], Product]:
    """A task takes a few tiles through all three steps, in buffers that stay in its cache."""
    k = KernelBuilder(s.target)
    most_runs = max(_TASK_BYTES // (4 * s.run * (s.input_row + s.sum_row)), _FEWEST_RUNS)
    runs = k.value(k.loose(s.runs))
    tasks = k.ceil_div(runs, most_runs)
    # Many groups keep the threads even by themselves.
    even = k.least(k.ceil_div(tasks, k.threads) * k.threads, runs)
    tasks = k.select(k.threads * 4 <= s.groups, tasks, even)
    k.set_tasks(tasks * s.groups)
    task = k.task
    if s.groups > 1:
        task, s.group = task // s.groups, task % s.groups
    first, end = _tiles_of(k, s, [runs * (task + n) // tasks for n in (0, 1)])
    inputs, sums = (
        k.buffer("float", most_runs * s.run * n).at(first * -n, "float")
        for n in (s.input_row, s.sum_row)
    )
    _transform_inputs(k, s, first, end, inputs)
    product = _Products(k, s, inputs, sums)
    with k.loop(0, s.points) as point:
        product.compute(Block(point, first, end, k.value(0), k.value(product.panels)))
    _transform_sums(k, s, first, end, inputs, sums)
    return launches_with(k, _summarize(k, s, first, end)), product


def winograd_code(target: Target, kernel: Kernel) -> Code:
    s = _Layout(target, kernel)
    launches, product = (_in_one_step if s.takes_one_step else _in_three_steps)(s)
    flops = 18 * sizes.product(s.shape) * s.channels  # those of the convolution it stands for
    return Code(f"Winograd F({s.m},3), {product.description}", launches, flops)
