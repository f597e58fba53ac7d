"""Functions in Triton's language. Python never calls them: kernels include their text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import triton.language as tl
    from triton.language.extra import libdevice

    Tile = Any


# Arithmetic, with NumPy's results.


def divide(x: Tile, y: Tile) -> Tile:
    # For float32, Triton's own operator is approximate.
    if x.dtype == tl.float32:  # noqa: SIM108
        quotient = tl.div_rn(x, y)
    else:
        quotient = x / y
    return quotient


def sigmoid(x: Tile) -> Tile:
    small = libdevice.exp(-tl.abs(x))
    return divide(tl.where(x < 0, small, 1.0), small + 1.0)


def float_remainder(x: Tile, y: Tile) -> Tile:
    rest = libdevice.fmod(x, y)
    rest = tl.where((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)
    return tl.where(rest == 0, libdevice.copysign(rest, y), rest)


def float_quotient(x: Tile, y: Tile) -> Tile:
    rest = libdevice.fmod(x, y)
    quotient = divide(x - rest, y)
    quotient = tl.where((rest != 0) & ((y < 0) != (rest < 0)), quotient - 1.0, quotient)
    whole = libdevice.floor(quotient)
    whole = tl.where(quotient - whole > 0.5, whole + 1.0, whole)
    whole = tl.where(quotient == 0, libdevice.copysign(quotient, divide(x, y)), whole)
    return tl.where(y == 0, divide(x, y), whole)


def signed_remainder(x: Tile, y: Tile) -> Tile:
    rest = x % tl.where((y == 0) | (y == -1), 1, y)
    return tl.where((rest != 0) & ((rest ^ y) < 0), rest + y, rest)


def signed_quotient(x: Tile, y: Tile) -> Tile:
    divisor = tl.where((y == 0) | (y == -1), 1, y)  # the least integer over -1 is undefined
    rest = x % divisor
    quotient = x // divisor - ((rest != 0) & ((rest ^ y) < 0)).to(x.dtype)
    return tl.where(y == 0, 0, tl.where(y == -1, -x, quotient))


def unsigned_power(x: Tile, y: Tile) -> Tile:
    base, exponent = x + y * 0, y + x * 0  # a loop cannot change a variable's shape
    result = base * 0 + 1
    for _ in range(x.dtype.primitive_bitwidth):
        result = tl.where((exponent & 1) != 0, result * base, result)
        base = base * base
        exponent = exponent >> 1
    return result


def signed_power(x: Tile, y: Tile) -> Tile:
    result = unsigned_power(x, tl.where(y < 0, y & 1, y))
    return tl.where((y < 0) & (x != 1) & (x != -1), 0, result)


def product(x: Tile, y: Tile) -> Tile:
    return x * y


def with_nan(extreme: Tile, x: Tile) -> Tile:
    """Triton's maximum and minimum of a row drop NaN."""
    count = tl.sum((x != x).to(tl.int32), 1, keep_dims=True)
    return tl.where(count > 0, float("nan"), extreme)


# Narrow weights. `first` points at an output's first element, and its next is 16 further on.


def half_weights(first: Tile, inputs: Tile, live: Tile, KIND: tl.constexpr) -> Tile:
    return tl.load(first + inputs * 16, live, 0).to(KIND, bitcast=True).to(tl.float32)


def integer_weights(first: Tile, inputs: Tile, live: Tile, BITS: tl.constexpr) -> Tile:
    block = first + inputs // 64 * ((1 + 2 * BITS) * 16)
    scales = tl.load(block, live, 0) >> (inputs % 64 // 32 * 16).to(tl.uint32)
    word = tl.load(block + (1 + inputs % 64 * BITS // 32) * 16, live, 0)
    code = (word >> (inputs % 64 * BITS % 32).to(tl.uint32)) & ((1 << BITS) - 1)
    return (code.to(tl.float32) - (1 << (BITS - 1))) * (scales << 16).to(tl.float32, bitcast=True)


# Running totals and compaction.


def scan(
    x: Tile,
    result: Tile,
    lanes: Tile,
    length: Tile,
    inner: Tile,
    IS_SUM: tl.constexpr,
    LANES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)[:, None]
    first = lane // inner * (length * inner) + lane % inner
    column = tl.arange(0, STEP)[None, :]
    dtype: tl.constexpr = x.dtype.element_ty
    carry = tl.full((LANES, 1), 0 if IS_SUM else 1, dtype)
    for start in range(0, length, STEP):
        live = (lane < lanes) & (start + column < length)
        offset = first + (start + column) * inner
        if IS_SUM:
            totals = carry + tl.cumsum(tl.load(x + offset, live, 0), 1).to(dtype)
        else:
            totals = carry * tl.cumprod(tl.load(x + offset, live, 1), 1).to(dtype)
        tl.store(result + offset, totals, live)
        carry = tl.sum(tl.where(column == STEP - 1, totals, 0), 1, keep_dims=True).to(dtype)


def compact(mask: Tile, result: Tile, count: Tile, length: Tile, STEP: tl.constexpr) -> None:
    found = tl.full((), 0, tl.int32)
    for start in range(0, length, STEP):
        at = start + tl.arange(0, STEP)
        flags = (tl.load(mask + at, at < length, 0) != 0).to(tl.int32)
        tl.store(result + (found + tl.cumsum(flags, 0) - 1), at.to(tl.int64), flags != 0)
        found += tl.sum(flags, 0)
    tl.store(count, found.to(tl.int64))


# A stable merge sort, in which each element finds its own place.


def sort_key(x: Tile, DESCENDING: tl.constexpr) -> Tile:
    """An int64 that is in the order of `x`. NaN is the greatest, and the two zeros are equal."""
    if x.dtype.is_floating():
        bits = tl.where(x == 0, 0.0, x).to(tl.float64).to(tl.int64, bitcast=True)
        key = tl.where(bits < 0, bits ^ 0x7FFFFFFFFFFFFFFF, bits)
        key = tl.where(x != x, 0x7FFFFFFFFFFFFFFF, key)
    elif x.dtype == tl.uint64:
        key = x.to(tl.int64, bitcast=True) ^ -0x8000000000000000
    else:
        key = x.to(tl.int64)
    return ~key if DESCENDING else key


def sort_runs(
    x: Tile,
    keys: Tile,
    order: Tile,
    runs: Tile,
    length: Tile,
    DESCENDING: tl.constexpr,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Sorts each `RUN` elements of each row, by counting those that come before each."""
    run = tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None]
    in_row = (length + RUN - 1) // RUN
    row, first = run // in_row * length, run % in_row * RUN
    at = first + tl.arange(0, RUN)[None, :]
    live = (run < runs) & (at < length)
    key = sort_key(tl.load(x + (row + at), live, 0), DESCENDING)
    mine, theirs = key[:, :, None], key[:, None, :]
    before = (theirs < mine) | ((theirs == mine) & (at[:, None, :] < at[:, :, None]))
    place = row + first + tl.sum((before & live[:, None, :]).to(tl.int32), 2)
    tl.store(keys + place, key, live)
    tl.store(order + place, at, live)


def merge_runs(
    keys: Tile,
    order: Tile,
    total: Tile,
    length: Tile,
    level: Tile,
    RUN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Merges neighbouring runs of `RUN << level`, from one half of the buffers into the other."""
    flat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = flat < total
    at = flat % length
    source = (level & 1) * total + flat - at
    width = (level * 0 + RUN) << level
    is_second = at // width % 2 == 1
    pair = at - at % width - tl.where(is_second, width, 0)
    other = tl.where(is_second, pair, pair + width)
    key = tl.load(keys + (source + at), live, 0)
    # Bisect the other run for the number of its elements that come first.
    count = at * 0
    step = width
    while step > 0:
        probe = other + count + step - 1
        exists = live & (count + step <= width) & (probe < length)
        seen = tl.load(keys + (source + probe), exists, 0)
        count += tl.where(exists & ((seen < key) | (is_second & (seen == key))), step, 0)
        step = step >> 1
    target = (~level & 1) * total + flat - at + pair + at % width + count
    tl.store(keys + target, key, live)
    tl.store(order + target, tl.load(order + (source + at), live, 0), live)


def copy_prefix(
    order: Tile,
    result: Tile,
    rows: Tile,
    length: Tile,
    kept: Tile,
    level: Tile,
    BLOCK: tl.constexpr,
) -> None:
    flat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = flat < rows * kept
    source = ((level & 1) * rows + flat // kept) * length + flat % kept
    tl.store(result + flat, tl.load(order + source, live, 0).to(tl.int64), live)


def scatter_sorted(
    result: Tile,
    updates: Tile,
    keys: Tile,
    order: Tile,
    level: Tile,
    total: Tile,
    count: Tile,
    length: Tile,
    inner: Tile,
    ACCUMULATE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Of equal indices the last alone writes, so nothing races and sums keep their order."""
    keys, order = keys + (level & 1) * count, order + (level & 1) * count
    flat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    outer, at, column = flat // inner // count, flat // inner % count, flat % inner
    index = tl.load(keys + at, flat < total, -1)
    valid = (index >= 0) & (index < length)
    writes = valid & (tl.load(keys + (at + 1), valid & (at + 1 < count), -1) != index)
    target = result + ((outer * length + index.to(tl.int32)) * inner + column)
    updates += outer * count * inner + column
    value = tl.load(updates + tl.load(order + at, writes, 0) * inner, writes, 0)
    if ACCUMULATE:
        more = writes & (tl.load(keys + (at - 1), writes & (at > 0), -1) == index)
        while tl.sum(more.to(tl.int32), 0) > 0:
            at -= 1
            value += tl.load(updates + tl.load(order + at, more, 0) * inner, more, 0)
            more &= tl.load(keys + (at - 1), more & (at > 0), -1) == index
        value += tl.load(target, writes, 0)
    tl.store(target, value, writes)
