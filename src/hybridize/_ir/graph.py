"""Graphs in SSA form: typed values, nodes, and blocks that nest as regions.

A region reads the values of the blocks around it directly. Each symbol is defined by one value
(`Value.defines`), and a node that mentions the symbol depends on that value.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from hybridize._errors import Location
from hybridize._ir.dtypes import DType
from hybridize._ir.sizes import Dim, Shape, Size, Symbol, product, substitute, symbols_in

if TYPE_CHECKING:
    from hybridize._ops.op import Op

Kind = TypeVar("Kind")


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Any) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def substitute(self, known: Mapping[Symbol, Dim]) -> TensorType:
        return self.with_shape(substitute(dim, known) for dim in self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Source:
    """One operation as the user sees it. All the nodes that carry it out share this object."""

    operation: str
    location: Location | None = None
    module: str = ""

    def __str__(self) -> str:
        module = f" in {self.module}" if self.module else ""
        return f"{self.operation}{module}" + (f" at {self.location}" if self.location else "")


@dataclass(frozen=True)
class Operation:
    """What a graph needs to know of an op. Its dataclass fields are its attributes."""

    name: ClassVar[str]
    # An effect is never dropped, and effects keep their order.
    has_effect: ClassVar[bool] = False

    def attributes(self) -> dict[str, Any]:
        kind: type = type(self)
        return {name: getattr(self, name) for name in _field_names(kind)}

    def sizes(self) -> list[Size]:
        """The symbolic sizes among the attributes."""
        return _sizes_within(tuple(self.attributes().values()))

    def substitute(self, known: Mapping[Symbol, Dim]) -> Self:
        if not known or not self.sizes():
            return self
        changed = {k: _substitute_within(v, known) for k, v in self.attributes().items()}
        return dataclasses.replace(self, **changed)


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _sizes_within(items: tuple[Any, ...]) -> list[Size]:
    found = []
    for item in items:
        if isinstance(item, Size):
            found.append(item)
        elif isinstance(item, tuple):
            found += _sizes_within(item)
    return found


def _substitute_within(attribute: Any, known: Mapping[Symbol, Dim]) -> Any:
    if isinstance(attribute, TensorType):
        return attribute.substitute(known)
    if type(attribute) is tuple:
        return tuple(_substitute_within(item, known) for item in attribute)
    return substitute(attribute, known) if isinstance(attribute, Size) else attribute


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A block's parameter or a node's result.

    `defines` maps each symbol that starts here to the axis whose size it is, or to None where it is
    the value itself (an int64 scalar).
    """

    type: TensorType
    block: Block
    producer: Node | None = None
    name: str | None = None
    defines: dict[Symbol, int | None] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def __repr__(self) -> str:
        origin = self.producer.op.name if self.producer else "parameter"
        return f"<{self.name or origin}: {self.type}>"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: Op
    operands: tuple[Value, ...]
    source: Source
    regions: tuple[Block, ...] = ()
    results: tuple[Value, ...] = ()

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def op_as(self, kind: type[Kind]) -> Kind:
        """The op, for a caller that knows its class."""
        assert isinstance(self.op, kind)
        return self.op

    @property
    def has_effect(self) -> bool:
        inner = (node for region in self.regions for node in region.nodes)
        return bool(self.op.has_effect) or any(node.has_effect for node in inner)

    def symbols(self) -> tuple[Symbol, ...]:
        """The symbols in this node's attributes, operands and results; not those of its regions."""
        dims = [dim for value in (*self.operands, *self.results) for dim in value.shape]
        return symbols_in([*self.op.sizes(), *dims])

    def reads(self) -> list[Value]:
        """The operands, then the outer values that the regions use."""
        inner = (value for region in self.regions for value in region.free_values())
        return list(dict.fromkeys([*self.operands, *inner]))

    def __repr__(self) -> str:
        return f"<{self.op.name} for {self.source}>"


@dataclass(eq=False, repr=False)
class Block:
    """A list of nodes in execution order. A whole graph is a block that has no outer values."""

    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Every node, those of regions straight after their owner."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def values(self) -> Iterator[Value]:
        """Every value defined in the block or its regions."""
        yield from self.parameters
        for node in self.nodes:
            for region in node.regions:
                yield from region.values()
            yield from node.results

    def free_values(self) -> list[Value]:
        """The values of outer blocks that this one uses, in order of first use."""
        used = [*(value for node in self.nodes for value in node.reads()), *self.results]
        return [value for value in dict.fromkeys(used) if value.block is not self]

    def users(self) -> dict[Value, list[Node | Block]]:
        """The nodes that take each value as an operand, and the blocks that return it."""
        users: dict[Value, list[Node | Block]] = {value: [] for value in self.values()}
        blocks = [self]
        for node in self.walk():
            blocks += node.regions
            for value in dict.fromkeys(node.operands):
                users.setdefault(value, []).append(node)
        for block in blocks:
            for value in dict.fromkeys(block.results):
                users.setdefault(value, []).append(block)
        return users

    def definitions(self) -> dict[Symbol, Value]:
        return {symbol: value for value in self.values() for symbol in value.defines}


Graph = Block
