"""Blocks as ONNX graphs: branches, loops and checks.

ONNX has no effects. A check is a `Gather` that is out of range when it fails, and else gives True.
Each block passes that token on to its results, so that no runtime can prune the check.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from hybridize._formats.onnx.write.builder import OnnxBuilder, Wire, element_type
from hybridize._formats.onnx.write.rules import RULES
from hybridize._ir import Block, Node, Size, Value, dtypes
from hybridize._ops import checks, control


def _has_checks(block: Block) -> bool:
    return any(isinstance(node.op, checks.Check | checks.CheckSize) for node in block.walk())


def _declare(wire: Wire, shape: Sequence[Any] = ()) -> Any:
    dims = [None if isinstance(dim, Size) else dim for dim in shape]
    return helper.make_tensor_value_info(wire.name, element_type(wire.dtype), dims)


def _message(check: checks.Check | checks.CheckSize) -> str:
    parts = string.Formatter().parse(check.message)
    outline = "".join(text + ("" if field is None else "_") for text, field, _, _ in parts)
    return f"{check.error.__name__}: {outline}"


class BlockWriter:
    def __init__(self, b: OnnxBuilder, wires: dict[Value, Wire], token: Wire | None = None) -> None:
        self.b = b
        self.wires = wires
        self.token = token

    def bind(self, values: Sequence[Value], wires: Sequence[Wire]) -> None:
        for value, wire in zip(values, wires, strict=True):
            self.wires[value] = wire
            self.b.symbols.update({symbol: (wire, axis) for symbol, axis in value.defines.items()})

    def check_input(self, value: Value) -> None:
        """Runtimes check an input's fixed sizes, but not that sizes of one name are equal."""
        b = self.b
        wire = self.wires[value]
        for axis, dim in enumerate(value.shape):
            if isinstance(dim, Size) and axis not in value.defines.values():
                size = b.op("Squeeze", b.op("Shape", wire, start=axis, end=axis + 1))
                message = f"ShapeError: axis {axis} of {wire.name} must have size {dim}"
                self._check(message, b.op("Equal", size, b.scalar(dim)))

    def write(self, block: Block) -> list[Wire]:
        for node in block.nodes:
            self.b.label = node.source.module or node.source.operation
            operands = [self.wires[value] for value in node.operands]
            self.bind(node.results, self._node(node, operands))
        return [self.wires[value] for value in block.results]

    def after_checks(self, x: Wire) -> Wire:
        """`x`, computed only once the checks so far have passed."""
        if self.token is None:
            return x
        b = self.b
        one = b.reshape(b.cast(self.token, dtypes.int64), (1,))
        return b.op("Expand", x, b.op("Slice", one, b.size(0), b.size(0)))  # to no new axes

    def _node(self, node: Node, operands: list[Wire]) -> Sequence[Wire]:
        b = self.b
        op = node.op
        if isinstance(op, control.If):
            return self._branch(node, operands[0])
        if isinstance(op, control.While):
            return self._loop(node, operands)
        if isinstance(op, checks.CheckSize):
            test = "Equal" if op.exact else "GreaterOrEqual"
            self._check(_message(op), b.op(test, b.scalar(op.size), 0))
        elif isinstance(op, checks.Check):
            self._check(_message(op), operands[0])
        elif not isinstance(op, checks.Print):
            return [RULES[type(op)](b, op, node, *operands)]
        return []

    def _passed(self) -> Wire:
        return self.token or self.b.constant(np.array(True))

    def _check(self, message: str, condition: Wire) -> None:
        b = self.b
        failed = b.cast(b.op("Not", condition), dtypes.int64)
        passed = b.reshape(self._passed(), (1,))
        # Runtimes quote the name of the node that fails.
        b.label = message
        self.token = b.op("Gather", passed, failed)

    def _subgraph(self, inputs: list[Any], outputs: list[Wire], shapes: Sequence[Any]) -> Any:
        # An output must be made inside the subgraph, and be distinct from the others.
        made = [self.b.op("Identity", wire) for wire in outputs]
        declared = [_declare(wire, shape) for wire, shape in zip(made, shapes, strict=True)]
        name = f"region{next(self.b.counter)}"
        return helper.make_graph(self.b.nodes, name, inputs, declared, self.b.initializers)

    def _branch(self, node: Node, condition: Wire) -> Sequence[Wire]:
        b = self.b
        graphs = []
        checked = any(map(_has_checks, node.regions))
        if not checked and not node.results:
            return []
        # A token that is no constant stops a runtime from failing a `raise` as it folds constants.
        token = (
            b.op("And", self._passed(), b.op("Equal", condition, condition)) if checked else None
        )
        shapes = [value.shape for value in node.results] + [()] * checked
        for region in node.regions:
            arm = BlockWriter(OnnxBuilder(b), self.wires, token)
            results = arm.write(region) + [arm._passed() for _ in range(checked)]
            graphs.append(arm._subgraph([], results, shapes))
        outputs = [b.fresh(value.dtype) for value in node.results]
        tokens = [b.fresh(dtypes.bool_)] * checked
        b.node("If", [condition], outputs + tokens, then_branch=graphs[0], else_branch=graphs[1])
        self.token = tokens[0] if checked else self.token
        return outputs

    def _loop(self, node: Node, operands: list[Wire]) -> Sequence[Wire]:
        """The state is (token, trips, ...). The token also keeps a loop behind earlier checks."""
        b = self.b
        (region,) = node.regions
        limit, go_on, *state = operands
        scalars = (dtypes.int64, dtypes.bool_, dtypes.bool_, dtypes.int64)
        counter, flag, token, trips = map(b.fresh, scalars)
        carried = [b.fresh(wire.dtype) for wire in state]
        shapes = [(), (), (), *(value.shape for value in region.parameters[1:])]
        inputs = [_declare(counter), *map(_declare, [flag, token, trips, *carried], shapes)]

        body = BlockWriter(OnnxBuilder(b), self.wires, token)
        # Some runtimes reuse the buffer of the trip number, so the graph counts for itself.
        body.bind(region.parameters, [trips, *carried])
        again, *results = body.write(region)
        results = [again, body._passed(), body.b.op("Add", trips, 1), *results]
        graph = body._subgraph(inputs, results, shapes)

        initial = [limit, go_on, self._passed(), b.scalar(0), *state]
        passed, *outputs = [b.fresh(wire.dtype) for wire in initial[2:]]
        b.node("Loop", initial, [passed, *outputs], body=graph)
        self.token = passed if _has_checks(region) else self.token
        return outputs
