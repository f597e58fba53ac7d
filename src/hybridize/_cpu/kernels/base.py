"""What every kernel is written with: its arguments, its tasks and its loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hybridize._cpu.codegen import units
from hybridize._cpu.codegen.builder import Builder, Int, Val
from hybridize._cpu.runtime import pool
from hybridize._cpu.target import Target
from hybridize._errors import UnsupportedError
from hybridize._ir import Dim, DType, Shape, Size, TensorType, Value, sizes

# Sharing out a smaller task costs more than it saves. One this size mostly saves moving its data
# from the core that has just made it.
TASK_ELEMENTS = 1 << 13
TASKS_A_THREAD = 8
_LARGEST_ON_STACK = 8 << 10  # bytes of one buffer: a caller's thread may have little stack
_ELEMENT_BYTES = {"float": 4, "double": 8, "ptr": 8, "i64": 8}


@dataclass(eq=False)
class Temporary:
    """Memory that lives only between the launches of one kernel."""

    type: TensorType


@dataclass
class Launch:
    """One function and its arguments: buffers and functions, which pass as addresses, and sizes."""

    unit: units.Unit
    arguments: list[Value | Temporary | units.Unit | Dim]
    workspace: int = 0  # the bytes that it needs of each thread's own memory

    @property
    def all_units(self) -> list[units.Unit]:
        passed = (item for item in self.arguments if isinstance(item, units.Unit))
        return list({unit.key: unit for unit in (self.unit, *passed)}.values())


@dataclass
class Code:
    algorithm: str
    launches: list[Launch]
    flops: Dim = 0
    # Receives the size of a result that depends on the data.
    count: Temporary | None = None

    def _units(self) -> list[units.Unit]:
        given = (unit for launch in self.launches for unit in launch.all_units)
        return list({unit.key: unit for top in given for unit in top.closure()[::-1]}.values())

    def source(self) -> str:
        return "\n\n".join(unit.text for unit in self._units())

    def assembly(self) -> str:
        return "\n".join(map(units.assembly, self._units()))

    def resources(self) -> None:
        """Only a GPU's are limited."""


class KernelBuilder(Builder):
    """Builds a kernel for the pool. Sizes go in as arguments, so that kernels are shared."""

    def __init__(self, target: Target) -> None:
        super().__init__(pool.KERNEL_PARAMETERS, "i64")
        self.target = target
        self.task, self._workspace = self.parameters[1], 0
        self.needs: list[units.Unit] = []
        self.moved: dict[Any, Val] = {}  # buffers that the code from here on finds elsewhere
        self._arguments: dict[Any, Val] = {}
        with self.at_entry():
            self.threads = self.load(self.parameters[0])

    def _argument(self, item: Any, element: str) -> Val:
        if item not in self._arguments:
            with self.at_entry():
                word = self.parameters[0].at(len(self._arguments) + 1)
                self._arguments[item] = self.load(word, element)
        return self._arguments[item]

    def pointer(self, buffer: Value | Temporary) -> Val:
        return self.moved[buffer] if buffer in self.moved else self._argument(buffer, "ptr")

    def size(self, dim: Dim) -> Int:
        """A size: a constant if it is known."""
        return self._argument(dim, "i64") if isinstance(dim, Size) else dim

    def loose(self, dim: Dim) -> Int:
        """A size that gains nothing from being a constant, unless it is 0 or 1."""
        return dim if isinstance(dim, int) and dim in (0, 1) else self._argument(dim, "i64")

    def buffer(self, element: str, count: int) -> Val:
        """Room for one task's own use."""
        size = count * _ELEMENT_BYTES[element]
        if size <= _LARGEST_ON_STACK:
            return self.stack(element, count)
        start, self._workspace = self._workspace, self._workspace + size + -size % 64
        if self._workspace > pool.WORKSPACE_BYTES:
            raise UnsupportedError("This window has too many positions. Use a smaller one.")
        return self.parameters[2].at(start, "i8")

    def zeros(self, count: int, dtype: DType) -> Val:
        return self.symbol(
            "zeros", f"internal constant [{count * dtype.itemsize} x i8] zeroinitializer, align 64"
        )

    def call_unit(self, unit: units.Unit, *arguments: Any) -> None:
        self.needs.append(unit)
        self.call(unit.exports[0], "void", *arguments)

    def set_tasks(self, count: Int) -> None:
        """What follows runs once for each task."""
        with self.when(self.task < 0):
            self.finish(count)

    def share(self, items: Int, cost: Int) -> tuple[Val, Val]:
        """Split `items`, of `cost` elements each, into tasks. Returns this task's first and end."""
        items = self.value(items)
        wanted = self.least(items * cost // TASK_ELEMENTS, self.threads * TASKS_A_THREAD)
        wanted = self.select(wanted > self.threads, wanted - wanted % self.threads, wanted)
        each = self.most(self.ceil_div(items, self.most(wanted, 1)), 1)
        self.set_tasks(self.ceil_div(items, each))
        return self.task * each, self.least(self.task * each + each, items)

    def launch(self) -> Launch:
        self.finish(0)
        unit = units.function_unit(self.target, self, self.needs)
        return Launch(unit, list(self._arguments), self._workspace)

    def unravel(self, flat: Int, extents: Sequence[Int]) -> list[Int]:
        """A flat position as an index. No extent may be zero."""
        index: list[Int] = []
        for extent in reversed(extents[1:]):
            index.append(self.value(flat) % extent)
            flat = self.value(flat) // extent
        return [flat, *reversed(index)] if extents else []

    @contextmanager
    def walk(self, first: Int, end: Int, extents: Sequence[Int]) -> Iterator[tuple[Val, list[Int]]]:
        """Loop over flat positions, giving each with its index. It divides only once."""
        if len(extents) < 2:
            with self.loop(first, end) as flat:
                yield flat, [flat] if extents else []
            return
        with self.when(self.value(first) < end):
            counters = [self.variable(start) for start in self.unravel(first, extents)]
            with self.loop(first, end) as flat:
                index: list[Any] = [counter.get() for counter in counters]
                yield flat, index
                carry = self.value(1)
                for counter, at, extent in reversed([*zip(counters, index, extents, strict=True)]):
                    wraps = (at + carry).eq(extent)
                    counter.set(self.select(wraps, 0, at + carry))
                    carry = wraps.to("i64", "zext")

    def run(self, first: Val, count: int, end: Int) -> list[Val]:
        """So many neighbouring indices. The last before `end` stands in for those that are missing."""
        return [first, *(self.least(first + n, end - 1) for n in range(1, count))]

    def vectors(
        self, start: Int, stop: Int, lanes: int, whole: bool
    ) -> Iterator[tuple[Val, Val | None]]:
        """`for at, mask in k.vectors(...)` covers a range. `whole` says that lanes divide it."""
        if whole or lanes == 1 or self.target.has_cheap_masks:
            with self.loop(start, stop, lanes) as at:
                yield at, None if whole or lanes == 1 else self.first_lanes(stop - at, lanes)
            return
        rest = (self.value(stop) - start) % lanes
        with self.loop(start, stop - rest, lanes) as at:
            yield at, None
        with self.when(rest > 0):
            yield stop - rest, self.first_lanes(rest, lanes)

    def offset(self, start: Dim, strides: Shape, index: Sequence[Int]) -> Int:
        total = self.loose(start)
        for stride, at in zip(strides, index, strict=True):
            if stride != 0 and not (isinstance(at, int) and at == 0):
                total = self.value(at) * self.loose(stride) + total
        return total

    def strided_load(
        self, address: Val, stride: Dim, element: str, lanes: int, mask: Val | None
    ) -> Val:
        """A vector whose elements lie `stride` apart, or a scalar if that is zero."""
        if lanes == 1 or stride == 0:
            return self.load(address, element, 1, None if mask is None else self.any_lane(mask))
        if stride == 1:
            return self.load(address, element, lanes, mask)
        step = self.value(self.loose(stride))
        if isinstance(stride, int) and mask is None:
            vector = self.value(0, element, lanes)
            for lane in range(lanes):
                vector = self.with_lane(vector, lane, self.load(address, element))
                address = address.at(step, element)
            return vector
        result = self.variable(0, element, lanes)
        for is_dense in self.either(step.eq(1)):
            if is_dense:
                result.set(self.load(address, element, lanes, mask))
                continue
            for is_single in self.either(step.eq(0)):
                spread = address if is_single else address.at(self.steps(lanes) * step, element)
                live = self.any_lane(mask) if is_single and mask is not None else mask
                result.set(self.load(spread, element, 1, live))
        return result.get()


def divides(lanes: int, extent: Dim) -> bool:
    return sizes.exact_quotient(extent, lanes) is not None
