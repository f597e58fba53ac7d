"""Windows over channels-last images: pooling, its gradient and depthwise convolution."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.program import Access, work
from hybridize._compiler.schedule import Kernel
from hybridize._cuda.kernels import arithmetic
from hybridize._cuda.kernels.loops import BLOCK, WARPS
from hybridize._cuda.kernels.programs import Evaluation, scaled, spread
from hybridize._cuda.kernels.writer import Axis, Code, Launch, Temporary, Writer, all_of, filled
from hybridize._ir import Node, Shape, TensorType, Value, dtypes, sizes
from hybridize._ops.reductions import COMBINERS


class Corner(NamedTuple):
    """Where windows begin, which may be in the padding."""

    image: str
    top: str
    left: str
    mask: str | None


@dataclass
class Image:
    """An NHWC operand of `shape`, as the windows of `op` see it."""

    w: Writer
    value: Value
    access: Access
    shape: Shape
    op: Any

    def corner(self, pixel: Axis, pixels: Shape) -> Corner:
        """`pixel` counts through the `pixels` of the result."""
        w, op = self.w, self.op
        image, *place = w.unravel(pixel.at, pixels)
        top, left = (
            w.let(f"{place[axis]} * {op.stride[axis]} - {op.padding[axis]}") for axis in range(2)
        )
        return Corner(image, top, left, pixel.mask)

    def _tap(self, corner: Corner, i: str, j: str) -> tuple[str, str, str]:
        w, (down, across) = self.w, self.op.dilation
        row, column = (
            w.let(f"{corner.top} + {i} * {down}"),
            w.let(f"{corner.left} + {j} * {across}"),
        )
        height, width = map(w.size, self.shape[1:3])
        inside = f"({row} >= 0) & ({row} < {height}) & ({column} >= 0) & ({column} < {width})"
        return row, column, w.let(f"{corner.mask} & {inside}", "inside")

    def is_inside(self, corner: Corner, i: str, j: str) -> str:
        return self._tap(corner, i, j)[2]

    def load(self, corner: Corner, i: str, j: str, channel: Axis, padding: float = 0) -> str:
        w = self.w
        row, column, inside = self._tap(corner, i, j)
        steps = zip((corner.image, row, column, channel.at), self.access.strides, strict=True)
        offset = " + ".join([w.size(self.access.offset), *(scaled(w, *step) for step in steps)])
        return w.load(self.value, offset, all_of(inside, channel.mask), padding)


def split_tap(w: Writer, tap: str, window: Shape) -> tuple[str, str]:
    return w.let(f"{tap} // {window[1]}"), w.let(f"{tap} % {window[1]}")


class _Elements:
    """Gives each program a run of the elements of an NHWC shape."""

    def __init__(self, shape: Shape) -> None:
        self.w = w = Writer()
        self.shape = shape
        self.flat = w.span(f"{w.program} * {BLOCK}", BLOCK, w.size(sizes.product(shape)))
        pixel, channel = w.unravel(self.flat.at, (0, shape[3]))
        self.pixel, self.channel = Axis(pixel, self.flat.mask), Axis(channel, self.flat.mask)

    @contextmanager
    def taps(self, window: Any) -> Iterator[tuple[str, str, str]]:
        with self.w.loop("0", str(math.prod(window))) as tap:
            yield tap, *split_tap(self.w, tap, window)

    def launch(self) -> Launch:
        return self.w.launch(sizes.ceil_div(sizes.product(self.shape), BLOCK), WARPS)

    def finish(self, kernel: Kernel, total: str) -> Launch:
        (epilogue,) = kernel.programs
        point = spread(self.w, self.flat, self.shape, range(4), epilogue.accesses())
        Evaluation(self.w, epilogue, point, total).store(epilogue.stores, [self.flat])
        return self.launch()


def pooling_code(kernel: Kernel) -> Code:
    (node,) = kernel.roots
    op, result = node.op_as(ChannelsLast).inner, node.result
    e = _Elements(result.shape)
    image = Image(e.w, *kernel.views[0], node.operands[0].shape, op)
    corner = image.corner(e.pixel, result.shape[:3])
    total = e.w.variable(filled(op.filler, result.dtype, (BLOCK,)), "total")
    with e.taps(op.kernel) as (_, i, j):
        seen = image.load(corner, i, j, e.channel, op.filler)
        e.w.line(
            f"{total} = {arithmetic.elementwise(COMBINERS[op.kind], result.dtype, total, seen)}"
        )
    flops = result.type.size * math.prod(op.kernel) + work(kernel.programs)
    return Code("window", [e.finish(kernel, total)], flops)


def depthwise_code(kernel: Kernel) -> Code:
    """No two outputs share a channel of the input, so tensor cores would have nothing to reuse."""
    (node,) = kernel.roots
    op, (x, filters), result = node.op_as(ChannelsLast).inner, node.operands, node.result
    out, window = filters.shape[0], filters.shape[1:3]
    e = _Elements(result.shape)
    w, area = e.w, sizes.product(window)
    image = Image(w, *kernel.views[0], x.shape, op)
    corner = image.corner(e.pixel, result.shape[:3])
    source = Axis(w.let(f"{e.channel.at} // {w.size(out // op.groups)}"))
    total = w.variable(filled(0, result.dtype, (BLOCK,)), "total")
    with e.taps(window) as (tap, i, j):
        weight = w.load(filters, f"{e.channel.at} * {area} + {tap}", e.flat.mask)
        w.line(f"{total} = tl.fma({image.load(corner, i, j, source)}, {weight}, {total})")
    flops = 2 * result.type.size * area + work(kernel.programs)
    return Code("depthwise window", [e.finish(kernel, total)], flops)


def pool_grad_code(kernel: Kernel) -> Code:
    """Each element of the input gathers from the windows over it, so each has one writer."""
    (node,) = kernel.roots
    op, grad = node.op_as(ChannelsLast).inner, node.operands[2]
    winners = Temporary(TensorType(dtypes.int32, grad.shape)) if op.kind == "max" else None
    launches = [_find_winners(node, op, winners)] if winners else []
    launches.append(_gather_gradient(node, op, winners))
    return Code("pooling gradient", launches, grad.type.size * math.prod(op.kernel))


def _find_winners(node: Node, op: Any, winners: Temporary) -> Launch:
    """For each window, the first tap that has its maximum."""
    x, pooled, _ = node.operands
    e = _Elements(pooled.shape)
    w = e.w
    image = Image(w, x, Access(0, sizes.dense_strides(x.shape)), x.shape, op)
    corner, best = image.corner(e.pixel, pooled.shape[:3]), w.load(pooled, *e.flat)
    winner = w.variable(filled(-1, dtypes.int32, (BLOCK,)), "winner")
    with e.taps(op.kernel) as (tap, i, j):
        seen = image.load(corner, i, j, e.channel)
        hit = f"{image.is_inside(corner, i, j)} & (({seen} == {best}) | ({seen} != {seen}))"
        w.line(f"{winner} = tl.where(({winner} < 0) & {hit}, {tap}, {winner})")
    w.store(winners, e.flat.at, winner, e.flat.mask)
    return e.launch()


def _gather_gradient(node: Node, op: Any, winners: Temporary | None) -> Launch:
    grad, result = node.operands[2], node.result
    e = _Elements(result.shape)
    w = e.w
    window, *place = w.unravel(e.pixel.at, result.shape[:3])
    total = w.variable(filled(0, result.dtype, (BLOCK,)), "total")
    with e.taps(op.kernel) as (tap, *within):
        mask = e.flat.mask
        for axis, (count, stride) in enumerate(zip(grad.shape[1:3], op.stride, strict=True)):
            moved = w.let(
                f"{place[axis]} + {op.padding[axis]} - {within[axis]} * {op.dilation[axis]}"
            )
            at = w.let(f"{moved} // {stride}")
            fits = f"({moved} >= 0) & ({moved} % {stride} == 0) & ({at} < {w.size(count)})"
            mask, window = w.let(f"{mask} & {fits}"), w.let(f"{window} * {w.size(count)} + {at}")
        offset = w.let(f"{window} * {w.size(grad.shape[3])} + {e.channel.at}")
        if winners:
            mask = w.let(f"{w.load(winners, offset, mask, -1)} == {tap}")
        w.line(f"{total} += {w.load(grad, offset, mask)}")
    w.store(result, e.flat.at, total, e.flat.mask)
    return e.launch()
