"""Kernels whose result depends on an order: running totals, `nonzero`, sorting and scatter."""

from __future__ import annotations

from dataclasses import dataclass

from hybridize._compiler.schedule import Kernel
from hybridize._cuda.kernels import library
from hybridize._cuda.kernels.loops import BLOCK, WARPS
from hybridize._cuda.kernels.writer import Code, Launch, Temporary, Writer, tile_side
from hybridize._ir import Dim, Shape, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops.gathering import Scatter
from hybridize._ops.reductions import ArgSort, Cumulative, SortedPrefix

_LONGEST_RUN = 64  # that is sorted by comparing all its pairs
_PAIRS = _LONGEST_RUN**2  # that one program compares


def _around(shape: Shape, axis: int) -> Shape:
    return sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])


def cumulative_code(kernel: Kernel) -> Code:
    (node,), w = kernel.roots, Writer()
    (x,), op = node.operands, node.op_as(Cumulative)
    outer, length, inner = _around(x.shape, op.axis)
    step = tile_side(length, BLOCK if outer * inner == 1 else 256 if inner == 1 else 16, 2)
    lanes = tile_side(outer * inner, BLOCK // step)
    w.call(
        library.scan,
        (x, node.result),
        (outer * inner, length, inner),
        op.kind == "sum",
        lanes,
        step,
    )
    launch = w.launch(sizes.ceil_div(outer * inner, lanes), WARPS)
    return Code("running total", [launch], x.type.size)


def nonzero_code(kernel: Kernel) -> Code:
    """The result has room for every position."""
    (node,), w = kernel.roots, Writer()
    (mask,), count = node.operands, Temporary(TensorType(dtypes.int64, ()))
    w.call(library.compact, (mask, node.result, count), mask.shape, 4 * BLOCK)
    return Code("compaction", [w.launch(1, WARPS)], count=count)


@dataclass
class _Sorted:
    """Each buffer has two halves. After the launches, the one that `level` is odd for is sorted."""

    keys: Temporary
    order: Temporary
    level: Symbol
    launches: list[Launch]


def _sort(x: Value, rows: Dim, length: Dim, descending: bool) -> _Sorted:
    total, level = rows * length, Symbol()
    keys, order = (Temporary(TensorType(d, (2, total))) for d in (dtypes.int64, dtypes.int32))
    run = tile_side(length, _LONGEST_RUN, 2)
    in_row, together = sizes.ceil_div(length, run), _PAIRS // run**2
    w = Writer()
    w.call(library.sort_runs, (x, keys, order), (rows * in_row, length), descending, together, run)
    first = w.launch(sizes.ceil_div(rows * in_row, together), WARPS)
    w = Writer()
    w.call(library.merge_runs, (keys, order), (total, length, level), run, BLOCK)
    merges = w.launch(sizes.ceil_div(total, BLOCK), WARPS)
    merges.doubling = level, in_row
    return _Sorted(keys, order, level, [first, merges])


def sort_code(kernel: Kernel) -> Code:
    (node,), w = kernel.roots, Writer()
    assert isinstance(node.op, ArgSort | SortedPrefix)
    (x,), kept = node.operands, node.result.shape[-1]
    rows, length, _ = _around(x.shape, x.type.rank - 1)
    done = _sort(x, rows, length, node.op.descending)
    w.call(library.copy_prefix, (done.order, node.result), (rows, length, kept, done.level), BLOCK)
    last = w.launch(sizes.ceil_div(rows * kept, BLOCK), WARPS)
    return Code("merge sort", [*done.launches, last])


def scatter_code(kernel: Kernel) -> Code:
    """Atomics would add in an order that changes from run to run, so the indices are sorted."""
    (node,), w = kernel.roots, Writer()
    (x, indices, updates), op = node.operands, node.op_as(Scatter)
    count, total = indices.type.size, updates.type.size
    done = _sort(indices, 1, count, False)
    buffers = node.result, updates, done.keys, done.order
    dims = done.level, total, count, *_around(x.shape, op.axis)[1:]
    w.call(library.scatter_sorted, buffers, dims, op.accumulate, BLOCK)
    last = w.launch(sizes.ceil_div(total, BLOCK), WARPS)
    return Code("sorted scatter", [*done.launches, last])
