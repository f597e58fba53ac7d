"""Products on tensor cores. A convolution and its weight's gradient are products too, whose
operand is read out of the image as it is needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hybridize._compiler.layout import ChannelsLast, permuted
from hybridize._compiler.options import TO_LAST
from hybridize._compiler.program import Access, broadcast_strides, work
from hybridize._compiler.schedule import Kernel
from hybridize._cuda import lowering
from hybridize._cuda.kernels import windows
from hybridize._cuda.kernels.programs import Evaluation, locate, spread
from hybridize._cuda.kernels.reductions import ACROSS, DOWN
from hybridize._cuda.kernels.writer import (
    Axis,
    Code,
    Writer,
    all_of,
    filled,
    tile_side,
    triton_type,
)
from hybridize._ir import Dim, DType, Shape, dtypes, sizes
from hybridize._ops import narrow

SMALLEST = 16  # side of a tile that tensor cores take


def dot(a: str, b: str, total: str, dtype: DType, in_bfloat16: bool) -> str:
    """Three passes in TF32 are as accurate as float32."""
    if in_bfloat16:
        return f"tl.dot({a}.to(tl.bfloat16), {b}.to(tl.bfloat16), {total})"
    precision = "tf32x3" if dtype == dtypes.float32 else "ieee"
    return f'tl.dot({a}, {b}, {total}, "{precision}", out_dtype={triton_type(dtype)})'


def _arithmetic_name(dtype: DType, in_bfloat16: bool) -> str:
    return "bfloat16" if in_bfloat16 else "tf32x3" if dtype == dtypes.float32 else dtype.name


@dataclass
class _Tiling:
    """Gives each program one tile of one of `batches` products."""

    kernel: Kernel
    batches: Dim
    height: Dim
    width: Dim
    depth: Dim

    def __post_init__(self) -> None:
        self.w = w = Writer()
        self.op: Any = self.kernel.roots[0].op
        self.dtype = self.kernel.roots[0].result.dtype
        self.is_narrow = isinstance(self.op, lowering.NarrowProduct | lowering.NarrowConvolution)
        most = 256 // self.dtype.itemsize
        self.tile = tile_side(self.height, most, SMALLEST), tile_side(self.width, most, SMALLEST)
        self.step = tile_side(self.depth, most // 2, SMALLEST)
        down, across = self.tile
        self.grid = (
            self.batches,
            sizes.ceil_div(self.height, down),
            sizes.ceil_div(self.width, across),
        )
        self.batch, row, column = w.unravel(w.program, self.grid)
        self.rows = w.span(f"{row} * {down}", down, w.size(self.height), DOWN)
        self.columns = w.span(f"{column} * {across}", across, w.size(self.width), ACROSS)

    def multiply(
        self, operands: Callable[[str, Axis, Axis], tuple[str, str]], first: str, end: str
    ) -> str:
        """`operands` loads both tiles, from a step's start and its positions across and down."""
        w = self.w
        total = w.variable(filled(0, self.dtype, self.tile), "total")
        with w.loop(first, end, self.step) as start:
            across, down = (w.span(start, self.step, end, side) for side in (ACROSS, DOWN))
            a, b = operands(start, across, down)
            w.line(f"{total} = {dot(a, b, total, self.dtype, self.op.in_bfloat16)}")
        return total

    def narrow_weights(self, tap: str, inputs: Axis) -> str:
        """A tile of the second operand, widened. `_ops/narrow.py` gives its layout."""
        w, weight, stored = self.w, self.op.weight, self.kernel.roots[0].operands[1]
        output, rows = self.columns.at, w.size(narrow.rows_for(weight.format, weight.shape[1]))
        row = f"{output} // {narrow.PANEL} * {w.size(stored.shape[1])} + {tap} * {rows}"
        first = f"{w.pointer(stored)} + (({row}) * {narrow.PANEL} + {output} % {narrow.PANEL})"
        live, bits = all_of(self.columns.mask, inputs.mask), narrow.BITS[weight.format]
        if bits == 16:
            return w.let(f"half_weights({first}, {inputs.at}, {live}, tl.{weight.format})")
        return w.let(f"integer_weights({first}, {inputs.at}, {live}, {bits})")

    def code(self, name: str, terms: Dim) -> Code:
        down, across = self.tile
        launch = self.w.launch(sizes.product(self.grid), 8 if down * across > 2048 else 4, 3)
        arithmetic = _arithmetic_name(self.dtype, self.op.in_bfloat16)
        algorithm = f"{name}, {down}x{across} tiles, {arithmetic}"
        algorithm += f", {self.op.weight.format} weights" if self.is_narrow else ""
        return Code(algorithm, [launch], 2 * terms + work(self.kernel.programs))


def _broadcast(access: Access, shape: Shape, batch: Shape) -> Access:
    """A matrix operand's access, over the leading axes of the result and then its own two."""
    leading = broadcast_strides(shape[:-2], access.strides[:-2], batch)
    return Access(access.offset, (*leading, *access.strides[-2:]))


def product_code(kernel: Kernel) -> Code:
    (node,), (epilogue,) = kernel.roots, kernel.programs
    shape, depth = node.result.shape, node.operands[0].shape[-1]
    views = {
        position: (value, _broadcast(access, node.operands[position].shape, shape[:-2]))
        for position, (value, access) in kernel.views.items()
    }
    a, left = views[0]
    b, right = views.get(1, (node.operands[1], Access(0, (0,) * len(shape))))  # or it is narrow
    # The leading axes that `b` is the same for are only more rows.
    last = len(shape) - 1
    batched = [axis for axis in range(last - 1) if right.strides[axis] != 0]
    stacked = [axis for axis in range(last) if axis not in batched]
    batches, height = (sizes.product(shape[axis] for axis in axes) for axes in (batched, stacked))
    t = _Tiling(kernel, batches, height, shape[-1], depth)
    w, accesses = t.w, [left, *epilogue.accesses()]
    batch = spread(w, Axis(t.batch), shape, batched, [right, *accesses])
    rows = batch | spread(w, t.rows, shape, stacked, accesses)

    def operands(start: str, across: Axis, down: Axis) -> tuple[str, str]:
        first = w.load(a, *locate(w, left, rows | {last: across}, [t.rows, across]))
        if t.is_narrow:
            return first, t.narrow_weights("0", down)
        point = batch | {last - 1: t.columns, last: down}
        return first, w.load(b, *locate(w, right, point, [t.columns, down]))

    total = t.multiply(operands, "0", w.size(depth))
    values = Evaluation(w, epilogue, rows | {last: t.columns}, total)
    values.store(epilogue.stores, [t.rows, t.columns])
    return t.code("product", node.result.type.size * depth)


def _in_group(t: _Tiling, channel: Axis, each: Dim) -> Axis:
    """A channel of the program's group, as one of all channels."""
    if t.op.inner.groups == 1:
        return channel
    group = t.w.let(f"{t.batch} % {t.w.size(t.op.inner.groups)}")
    return Axis(t.w.let(f"{group} * {t.w.size(each)} + {channel.at}"), channel.mask)


def _taps(w: Writer, flat: Axis, filters: Any) -> tuple[str, str, Axis]:
    """The row, column and channel of each position in a filter."""
    tap, channel = w.unravel(flat.at, (0, filters[-1]))
    return *windows.split_tap(w, tap, filters[-3:-1]), Axis(channel, flat.mask)


def convolution_code(kernel: Kernel) -> Code:
    (node,), (epilogue,) = kernel.roots, kernel.programs
    op, filters = node.op_as(ChannelsLast).inner, node.operands[1]
    shape = (
        permuted(node.op.weight.shape, TO_LAST)
        if isinstance(node.op, lowering.NarrowConvolution)
        else filters.shape
    )
    out, channels = shape[0], shape[-1]
    if channels == 1 and op.groups > 1:
        return windows.depthwise_code(kernel)
    pixels, depth = node.result.shape[:3], sizes.product(shape[1:])
    t = _Tiling(kernel, op.groups, sizes.product(pixels), out // op.groups, depth)
    w = t.w
    image = windows.Image(w, *kernel.views[0], node.operands[0].shape, op)
    corner = image.corner(t.rows, pixels)
    columns = _in_group(t, t.columns, t.width)

    def operands(start: str, across: Axis, down: Axis) -> tuple[str, str]:
        if channels % t.step == 0:  # a step stays within one tap, whose bounds are tested once
            i, j, (first, _) = _taps(w, Axis(start), shape)
            channel = Axis(w.let(f"{first} + tl.arange(0, {t.step}){ACROSS}"))
        else:
            i, j, channel = _taps(w, across, shape)
        first = image.load(corner, i, j, _in_group(t, channel, channels))
        if t.is_narrow:
            tap, inputs = w.unravel(down.at, (0, channels))
            return first, t.narrow_weights(tap, Axis(inputs, down.mask))
        offset = f"{columns.at} * {w.size(depth)} + {down.at}"
        return first, w.load(filters, offset, all_of(columns.mask, down.mask))

    total = t.multiply(operands, "0", w.size(depth))
    point = spread(w, t.rows, node.result.shape, range(3), epilogue.accesses()) | {3: columns}
    Evaluation(w, epilogue, point, total).store(epilogue.stores, [t.rows, columns])
    return t.code("implicit product", node.result.type.size * depth)


def weight_grad_code(kernel: Kernel) -> Code:
    (node,) = kernel.roots
    op = node.op_as(lowering.PartialWeightGrad).inner
    shape: Any = node.result.shape
    parts, out, width = shape[0], shape[1], math.prod(shape[2:])
    pixels = node.operands[1].shape[:3]
    depth = sizes.product(pixels)
    t = _Tiling(kernel, parts * op.groups, out // op.groups, width, depth)
    w = t.w
    image = windows.Image(w, *kernel.views[0], node.operands[0].shape, op)
    grad, access = kernel.views[1]
    rows = _in_group(t, t.rows, t.height)
    i, j, channel = _taps(w, t.columns, shape)
    channel = _in_group(t, channel, shape[-1])

    def operands(start: str, across: Axis, down: Axis) -> tuple[str, str]:
        point = {3: rows} | spread(w, across, pixels, range(3), [access])
        return (
            w.load(grad, *locate(w, access, point, [rows, across])),
            image.load(image.corner(down, pixels), i, j, channel),
        )

    part = w.let(f"{t.batch} // {w.size(op.groups)}")
    share = w.size(sizes.ceil_div(depth, parts * t.step) * t.step)
    first = w.let(f"{part} * {share}")
    total = t.multiply(operands, first, w.let(f"tl.minimum({first} + {share}, {w.size(depth)})"))
    offset = f"({part} * {w.size(out)} + {rows.at}) * {w.size(width)} + {t.columns.at}"
    w.store(node.result, offset, total, all_of(rows.mask, t.columns.mask))
    return t.code("implicit product", out * width * depth)
