"""Evaluating a fused program on vectors, for any kernel that holds one."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridize._compiler.program import Access, Instruction, KernelProgram
from hybridize._cpu.codegen import arithmetic
from hybridize._cpu.codegen.builder import Int, Val, element_type
from hybridize._cpu.kernels.base import KernelBuilder, divides
from hybridize._cpu.target import Target
from hybridize._ir import Dim, sizes

CHUNK = 2048  # elements of the last axis in one unit of work
_FREE = {"add", "subtract", "multiply", "relu", "negative", "where", "maximum", "minimum"}
_FREE |= {"less", "less_equal", "convert_bfloat16"}
_LONG = {"exp", "log", "tanh", "erf", "erf_plus_one", "sigmoid"}


def is_costly(item: Instruction, uniform: Container[int] = ()) -> bool:
    """Whether it takes many machine instructions. Those at `uniform` are the same at all points."""
    if item.access is not None:
        is_gather = not all(position in uniform for position, _ in item.access.indirect)
        return is_gather or item.access.strides[-1] not in (0, 1)
    return item.kind == "apply" and item.subject.name not in _FREE


def is_long(program: KernelProgram) -> bool:
    """Whether it has a function such as `exp`, whose latency several vectors at a time hide."""
    return any(item.kind == "apply" and item.subject.name in _LONG for item in program.instructions)


def point_cost(program: KernelProgram) -> int:
    """Roughly the time for one point, in copies of an element."""
    costly = sum(item.kind == "apply" and is_costly(item) for item in program.instructions)
    return 1 + min(costly, 3) + len(program.instructions) // 8


def last_extent(k: KernelBuilder, extent: Dim) -> Int:
    return extent if isinstance(extent, int) and extent <= 16 else k.loose(extent)


def program_lanes(target: Target, program: KernelProgram) -> int:
    """Lanes for a program along its last axis: a vector of its floats, narrower for a short axis."""
    floats = [item.dtype for item in program.instructions if item.dtype.kind == "f"]
    lanes = min(target.lanes(dtype) for dtype in floats or [i.dtype for i in program.instructions])
    extent = program.domain[-1]
    if isinstance(extent, int) and extent < lanes:
        return 1 if extent <= 3 else 1 << (extent - 1).bit_length()
    is_wide = divides(2 * lanes, extent) or sizes.known_at_least(extent, 8 * lanes) is not False
    if not is_long(program) or not is_wide:
        return lanes
    is_widest = divides(4 * lanes, extent) or sizes.known_at_least(extent, 32 * lanes) is True
    return 4 * lanes if is_widest else 2 * lanes


@dataclass
class Evaluator:
    """Emits a program for `lanes` neighbouring points along its last axis."""

    k: KernelBuilder
    program: KernelProgram
    lanes: int
    invariant: dict[int, Val] = field(default_factory=dict)
    # The instructions whose values at the next point the kernel has found by other means.
    given: dict[int, Val] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Scalars, and what is computed from them alone, are worked out here, before any loop."""
        for position, item in enumerate(self.program.instructions):
            is_scalar = item.kind == "load" and not item.subject.type.shape and not item.operands
            is_derived = item.kind in ("apply", "in_range") and all(
                i in self.invariant for i in item.operands
            )
            if is_scalar or is_derived or item.kind == "literal":
                point = [0] * len(self.program.domain)
                self.invariant[position] = self._instruction(item, self.invariant, point, None)

    def offset(self, access: Access, values: Any, point: Sequence[Int]) -> Int:
        total = self.k.offset(access.offset, access.strides, point)
        for position, stride in access.indirect:
            total = values[position] * self.k.loose(stride) + total
        return total

    def address(self, load: Instruction, point: Sequence[Int]) -> Val:
        """Of a load that depends on no other instruction."""
        assert load.access is not None
        offset = self.offset(load.access, {}, point)
        return self.k.pointer(load.subject).at(offset, element_type(load.dtype))

    def _spread(self, offset: Int, stride: Dim) -> Val:
        if stride == 0 or self.lanes == 1:
            return self.k.value(offset)
        return self.k.steps(self.lanes) * self.k.loose(stride) + offset

    def _load(self, item: Instruction, values: Any, point: Sequence[Int], mask: Val | None) -> Val:
        assert item.access is not None
        k = self.k
        element = element_type(item.dtype)
        stride = item.access.strides[-1]
        offset = self.offset(item.access, values, point)
        is_gather = isinstance(offset, Val) and offset.lanes > 1
        mask = mask if is_gather or stride != 0 else None  # the first lane is always in range
        for guard in item.operands:
            mask = values[guard] if mask is None else mask & values[guard]
        if is_gather:
            return k.load(
                k.pointer(item.subject).at(self._spread(offset, stride), element), element, 1, mask
            )
        return k.strided_load(
            k.pointer(item.subject).at(offset, element), stride, element, self.lanes, mask
        )

    def _instruction(
        self, item: Instruction, values: Any, point: Sequence[Int], mask: Val | None
    ) -> Val:
        if item.kind == "literal":
            return self.k.value(item.subject, element_type(item.dtype))
        if item.kind == "load":
            return self._load(item, values, point, mask)
        if item.access is not None:
            return self._spread(self.offset(item.access, values, point), item.access.strides[-1])
        operands = [values[position] for position in item.operands]
        if item.kind == "in_range":
            return operands[0].within(self.k.loose(item.subject))
        return arithmetic.apply(
            item.subject, self.program.instructions[item.operands[0]].dtype, operands
        )

    def evaluate(
        self, point: Sequence[Int], mask: Val | None, anchor: Val | None = None
    ) -> list[Val]:
        """The value for each of the program's stores."""
        values: dict[int, Any] = self.invariant | self.given
        for position, item in enumerate(self.program.instructions):
            if position not in values:
                is_anchor = item.kind == "anchor"
                values[position] = (
                    anchor if is_anchor else self._instruction(item, values, point, mask)
                )
        return [
            self.k.splat(values[store.instruction], self.lanes) for store in self.program.stores
        ]

    def _store(self, point: Sequence[Int], mask: Val | None, values: Sequence[Val]) -> None:
        for store, value in zip(self.program.stores, values, strict=True):
            offset, stride = self.offset(store.access, {}, point), store.access.strides[-1]
            if stride != 1 and self.program.domain[-1] != 1:
                offset = self._spread(offset, stride)
            self.k.store(value, self.k.pointer(store.target).at(offset, value.element), mask)

    def run(self, point: Sequence[Int], mask: Val | None, anchor: Val | None = None) -> None:
        self._store(point, mask, self.evaluate(point, mask, anchor))

    def run_together(
        self, points: Sequence[Sequence[Int]], mask: Val | None, anchors: Sequence[Val]
    ) -> None:
        """Several points as one wide vector, so that the steps of a long function overlap.

        A core looks too few instructions ahead to do that by itself. Points may be equal.
        """
        k, lanes, items = self.k, self.lanes, self.program.instructions
        if len(points) == 1 or any(item.access and item.access.indirect for item in items):
            found = [self.evaluate(p, mask, a) for p, a in zip(points, anchors, strict=True)]
        else:
            values = dict(self.invariant)
            for position, item in enumerate(items):
                if item.kind == "anchor":
                    values[position] = k.joined(anchors)
                elif position not in values and item.access is None:
                    values[position] = self._instruction(item, values, (), None)
                elif position not in values:
                    parts = (self._instruction(item, values, point, mask) for point in points)
                    values[position] = k.joined([k.splat(part, lanes) for part in parts])
            wide = [
                k.splat(values[s.instruction], lanes * len(points)) for s in self.program.stores
            ]
            found = [*map(list, zip(*(k.parted(x, len(points)) for x in wide), strict=True))]
        for point, results in zip(points, found, strict=True):
            self._store(point, mask, results)
