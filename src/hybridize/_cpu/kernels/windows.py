"""Pooling, its gradient, and depthwise convolution. Vectors run along the channels."""

from __future__ import annotations

import math
from typing import Any

from hybridize._compiler.fusion import Kernel
from hybridize._cpu import arithmetic
from hybridize._cpu.builder import Int, Val, element_type
from hybridize._cpu.kernels.base import Code, Epilogue, KernelBuilder, divides
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.target import Target
from hybridize._ir import sizes

_UNROLLED_TAPS = 25


def window_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (x, *weights), op = kernel.anchor.operands, kernel.anchor.op.inner
    *pixels, channels = kernel.anchor.result.shape
    window: Any = weights[0].shape[:2] if weights else op.kernel
    k, element, lanes = KernelBuilder(target), element_type(x.dtype), target.lanes(x.dtype)
    is_max, taps = not weights and op.kind == "max", math.prod(window)
    first, end = k.share(k.loose(sizes.product(pixels)), k.loose(channels * (taps // 2 + 1)))
    epilogue, image = Epilogue(k, kernel.programs[0], lanes), Image(k, x, op)
    filler = k.variable(-math.inf if is_max else 0, element, lanes)
    unroll = taps <= _UNROLLED_TAPS

    def locate(i: Int, j: Int) -> tuple[Val, Val]:
        """A tap's address, and the mask on channel offsets that keeps padding on the filler."""
        address, inside = image.tap(n, corner, i, j)
        return k.select(inside, address, filler.address), inside.to("i64", "sext")

    with k.walk(first, end, [k.loose(size) for size in pixels]) as (pixel, (n, y, x_)):
        corner, row = image.corner(y, x_), epilogue.row(pixel)
        known = {(i, j): locate(i, j) for i in range(window[0]) for j in range(window[1]) if unroll}
        for c, mask in k.vectors(0, k.loose(channels), lanes, divides(lanes, channels)):
            total = k.variable(-math.inf if is_max else 0, element, lanes)
            for i in k.each(window[0], unroll):
                for j in k.each(window[1], unroll):
                    address, keep = known[i, j] if unroll else locate(i, j)  # type: ignore[index]
                    value = k.load(address.at(c & keep, element), element, lanes, mask)
                    if weights:
                        place = k.value(i * window[1] + j) * channels + c
                        weight = k.load(
                            k.pointer(weights[0]).at(place, element), element, lanes, mask
                        )
                        total.set(k.fma(value, weight, total.get()))
                    else:
                        fold = "maximum" if is_max else "add"
                        total.set(arithmetic.elementwise(fold, x.dtype, value, total.get()))
            epilogue.finish(row, c, total.get(), mask)
    flops = sizes.product(pixels) * channels * taps * (2 if weights else 1)
    return Code("depthwise convolution" if weights else "pooling window", [k.launch()], flops)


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
