"""Small constant matrices times vectors of code, as Winograd's transforms need them.

The points of interpolation come in pairs of opposite sign. Two rows or two columns then differ in
their signs alone, and share most of their work.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hybridize._cpu.codegen.builder import Val
from hybridize._ops.op import Array


def _mix(weights: Array, values: Sequence[Val]) -> Val:
    pairs = [(float(w), value) for w, value in zip(weights, values, strict=True) if w]
    (weight, total), *rest = sorted(pairs, key=lambda pair: pair[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = total.builder.fma(value, weight, total)
    return total


def _twins(rows: list[list[float]]) -> Iterator[tuple[int, int]]:
    """Neighbouring rows that differ in their signs alone, and have enough terms to gain by that."""
    for at, (a, b) in enumerate(itertools.pairwise(rows)):
        is_alike = all(abs(x) == abs(y) for x, y in zip(a, b, strict=True))
        if is_alike and sum(map(bool, a)) > 2 and a != b and a != [-y for y in b]:
            yield at, at + 1


def _part(weights: Array, values: Sequence[Val]) -> tuple[float, Val]:
    """A mix as a factor and a sum whose last term needs no multiplication."""
    factor = float(weights[weights != 0][-1])
    return factor, _mix(weights / factor, values)


def times(matrix: Array, vector: Sequence[Val]) -> list[Val]:
    matrix, values = np.where(np.abs(matrix) > 1e-9, matrix, 0), list(vector)
    for a, b in list(_twins(matrix.T.tolist())):
        values[a], values[b] = values[a] + values[b], values[a] - values[b]
        matrix[:, a], matrix[:, b] = (matrix[:, a] + s * matrix[:, b] for s in (1, -1))
        matrix[:, [a, b]] /= 2
    found: dict[int, Val] = {}
    for a, b in _twins(matrix.tolist()):
        halves = (_part((matrix[a] + sign * matrix[b]) / 2, values) for sign in (1, -1))
        (p, even), (q, odd) = halves
        found |= {row: _mix(np.array([p, s * q]), (even, odd)) for row, s in ((a, 1), (b, -1))}
    return [found[at] if at in found else _mix(row, values) for at, row in enumerate(matrix)]


def sandwich(matrix: Array, tile: Sequence[Sequence[Val]]) -> list[Val]:
    """`matrix @ tile @ matrix.T` on a tile of vectors, row after row."""
    columns = [times(matrix, column) for column in zip(*tile, strict=True)]
    return [value for line in zip(*columns, strict=True) for value in times(matrix, line)]
