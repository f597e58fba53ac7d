"""Changing the blocks of a trace in place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from hybridize._ir import Block, Dim, Node, Symbol, TensorType, Value, sizes
from hybridize._ops.creation import Constant
from hybridize._ops.trace import Scope, Trace


@contextmanager
def inserting(trace: Trace, block: Block, before: Node | None = None) -> Iterator[None]:
    """Add nodes before a node, or at the end of a finished block.

    What the trace has learned about sizes is put aside, since it may not hold there yet.
    """
    position = len(block.nodes) if before is None else block.nodes.index(before)
    tail, scope = block.nodes[position:], trace.scopes[block]
    del block.nodes[position:]
    trace.scopes[block] = Scope(scope.parent)
    try:
        with trace.inside(block):
            yield
    finally:
        block.nodes += tail
        trace.scopes[block] = scope


def block_of(node: Node) -> Block:
    return node.results[0].block


def add_result(trace: Trace, node: Node, type: TensorType) -> Value:
    """Give a branch or a loop one more result. It defines the symbols that are new."""
    value = trace._new_value(type, block_of(node), node)
    node.results += (value,)
    return value


def symbols_used(nodes: Iterable[Node], values: Iterable[Value] = ()) -> list[Symbol]:
    """The symbols that these values, these nodes and their regions mention."""
    found = list(sizes.symbols_in(dim for value in values for dim in value.shape))
    for node in nodes:
        found += node.symbols()
        for region in node.regions:
            found += symbols_used(region.nodes, [*region.parameters, *region.results])
    return list(dict.fromkeys(found))


def substitute(block: Block, values: Mapping[Value, Value], known: Mapping[Symbol, Dim]) -> None:
    """Make a block and its regions use other values and sizes."""
    for node in block.nodes:
        node.op = node.op.substitute(known)
        node.operands = tuple(values.get(value, value) for value in node.operands)
        for result in node.results if known else ():
            result.type = result.type.substitute(known)
        for region in node.regions:
            substitute(region, values, known)
    for parameter in block.parameters if known else ():
        parameter.type = parameter.type.substitute(known)
    block.results = [values.get(value, value) for value in block.results]


def constant_flag(value: Value) -> bool | None:
    """What a boolean scalar is on every run, if that is plain to see."""
    node = value.producer
    if node is None:
        return None
    if isinstance(node.op, Constant):
        return bool(node.op.value)
    position = node.results.index(value)
    origins = [region.results[position] for region in node.regions]
    if len(origins) == 1:  # a loop, which may make no trip
        unchanged = origins[0] is node.regions[0].parameters[position]
        origins = [node.operands[position + 1], *([] if unchanged else origins)]
    outcomes = {constant_flag(origin) for origin in origins}
    return outcomes.pop() if len(outcomes) == 1 else None
