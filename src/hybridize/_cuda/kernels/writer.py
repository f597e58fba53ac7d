"""Writing one Triton kernel as text, together with the arguments that its launch needs."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybridize._cuda.kernels import library
from hybridize._ir import Dim, DType, Symbol, TensorType, Value, dtypes, sizes

ENTRY = "kernel"
_CALLED = re.compile(r"(?<![.\w])(\w+)[(,]")  # or passed to `tl.reduce`


@dataclass(frozen=True)
class Function:
    """All that the compiler is given. Equal ones share their machine code."""

    source: str
    # Triton's name for each parameter's type, and whether it is a pointer that is aligned.
    parameters: tuple[tuple[str, bool], ...]
    warps: int
    stages: int


@dataclass(frozen=True, eq=False)
class Temporary:
    """Memory that the launches of one kernel pass to each other."""

    type: TensorType


class Address(NamedTuple):
    """Where a scalar is on the device, or null if the host has it."""

    scalar: Value


class Bits(NamedTuple):
    """A scalar that the host has, as an int64."""

    scalar: Value


class Extent(NamedTuple):
    """A size over a `factor` that divides it."""

    dim: Dim
    factor: int


Argument = Value | Temporary | Address | Bits | Extent


@dataclass
class Launch:
    function: Function
    arguments: list[Argument]
    programs: Dim
    # A counter and a number: it is launched for 0, 1, ... while two to that power is less.
    doubling: tuple[Symbol, Dim] | None = None


@dataclass
class Code:
    """What carries out one kernel of the schedule."""

    algorithm: str
    launches: list[Launch]
    flops: Dim = 0
    # Receives the result's length, if that depends on the data.
    count: Temporary | None = None


class Axis(NamedTuple):
    """Positions along one axis of a tile, and which of them exist. None stands for all."""

    at: str
    mask: str | None = None


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype.kind == "b" else f"tl.{dtype.name}"


def _pointer_type(dtype: DType) -> str:
    kind = {"b": "i", "f": "fp"}.get(dtype.kind, dtype.kind)
    return f"*{kind}{8 * dtype.itemsize}"


def from_bits(bits: str, dtype: DType) -> str:
    narrow = f"tl.cast({bits}, tl.int{8 * dtype.itemsize})"
    return narrow if dtype.kind in "bi" else f"{narrow}.to({triton_type(dtype)}, bitcast=True)"


def to_bits(array: Any) -> int:
    return int(array.view(f"i{array.itemsize}"))


def filled(value: Any, dtype: DType, shape: tuple[int, ...] = ()) -> str:
    if dtype.kind == "f" and value == 0 and math.copysign(1, value) < 0:  # Triton drops its sign
        bits = filled(to_bits(np.array(value, dtype)), dtypes.int64, shape)
        return from_bits(bits, dtype)
    number = np.array(value, dtype).item()
    text = repr(number) if math.isfinite(number) else f'float("{number}")'
    return f"tl.full({shape}, {text}, {triton_type(dtype)})"


def all_of(*masks: str | None) -> str | None:
    return " & ".join(dict.fromkeys(filter(None, masks))) or None


def tile_side(length: Dim, most: int, least: int = 1) -> int:
    """The power of two that covers a length, within limits. A free length gets the most."""
    covering = 1 << max(length - 1, 0).bit_length() if isinstance(length, int) else most
    return max(least, min(covering, most))


class Writer:
    """Every size is an argument, so that layers which differ only in sizes share a kernel."""

    def __init__(self) -> None:
        self._parameters: dict[Any, tuple[str, str, bool]] = {}
        self._head: list[str] = []
        self._body: list[str] = []
        # For each open block, the names that its expressions have.
        self._scopes: list[dict[str, str]] = [{}]
        self._names = 0
        self.program = self._at_top("tl.program_id(0)", "program")

    # Statements.

    def line(self, text: str) -> None:
        self._body.append("    " * len(self._scopes) + text)

    def name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def variable(self, expression: str, stem: str = "v") -> str:
        name = self.name(stem)
        self.line(f"{name} = {expression}")
        return name

    def let(self, expression: str, stem: str = "v") -> str:
        """A name for an expression, which is computed once. It must read no changing variable."""
        if expression.isidentifier():
            return expression
        for scope in self._scopes:
            if expression in scope:
                return scope[expression]
        name = self._scopes[-1][expression] = self.variable(expression, stem)
        return name

    def _at_top(self, expression: str, stem: str) -> str:
        if expression not in self._scopes[0]:
            name = self._scopes[0][expression] = self.name(stem)
            self._head.append(f"    {name} = {expression}")
        return self._scopes[0][expression]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._scopes.append({})
        yield
        self._scopes.pop()

    # Arguments.

    def _parameter(self, argument: Argument, stem: str, kind: str, aligned: bool = False) -> str:
        key = (type(argument), argument)
        if key not in self._parameters:
            self._parameters[key] = (f"{stem}_{len(self._parameters)}", kind, aligned)
        return self._parameters[key][0]

    def size(self, dim: Dim) -> str:
        """A factor of 4 or 16 is spelt out, since vector loads depend on knowing it."""
        if dim in (-1, 0, 1):
            return str(dim)
        common = math.gcd(*sizes.terms(dim).values())
        factor = next(factor for factor in (16, 4, 1) if common % factor == 0)
        name = self._parameter(Extent(dim, factor), "n", "i32")
        return name if factor == 1 else self._at_top(f"{name} * {factor}", "size")

    def pointer(self, buffer: Value | Temporary) -> str:
        return self._parameter(buffer, "p", _pointer_type(buffer.type.dtype), True)

    def scalar(self, value: Value) -> str:
        """The host may have it or the device, and the same kernel serves for both."""
        address = self._parameter(Address(value), "p", _pointer_type(value.dtype))
        given = from_bits(self._parameter(Bits(value), "bits", "i64"), value.dtype)
        is_there = f"{address}.to(tl.int64) != 0"
        load = f"tl.where({is_there}, tl.load({address}, {is_there}), {given})"
        return self._at_top(f"{load} != 0" if value.dtype.kind == "b" else load, "scalar")

    # Memory. A boolean is a byte there.

    def load(self, buffer: Value | Temporary, offset: str, mask: str | None, other: Any = 0) -> str:
        dtype = buffer.type.dtype
        unless = f", {mask}, {filled(other, dtype) if other else 0}" if mask else ""
        load = f"tl.load({self.pointer(buffer)} + ({offset}){unless})"
        return self.let(f"{load} != 0" if dtype.kind == "b" else load)

    def store(self, buffer: Value | Temporary, offset: str, value: str, mask: str | None) -> None:
        value = f"{value}.to(tl.int8)" if buffer.type.dtype.kind == "b" else value
        self.line(f"tl.store({self.pointer(buffer)} + ({offset}), {value}, {mask})")

    # Tiles.

    def span(self, start: str, width: int, end: str, side: str = "") -> Axis:
        """`width` positions from `start`. `side` is the subscript that places them in a tile."""
        index = self.let(f"{start} + tl.arange(0, {width}){side}", "at")
        return Axis(index, self.let(f"{index} < {end}", "live"))

    @contextmanager
    def loop(self, first: str, end: str, step: int = 1) -> Iterator[str]:
        counter = self.name("step")
        with self.block(f"for {counter} in range({first}, {end}, {step})"):
            yield counter

    def steps(self, length: Dim, step: int) -> AbstractContextManager[str]:
        """A loop, unless one step is known to cover the length."""
        is_one = isinstance(length, int) and 0 < length <= step
        return nullcontext("0") if is_one else self.loop("0", self.size(length), step)

    def unravel(self, flat: str, shape: tuple[Dim, ...]) -> list[str]:
        """The position along each axis. The first is not wrapped round, so its size is not read."""
        indices = []
        for size in reversed(shape[1:]):
            indices.append(self.let(f"{flat} % {self.size(size)}", "at"))
            flat = self.let(f"{flat} // {self.size(size)}", "at")
        return [flat, *reversed(indices)][: len(shape)]

    def call(
        self,
        function: Callable[..., Any],
        buffers: Sequence[Value | Temporary],
        dims: Sequence[Dim],
        *constants: object,
    ) -> None:
        """Call a function of the library for what it stores."""
        arguments = [*map(self.pointer, buffers), *map(self.size, dims), *map(str, constants)]
        self.line(f"{function.__name__}({', '.join(arguments)})")

    def launch(self, programs: Dim, warps: int = 4, stages: int = 1) -> Launch:
        names, kinds, aligned = zip(*self._parameters.values(), strict=True)
        entry = "\n".join([f"def {ENTRY}({', '.join(names)}):", *self._head, *self._body, ""])
        source = "\n\n".join(f"@triton.jit\n{text}" for text in _with_callees(entry))
        function = Function(source, tuple(zip(kinds, aligned, strict=True)), warps, stages)
        return Launch(function, [argument for _, argument in self._parameters], programs)


def _with_callees(entry: str) -> list[str]:
    """The entry, after the functions of the library that it needs."""
    texts = {ENTRY: entry}
    pending = [entry]
    while pending:
        for name in _CALLED.findall(pending.pop()):
            if name not in texts and inspect.isfunction(function := vars(library).get(name)):
                texts[name] = inspect.getsource(function)
                pending.append(texts[name])
    return list(texts.values())[::-1]
