"""A small typed builder of LLVM functions: values with operators, variables, loops and masks."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hybridize._ir import DType

FLOATS = ("float", "double")
_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


def element_type(dtype: DType) -> str:
    """How an element is held in a register. A boolean takes a byte in memory."""
    if dtype.kind == "f":
        return FLOATS[dtype.itemsize == 8]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _in_memory(element: str) -> str:
    return "i8" if element == "i1" else element


def _vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operators(integer: str, real: str = "") -> tuple[Any, Any]:
    def plain(self: Val, other: Any) -> Val:
        return self.builder.binary(real if self.element in FLOATS else integer, self, other)

    def reflected(self: Val, other: Any) -> Val:
        return self.builder.binary(real if self.element in FLOATS else integer, other, self)

    return plain, reflected


def _comparison(integer: str, real: str) -> Any:
    def compare(self: Val, other: Any) -> Val:
        return self.builder.compare(real if self.element in FLOATS else integer, self, other)

    return compare


class Val:
    """A scalar or vector. `//` and `%` are for numbers that are not negative; `>>` keeps the sign."""

    __slots__ = ("builder", "element", "lanes", "text", "type")

    def __init__(self, builder: Builder, element: str, text: str, lanes: int = 1) -> None:
        self.builder, self.element, self.text, self.lanes = builder, element, text, lanes
        self.type = element if lanes == 1 else _vector_of(element, lanes)

    @property
    def suffix(self) -> str:
        """The type as it is spelt in the name of an intrinsic."""
        return ("" if self.lanes == 1 else f"v{self.lanes}") + _SUFFIXES.get(
            self.element, self.element
        )

    @property
    def constant(self) -> float | None:
        """The number, if this is a scalar float that is known."""
        is_known = self.element in FLOATS and self.text.startswith("0x")
        return struct.unpack(">d", bytes.fromhex(self.text[2:]))[0] if is_known else None

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a value of the generated code has no truth value while it is generated")

    __add__, __radd__ = _operators("add", "fadd")
    __sub__, __rsub__ = _operators("sub", "fsub")
    __mul__, __rmul__ = _operators("mul", "fmul")
    __truediv__, __rtruediv__ = _operators("sdiv", "fdiv")
    __floordiv__, __rfloordiv__ = _operators("udiv")
    __mod__, __rmod__ = _operators("urem")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lshift__, __rlshift__ = _operators("shl")
    __rshift__, __rrshift__ = _operators("ashr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    eq, ne = _comparison("eq", "oeq"), _comparison("ne", "une")
    # For an index and a size: whether 0 <= index < size.
    within = _comparison("ult", "")

    def __neg__(self) -> Val:
        if self.element in FLOATS:
            return self.builder.emit(self.element, f"fneg {self}", self.lanes)
        return self.builder.binary("sub", 0, self)

    def __invert__(self) -> Val:
        return self.builder.binary("xor", self, -1)

    def to(self, element: str, conversion: str) -> Val:
        text = f"{conversion} {self} to {_vector_of(element, self.lanes)}"
        return self.builder.emit(element, text, self.lanes)

    def at(self, offset: Any, element: str = "i64") -> Val:
        """This pointer moved by a number of elements."""
        if isinstance(offset, int) and not offset:
            return self
        step = self.builder.value(offset)
        text = f"getelementptr {_in_memory(element)}, {self}, {step}"
        return self.builder.emit("ptr", text, max(self.lanes, step.lanes))


Int = Val | int


class Variable:
    """A mutable local. LLVM turns it into registers."""

    def __init__(self, builder: Builder, initial: Val) -> None:
        self.builder, self.like = builder, initial
        self.address = builder.stack(initial.type)
        self.set(initial)

    def get(self) -> Val:
        like = self.like
        return self.builder.emit(like.element, f"load {like.type}, {self.address}", like.lanes)

    def set(self, value: Any) -> None:
        value = self.builder.splat(self.builder.value(value, self.like.element), self.like.lanes)
        self.builder.line(f"store {value}, {self.address}")


class Builder:
    """The body of one function."""

    def __init__(self, parameters: Sequence[str], returns: str = "void") -> None:
        self.returns = returns
        self.parameters = [Val(self, kind, f"%p{i}") for i, kind in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def definition(self, name: str) -> str:
        head = f"define {self.returns} @{name}({', '.join(map(str, self.parameters))}) #0 {{"
        end = "ret void" if self.returns == "void" else "unreachable"
        return "\n".join([head, *self._entry, *self._lines, end, "}"])

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, element: str, text: str, lanes: int = 1) -> Val:
        name = self._name("%v")
        self._lines.append(f"{name} = {text}")
        return Val(self, element, name, lanes)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit straight-line code at the top of the function, where all of it can see the result."""
        lines, self._lines = self._lines, self._entry
        try:
            yield
        finally:
            self._lines = lines

    # Values.

    def value(self, number: Any, element: str = "i64", lanes: int = 1) -> Val:
        if isinstance(number, Val):
            return number
        if element in FLOATS:
            with np.errstate(over="ignore"):
                exact = float(np.float32(number)) if element == "float" else float(number)
            text = f"0x{struct.unpack('<Q', struct.pack('<d', exact))[0]:016X}"
        elif element == "i64" and type(number) is int and abs(number) < 1 << 63:
            text = str(number)
        elif element == "ptr":
            text = "null"
        else:
            bits = int(element[1:])
            text = str((int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
        return Val(self, element, text if lanes == 1 else f"splat ({element} {text})", lanes)

    def splat(self, x: Val, lanes: int) -> Val:
        if x.lanes >= lanes:
            return x
        kind = _vector_of(x.element, lanes)
        if x.text[0] not in "%@":
            return Val(self, x.element, f"splat ({x})", lanes)
        one = self.emit(x.element, f"insertelement {kind} poison, {x}, i32 0", lanes)
        spread = f"shufflevector {one}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.emit(x.element, spread, lanes)

    def steps(self, lanes: int, element: str = "i64") -> Val:
        """The vector 0, 1, ..., lanes - 1."""
        items = ", ".join(f"{element} {lane}" for lane in range(lanes))
        return Val(self, element, f"<{items}>" if lanes > 1 else "0", lanes)

    def lane(self, x: Val, index: Int) -> Val:
        return (
            x if x.lanes == 1 else self.emit(x.element, f"extractelement {x}, {self.value(index)}")
        )

    def with_lane(self, x: Val, index: Int, item: Val) -> Val:
        return self.emit(x.element, f"insertelement {x}, {item}, {self.value(index)}", x.lanes)

    def shuffle(self, x: Val, y: Val, order: Sequence[int]) -> Val:
        if len(order) == 1:
            return self.lane(x, order[0])
        picks = ", ".join(f"i32 {lane}" for lane in order)
        text = f"shufflevector {x}, {y}, <{len(order)} x i32> <{picks}>"
        return self.emit(x.element, text, len(order))

    def joined(self, vectors: Sequence[Val]) -> Val:
        """Scalars, or vectors of one length, as one vector."""
        if len(vectors) == 1:
            return vectors[0]
        if vectors[0].lanes == 1:
            whole = self.splat(vectors[0], len(vectors))
            for lane, item in enumerate(vectors[1:], 1):
                whole = self.with_lane(whole, lane, item)
            return whole
        half = (len(vectors) + 1) // 2
        low, high = self.joined(vectors[:half]), self.joined([*vectors[half:], vectors[0]][:half])
        return self.shuffle(low, high, range(len(vectors) * vectors[0].lanes))

    def parted(self, x: Val, count: int) -> list[Val]:
        each = x.lanes // count
        return [self.shuffle(x, x, range(at, at + each)) for at in range(0, x.lanes, each)]

    def across(self, x: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Fold a vector's lanes, by halves."""
        while x.lanes > 1:
            x = combine(*self.parted(x, 2))
        return x

    def alike(self, *items: Any) -> list[Val]:
        """Python numbers as values of the others' type, and scalars as vectors if any is one."""
        element, lanes = "i64", 1
        for item in items:
            if isinstance(item, Val):
                element, lanes = item.element, max(lanes, item.lanes)
        return [self.splat(self.value(item, element), lanes) for item in items]

    def binary(self, opcode: str, a: Any, b: Any) -> Val:
        if isinstance(b, int) and (opcode, b) in (("add", 0), ("sub", 0), ("mul", 1), ("udiv", 1)):
            return a
        a, b = self.alike(a, b)
        return self.emit(a.element, f"{opcode} {a}, {b.text}", a.lanes)

    def compare(self, predicate: str, a: Any, b: Any) -> Val:
        a, b = self.alike(a, b)
        opcode = "fcmp" if a.element in FLOATS else "icmp"
        return self.emit("i1", f"{opcode} {predicate} {a}, {b.text}", a.lanes)

    def select(self, condition: Val, a: Any, b: Any) -> Val:
        a, b = (self.splat(x, condition.lanes) for x in self.alike(a, b))
        return self.emit(a.element, f"select {condition}, {a}, {b}", a.lanes)

    def call(self, name: str | Val, returns: str, *arguments: Any, lanes: int = 1) -> Val:
        values = [self.value(argument) for argument in arguments]
        kind = _vector_of(returns, lanes)
        if isinstance(name, str):
            self.declarations[name] = f"declare {kind} @{name}({', '.join(v.type for v in values)})"
        text = f"call {kind} {name.text if isinstance(name, Val) else '@' + name}"
        text += f"({', '.join(map(str, values))})"
        if returns != "void":
            return self.emit(returns, text, lanes)
        self.line(text)
        return Val(self, "void", "")

    def intrinsic(self, name: str, *arguments: Any) -> Val:
        """An intrinsic whose arguments and result all have one type."""
        first, *rest = self.alike(*arguments)
        return self.call(
            f"llvm.{name}.{first.suffix}", first.element, first, *rest, lanes=first.lanes
        )

    def fma(self, a: Any, b: Any, c: Any) -> Val:
        return self.intrinsic("fmuladd", a, b, c)

    def least(self, a: Int, b: Int) -> Val:
        return self.intrinsic("smin", a, b)

    def most(self, a: Int, b: Int) -> Val:
        return self.intrinsic("smax", a, b)

    def ceil_div(self, a: Int, b: Int) -> Val:
        return (self.value(a) + b - 1) // b

    def any_lane(self, mask: Val) -> Val:
        return (
            mask
            if mask.lanes == 1
            else self.call(f"llvm.vector.reduce.or.{mask.suffix}", "i1", mask)
        )

    def first_lanes(self, count: Int, lanes: int) -> Val:
        """The mask of the first `count` lanes."""
        return self.steps(lanes, "i32") < self.least(count, lanes).to("i32", "trunc")

    # Memory.

    def stack(self, kind: str, count: int = 1) -> Val:
        alignment = ", align 64" if count > 1 else ""
        with self.at_entry():
            return self.emit(
                "ptr", f"alloca {kind if count == 1 else f'[{count} x {kind}]'}{alignment}"
            )

    def variable(self, initial: Any, element: str = "i64", lanes: int = 1) -> Variable:
        return Variable(self, self.value(initial, element, lanes))

    def symbol(self, name: str, declaration: str) -> Val:
        """The address of a global, which `declaration` declares or defines."""
        self.declarations[name] = f"@{name} = {declaration}"
        return Val(self, "ptr", f"@{name}")

    def load(
        self, address: Val, element: str = "i64", lanes: int = 1, mask: Val | None = None
    ) -> Val:
        """Read one run of elements or, from a vector of addresses, gather. Masked lanes are zero."""
        stored, lanes = _in_memory(element), max(lanes, address.lanes)
        zero = self.value(0, stored, lanes)
        if address.lanes == 1 and mask is None:
            loaded = self.emit(stored, f"load {zero.type}, {address}, align 1", lanes)
        elif mask is not None and address.lanes == mask.lanes == 1:
            blank = self.symbol(
                f"blank{lanes}", f"internal constant [{lanes} x i64] zeroinitializer"
            )
            loaded = self.load(self.select(mask, address, blank), stored, lanes)
        else:
            mask = self.splat(self.value(1, "i1") if mask is None else mask, lanes)
            name = f"llvm.masked.{'load' if address.lanes == 1 else 'gather'}.{zero.suffix}"
            loaded = self.call(f"{name}.{address.suffix}", stored, address, mask, zero, lanes=lanes)
        return loaded.ne(0) if element == "i1" else loaded

    def store(self, value: Any, address: Val, mask: Val | None = None) -> None:
        value = self.value(value)
        value = value.to("i8", "zext") if value.element == "i1" else value
        if address.lanes == 1 and mask is None:
            self.line(f"store {value}, {address}, align 1")
        elif value.lanes == 1:
            assert mask is not None
            with self.when(mask):
                self.store(value, address)
        else:
            mask = self.splat(self.value(1, "i1") if mask is None else mask, value.lanes)
            name = f"llvm.masked.{'store' if address.lanes == 1 else 'scatter'}.{value.suffix}"
            self.call(f"{name}.{address.suffix}", "void", value, address, mask)

    def prefetch(self, address: Val) -> None:
        read, into_l2, data = (self.value(n, "i32") for n in (0, 2, 1))
        self.call("llvm.prefetch.p0", "void", address, read, into_l2, data)

    # Control flow.

    def label(self) -> str:
        return self._name("L")

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def begin(self, label: str) -> None:
        self.line(f"{label}:")

    def branch(self, condition: Val, if_true: str, if_false: str, likely: bool = False) -> None:
        odds = ', !prof !{!"branch_weights", i32 1000, i32 1}' if likely else ""
        self.line(f"br {condition}, label %{if_true}, label %{if_false}{odds}")

    def leave_if(self, condition: Val, label: str) -> None:
        stay = self.label()
        self.branch(condition, label, stay)
        self.begin(stay)

    def finish(self, value: Any = None) -> None:
        """Return from the function."""
        self.line("ret void" if value is None else f"ret {self.value(value, self.returns)}")
        self.begin(self.label())

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        after = self.label()
        self.leave_if(~condition, after)
        yield
        self.jump(after)
        self.begin(after)

    def either(self, condition: Val) -> Iterator[bool]:
        """`for holds in b.either(condition)` emits one arm, then the other."""
        arms, after = (self.label(), self.label()), self.label()
        self.branch(condition, *arms)
        for holds, label in zip((True, False), arms, strict=True):
            self.begin(label)
            yield holds
            self.jump(after)
        self.begin(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat until `leave_if` takes the label that this gives."""
        top, after = self.label(), self.label()
        self.jump(top)
        self.begin(top)
        yield after
        self.jump(top)
        self.begin(after)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1, hot: bool = False) -> Iterator[Val]:
        """What a `hot` loop uses gets registers first. Otherwise the deepest loop's does."""
        counter, top, after = self.variable(start), self.label(), self.label()
        self.branch(self.value(start) < stop, top, after, hot)
        self.begin(top)
        index = counter.get()
        yield index
        following = self.binary("add nsw", index, step)
        counter.set(following)
        self.branch(following < stop, top, after, hot)
        self.begin(after)

    def each(self, count: Any, unroll: bool) -> Iterator[Int]:
        """`for i in b.each(...)` emits a loop, or its body `count` times."""
        if unroll:
            yield from range(count)
        else:
            with self.loop(0, count) as index:
                yield index
