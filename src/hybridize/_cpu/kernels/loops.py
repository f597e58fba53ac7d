"""Kernels for fused elementwise programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from hybridize._compiler.program import KernelProgram, merge_axes, work
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Val, element_type
from hybridize._cpu.kernels.base import (
    Code,
    KernelBuilder,
    Launch,
    divides,
)
from hybridize._cpu.kernels.programs import (
    CHUNK,
    Evaluator,
    last_extent,
    point_cost,
    program_lanes,
)
from hybridize._cpu.kernels.transposing import transposed
from hybridize._cpu.target import Target
from hybridize._ir import dtypes, sizes

_MOST_PLANES = 4
_SIDE = 32  # of a block that is transposed: two cache lines each way


def _interleaves(program: KernelProgram) -> bool:
    """Whether a few planes become the short last axis, as the colours of an image do."""
    count = program.domain[-1]
    if len(program.domain) < 2 or not isinstance(count, int) or not 2 <= count <= _MOST_PLANES:
        return False
    reads = [item.access for item in program.instructions if item.access is not None]
    are_planes = all(a.strides[-2] in (0, 1) and not a.indirect for a in reads)
    return are_planes and all(s.access.strides[-2:] == (count, 1) for s in program.stores)


def _interleaving_loop(target: Target, program: KernelProgram) -> Launch:
    """Vectors run along the planes, and are shuffled together before they are stored."""
    *outer, length, count = program.domain
    planes, last = cast(int, count), len(outer) + 1
    swapped = program.regrouped([*([axis] for axis in range(len(outer))), [last], [last - 1]])
    k = KernelBuilder(target)
    lanes = program_lanes(target, swapped)
    chunks = sizes.ceil_div(length, CHUNK)
    cost = k.least(k.loose(length), CHUNK) * planes * point_cost(program)
    first, end = k.share(k.loose(sizes.product(outer) * chunks), cost)
    evaluator = Evaluator(k, swapped, lanes)
    with k.walk(first, end, [*map(k.loose, (*outer, chunks))]) as (_, (*index, chunk)):
        stop = k.least(k.value(chunk) * CHUNK + CHUNK, k.loose(length))
        for at, mask in k.vectors(k.value(chunk) * CHUNK, stop, lanes, divides(lanes, length)):
            results = [evaluator.evaluate([*index, plane, at], mask) for plane in range(planes)]
            for store, vectors in zip(program.stores, zip(*results, strict=True), strict=True):
                offset = k.offset(store.access.offset, store.access.strides, [*index, at, 0])
                for n, value in enumerate(_interleaved(k, vectors)):
                    address = k.pointer(store.target).at(k.value(offset) + n * lanes, value.element)
                    left = k.most((stop - at) * planes - n * lanes, 0)
                    k.store(value, address, None if mask is None else k.first_lanes(left, lanes))
    return k.launch()


def _interleaved(k: KernelBuilder, vectors: Sequence[Val]) -> list[Val]:
    """As many vectors, holding the first lane of each, then the second lane of each, and so on."""
    lanes = vectors[0].lanes
    count = len(vectors)
    made = []
    for start in range(0, lanes * count, lanes) if lanes > 1 else ():
        picks = [divmod(start + lane, count) for lane in range(lanes)]
        mixed = k.shuffle(vectors[0], vectors[0], [lane for lane, _ in picks])
        for plane, vector in enumerate(vectors[1:], 1):
            order = [lanes + lane if p == plane else n for n, (lane, p) in enumerate(picks)]
            mixed = k.shuffle(mixed, vector, order)
        made.append(mixed)
    return made or list(vectors)


def _turned_loads(program: KernelProgram, axis: int) -> list[int]:
    """The loads whose neighbours in memory lie along this axis, and not along the last."""
    return [
        position
        for position, item in enumerate(program.instructions)
        if item.kind == "load"
        and item.access is not None
        and not (item.operands or item.access.indirect)
        and item.dtype.itemsize == 4
        and item.access.strides[axis] == 1
        and item.access.strides[-1] not in (0, 1)
    ]


def _turning_axis(program: KernelProgram, lanes: int) -> int | None:
    if lanes < 4 or any(store.access.strides[-1] != 1 for store in program.stores):
        return None
    is_long = [sizes.known_at_least(extent, lanes) is not False for extent in program.domain]
    axes = range(len(program.domain) - 1) if is_long[-1] else ()
    return next((axis for axis in axes if is_long[axis] and _turned_loads(program, axis)), None)


def _turning_loop(target: Target, program: KernelProgram, axis: int, lanes: int) -> Launch:
    """Squares are read along one axis, transposed in registers, and used along the last."""
    last = len(program.domain) - 1
    program = program.regrouped([[a] for a in (*range(axis), *range(axis + 1, last), axis, last)])
    k, (*outer, down, across) = KernelBuilder(target), program.domain
    grid = (*outer, sizes.ceil_div(down, _SIDE), sizes.ceil_div(across, _SIDE))
    area = k.least(k.loose(down), _SIDE) * k.least(k.loose(across), _SIDE)
    first, end = k.share(k.loose(sizes.product(grid)), area * (1 + point_cost(program)))
    evaluator = Evaluator(k, program, lanes)
    blocks = {at: k.stack("i32", _SIDE * _SIDE) for at in _turned_loads(program, last - 1)}
    with k.walk(first, end, [*map(k.loose, grid)]) as (_, (*index, y, x)):
        top, left = k.value(y) * _SIDE, k.value(x) * _SIDE
        bottom, right = k.least(top + _SIDE, k.loose(down)), k.least(left + _SIDE, k.loose(across))
        with k.loop(left, right, lanes) as column:
            columns = k.run(column, lanes, right)
            for row, live in k.vectors(top, bottom, lanes, divides(lanes, down)):
                for position, block in blocks.items():
                    item = program.instructions[position]
                    starts = [evaluator.address(item, [*index, row, at]) for at in columns]
                    for at in columns:  # for the next block
                        k.prefetch(evaluator.address(item, [*index, row, at + _SIDE]))
                    square = transposed(
                        k, [k.load(start, "float", lanes, live) for start in starts]
                    )
                    for n, vector in enumerate(square):
                        k.store(vector, block.at((row - top + n) * _SIDE + column - left, "i32"))
        # Whole cache lines are written at once: rows a power of two apart evict each other.
        with k.loop(top, bottom) as row:
            for column, mask in k.vectors(left, right, lanes, divides(lanes, across)):
                for store in program.stores:
                    later = evaluator.offset(store.access, {}, [*index, row, column + _SIDE])
                    k.prefetch(k.pointer(store.target).at(later, element_type(store.target.dtype)))
                for position, block in blocks.items():
                    element = element_type(program.instructions[position].dtype)
                    line = block.at((row - top) * _SIDE + column - left, "i32")
                    evaluator.given[position] = k.load(line, element, lanes)
                evaluator.run([*index, row, column], mask)
    return k.launch()


def _loop(target: Target, program: KernelProgram) -> Launch:
    groups = merge_axes(program.domain, program.accesses(), range(len(program.domain)))
    program = program.regrouped(groups or [[]])
    if _interleaves(program):
        return _interleaving_loop(target, program)
    lanes = program_lanes(target, program)
    square = min(lanes, target.lanes(dtypes.float32))
    if (axis := _turning_axis(program, square)) is not None:
        return _turning_loop(target, program, axis, square)
    k = KernelBuilder(target)
    *outer, inner = program.domain
    if program.stores[0].access.strides[-1] != 1:
        lanes = lanes if point_cost(program) > 1 else 1
    length, chunks = last_extent(k, inner), sizes.ceil_div(inner, CHUNK)
    cost = k.least(length, CHUNK) * point_cost(program)
    first, end = k.share(k.loose(sizes.product(outer) * chunks), cost)
    evaluator = Evaluator(k, program, lanes)
    extents = [k.loose(extent) for extent in (outer if chunks == 1 else [*outer, chunks])]
    with k.walk(first, end, extents) as (_, index):
        start = 0 if chunks == 1 else index[-1] * CHUNK
        stop = length if chunks == 1 else k.least(start + CHUNK, length)
        for at, mask in k.vectors(start, stop, lanes, divides(lanes, inner)):
            evaluator.run([*index[: len(outer)], at], mask)
    return k.launch()


def loop_code(target: Target, kernel: Kernel) -> Code:
    launches = [_loop(target, program) for program in kernel.programs if program.stores]
    return Code("elementwise loop", launches, work(kernel.programs))
