"""Kernels that order each row: a whole sort, and the selection of a sort's first few."""

from __future__ import annotations

from collections.abc import Callable

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import arithmetic
from hybridize._cpu.codegen.builder import Val, element_type
from hybridize._cpu.kernels import radix
from hybridize._cpu.kernels.base import Code, KernelBuilder, Temporary
from hybridize._cpu.target import Target
from hybridize._ir import DType, sizes
from hybridize._ops.reductions import ArgSort, SortedPrefix

# Whether the key at one index comes strictly before the key at another.
Order = Callable[[Val, Val], Val]


def _order(k: KernelBuilder, keys: Val, dtype: DType, descending: bool) -> Order:
    element = element_type(dtype)

    def precedes(i: Val, j: Val) -> Val:
        a, b = (k.load(keys.at(n, element), element) for n in ((j, i) if descending else (i, j)))
        less = arithmetic.elementwise("less", dtype, a, b)
        return less | (a.eq(a) & b.ne(b)) if dtype.kind == "f" else less

    return precedes


def _merge(
    k: KernelBuilder, precedes: Order, source: Val, target: Val, edges: tuple[Val, Val, Val]
) -> None:
    start, middle, end = edges
    left, right = k.variable(start), k.variable(middle)
    with k.loop(start, end) as place:
        a, b = (k.load(source.at(k.least(side.get(), end - 1))) for side in (left, right))
        takes_right = (left.get() >= middle) | ((right.get() < end) & precedes(b, a))
        k.store(k.select(takes_right, b, a), target.at(place))
        right.set(right.get() + takes_right.to("i64", "zext"))
        left.set(left.get() + (~takes_right).to("i64", "zext"))


def _merge_sort(k: KernelBuilder, precedes: Order, length: Val, rows: tuple[Val, Val]) -> Val:
    """Gives the one of `rows` that then has the sorted indices."""
    source, other = (k.variable(row) for row in rows)
    with k.loop(0, length) as n:
        k.store(n, rows[0].at(n))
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
    return source.get()


def argsort_code(target: Target, kernel: Kernel) -> Code:
    assert kernel.anchor is not None
    (x,), result = kernel.anchor.operands, kernel.anchor.result
    descending = kernel.anchor.op_as(ArgSort).descending
    k, spare = KernelBuilder(target), Temporary(result.type)
    length = k.value(k.loose(x.shape[-1]))
    first, end = k.share(k.loose(sizes.product(x.shape[:-1])), length * 64)
    with k.loop(first, end) as row:
        keys = k.pointer(x).at(row * length, element_type(x.dtype))
        rows = k.pointer(result).at(row * length), k.pointer(spare).at(row * length)
        for by_digits in k.either((length >= radix.SHORTEST) & (length < 1 << 32)):
            if by_digits:
                order = radix.radix_sort(k, keys, x.dtype, descending, length, rows)
            else:
                order = _merge_sort(k, _order(k, keys, x.dtype, descending), length, rows)
            with k.loop(0, length) as n:
                k.store(k.load(order.at(n)), rows[0].at(n))
    return Code("radix or merge sort", [k.launch()])


def _sift(k: KernelBuilder, precedes: Order, heap: Val, size: Val, start: Val, item: Val) -> None:
    """Put an index at `start` or below it, in a heap whose root sorts last."""

    def is_before(i: Val, j: Val) -> Val:
        return precedes(i, j) | (~precedes(j, i) & (i < j))

    place = k.variable(start)
    with k.forever() as settled:
        left = place.get() * 2 + 1
        k.leave_if(left >= size, settled)
        right = k.least(left + 1, size - 1)
        child = k.select(is_before(k.load(heap.at(left)), k.load(heap.at(right))), right, left)
        later = k.load(heap.at(child))
        k.leave_if(is_before(later, item), settled)
        k.store(later, heap.at(place.get()))
        place.set(child)
    k.store(item, heap.at(place.get()))


def sorted_prefix_code(target: Target, kernel: Kernel) -> Code:
    """The result is a heap of the best so far, so most keys meet only its root."""
    assert kernel.anchor is not None
    (x,), result = kernel.anchor.operands, kernel.anchor.result
    k = KernelBuilder(target)
    length, count = k.value(k.loose(x.shape[-1])), k.value(k.loose(result.shape[-1]))
    first, end = k.share(k.loose(sizes.product(x.shape[:-1])), length * 16)
    root = k.value(0)
    with k.when(count > 0), k.loop(first, end) as row:
        keys, heap = k.pointer(x).at(row * length, element_type(x.dtype)), k.pointer(result)
        heap = heap.at(row * count)
        precedes = _order(k, keys, x.dtype, kernel.anchor.op_as(SortedPrefix).descending)
        with k.loop(0, count) as n:
            _sift(k, precedes, heap, count, count - 1 - n, count - 1 - n)
        with k.loop(count, length, hot=True) as n, k.when(precedes(n, k.load(heap))):
            _sift(k, precedes, heap, count, root, n)
        with k.loop(1, count) as n:
            last = k.load(heap.at(count - n))
            k.store(k.load(heap), heap.at(count - n))
            _sift(k, precedes, heap, count - n, root, last)
    return Code("heap selection", [k.launch()])
