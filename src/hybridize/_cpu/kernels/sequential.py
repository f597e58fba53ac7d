"""Kernels that must visit one axis in order: scatter, running totals and `nonzero`."""

from __future__ import annotations

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import arithmetic
from hybridize._cpu.codegen.builder import element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder, Temporary, divides
from hybridize._cpu.target import Target
from hybridize._ir import Shape, TensorType, dtypes, sizes
from hybridize._ops.gathering import Scatter
from hybridize._ops.reductions import COMBINERS, Cumulative, neutral

_SPAN = 256  # elements after the ordered axis that one unit of work covers


def _around(shape: Shape, axis: int) -> Shape:
    return sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])


def scatter_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (x, indices, updates), op = kernel.anchor.operands, kernel.anchor.op_as(Scatter)
    k = KernelBuilder(target)
    element = element_type(x.dtype)
    outer, length, inner = _around(x.shape, op.axis)
    lanes, count = 1 if inner == 1 else target.lanes(x.dtype), k.value(k.loose(indices.type.size))
    blocks, run = sizes.ceil_div(inner, _SPAN), k.loose(inner)
    first, end = k.share(k.loose(outer * blocks), count * k.least(run, _SPAN))
    with (
        k.walk(first, end, [k.loose(outer), k.loose(blocks)]) as (_, (row, block)),
        k.loop(0, count) as n,
    ):
        index, start = k.load(k.pointer(indices).at(n)), k.value(block) * _SPAN
        with k.when(index.within(k.loose(length))):
            old = k.pointer(kernel.outputs[0]).at(
                (k.value(row) * k.loose(length) + index) * run, element
            )
            new = k.pointer(updates).at((count * row + n) * run, element)
            for at, mask in k.vectors(
                start, k.least(start + _SPAN, run), lanes, divides(lanes, inner)
            ):
                value = k.load(new.at(at, element), element, lanes, mask)
                if op.accumulate:
                    value = k.load(old.at(at, element), element, lanes, mask) + value
                k.store(value, old.at(at, element), mask)
    return Code("scatter", [k.launch()])


def cumulative_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (x,), op = kernel.anchor.operands, kernel.anchor.op_as(Cumulative)
    k = KernelBuilder(target)
    element = element_type(x.dtype)
    outer, length, inner = _around(x.shape, op.axis)
    lanes = 1 if inner == 1 else target.lanes(x.dtype)
    blocks, steps = sizes.ceil_div(inner, lanes), k.value(k.loose(length))
    first, end = k.share(k.loose(outer * blocks), steps * 16)
    with k.walk(first, end, [k.loose(outer), k.loose(blocks)]) as (_, (row, block)):
        column = k.value(block) * lanes
        total = k.variable(neutral(op.kind, x.dtype), element, lanes)
        mask = None if divides(lanes, inner) else k.first_lanes(k.loose(inner) - column, lanes)
        with k.loop(steps * row, steps * row + steps) as step:
            place = step * k.loose(inner) + column
            value = k.load(k.pointer(x).at(place, element), element, lanes, mask)
            total.set(arithmetic.elementwise(COMBINERS[op.kind], x.dtype, total.get(), value))
            k.store(total.get(), k.pointer(kernel.outputs[0]).at(place, element), mask)
    return Code("running total", [k.launch()], x.type.size)


def nonzero_code(target: Target, kernel: Kernel) -> Code:
    """The result has room for every position."""
    assert kernel.anchor is not None
    (mask,), k = kernel.anchor.operands, KernelBuilder(target)
    total = Temporary(TensorType(dtypes.int64, ()))
    k.set_tasks(1)
    count = k.variable(0)
    with k.loop(0, k.loose(mask.shape[0])) as position:
        k.store(position, k.pointer(kernel.outputs[0]).at(count.get()))
        count.set(count.get() + k.load(k.pointer(mask).at(position, "i1"), "i1").to("i64", "zext"))
    k.store(count.get(), k.pointer(total))
    return Code("compaction", [k.launch()], count=total)
