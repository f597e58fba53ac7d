"""A digest of what a graph computes, which is the same in every process."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np

from hybridize._ir.graph import Block, Graph, Operation, Value
from hybridize._ir.sizes import Call, Polynomial, Size, Symbol
from hybridize._marks import OUR_MODULES

_PLAIN = (type(None), bool, int, float, str)


class _Opaque(Exception):
    """An attribute, such as a function, whose meaning no text can hold."""


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[Value | Size, int] = {}

    def block(self, block: Block) -> None:
        self.lines.append(f"block {self._defined(block.parameters)}")
        for node in block.nodes:
            operands = [self.numbers[value] for value in node.operands]
            self.lines.append(f"{self._text(node.op)} {operands} {len(node.regions)}")
            for region in node.regions:
                self.block(region)
            self.lines.append(self._defined(node.results))
        self.lines.append(f"end {[self.numbers[value] for value in block.results]}")

    def _defined(self, values: Any) -> str:
        for value in values:
            self.numbers[value] = len(self.numbers)
        return ";".join(
            f"{v.dtype.str}{self._text(v.shape)}{self._text(tuple(v.defines.items()))}"
            for v in values
        )

    def _size(self, size: Size) -> str:
        """Each size is spelt out once, and from then on goes by a number."""
        if size not in self.numbers:
            if isinstance(size, Call):
                text = self._text((size.function, size.arguments))
            elif isinstance(size, Polynomial):
                text = self._text(tuple(size.terms.items()))
            else:
                assert isinstance(size, Symbol)
                text = "symbol"
            self.numbers[size] = len(self.numbers)
            self.lines.append(f"size {text} {size.bounds}")
        return f"#{self.numbers[size]}"

    def _text(self, item: Any) -> str:
        if type(item) in _PLAIN:
            return repr(item)
        if isinstance(item, tuple):
            return f"({','.join([self._text(part) for part in item])})"
        if isinstance(item, Size):
            return self._size(item)
        if isinstance(item, np.dtype):
            return item.str
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
            return f"{item.dtype.str}{item.shape}{hashlib.sha256(item.tobytes()).hexdigest()}"
        if isinstance(item, type) and issubclass(item, BaseException):
            return "error"  # which one is raised makes no difference to what is computed
        kind = type(item)
        if (
            isinstance(item, Operation) and kind.__module__ in OUR_MODULES
        ):  # whose source is stamped
            fields = tuple(getattr(item, field.name) for field in dataclasses.fields(item))
            return f"{kind.__module__}.{kind.__qualname__}{self._text(fields)}"
        raise _Opaque


def digest(graph: Graph) -> str | None:
    """Names and places in the source do not count. None if an op is not wholly data."""
    writer = _Writer()
    try:
        writer.block(graph)
    except _Opaque:
        return None
    return hashlib.sha256("\n".join(writer.lines).encode()).hexdigest()
