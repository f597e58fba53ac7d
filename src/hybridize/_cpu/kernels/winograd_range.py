"""Keeping Winograd's rounding error inside each output's own window.

The transforms mix all the pixels of a tile, so each of its outputs gets an error in proportion to the
largest. A tile in which that dwarfs some window's own values is computed directly instead.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from hybridize._cpu.codegen import units
from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._cpu.kernels.tiles import Operands, Tile, tile_unit
from hybridize._cpu.lowered import plain_taps
from hybridize._cpu.target import Target
from hybridize._ir import dtypes

# A verdict is this, or has a bit for each output whose window holds nothing but zeros.
DIRECT = -1
# Magnitudes are compared by their bits, in which NaN is the largest and a factor is a difference.
MAGNITUDE = 0x7FFFFFFF
WIDEST_RANGE = 4 << 23  # a factor of 16
MAY_OVERFLOW = int(np.float32(2.0**100).view(np.int32))


def _largest(b: Builder, values: Sequence[Val]) -> Val:
    return functools.reduce(b.most, values)


def _over_threes(b: Builder, line: Sequence[Val]) -> list[Val]:
    """The largest of each three neighbours. Two of those share a pair."""
    found = []
    for at in range(0, len(line) - 2, 2):
        pair = b.most(line[at + 1], line[at + 2])
        found += [b.most(line[at], pair), b.most(pair, line[at + 3])]
    return found


def _across_lanes(b: Builder, vectors: list[Val]) -> Val:
    """One vector with the largest lane of each of these."""
    count, lanes = len(vectors), vectors[0].lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [
            b.most(*(b.shuffle(x, y, range(start, 2 * lanes, 2)) for start in (0, 1)))
            for x, y in pairs
        ]
    joined = b.stack("i32", max(count, lanes))
    for position, vector in enumerate(vectors):
        b.store(vector, joined.at(position * lanes, "i32"))
    return b.load(joined, "i32", count)


@functools.cache
def verdict_unit(target: Target, m: int) -> units.Unit:
    """`(pixels, channels, down, across, verdict)` judges a tile of which so many outputs exist."""
    b = Builder(["ptr", "i64", "i64", "i64", "ptr"])
    pixels, channels, down, across, verdict = b.parameters
    side, lanes = m + 2, target.lanes(dtypes.float32)
    lines = b.stack("i32", side * m * lanes)
    with b.loop(0, side) as i:
        starts = [b.load(pixels.at(i * side + j), "ptr") for j in range(side)]
        peaks = [b.variable(0, "i32", lanes) for _ in starts]
        with b.loop(0, channels, lanes, hot=True) as c:
            for start, peak in zip(starts, peaks, strict=True):
                peak.set(b.most(peak.get(), b.load(start.at(c, "i32"), "i32", lanes) & MAGNITUDE))
        for j, value in enumerate(_over_threes(b, [peak.get() for peak in peaks])):
            b.store(value, lines.at((i * m + j) * lanes, "i32"))
    stored = [b.load(lines.at(n * lanes, "i32"), "i32", lanes) for n in range(side * m)]
    columns = [_over_threes(b, stored[j::m]) for j in range(m)]
    windows = _across_lanes(b, [column[i] for i in range(m) for column in columns])
    whole = b.call(f"llvm.vector.reduce.smax.{windows.suffix}", "i32", windows)
    place = b.steps(m * m, "i32")
    exists = (place // m < down.to("i32", "trunc")) & (place % m < across.to("i32", "trunc"))
    is_dwarfed = exists & windows.ne(0) & (windows < whole - WIDEST_RANGE)
    empty = b.emit(f"i{m * m}", f"bitcast {exists & windows.eq(0)} to i{m * m}").to("i64", "zext")
    b.store(b.select(b.any_lane(is_dwarfed) | (whole >= MAY_OVERFLOW), DIRECT, empty), verdict)
    return units.function_unit(target, b)


@functools.cache
def direct_unit(tile: Tile, m: int) -> units.Unit:
    """`(pixels, channels, packed, columns, out)` gives a tile's outputs one after another."""
    b = Builder(["ptr", "i64", "ptr", "i64", "ptr"])
    pixels, channels, packed, columns, out = b.parameters
    side, lanes = m + 2, tile.target.lanes(tile.dtype)
    width, null, product = tile.vectors * lanes, b.value(0, "ptr"), tile_unit(tile)
    plane_size = b.ceil_div(columns, width) * width * channels
    table, sums = b.stack("ptr", tile.rows), b.stack("float", tile.rows * width)
    b.call("memset", "ptr", out, b.value(0, "i32"), columns * (4 * m * m))
    places = itertools.product(range(3), repeat=2)
    for (i, j), (plane, scale) in zip(places, plain_taps(m), strict=True):
        with b.loop(0, columns, width) as column, b.loop(0, m * m, tile.rows) as top:
            count = b.least(m * m - top, tile.rows)
            with b.loop(top, top + count) as at:
                pixel = pixels.at((at // m + i) * side + at % m + j)
                b.store(b.load(pixel, "ptr"), table.at(at - top))
            panel = packed.at(plane_size * plane + column * channels, "float")
            operands = Operands(table, 1, channels, 1, panel, null, 0, null, 0)
            b.call(product.exports[0], "void", count, 1, sums, *operands)
            with b.loop(0, count) as row, b.loop(0, b.least(columns - column, width), lanes) as c:
                term = b.load(sums.at(row * width + c, "float"), "float", lanes)
                total = out.at((top + row) * columns + column + c, "float")
                b.store(b.fma(term, scale, b.load(total, "float", lanes)), total)
    return units.function_unit(tile.target, b, [product])
