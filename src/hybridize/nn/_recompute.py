"""`hz.checkpoint`: less memory for more time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._autodiff import segments
from hybridize._ir import Block, Node
from hybridize._marks import trusted
from hybridize._ops import dispatch, tape
from hybridize._ops.mode import enable_grad, mode
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, contents_of, wrap
from hybridize._runtime.runner import GraphCall
from hybridize._trees import leaves

__all__ = ["checkpoint"]


def checkpoint(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, whose inner values the backward pass computes again.

    The function itself runs once: only its arithmetic is repeated. So dropout keeps its mask, and
    running statistics are updated once.
    """
    start = _begin()
    results = function(*args, **kwargs)
    _end(start, results)
    return results


class _Start:
    """How far the tape, or the graph, had got."""

    def __init__(self) -> None:
        self.serial = next(tape._serials)
        self.block: Block | None = None if mode.trace is None else mode.trace.block
        self.last: Node | None = self.block.nodes[-1] if self.block and self.block.nodes else None


@trusted
def _begin() -> _Start:
    return _Start()


@trusted
def _end(start: _Start, results: Any) -> None:
    if start.block is not None:
        nodes = start.block.nodes
        segments.mark_segment(
            nodes[nodes.index(start.last) + 1 :] if start.last in nodes else nodes
        )
        return
    outputs = [t for t in dict.fromkeys(leaves(results, Tensor)) if _is_since(t, start.serial)]
    if outputs:
        _fold(outputs, start.serial)


def _is_since(tensor: Tensor, serial: int) -> bool:
    origin = tensor._edge and tensor._edge[0]
    return isinstance(origin, tape.Entry) and origin.serial > serial


@dataclass
class _Step:
    """An entry of the tape without its values. Operands are positions among all values so far."""

    op: Op
    operands: list[int]
    # The results, for an op that cannot simply be applied again.
    kept: Sequence[Array] | None


def _fold(outputs: Sequence[Tensor], serial: int) -> None:
    """Replace the recent entries behind the outputs by one, which holds only their inputs."""
    entries: dict[Any, None] = {}
    pending = list(outputs)
    while pending:
        tensor = pending.pop()
        if (
            tensor._edge is not None
            and _is_since(tensor, serial)
            and tensor._edge[0] not in entries
        ):
            entry: Any = tensor._edge[0]
            entries[entry] = None
            pending += entry.operands
    ordered = sorted(entries, key=lambda entry: entry.serial)

    def key(tensor: Tensor) -> Any:
        return tensor._edge, id(contents_of(tensor))

    made = [(entry, i) for entry in ordered for i in range(len(entry.results))]
    results = [(edge, id(edge[0].results[edge[1]])) for edge in made]
    inner = set(results)
    inputs = {key(t): t for entry in ordered for t in entry.operands if key(t) not in inner}
    # A value that was overwritten under no_grad has the history of one, and the data of another.
    if any(_is_since(t, serial) for t in inputs.values()) or not inner >= set(map(key, outputs)):
        return
    places = {name: position for position, name in enumerate([*inputs, *results])}
    steps = tuple(_step(entry, [places[key(t)] for t in entry.operands]) for entry in ordered)
    op = _Recomputed(steps, tuple(places[key(t)] for t in outputs))
    tape.record(op, list(inputs.values()), outputs)


def _step(entry: tape.Entry, operands: list[int]) -> _Step:
    op = entry.op.without_residuals() if isinstance(entry.op, GraphCall) else entry.op
    is_opaque = isinstance(op, GraphCall | _Recomputed) or op.has_effect
    return _Step(op, operands, entry.results if is_opaque else None)


@dataclass(frozen=True, eq=False)
class _Recomputed(Op):
    steps: tuple[_Step, ...]
    outputs: tuple[int, ...]

    def gradients(
        self,
        grads: Sequence[Tensor | None],
        results: Sequence[Tensor],
        operands: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        with enable_grad():
            # Each input gets an entry of its own, since one may have been computed from another.
            starts = [t.clone() if need else t for t, need in zip(operands, needed, strict=True)]
            values = list(starts)
            for step in self.steps:
                values += _repeat(step, [values[position] for position in step.operands])
        seeded = [(values[i], g) for i, g in zip(self.outputs, grads, strict=True) if g is not None]
        edges: list[Any] = [
            t._edge if need else None for t, need in zip(starts, needed, strict=True)
        ]
        ends, seeds = zip(*seeded, strict=True)
        found = tape._propagate(ends, seeds, set(edges) - {None})
        return [found.get(edge) for edge in edges]


def _repeat(step: _Step, operands: list[Tensor]) -> list[Tensor]:
    if step.kept is None:
        return dispatch.apply_all(step.op, operands)
    results = [wrap(array) for array in step.kept]
    tape.record(step.op, operands, results)
    return results
