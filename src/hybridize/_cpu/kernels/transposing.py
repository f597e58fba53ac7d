"""Transposing squares of vectors in registers, and with them blocks of memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hybridize._cpu.codegen.builder import Builder, Val


def _exchanged(b: Builder, x: Val, y: Val, span: int) -> tuple[Val, Val]:
    """The odd runs of `span` lanes in `x` trade places with the even ones in `y`."""
    lanes = range(x.lanes)
    low = [x.lanes + lane - span if lane & span else lane for lane in lanes]
    high = [x.lanes + lane if lane & span else lane + span for lane in lanes]
    return b.shuffle(x, y, low), b.shuffle(x, y, high)


def _spans(lanes: int) -> Iterator[int]:
    return (1 << power for power in range(lanes.bit_length() - 1))


def transposed(b: Builder, vectors: Sequence[Val]) -> list[Val]:
    """There are as many vectors as each has lanes."""
    rows = list(vectors)
    for span in _spans(len(rows)):
        for at in (at for at in range(len(rows)) if not at & span):
            rows[at], rows[at + span] = _exchanged(b, rows[at], rows[at + span], span)
    return rows


def lane_sums(b: Builder, vectors: Sequence[Val]) -> Val:
    """A vector with the sum of each of these, which are as many as each has lanes."""
    rows = list(vectors)
    for span in _spans(len(rows)):
        pairs = (_exchanged(b, x, y, span) for x, y in zip(rows[::2], rows[1::2], strict=True))
        rows = [low + high for low, high in pairs]
    return rows[0]
