"""Copies of each head's keys and values that many blocks of queries then read in order.

Where they lie, a head's rows are far apart, often by a power of two, and so evict each other.
"""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen.builder import Int
from hybridize._cpu.kernels.attention_blocks import KEY, VALUE, Heads, Matrix
from hybridize._cpu.kernels.base import Launch, Temporary, divides
from hybridize._cpu.kernels.transposing import transposed
from hybridize._cpu.target import Target
from hybridize._ir import Dim, TensorType, dtypes, sizes

_RUN = 64  # keys in one unit of work
_LINE = 16  # floats


def _distinct(size: Dim, strides: Sequence[Dim]) -> Dim:
    """One copy serves an axis along which keys and values are both broadcast."""
    moves = sum(sizes.smaller(sizes.larger(stride, -stride), 1) for stride in strides)
    return sizes.smaller(size, 1 + size * moves)


class Packed:
    """A head has its keys one after another, and then a row of all keys for each feature of a value."""

    def __init__(self, h: Heads) -> None:
        strides = zip(*(h.kernel.views[at][1].strides[:-2] for at in (KEY, VALUE)), strict=True)
        self.batch = tuple(map(_distinct, h.shared_batch, strides))
        # An odd number of cache lines, with room for whole squares and tiles.
        self.pitch = sizes.ceil_div(h.keys, 2 * _LINE) * 2 * _LINE + _LINE
        self.size = self.pitch * (h.depth + h.value_depth + _LINE)
        self.memory = Temporary(TensorType(dtypes.float32, (*self.batch, self.size)))

    def matrices(self, h: Heads, index: Sequence[Int]) -> tuple[Matrix, Matrix]:
        """The keys and values at an index of their own heads."""
        k, strides = h.k, sizes.dense_strides((*self.batch, self.size))[:-1]
        index = [k.least(at, k.loose(n - 1)) for at, n in zip(index, self.batch, strict=True)]
        keys = k.pointer(self.memory).at(k.offset(0, strides, index), "float")
        values = keys.at(k.loose(self.pitch * h.depth), "float")
        return (
            Matrix(k, keys, h.depth, 1, h.depth, is_padded=True),
            Matrix(k, values, 1, self.pitch, h.value_depth),
        )

    def launch(self, target: Target, kernel: Kernel, least_queries: int) -> Launch:
        h = Heads(target, kernel)
        k, lanes, grid = h.k, h.lanes, (*self.batch, sizes.ceil_div(h.keys, _RUN))
        is_idle = k.value(k.loose(h.queries)) < max(least_queries, 1)
        count = k.select(is_idle, 0, k.loose(sizes.product(grid)))
        first, end = k.share(count, k.loose(_RUN * (h.depth + h.value_depth)))
        with k.walk(first, end, [k.loose(size) for size in grid]) as (_, (*index, run)):
            keys, values = (h.own_matrix(position, index) for position in (KEY, VALUE))
            new_keys, new_values = self.matrices(h, index)
            top = k.value(run) * _RUN
            bottom = k.least(top + _RUN, k.loose(h.keys))
            with k.loop(top, bottom) as row:
                for at, mask in k.vectors(0, k.size(h.depth), lanes, divides(lanes, h.depth)):
                    k.store(keys.load(row, at, lanes, mask), new_keys.at(row, at), mask)
            with k.loop(top, bottom, lanes) as row:
                rows = k.run(row, lanes, bottom)
                whole = divides(lanes, h.value_depth)
                for at, mask in k.vectors(0, k.size(h.value_depth), lanes, whole):
                    square = transposed(k, [values.load(line, at, lanes, mask) for line in rows])
                    for n, vector in enumerate(square):
                        k.store(vector, new_values.at(row, at + n))
        return k.launch()
