"""Evaluating symbolic sizes in native code."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from hybridize._cpu.codegen.arithmetic import integer_divmod
from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._ir import Dim, Size, Symbol, sizes


class SizeCode:
    """Works each size out once in a scope. One that overflows jumps to the label `overflow`."""

    def __init__(self, b: Builder, overflow: str) -> None:
        self.b, self.overflow = b, overflow
        self.known: ChainMap[Size, Val] = ChainMap()
        # Symbols that may be any integer. The others are sizes of real tensors, and safe to add.
        self._unbounded: set[Symbol] = set()

    def define(self, symbol: Symbol, value: Val, is_extent: bool) -> None:
        self.known[symbol] = value
        if not is_extent:
            self._unbounded.add(symbol)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def __call__(self, dim: Dim) -> Val:
        if not isinstance(dim, Size):
            if abs(dim) >= 1 << 63:
                self.b.leave_if(self.b.value(1, "i1"), self.overflow)
            return self.b.value(dim)
        if dim not in self.known:
            self.known[dim] = self._call(dim) if isinstance(dim, sizes.Call) else self._sum(dim)
        return self.known[dim]

    def _checked(self, operation: str, x: Val, y: Val) -> Val:
        pair = self.b.call(f"llvm.s{operation}.with.overflow.i64", "{i64, i1}", x, y)
        self.b.leave_if(self.b.emit("i1", f"extractvalue {pair}, 1"), self.overflow)
        return self.b.emit("i64", f"extractvalue {pair}, 0")

    def _sum(self, dim: Size) -> Val:
        if isinstance(dim, Symbol):
            raise AssertionError(f"the size {dim} is used where it is not defined")
        terms = sizes.terms(dim)
        is_safe = self._unbounded.isdisjoint(dim.symbols) and all(
            len(factors) < 2 and abs(coefficient) < 1 << 12
            for factors, coefficient in terms.items()
        )
        total: Val | None = None
        for factors, coefficient in terms.items():
            term = self._product(factors) if factors else self(coefficient)
            if factors and coefficient != 1:
                term = (
                    term * coefficient if is_safe else self._checked("mul", term, self(coefficient))
                )
            total = (
                term
                if total is None
                else total + term
                if is_safe
                else self._checked("add", total, term)
            )
        assert total is not None
        return total

    def _product(self, factors: tuple[Size, ...]) -> Val:
        if len(factors) == 1:
            return self(factors[0])
        key = sizes.from_terms({factors: 1})
        assert isinstance(key, Size)
        if key not in self.known:
            self.known[key] = self._checked("mul", self._product(factors[:-1]), self(factors[-1]))
        return self.known[key]

    def _call(self, dim: sizes.Call) -> Val:
        b, (result, *rest) = self.b, map(self, dim.arguments)
        if dim.function == "floordiv":
            top, bottom = dim.arguments
            if isinstance(bottom, int) and bottom.bit_count() == 1:
                return result >> bottom.bit_length() - 1
            if isinstance(bottom, int) and sizes.known_at_least(top, 0):
                return result // bottom
            return integer_divmod(result, rest[0])[0]
        for other in rest:
            if dim.function == "broadcast":
                result = b.select(result.eq(1), other, result)
            else:
                result = b.intrinsic("s" + dim.function, result, other)
        return result
