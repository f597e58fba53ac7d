"""The gradient of pooling. Vectors run along the channels."""

from __future__ import annotations

import math

from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder, divides
from hybridize._cpu.kernels.products import Image
from hybridize._cpu.target import Target
from hybridize._ir import sizes


def pool_grad_code(target: Target, kernel: Kernel) -> Code:
    """Windows overlap, so a task owns some channels of a whole image."""
    assert kernel.anchor is not None
    x, pooled, grad = kernel.anchor.operands
    op = kernel.anchor.op_as(ChannelsLast).inner
    result = kernel.anchor.result
    k = KernelBuilder(target)
    element = element_type(x.dtype)
    lanes = target.lanes(x.dtype)
    batch, height, width, channels = x.shape
    span = 4 * lanes
    area = k.value(k.loose(height * width))
    stride = k.loose(channels)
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
