"""The verifier: the rules that every graph obeys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import InvalidGraphError
from hybridize._ir import Block, Graph, Node, Value, sizes
from hybridize._ops import control
from hybridize._ops.mode import eagerly


def verify(graph: Graph) -> None:
    """Raise unless each value and symbol is defined once, before its use, and types are right."""
    _verify_block(graph, set(), set())


def _verify_block(block: Block, visible: set[Any], seen: set[Any]) -> None:
    def define(values: Sequence[Value]) -> None:
        for value in values:
            names = [value, *value.defines]
            if value.block is not block or seen.intersection(names):
                raise InvalidGraphError(f"{value} is defined twice, or in the wrong block.")
            for known in (seen, visible):
                known.update(names)
            use(sizes.symbols_in(value.shape), value)

    def use(items: Sequence[Any], user: object) -> None:
        for item in items:
            if item not in visible:
                raise InvalidGraphError(f"{user} uses {item}, which is not defined there.")

    visible = set(visible)
    define(block.parameters)
    for node in block.nodes:
        use([*node.operands, *sizes.symbols_in(node.op.sizes())], node)
        for region in node.regions:
            _verify_block(region, visible, seen)
        _verify_types(node)
        define(node.results)
    use(block.results, "A block's result")


def _verify_types(node: Node) -> None:
    declared, given = [v.type for v in node.results], [v.type for v in node.operands]
    pairs: list[tuple[Any, Any]]
    if isinstance(node.op, control.If) and len(node.regions) == 2:
        pairs = [([control.FLAG], given)]
        pairs += [(declared, [v.type for v in arm.results]) for arm in node.regions]
    elif isinstance(node.op, control.While) and len(node.regions) == 1:
        body, state = node.regions[0], declared[1:]
        pairs = [
            ([control.COUNTER, control.FLAG, *state], given),
            ([control.COUNTER, *state], declared),
            (declared, [value.type for value in body.parameters]),
            ([control.FLAG, *state], [value.type for value in body.results]),
        ]
    else:
        with eagerly():
            inferred = node.op.infer(*given)
        pairs = [(declared, list(inferred) if type(inferred) is tuple else [inferred])]
    for expected, found in pairs:
        if len(expected) != len(found) or not all(map(_may_match, expected, found)):
            raise InvalidGraphError(f"{node} should have types {expected}, but has {found}.")


def _may_match(a: Any, b: Any) -> bool:
    alike = a.dtype == b.dtype and a.rank == b.rank
    return bool(alike and False not in map(sizes.known_equal, a.shape, b.shape))
