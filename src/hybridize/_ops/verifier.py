"""The verifier: the rules that every graph obeys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import HybridizeError, InvalidGraphError
from hybridize._ir import Block, Graph, Node, TensorType, Value, sizes
from hybridize._ops import control
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Composite, as_tuple
from hybridize._ops.trace import trace_function

# What a type rule raises on operands or attributes that it was not written for.
_RULE_FAILURES = (HybridizeError, ArithmeticError, LookupError, TypeError, ValueError)


def verify(graph: Graph, thorough: bool = False) -> None:
    """Raise unless each value and symbol is defined once, before its use, and types are right.

    `thorough` is for graphs from files. It also tries each composite's definition, which is
    stricter than its type rule.
    """
    _verify_block(graph, set(), set())
    if thorough:
        distinct = {
            (node.op, *(value.type for value in node.operands)): node
            for node in graph.walk()
            if isinstance(node.op, Composite)
        }
        for node in distinct.values():
            _verify_definition(node)


def _verify_block(block: Block, visible: set[Any], seen: set[Any]) -> None:
    def define(values: Sequence[Value]) -> None:
        for value in values:
            names = [value, *value.defines]
            if value.block is not block or seen.intersection(names):
                raise InvalidGraphError(f"{value} is defined twice, or in the wrong block.")
            _verify_sizes(value)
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


def _verify_sizes(value: Value) -> None:
    if any(isinstance(dim, int) and dim < 0 for dim in value.shape):
        raise InvalidGraphError(f"{value} has a negative size.")
    for symbol, axis in value.defines.items():
        if axis is None:
            right = value.type == control.COUNTER
        else:
            right = 0 <= axis < value.type.rank and value.shape[axis] is symbol
        if not right:
            raise InvalidGraphError(f"{value} cannot define {symbol}.")


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _verify_types(node: Node) -> None:
    declared, given = _types(node.results), _types(node.operands)
    regions = {control.If: 2, control.While: 1}.get(type(node.op), 0)
    if len(node.regions) != regions:
        raise InvalidGraphError(f"{node} should have {regions} regions.")
    if isinstance(node.op, control.If):
        _require_types(node, [control.FLAG], given)
        for arm in node.regions:
            _require_types(node, [], _types(arm.parameters))
            _require_types(node, declared, _types(arm.results))
    elif isinstance(node.op, control.While):
        body = node.regions[0]
        state = declared[1:]
        _require_types(node, [control.COUNTER, control.FLAG, *state], given)
        _require_types(node, [control.COUNTER, *state], declared)
        _require_types(node, declared, _types(body.parameters))
        _require_types(node, [control.FLAG, *state], _types(body.results))
    else:
        try:
            with eagerly():
                inferred = as_tuple(node.op.infer(*given))
        except _RULE_FAILURES as error:
            raise _rejected(node, error) from error
        _require_types(node, declared, inferred)


def _verify_definition(node: Node) -> None:
    assert isinstance(node.op, Composite)
    try:
        defined = trace_function(node.op.decompose, _types(node.operands))
    except _RULE_FAILURES as error:
        raise _rejected(node, error) from error
    _require_types(node, _types(node.results), _types(defined.results))


def _rejected(node: Node, error: Exception) -> InvalidGraphError:
    given = ", ".join(map(str, _types(node.operands)))
    reason = getattr(error, "message", None) or repr(error)
    return InvalidGraphError(f"{node} cannot take ({given}): {reason}")


def _require_types(node: Node, expected: Sequence[TensorType], found: Sequence[TensorType]) -> None:
    if len(expected) != len(found) or not all(map(_may_match, expected, found)):
        should, has = (", ".join(map(str, types)) for types in (expected, found))
        raise InvalidGraphError(f"{node} should have types ({should}), but has ({has}).")


def _may_match(a: TensorType, b: TensorType) -> bool:
    alike = a.dtype == b.dtype and a.rank == b.rank
    return bool(alike and False not in map(sizes.known_equal, a.shape, b.shape))
