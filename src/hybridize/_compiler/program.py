"""What a fused kernel computes at each point of its domain, as a flat list of instructions.

Movement ops vanish here: they only change the strides with which memory is read.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hybridize._ir import Dim, DType, Node, Shape, Symbol, Value, dtypes, sizes
from hybridize._ops.creation import Constant, Iota
from hybridize._ops.gathering import Take
from hybridize._ops.movement import BroadcastTo, Reshape, Slice, Transpose

Index = tuple[Dim, ...]


@dataclass(frozen=True)
class Access:
    """`offset + strides . point`, plus each `indirect` instruction's value times its stride."""

    offset: Dim
    strides: Shape
    indirect: tuple[tuple[int, Dim], ...] = ()


@dataclass(frozen=True)
class Instruction:
    """One of:

    - `load`: the element of the value `subject` at `access`, or zero unless all `guards` hold;
    - `position`: the number that `access` gives;
    - `in_range`: whether its operand is in `range(subject)`;
    - `literal`: the number `subject`;
    - `anchor`: the element that the kernel's product or window has just computed;
    - `apply`: the elementwise op `subject` of its operands.
    """

    kind: str
    dtype: DType
    subject: Any = None
    operands: tuple[int, ...] = ()
    access: Access | None = None


@dataclass(frozen=True)
class Store:
    """Writes an instruction's value or, in a reduction, folds it in by `kind`."""

    instruction: int
    target: Any
    access: Access
    kind: str = ""


@dataclass
class KernelProgram:
    domain: Shape
    instructions: list[Instruction] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)

    def accesses(self) -> list[Access]:
        items: list[Any] = [*self.instructions, *self.stores]
        return [item.access for item in items if item.access is not None]

    @property
    def flops(self) -> Dim:
        count = sum(item.kind == "apply" for item in self.instructions)
        return sizes.product(self.domain) * (count + sum(bool(s.kind) for s in self.stores))

    def regrouped(self, groups: Sequence[Sequence[int]]) -> KernelProgram:
        """The program over a domain with one axis for each group of this one's axes."""

        def merged(item: Any) -> Any:
            if item.access is None:
                return item
            strides = tuple(item.access.strides[group[-1]] if group else 0 for group in groups)
            return replace(item, access=replace(item.access, strides=strides))

        domain = tuple(sizes.product(self.domain[axis] for axis in group) for group in groups)
        return KernelProgram(domain, [*map(merged, self.instructions)], [*map(merged, self.stores)])


def work(programs: Iterable[KernelProgram]) -> Dim:
    """The number of arithmetic operations."""
    return sum(program.flops for program in programs)


def merge_axes(domain: Shape, accesses: Sequence[Access], axes: Sequence[int]) -> list[list[int]]:
    """Group neighbours among `axes` that every access steps through as if they were one axis."""
    groups: list[list[int]] = []
    for axis in axes:
        if domain[axis] == 1:
            continue
        last = groups[-1][-1] if groups else 0
        if groups and all(a.strides[last] == a.strides[axis] * domain[axis] for a in accesses):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def flat_offset(index: Index, shape: Shape) -> Dim:
    total: Dim = 0
    for position, size in zip(index, shape, strict=True):
        total = total * size + position
    return total


def split_axes(old: Shape, new: Shape) -> list[list[int]] | None:
    """For each old axis the new axes that it is split into, or None if the reshape merges axes."""
    groups, left = [], [axis for axis, size in enumerate(new) if size != 1]
    for size in old:
        group: list[int] = []
        while sizes.product(new[axis] for axis in group) != size:
            if not left:
                return None
            group.append(left.pop(0))
        groups.append(group)
    return None if left else groups


def broadcast_index(index: Index, shape: Shape, operand: Shape) -> Index:
    """Where an operand is read for a point of the result. A free size of 1 gets a zero stride."""
    skipped, result = len(shape) - len(operand), []
    for position, size, own in zip(index[skipped:], shape[skipped:], operand, strict=True):
        if own == size or sizes.known_equal(own, 1) is False:
            result.append(position)
        else:
            result.append(position * sizes.smaller(own - 1, 1))
    return tuple(result)


def broadcast_strides(shape: Shape, strides: Shape, batch: Shape) -> Shape:
    """Strides over the axes of `batch` for an operand whose own axes broadcast to them."""
    own = zip(shape, strides, batch[len(batch) - len(shape) :], strict=True)
    scaled = [
        stride if size == full else stride * sizes.smaller(size - 1, 1)
        for size, stride, full in own
    ]
    return (0,) * (len(batch) - len(shape)) + tuple(scaled)


class Resolver:
    """Builds a program by following operands back until it meets a value that is in memory."""

    def __init__(
        self, domain: Shape, stored: Collection[Value], local: Collection[Value] = ()
    ) -> None:
        self.program = KernelProgram(domain)
        self.stored, self.local = stored, local
        self._axes = [Symbol() for _ in domain]
        self.point: Index = tuple(
            0 if size == 1 else a for a, size in zip(self._axes, domain, strict=True)
        )
        self.nodes: dict[Node, None] = {}
        # The values read from memory, and whether each is read only at the current point.
        self.reads: dict[Value, bool] = {}
        self.anchor: Value | None = None
        self._memo: dict[Any, int] = {}
        self._indirect: dict[Symbol, int] = {}

    def _add(self, instruction: Instruction) -> int:
        self.program.instructions.append(instruction)
        return len(self.program.instructions) - 1

    def access(self, offset: Dim) -> Access:
        used = [s for s in sizes.symbols_in([offset]) if s in self._indirect]
        indirect = tuple((self._indirect[s], sizes.coefficient_of(offset, s)) for s in used)
        strides = tuple(sizes.coefficient_of(offset, axis) for axis in self._axes)
        return Access(
            sizes.substitute(offset, dict.fromkeys(self._axes + used, 0)), strides, indirect
        )

    def store(self, instruction: int, target: Value, index: Index, kind: str = "") -> None:
        access = self.access(flat_offset(index, target.shape))
        self.program.stores.append(Store(instruction, target, access, kind))

    def _load(self, value: Value, offset: Dim, guards: tuple[int, ...], here: bool) -> int:
        self.reads[value] = self.reads.get(value, True) and here
        return self._add(Instruction("load", value.dtype, value, guards, self.access(offset)))

    def value(self, value: Value, index: Index, guards: tuple[int, ...] = ()) -> int:
        """The instruction that gives `value[index]`."""
        key = (value, index, guards)
        if key not in self._memo:
            self._memo[key] = self._resolve(value, index, guards)
        return self._memo[key]

    def _resolve(self, value: Value, index: Index, guards: tuple[int, ...]) -> int:
        node = value.producer
        if value is self.anchor:
            return self._add(Instruction("anchor", value.dtype))
        if node is not None and isinstance(node.op, Constant) and not value.shape:
            return self._add(Instruction("literal", value.dtype, node.op.value.item()))
        if node is None or (value in self.stored and value not in self.local):
            here = index == self.point and value.shape == self.program.domain
            return self._load(value, flat_offset(index, value.shape), guards, here)
        self.nodes[node] = None
        op = node.op
        if isinstance(op, Iota):
            return self._add(Instruction("position", dtypes.int64, access=self.access(index[0])))
        x = node.operands[0]
        if isinstance(op, Take):
            return self._take(node, index, guards)
        if isinstance(op, Transpose):
            return self.value(x, tuple(index[op.axes.index(a)] for a in range(len(index))), guards)
        if isinstance(op, Slice):
            moved = zip(op.starts, op.steps, index, strict=True)
            return self.value(x, tuple(start + step * at for start, step, at in moved), guards)
        if isinstance(op, Reshape):
            groups = split_axes(x.shape, value.shape)
            if groups is None:
                return self._load(x, flat_offset(index, value.shape), guards, False)
            parts = ([(index[a], value.shape[a]) for a in group] for group in groups)
            inner = (flat_offset(*zip(*part, strict=True)) if part else 0 for part in parts)
            return self.value(x, tuple(inner), guards)
        operands = tuple(
            self.value(operand, broadcast_index(index, value.shape, operand.shape), guards)
            for operand in node.operands
        )
        if isinstance(op, BroadcastTo):
            return operands[0]
        return self._add(Instruction("apply", value.dtype, op, operands))

    def _take(self, node: Node, index: Index, guards: tuple[int, ...]) -> int:
        x, indices = node.operands
        axis = node.op_as(Take).axis
        end = axis + indices.type.rank
        chosen, symbol = self.value(indices, index[axis:end], guards), Symbol(signed=True)
        self._indirect[symbol] = chosen
        guard = self._add(Instruction("in_range", dtypes.bool_, x.shape[axis], (chosen,)))
        return self.value(x, (*index[:axis], symbol, *index[end:]), (*guards, guard))
