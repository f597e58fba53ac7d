"""Attention that stores no scores: softmax is kept up to date while the keys go by.

Many queries go through the keys in blocks. A few, as in decoding, would leave most lanes idle, so
they take features in the lanes, and threads share out the keys.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

from hybridize._compiler.fused_attention import rows_before_heads
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import vector_math
from hybridize._cpu.codegen.builder import Int, Val
from hybridize._cpu.kernels.attention_blocks import (
    KEY,
    QUERY,
    SLACK,
    VALUE,
    Blocks,
    Heads,
    Matrix,
    greater,
    tameness_launch,
)
from hybridize._cpu.kernels.attention_packing import Packed
from hybridize._cpu.kernels.base import Code, Launch, Temporary
from hybridize._cpu.kernels.transposing import lane_sums
from hybridize._cpu.target import Target
from hybridize._ir import TensorType, dtypes, sizes

_SCORE_BYTES = 12 << 10  # of one block: they stay in L1 beside the queries and the sums
_MANY = 4  # queries
# Keys that a few queries take at once: with their values, they stay in L1 for each head.
_CHUNK = 64
_WIDEST = 512  # features, for a few queries
_SUMS = 8  # vectors of a value that are summed at once
_LINE = 16  # floats


def _result(h: Heads, index: Sequence[Int]) -> Matrix:
    result = h.anchor.result
    dense = sizes.dense_strides(result.shape)
    strides = [dense[axis] for axis in rows_before_heads(len(dense))]
    start = h.k.pointer(result).at(h.k.offset(0, tuple(strides[:-2]), index), "float")
    return Matrix(h.k, start, strides[-2], 1, h.value_depth)


def _many(
    target: Target, kernel: Kernel, packed: Packed, tame: Temporary | None, least: int
) -> Launch:
    b = Blocks(target, kernel)
    k, run = b.k, _SCORE_BYTES // (4 * b.width) // b.tall * b.tall
    items = b.heads * b.blocks
    count = k.select(k.value(k.loose(b.queries)) < least, 0, k.loose(items))
    first, end = k.share(count, k.loose(b.keys * (b.depth + b.value_depth)) * 2)
    scores, factors = k.buffer("float", (run + SLACK) * b.width), k.stack("float", b.width)
    with k.walk(first, end, [*b.extents, k.loose(b.blocks)]) as (item, (*index, block)):
        rows = k.value(block) * b.width, k.least((k.value(block) + 1) * b.width, k.loose(b.queries))
        queries, sums = (b.panel(depth, items, item) for depth in (b.depth, b.value_depth))
        b.pack(b.matrix(QUERY, index), rows, queries)
        with k.loop(0, k.size(b.value_depth)) as c:
            b.write(sums, c, b.filled(0))
        tops, totals = ([k.variable(x) for x in b.filled(n)] for n in (-math.inf, 0))
        keys, values = packed.matrices(b, b.shared_head(index))
        span: Any = 0, k.loose(b.keys)
        if tame is not None:
            is_tame = k.load(k.pointer(tame).at(item // k.loose(b.blocks), "i8"), "i1")
            span = b.visible_keys(index, rows, is_tame)
        # Runs of about one length, since a short one costs nearly as much to add to the sums.
        tiles = k.most(k.ceil_div(span[1] - span[0], b.tall), 1)
        each = k.ceil_div(tiles, k.ceil_div(tiles, run // b.tall)) * b.tall
        with k.loop(span[0], span[1], each) as key:
            length = k.least(span[1] - key, each)
            b.score(index, rows, (key, key + length), queries, scores, keys)
            before = [top.get() for top in tops]
            after = b.fold(scores, length, before, greater)
            added = b.exponentiate(scores, length, after)
            pairs = zip(before, map(b.finite_top, after), strict=True)
            b.write(factors, 0, [vector_math.exp(old - new, True) for old, new in pairs])
            for top, total, new, factor, more in zip(
                tops, totals, after, b.read(factors, 0), added, strict=True
            ):
                top.set(new)
                total.set(k.fma(total.get(), factor, more))

            def add(c: Val, new: list[Val]) -> None:
                b.write(sums, c, [*map(k.fma, b.read(sums, c), b.read(factors, 0), new)])

            b.mix(values, key, length, scores, add)
        b.write(
            factors, 0, [b.inverse(t.get(), s.get()) for t, s in zip(tops, totals, strict=True)]
        )
        b.unpack(sums, factors, _result(b, index), rows)
    return k.launch()


class _Few(Heads):
    """A record holds, for one query and one chunk of keys, its sums, its top score and its total."""

    def __init__(self, target: Target, kernel: Kernel) -> None:
        super().__init__(target, kernel)
        self.chunks = sizes.ceil_div(self.keys, _CHUNK)
        self.rows = self.heads * sizes.smaller(self.queries, _MANY)
        self.record_size: Any = sizes.ceil_div(self.value_depth + 2, _LINE) * _LINE

    def applies(self) -> bool:
        views = (self.kernel.views[position][1] for position in (KEY, VALUE))
        are_known = all(isinstance(d, int) and 0 < d <= _WIDEST for d in self.depths)
        return are_known and all(view.strides[-1] == 1 for view in views)

    @property
    def depths(self) -> Any:
        return self.depth, self.value_depth

    def _row_count(self) -> Val:
        k = self.k
        return k.select(k.value(k.loose(self.queries)) < _MANY, k.loose(self.rows), 0)

    def _vectors(self, depth: int) -> list[tuple[int, Val | None]]:
        starts, lanes = range(0, depth, self.lanes), self.lanes
        return [
            (at, self.k.first_lanes(depth - at, lanes) if at + lanes > depth else None)
            for at in starts
        ]

    def partial_launch(self, records: Temporary) -> Launch:
        k, size = self.k, self.record_size
        # A chunk's heads follow each other, as they do in a cache that grows in place.
        first, end = k.share(
            self._row_count() * k.loose(self.chunks), _CHUNK * sum(self.depths) // 4
        )
        extents = [k.loose(self.chunks), *self.extents, k.loose(self.queries)]
        weights = k.stack("float", _CHUNK)
        with k.walk(first, end, extents) as (item, (chunk, *index, query)):
            key = k.value(chunk) * _CHUNK
            length = k.least(k.loose(self.keys) - key, _CHUNK)
            top = self._scores(index, query, key, length, weights)
            total, shift = k.variable(0, "float", self.lanes), self.finite_top(top)
            with k.loop(0, length, self.lanes) as at:
                address = weights.at(at, "float")
                weight = vector_math.weight(k.load(address, "float", self.lanes) - shift)
                k.store(weight, address)
                total.set(total.get() + weight)
            record = k.pointer(records).at(item * size, "float")
            self._mix(index, key, length, weights, record)
            k.store(top, record.at(size - 2, "float"))
            k.store(k.across(total.get(), operator.add), record.at(size - 1, "float"))
        return k.launch()

    def _fetch_ahead(self, x: Matrix, index: Sequence[Int], row: Val) -> None:
        """Prefetch this row of the next chunk. The heads that share it each take a part."""
        k, lines = self.k, -(-cast(int, x.columns) // _LINE)
        groups = self.op.groups if isinstance(self.op.groups, int) else 1
        own = k.value(index[-1]) % groups if groups > 1 else 0
        for line in range(0, lines, max(groups, 1)):
            k.prefetch(x.at(row + _CHUNK, k.least(own + line, lines - 1) * _LINE))

    def _scores(self, index: list[Int], query: Int, first: Val, length: Val, out: Val) -> Val:
        """Store a chunk's scores, with minus infinity in the lanes past them, and give the top."""
        k, lanes = self.k, self.lanes
        queries, keys = (self.matrix(position, index) for position in (QUERY, KEY))
        top, scale, mask = k.variable(-math.inf, "float", lanes), self.scale(), self.mask(index)
        vectors = self._vectors(self.depths[0])
        own = [queries.load(query, column, lanes, live) for column, live in vectors]
        with k.loop(0, length, lanes) as at:
            sums = []
            for n in range(lanes):
                key = first + k.least(at + n, length - 1)
                total = k.value(0, "float", lanes)
                for (column, live), x in zip(vectors, own, strict=True):
                    total = k.fma(x, keys.load(key, column, lanes, live), total)
                sums.append(total)
                self._fetch_ahead(keys, index, key)
            scores, exists = lane_sums(k, sums) * scale, k.first_lanes(length - at, lanes)
            if mask is not None:
                scores = self.masked(scores, mask.load(query, first + at, lanes, exists))
            if self.op.causal:
                exists &= k.first_lanes(k.most(query + 1 - first - at, 0), lanes)
            scores = k.select(exists, scores, -math.inf)
            k.store(scores, out.at(at, "float"))
            top.set(greater(top.get(), scores))
        return k.across(top.get(), greater)

    def _mix(self, index: list[Int], first: Val, length: Val, weights: Val, record: Val) -> None:
        k, vectors, values = self.k, self._vectors(self.depths[1]), self.matrix(VALUE, index)
        for start in range(0, len(vectors), _SUMS):
            part = vectors[start : start + _SUMS]
            sums = [k.variable(0, "float", self.lanes) for _ in part]
            with k.loop(0, length, hot=True) as n:
                weight, row = k.load(weights.at(n, "float"), "float"), values.at(first + n)
                if not start:
                    self._fetch_ahead(values, index, first + n)
                for (column, live), total in zip(part, sums, strict=True):
                    x = k.load(row.at(column, "float"), "float", self.lanes, live)
                    total.set(k.fma(weight, x, total.get()))
            for (column, live), total in zip(part, sums, strict=True):
                k.store(total.get(), record.at(column, "float"), live)

    def joining_launch(self, records: Temporary) -> Launch:
        k, size, chunks, lanes = self.k, self.record_size, self.k.loose(self.chunks), self.lanes
        first, end = k.share(self._row_count(), k.value(chunks) * size)
        with k.walk(first, end, [*self.extents, k.loose(self.queries)]) as (row, (*index, query)):

            def record(chunk: Val, at: int) -> Val:
                return k.pointer(records).at(
                    (chunk * k.loose(self.rows) + row) * size + at, "float"
                )

            top, total = k.variable(-math.inf, "float"), k.variable(0, "float")
            with k.loop(0, chunks) as chunk:
                top.set(greater(top.get(), k.load(record(chunk, size - 2), "float")))
            vectors, shift = self._vectors(self.depths[1]), self.finite_top(top.get())
            sums = [k.variable(0, "float", lanes) for _ in vectors]
            with k.loop(0, chunks) as chunk:
                factor = vector_math.exp(k.load(record(chunk, size - 2), "float") - shift, True)
                total.set(k.fma(factor, k.load(record(chunk, size - 1), "float"), total.get()))
                for (column, live), mixed in zip(vectors, sums, strict=True):
                    x = k.load(record(chunk, column), "float", lanes, live)
                    mixed.set(k.fma(factor, x, mixed.get()))
            inverse, result = self.inverse(top.get(), total.get()), _result(self, index)
            for (column, live), mixed in zip(vectors, sums, strict=True):
                k.store(mixed.get() * inverse, result.at(query, column), live)
        return k.launch()


def attention_code(target: Target, kernel: Kernel) -> Code:
    few = _Few(target, kernel)
    is_many = sizes.known_at_least(few.queries, _MANY) if few.applies() else True
    launches, kinds = [], []
    if is_many is not False:
        least = 0 if is_many else _MANY
        tame = Temporary(TensorType(dtypes.bool_, (few.heads,))) if few.may_skip else None
        launches += [] if tame is None else [tameness_launch(target, kernel, tame, least)]
        packed = Packed(few)
        launches += [
            packed.launch(target, kernel, least),
            _many(target, kernel, packed, tame, least),
        ]
        kinds.append("blocks of queries")
    if not is_many:
        records = Temporary(TensorType(dtypes.float32, (few.chunks, few.rows, few.record_size)))
        launches += [few.partial_launch(records), _Few(target, kernel).joining_launch(records)]
        kinds.append("chunks of keys")
    return Code(f"attention in {' or '.join(kinds)}", launches, few.flops)
