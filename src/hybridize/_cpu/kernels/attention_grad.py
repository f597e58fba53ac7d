"""The gradient of attention. It computes the weights again, for one block of queries at a time.

A task takes whole heads, so that each key's gradient has one writer and one order of terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int, Val
from hybridize._cpu.kernels.attention_blocks import (
    KEY,
    QUERY,
    VALUE,
    Blocks,
    Matrix,
    greater,
    tameness_launch,
)
from hybridize._cpu.kernels.base import Code, Launch, Temporary, divides
from hybridize._cpu.target import Target
from hybridize._ir import TensorType, dtypes, sizes

_GRAD = 4
Span = tuple[Val, Val]


class _Backward(Blocks):
    def launch(self, tame: Temporary | None) -> Launch:
        k = self.k
        first, end = k.share(k.loose(self.heads), k.loose(self.queries * self.keys) * 16)
        with k.walk(first, end, self.extents) as (head, index):
            self.results = [self._result(position, head) for position in (QUERY, KEY, VALUE)]
            for x in self.results[1:]:
                k.call(
                    "memset", "ptr", x.start, k.value(0, "i32"), k.loose(4 * self.keys * x.columns)
                )
            lengths = (self.depth, self.value_depth, self.keys, self.keys)
            panels = [self.panel(rows, self.heads, head) for rows in lengths]
            with k.loop(0, k.loose(self.queries), self.width) as top:
                rows = top, k.least(top + self.width, k.loose(self.queries))
                keys = k.value(0), k.value(k.loose(self.keys))
                if tame is not None:
                    is_tame = k.load(k.pointer(tame).at(head, "i8"), "i1")
                    keys = self.visible_keys(index, rows, is_tame)
                self._block(index, rows, keys, *panels)
        return k.launch()

    def _result(self, position: int, head: Val) -> Matrix:
        result = self.anchor.results[position]
        rows, columns = result.shape[-2:]
        start = self.k.pointer(result).at(head * self.k.loose(rows * columns), "float")
        return Matrix(self.k, start, columns, 1, columns)

    def _block(self, index: Sequence[Int], rows: Span, keys: Span, *panels: Val) -> None:
        k, (queries, grads, weights, spread), count = self.k, panels, keys[1] - keys[0]
        self.pack(self.matrix(QUERY, index), rows, queries)
        self.pack(self.matrix(_GRAD, index), rows, grads)
        self.score(index, rows, keys, queries, weights, self.matrix(KEY, index))
        self.dots(self.matrix(VALUE, index), keys[0], count, grads, spread)
        self._through_softmax(weights, spread, count)
        if self.op.replaces and (mask := self.mask(index)) is not None:
            self.combine(mask, rows, keys, spread, lambda x, item: k.select(item.eq(0.0), x, 0.0))
        self._add_to_keys(weights, self.matrix(_GRAD, index), rows, keys, self.results[VALUE])
        self._add_to_keys(spread, self.matrix(QUERY, index), rows, keys, self.results[KEY])
        # The panel of queries has served, and takes their gradient.
        self.mix(
            self.matrix(KEY, index), keys[0], count, spread, lambda c, x: self.write(queries, c, x)
        )
        self.write(grads, 0, self.filled(1))
        self.unpack(queries, grads, self.results[QUERY], rows)

    def _through_softmax(self, weights: Val, spread: Val, count: Val) -> None:
        """Scores become weights, and the weights' gradient becomes that of the unscaled products."""
        k, scale = self.k, self.scale()
        tops = self.fold(weights, count, self.filled(-math.inf), greater)
        inverses = [*map(self.inverse, tops, self.exponentiate(weights, count, tops))]
        means = [k.variable(zero) for zero in self.filled(0)]
        with k.loop(0, count) as row:
            line = [
                x * inverse for x, inverse in zip(self.read(weights, row), inverses, strict=True)
            ]
            self.write(weights, row, line)
            for mean, weight, x in zip(means, line, self.read(spread, row), strict=True):
                mean.set(k.fma(weight, x, mean.get()))
        with k.loop(0, count) as row:
            parts = zip(self.read(weights, row), self.read(spread, row), means, strict=True)
            self.write(
                spread, row, [weight * (x - mean.get()) * scale for weight, x, mean in parts]
            )

    def _add_to_keys(self, weights: Val, x: Matrix, rows: Span, keys: Span, result: Matrix) -> None:
        """Add to each key's row of the result its weighted sum of these rows of `x`."""
        k, (first, end), columns = self.k, rows, self.k.size(x.columns)
        panel, count = k.stack("float", self.width * self.width), keys[1] - keys[0]
        with k.loop(0, columns, self.width) as left:
            masks: list[Any] = [
                None
                if divides(self.width, x.columns)
                else k.first_lanes(k.most(columns - left - at, 0), self.lanes)
                for at in self.places
            ]
            places = [(left + at, mask) for at, mask in zip(self.places, masks, strict=True)]
            with k.loop(first, end) as row:
                self.write(panel, row - first, [x.load(row, at, self.lanes, m) for at, m in places])

            def add(key: Val, sums: list[Val]) -> None:
                with k.when(key < count):
                    for (at, mask), total in zip(places, sums, strict=True):
                        address = result.at(keys[0] + key, at)
                        k.store(k.load(address, "float", self.lanes, mask) + total, address, mask)

            self.multiply(
                count, lambda n: weights.at(n * self.width, "float"), 1, end - first, panel, add
            )


def attention_grad_code(target: Target, kernel: Kernel) -> Code:
    backward = _Backward(target, kernel)
    tame = Temporary(TensorType(dtypes.bool_, (backward.heads,))) if backward.may_skip else None
    launches = [] if tame is None else [tameness_launch(target, kernel, tame, 0)]
    flops = sizes.floor_div(backward.flops * 5, 2)
    return Code(
        "attention's gradient in blocks of queries", [*launches, backward.launch(tame)], flops
    )
