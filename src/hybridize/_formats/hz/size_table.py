"""Symbolic sizes as a table. Elsewhere in the file a size is a number or the name of a row."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hybridize._formats.hz import schema
from hybridize._formats.hz.schema import Malformed, expect, list_of, look_up, optional, required
from hybridize._ir import Dim, Size, Symbol, sizes


class SizeWriter:
    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.rows: dict[str, Any] = {}
        self.names: dict[Size, str] = {}
        # Simplification prefers older symbols, so their order is kept.
        for symbol in sorted(symbols, key=lambda symbol: symbol.serial):
            self(symbol)

    def __call__(self, dim: Dim) -> int | str:
        if not isinstance(dim, Size):
            return int(dim)
        if dim not in self.names:
            row = self._row(dim)
            self.names[dim] = name = f"s{len(self.rows)}"
            self.rows[name] = row
        return self.names[dim]

    def _row(self, size: Size) -> dict[str, Any]:
        if isinstance(size, Symbol):
            return {"kind": "symbol", "name": size.name, "signed": size.signed}
        if isinstance(size, sizes.Call):
            return {"kind": size.function, "of": [self(dim) for dim in size.arguments]}
        terms = sizes.terms(size).items()
        return {"kind": "sum", "of": [[scale, *map(self, factors)] for factors, scale in terms]}


class SizeReader:
    def __init__(self, rows: dict[str, Any]) -> None:
        self.table: dict[str, Dim] = {}
        self.costs: dict[Size, tuple[int, int]] = {}
        for name, row in rows.items():
            self.table[name] = size = self._read(row)
            depth, weight = self._cost(size)
            if depth > schema.MAX_SIZE_DEPTH or weight > schema.MAX_SIZE_WEIGHT:
                raise Malformed(f"the size {name} is too long an expression")

    def __call__(self, item: Any) -> Dim:
        if isinstance(item, str):
            dim: Dim = look_up(self.table, item, "size")
            return dim
        return expect(item, int, "a size")

    def _read(self, row: Any) -> Dim:
        kind = required(row, "kind", str)
        if kind == "symbol":
            return Symbol(optional(row, "name", str), signed=required(row, "signed", bool))
        if len(required(row, "of", list)) > schema.MAX_SIZE_TERMS:
            raise Malformed("a size has too many terms")
        if kind == "sum":
            return self._limited(sum(self._product(term) for term in list_of(row, "of", list)))
        function = look_up(sizes.FUNCTIONS, kind, "kind of size")
        if kind != "broadcast" and len(row["of"]) != 2:
            raise Malformed(f"{kind} needs two sizes")
        return self._limited(function(*map(self, row["of"])))

    def _product(self, factors: list[Any]) -> Dim:
        total: Dim = 1
        for factor in factors:
            total = self._limited(total * self(factor))
        return total

    @staticmethod
    def _limited(dim: Dim) -> Dim:
        terms = sizes.terms(dim)
        if len(terms) > schema.MAX_SIZE_TERMS or any(len(f) > schema.MAX_RANK for f in terms):
            raise Malformed("a size has too many terms")
        for coefficient in terms.values():
            expect(coefficient, int, "a size")
        return dim

    def _cost(self, dim: Dim) -> tuple[int, int]:
        """An expression's depth and length. Shared rows could hide an exponential length."""
        if not isinstance(dim, Size) or isinstance(dim, Symbol):
            return 0, 1
        if dim not in self.costs:
            atoms = [atom for factors in sizes.terms(dim) for atom in factors]
            parts = [
                self._cost(d) for d in (dim.arguments if isinstance(dim, sizes.Call) else atoms)
            ]
            self.costs[dim] = 1 + max(d for d, _ in parts), 1 + sum(w for _, w in parts)
        return self.costs[dim]
