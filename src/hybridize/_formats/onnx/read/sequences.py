"""ONNX's sequences: a tuple of tensors while the length is known, else a run-time list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._errors import UnsupportedError
from hybridize._ir import Dim, DType, Size
from hybridize._ops import Tensor, control, movement
from hybridize._ops.lists import RaggedList

# The sizes that all items are known to have, with None for the others.
Outline = tuple[Dim | None, ...]


@dataclass(frozen=True, eq=False)
class FixedSequence:
    items: tuple[Tensor, ...]
    dtype: DType

    @property
    def length(self) -> Dim:
        return len(self.items)

    @property
    def outline(self) -> Outline | None:
        return common_outline([item.type.shape for item in self.items])


@dataclass(frozen=True, eq=False)
class RunTimeSequence:
    items: RaggedList
    outline: Outline

    @property
    def length(self) -> Dim:
        return self.items.length

    @property
    def dtype(self) -> DType:
        return self.items.data.dtype

    def get(self, position: Tensor) -> Tensor:
        return with_outline(self.items.get(position), self.outline)


AnySequence = FixedSequence | RunTimeSequence


def common_outline(outlines: Sequence[Outline | None]) -> Outline | None:
    """What holds for all. None is the outline of a sequence that has no items."""
    given = [outline for outline in outlines if outline is not None]
    if len(set(map(len, given))) > 1:
        raise UnsupportedError(
            "Items of different ranks are in a sequence that changes as it runs."
        )
    if not given:
        return None
    return tuple(dims[0] if len(set(dims)) == 1 else None for dims in zip(*given, strict=True))


def restricted(outline: Outline, is_usable: Callable[[Size], bool]) -> Outline:
    return tuple(None if isinstance(d, Size) and not is_usable(d) else d for d in outline)


def with_outline(x: Tensor, outline: Outline) -> Tensor:
    shape = [own if dim is None else dim for own, dim in zip(x.type.shape, outline, strict=True)]
    return movement.reshape_unchecked(x, shape)


def at_run_time(sequence: AnySequence, outline: Outline) -> RunTimeSequence:
    if isinstance(sequence, RunTimeSequence):
        return RunTimeSequence(sequence.items, outline)
    items = RaggedList.empty(sequence.dtype, len(outline))
    for item in sequence.items:
        items = items.append(item)
    return RunTimeSequence(items, outline)


def generate(
    length: Dim, item: Callable[[Tensor], Tensor], dtype: DType, outline: Outline
) -> RunTimeSequence:
    """The sequence of `item(i)` for each position."""

    def step(position: Tensor, state: list[Tensor]) -> tuple[bool, Any]:
        return True, list(RaggedList(*state).append(item(position)))

    start = list(RaggedList.empty(dtype, len(outline)))
    _, state = control.loop(step, start, limit=length, varying={(0, 0), (1, 0)})
    return RunTimeSequence(RaggedList(*state), outline)
