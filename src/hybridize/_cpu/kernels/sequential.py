"""Kernels that must visit one axis in order: scatter, running totals, sorting and `nonzero`."""

from __future__ import annotations

from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import arithmetic
from hybridize._cpu.codegen.builder import Val, element_type
from hybridize._cpu.kernels.base import Code, KernelBuilder, Temporary, divides
from hybridize._cpu.target import Target
from hybridize._ir import Shape, TensorType, dtypes, sizes
from hybridize._ops.gathering import Scatter
from hybridize._ops.reductions import COMBINERS, ArgSort, Cumulative, neutral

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


def _merge(
    k: KernelBuilder, precedes: Any, source: Val, target: Val, edges: tuple[Val, Val, Val]
) -> None:
    start, middle, end = edges
    left, right = k.variable(start), k.variable(middle)
    with k.loop(start, end) as place:
        a, b = (k.load(source.at(k.least(side.get(), end - 1))) for side in (left, right))
        takes_right = (left.get() >= middle) | ((right.get() < end) & precedes(b, a))
        k.store(k.select(takes_right, b, a), target.at(place))
        right.set(right.get() + takes_right.to("i64", "zext"))
        left.set(left.get() + (~takes_right).to("i64", "zext"))


def argsort_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (x,), result = kernel.anchor.operands, kernel.anchor.result
    descending = kernel.anchor.op_as(ArgSort).descending
    k = KernelBuilder(target)
    element = element_type(x.dtype)
    spare = Temporary(result.type)
    length = k.value(k.loose(x.shape[-1]))
    first, end = k.share(k.loose(sizes.product(x.shape[:-1])), length * 256)

    def precedes(i: Val, j: Val) -> Val:
        a, b = (k.load(keys.at(n, element), element) for n in ((j, i) if descending else (i, j)))
        less = arithmetic.elementwise("less", x.dtype, a, b)
        return less | (a.eq(a) & b.ne(b)) if x.dtype.kind == "f" else less

    with k.loop(first, end) as row:
        keys, out = k.pointer(x).at(row * length, element), k.pointer(result).at(row * length)
        source, other = k.variable(out), k.variable(k.pointer(spare).at(row * length))
        with k.loop(0, length) as n:
            k.store(n, out.at(n))
        run = k.variable(1)
        with k.forever() as is_sorted:
            k.leave_if(run.get() >= length, is_sorted)
            old, new = source.get(), other.get()
            with k.loop(0, length, run.get() * 2) as start:
                middle, stop = (k.least(start + run.get() * n, length) for n in (1, 2))
                _merge(k, precedes, old, new, (start, middle, stop))
            source.set(new)
            other.set(old)
            run.set(run.get() * 2)
        with k.loop(0, length) as n:
            k.store(k.load(source.get().at(n)), out.at(n))
    return Code("merge sort", [k.launch()])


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
