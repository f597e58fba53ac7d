"""Pooling, its gradient, and depthwise convolution. Vectors run along the channels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hybridize._compiler.fusion import Kernel
from hybridize._cpu import arithmetic
from hybridize._cpu.builder import Int, Val, Variable, element_type
from hybridize._cpu.kernels.base import Code, Epilogue, KernelBuilder, divides
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.target import Target
from hybridize._ir import sizes

_UNROLLED_TAPS = 25


class _Window:
    def __init__(self, target: Target, kernel: Kernel) -> None:
        assert kernel.anchor is not None
        (self.x, *self.weights), self.op = kernel.anchor.operands, kernel.anchor.op.inner
        *self.pixels, self.channels = kernel.anchor.result.shape
        self.window: Any = self.weights[0].shape[:2] if self.weights else self.op.kernel
        self.k, self.program = KernelBuilder(target), kernel.programs[0]
        self.element, self.lanes = element_type(self.x.dtype), target.lanes(self.x.dtype)
        self.is_max = not self.weights and self.op.kind == "max"
        self.taps: Any = math.prod(self.window)
        self.image = Image(self.k, self.x, self.op)

    def _neutral(self) -> Variable:
        return self.k.variable(-math.inf if self.is_max else 0, self.element, self.lanes)

    def _fold(
        self, address: Callable[[Int, Int, Val], Val], unroll: bool, c: Val, mask: Val | None
    ) -> Val:
        k, element, lanes, total = self.k, self.element, self.lanes, self._neutral()
        for i in k.each(self.window[0], unroll):
            for j in k.each(self.window[1], unroll):
                value = k.load(address(i, j, c), element, lanes, mask)
                if self.weights:
                    place = k.value(i * self.window[1] + j) * self.channels + c
                    weight = k.pointer(self.weights[0]).at(place, element)
                    total.set(k.fma(value, k.load(weight, element, lanes, mask), total.get()))
                else:
                    fold = "maximum" if self.is_max else "add"
                    total.set(arithmetic.elementwise(fold, self.x.dtype, value, total.get()))
        return total.get()

    def emit(self) -> None:
        k, element, image = self.k, self.element, self.image
        cost = k.loose(self.channels * (self.taps // 2 + 1))
        first, end = k.share(k.loose(sizes.product(self.pixels)), cost)
        epilogue, filler = Epilogue(k, self.program, self.lanes), self._neutral()
        steps = self.x.shape[2] * self.x.shape[3], self.x.shape[3]
        down, across = (
            k.size(step * gap) for step, gap in zip(steps, self.op.dilation, strict=True)
        )

        def inner(i: Int, j: Int, c: Val) -> Val:
            return start.at(c, element).at(i * down, element).at(j * across, element)

        def outer(i: Int, j: Int, c: Val) -> Val:
            address, inside = image.tap(n, corner, i, j)
            return k.select(inside, address.at(c, element), filler.address)

        with k.walk(first, end, [k.loose(size) for size in self.pixels]) as (pixel, (n, y, x)):
            corner, row = image.corner(y, x), epilogue.row(pixel)
            start, begins_inside = image.tap(n, corner, 0, 0)
            ends_inside = image.tap(n, corner, self.window[0] - 1, self.window[1] - 1)[1]
            for is_inner in k.either(begins_inside & ends_inside):
                whole, unroll = divides(self.lanes, self.channels), self.taps <= _UNROLLED_TAPS
                for c, mask in k.vectors(0, k.loose(self.channels), self.lanes, whole):
                    total = self._fold(inner if is_inner else outer, unroll, c, mask)
                    epilogue.finish(row, c, total, mask)


def window_code(target: Target, kernel: Kernel) -> Code:
    plan = _Window(target, kernel)
    plan.emit()
    flops = sizes.product(plan.pixels) * plan.channels * plan.taps * (2 if plan.weights else 1)
    algorithm = "depthwise convolution" if plan.weights else "pooling window"
    return Code(algorithm, [plan.k.launch()], flops)


def pool_grad_code(target: Target, kernel: Kernel) -> Code:
    """Windows overlap, so a task owns some channels of a whole image."""
    assert kernel.anchor is not None
    (x, pooled, grad), op, result = (
        kernel.anchor.operands,
        kernel.anchor.op.inner,
        kernel.anchor.result,
    )
    k, element, lanes = KernelBuilder(target), element_type(x.dtype), target.lanes(x.dtype)
    batch, height, width, channels = x.shape
    span, area, stride = 4 * lanes, k.value(k.loose(height * width)), k.loose(channels)
    blocks, whole = sizes.ceil_div(channels, span), divides(lanes, channels)
    first, end = k.share(k.loose(batch * blocks), area * (2 * span))
    image, out = Image(k, x, op), Image(k, result, op)
    with k.walk(first, end, [k.loose(batch), k.loose(blocks)]) as (_, (n, block)):
        start = k.value(block) * span
        stop = k.least(start + span, stride)
        with k.loop(area * n, area * n + area) as pixel:
            for c, mask in k.vectors(start, stop, lanes, whole):
                k.store(
                    k.value(0, element, lanes),
                    k.pointer(result).at(pixel * stride + c, element),
                    mask,
                )
        down, across = (k.loose(size) for size in grad.shape[1:3])
        with k.loop(0, down) as y, k.loop(0, across) as x_:
            corner, place = image.corner(y, x_), ((k.value(n) * down + y) * across + x_) * stride
            for c, mask in k.vectors(start, stop, lanes, whole):
                best, share = (
                    k.load(k.pointer(v).at(place + c, element), element, lanes, mask)
                    for v in (pooled, grad)
                )
                left, unroll = k.variable(share), math.prod(op.kernel) <= 9
                for i in k.each(op.kernel[0], unroll):
                    for j in k.each(op.kernel[1], unroll):
                        address, inside = image.tap(n, corner, i, j)
                        with k.when(inside):
                            given = left.get()
                            if op.kind == "max":
                                seen = k.load(address.at(c, element), element, lanes, mask)
                                hit = seen.eq(best) | seen.ne(seen)
                                left.set(k.select(hit, 0.0, given))
                                given = k.select(hit, given, 0.0)
                            total = out.tap(n, corner, i, j)[0].at(c, element)
                            k.store(k.load(total, element, lanes, mask) + given, total, mask)
    return Code("pooling gradient", [k.launch()], grad.type.size * math.prod(op.kernel))
