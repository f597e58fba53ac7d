"""What both of Paddle's formats are read into: blocks of operations on named, mutable variables."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_NESTING = 32
DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
}
# These are no operators. `copy` sets its outputs to its operands; `if` runs one of two blocks;
# `while` repeats a block as long as its operand holds; `select` picks an operand by the last.
CONTROL = ("copy", "if", "while", "select")
# A variable, a list of them, or nothing.
Names = str | list[str] | None


def each_name(groups: Any) -> Iterator[str]:
    for group in groups:
        yield from [group] if isinstance(group, str) else group or ()


@dataclass
class PaddleOp:
    """`operands` are passed by position, `inputs` and `attributes` by keyword."""

    type: str
    name: str
    outputs: list[Names]
    operands: list[Names] = field(default_factory=list)
    inputs: dict[str, Names] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list[list[PaddleOp]] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[PaddleOp]:
        yield self
        for block in self.blocks:
            for inner in block:
                yield from inner.walk()

    def own_reads(self) -> list[str]:
        return list(each_name([*self.operands, *self.inputs.values()]))

    def reads(self) -> list[str]:
        return [name for op in self.walk() for name in op.own_reads()]

    def writes(self) -> list[str]:
        return list(dict.fromkeys(name for op in self.walk() for name in each_name(op.outputs)))

    def exposed(self) -> set[str]:
        """The variables whose values from before this operation it may read."""
        found = set(self.own_reads())
        for block in self.blocks:
            assigned: set[str] = set()
            for op in block:
                found |= op.exposed() - assigned
                assigned.update(each_name(op.outputs))
        return found


def needed(block: list[PaddleOp], outputs: Collection[str]) -> list[PaddleOp]:
    """The operations that these variables depend on."""
    wanted = set(outputs)
    kept = []
    for op in reversed(block):
        if wanted.intersection(op.writes()):
            kept.append(op)
            wanted.update(op.reads())
    return kept[::-1]


class Declaration(NamedTuple):
    """A size of -1 is free."""

    dtype: str
    shape: tuple[int, ...]


@dataclass
class PaddleProgram:
    """`outputs` and `aliases` pair the names that users see with variables."""

    operations: list[PaddleOp] = field(default_factory=list)
    inputs: dict[str, Declaration] = field(default_factory=dict)
    parameters: dict[str, Declaration] = field(default_factory=dict)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    # Before 2.5, Paddle had no 0-d tensors: these variables have the shape (1,) instead.
    single: set[str] = field(default_factory=set)
