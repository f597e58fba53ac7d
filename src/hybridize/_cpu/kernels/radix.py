"""Sorting a long row by the digits of its keys, from the lowest. Each pass is stable."""

from __future__ import annotations

from dataclasses import dataclass

from hybridize._cpu.codegen.builder import Val, element_type
from hybridize._cpu.kernels.base import KernelBuilder
from hybridize._ir import DType

SHORTEST = 96  # elements that repay the counts of their digits
_FEW = 1 << 11  # elements, below which a digit has 8 bits
_WIDEST = 11  # bits of a digit: a cache line for each of its values is still in L2


def _ordered(k: KernelBuilder, key: Val, dtype: DType, descending: bool) -> Val:
    """A number whose low bits, unsigned, are in the keys' order. Equal keys give equal numbers."""
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        raw = (key + 0.0).to(f"i{bits}", "bitcast")  # the sum makes the two zeros one
        key = k.select(key.ne(key), -1, raw ^ (raw >> bits - 1 | 1 << bits - 1))
    elif dtype.kind == "i":
        key = key ^ 1 << bits - 1
    key = ~key if descending else key
    return key if bits == 64 else key.to("i64", "zext")


@dataclass
class _Digit:
    k: KernelBuilder
    counts: Val
    shift: Val
    values: Val

    def count_of(self, item: Val) -> Val:
        return self.counts.at(self.k.binary("lshr", item, self.shift) & self.values - 1)

    def count(self, items: Val, length: Val) -> None:
        k = self.k
        with k.loop(0, self.values) as value:
            k.store(0, self.counts.at(value))
        with k.loop(0, length, hot=True) as n:
            count = self.count_of(k.load(items.at(n)))
            k.store(k.load(count) + 1, count)

    def distribute(self, items: Val, out: Val, length: Val) -> None:
        """Each count becomes the place of the next item with that digit."""
        k, total = self.k, self.k.variable(0)
        with k.loop(0, self.values) as value:
            count = k.load(self.counts.at(value))
            k.store(total.get(), self.counts.at(value))
            total.set(total.get() + count)
        with k.loop(0, length, hot=True) as n:
            item = k.load(items.at(n))
            place = k.load(self.count_of(item))
            k.store(place + 1, self.count_of(item))
            k.store(item, out.at(place))


def radix_sort(
    k: KernelBuilder, keys: Val, dtype: DType, descending: bool, length: Val, rows: tuple[Val, Val]
) -> Val:
    """Gives the one of `rows` that then has the sorted indices. A row has under 2**32 keys."""
    element, bits = element_type(dtype), 8 * dtype.itemsize
    source, other = (k.variable(row) for row in rows)
    digit_bits, counts = k.select(length < _FEW, 8, _WIDEST), k.buffer("i64", 1 << _WIDEST)
    with k.loop(0, length) as n:
        k.store(n, rows[0].at(n))
    # An item has its index below, and 32 bits of its key above, so that a pass moves one word.
    with k.loop(0, bits, 32) as low:
        with k.loop(0, length, hot=True) as n:
            index = k.load(source.get().at(n)) & 0xFFFFFFFF
            key = _ordered(k, k.load(keys.at(index, element), element), dtype, descending)
            k.store(key >> low << 32 | index, source.get().at(n))
        with k.loop(32, 32 + min(bits, 32), digit_bits) as shift:
            old, new = source.get(), other.get()
            digit = _Digit(k, counts, shift, 1 << digit_bits)
            digit.count(old, length)
            with k.when(k.load(digit.count_of(k.load(old))) < length):
                digit.distribute(old, new, length)
                source.set(new)
                other.set(old)
    with k.loop(0, length) as n:
        k.store(k.load(source.get().at(n)) & 0xFFFFFFFF, source.get().at(n))
    return source.get()
