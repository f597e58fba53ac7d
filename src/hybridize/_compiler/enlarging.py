"""Mixing an image's channels before it is enlarged, where the model does so after.

Resizing is linear and treats all channels alike, so it commutes with a 1x1 convolution.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from hybridize._compiler.rewriting import Pass
from hybridize._compiler.simplify import made_by
from hybridize._ir import Dim, Graph, Node, Value, sizes
from hybridize._ops import dispatch, movement
from hybridize._ops.convolution import Conv2d
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.gathering import Take
from hybridize._ops.movement import BroadcastTo, Concat, Reshape
from hybridize._ops.narrow import Dequantize
from hybridize._ops.tensor import Tensor

_FEWEST_CHANNELS = 16  # with fewer, to enlarge the result may cost more than the product saves
_USUAL_SIZE = 64  # stands for a free size, in judging whether an image grows
_LONGEST = 32  # steps of a resizing


class _Resizing(NamedTuple):
    source: Value
    nodes: dict[Node, list[int]]  # in order, each with the operands that come from the source


def _is_geometry(value: Value) -> bool:
    """Whether it comes from constants and sizes alone. Data might hold an infinity."""
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().producer
        if node is None or node.regions or node.op.has_effect or node.op.runs_on_host:
            return False
        pending += set(node.operands) - seen
        seen.update(node.operands)
    return True


def _image_operands(node: Node) -> list[int]:
    """Those in which a node is linear, if it does the same to each channel."""
    op, shape = node.op, node.results[0].shape
    alike = [n for n, x in enumerate(node.operands) if x.shape[:2] == shape[:2]]
    spreads = isinstance(op, BroadcastTo) and node.operands[0].type.rank == len(shape)
    if spreads or isinstance(op, Reshape) or (isinstance(op, Take) and op.axis >= 2):
        return [0] if 0 in alike and node.operands[0].type.rank >= 4 else []
    alike = [n for n in alike if node.operands[n].shape == shape]
    if op == Elementwise("multiply") and len(alike) == 1:
        tap, factor = node.operands[alike[0]], node.operands[1 - alike[0]]
        is_shared = ((1,) * (len(shape) - factor.type.rank) + factor.shape)[1] == 1
        return alike if is_shared and made_by(tap, Take) and _is_geometry(factor) else []
    return alike if op == Elementwise("add") and len(alike) == 2 else []


def _resizing(value: Value, order: dict[Node | None, int]) -> _Resizing | None:
    """The longest way in which a value is made from one smaller image."""
    frontier, nodes, found = {value}, dict[Node, list[int]](), None
    least = _pixels(value) // 2 + 1
    for _ in range(_LONGEST):
        latest = max(frontier, key=lambda x: order[x.producer])
        node = latest.producer
        if node is None or node.regions or not (positions := _image_operands(node)):
            break
        nodes = {node: positions} | nodes
        frontier = frontier - {latest} | {node.operands[position] for position in positions}
        first, *others = frontier
        if not others and first.type.rank == 4 and _pixels(first) < least:
            found, least = _Resizing(first, nodes), _pixels(first)
    return found


def _pixels(image: Value) -> int:
    count: Dim = sizes.product(image.shape[2:])
    known = sizes.substitute(count, dict.fromkeys(sizes.symbols_in([count]), _USUAL_SIZE))
    return known if isinstance(known, int) else 0


def _parts(node: Node) -> Sequence[Value]:
    """The runs of channels that a node mixes, if it is a 1x1 convolution."""
    op = node.op
    if type(op) is not Conv2d or (op.groups, op.stride, op.padding) != (1, (1, 1), (0, 0, 0, 0)):
        return ()
    x, weight = node.operands
    if weight.shape[2:] != (1, 1) or made_by(weight, Dequantize):
        return ()
    parts = x.producer.operands if x.producer and x.producer.op == Concat(1) else (x,)
    return parts if all(isinstance(part.shape[1], int) for part in parts) else ()


class MixBeforeEnlarging(Pass):
    def applies_to(self, graph: Graph) -> bool:
        nodes = list(graph.walk())
        order = {node: position for position, node in enumerate([None, *nodes])}
        parts = {part for node in nodes for part in _parts(node)}
        wide = (x for x in parts if sizes.known_at_least(x.shape[1], _FEWEST_CHANNELS))
        self._resized = {x: found for x in wide if (found := _resizing(x, order))}
        return bool(self._resized)

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        parts = _parts(node)
        if not any(part in self._resized for part in parts):
            return super().node(node, operands)
        terms: list[Tensor] = []
        start: Dim = 0
        # Neighbours that are not enlarged stay one product.
        for resizing, run in itertools.groupby(
            enumerate(parts), lambda part: part if part[1] in self._resized else None
        ):
            images = [self._resized[x].source if resizing else x for _, x in run]
            x = movement.concat([self.values[image] for image in images], 1)
            weight = movement.narrow(operands[1], 1, start, x.type.shape[1])
            start += x.type.shape[1]
            mixed = dispatch.apply(node.op, x, weight)
            terms.append(self._again(self._resized[resizing[1]], mixed) if resizing else mixed)
        return [functools.reduce(operator.add, terms)]

    def _again(self, resizing: _Resizing, x: Tensor) -> Tensor:
        """The same steps, on an image with another number of channels."""
        made = {resizing.source: x}
        for node, positions in resizing.nodes.items():
            op = node.op.substitute(self.sizes)
            if isinstance(op, Reshape | BroadcastTo):
                op = type(op)((op.shape[0], x.type.shape[1], *op.shape[2:]))
            operands = [
                made[value] if position in positions else self.values[value]
                for position, value in enumerate(node.operands)
            ]
            last = made[node.result] = dispatch.apply(op, *operands)
        return last
