"""Recognising attention that is spelt out, and keys and values that are copied for each head."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from hybridize._compiler.growth import only_retypes
from hybridize._compiler.placement import behind
from hybridize._compiler.rewriting import Declined, Pass, describe_user
from hybridize._compiler.simplify import made_by, source_of
from hybridize._ir import Dim, Graph, Node, Value, sizes
from hybridize._ops import creation, dispatch, elementwise, movement, products
from hybridize._ops.activations import Softmax
from hybridize._ops.attention import Attention
from hybridize._ops.creation import Constant
from hybridize._ops.elementwise import Elementwise, Where
from hybridize._ops.movement import BroadcastTo, Reshape, Transpose, reshape_unchecked
from hybridize._ops.products import MatMul
from hybridize._ops.tensor import Tensor, value_of

FUSION = "product, softmax and product fused as attention"


def _steps_from_product(scores: Value, most: int = 6) -> list[tuple[Node, int]] | None:
    """The nodes from a product to `scores`, each with the position of the one before it."""
    node = scores.producer
    if node is None or not most:
        return None
    if isinstance(node.op, MatMul):
        return [(node, 0)]
    function = node.op.function if isinstance(node.op, Elementwise) else None
    positions = {"add": (0, 1), "multiply": (0, 1), "divide": (0,)}.get(function or "", ())
    if isinstance(node.op, Reshape) and scores.shape[-2:] == node.operands[0].shape[-2:]:
        positions = (0,)
    for position in (1, 2) if isinstance(node.op, Where) else positions:
        if (steps := _steps_from_product(node.operands[position], most - 1)) is not None:
            return [*steps, (node, position)]
    return None


def _repetition(x: Value) -> tuple[Value, list[int]] | None:
    """The broadcast that `x` is a reshape of, and the transpose that comes after that."""
    order = list(range(x.type.rank))
    while (transpose := made_by(x, Transpose)) or (x.producer and only_retypes(x.producer)):
        order = [transpose.axes[axis] for axis in order] if transpose else order
        x = source_of(x)
    spread = behind(x, (Reshape,))
    is_repeated = len(order) > 2 and spread is not x and made_by(spread, BroadcastTo)
    return (spread, order) if is_repeated else None


def _shared_heads(x: Tensor) -> tuple[Tensor, Dim] | None:
    """Keys or values with one copy of each head, and the number of copies that `x` has."""
    if (found := _repetition(value_of(x))) is None:
        return None
    (spread, order), trace = found, x._trace
    assert trace is not None
    single, axis = source_of(spread), order[-3] + 1
    wide, narrow, own = (trace.refine_type(v.type).shape for v in (spread, single, value_of(x)))
    if len(wide) != len(order) + 1 or narrow != (*wide[:axis], 1, *wide[axis + 1 :]):
        return None
    shape = (*wide[:axis], *wide[axis + 1 :])
    if own != tuple(shape[a] * (wide[axis] if a == axis - 1 else 1) for a in order):
        return None
    heads = reshape_unchecked(trace.wrap(single), shape)
    return movement.transpose(heads, order), wide[axis]


class RecogniseAttention(Pass):
    def applies_to(self, graph: Graph) -> bool:
        return any(
            self._softmax_before(node)
            or (isinstance(node.op, Attention) and _repetition(node.operands[1]))
            for node in graph.walk()
        )

    @staticmethod
    def _softmax_before(node: Node) -> bool:
        if not isinstance(node.op, MatMul):
            return False
        return bool(made_by(node.operands[0], Softmax) == Softmax(node.operands[0].type.rank - 1))

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(node.op, Attention):
            return [self._attend(node.op.substitute(self.sizes), operands)]
        if self._softmax_before(node):
            steps = _steps_from_product(source_of(node.operands[0]))
            if steps is not None and (found := self._spelt_out(node, steps)) is not None:
                return [found]
        return super().node(node, operands)

    def _attend(self, op: Attention, operands: list[Tensor]) -> Tensor:
        keys, values = map(_shared_heads, operands[1:3])
        if op.groups == 1 and keys and values and keys[1] == values[1]:
            op, operands[1:3] = dataclasses.replace(op, groups=keys[1]), (keys[0], values[0])
        return dispatch.apply(op, *operands)

    def _spelt_out(self, last: Node, steps: list[tuple[Node, int]]) -> Tensor | None:
        for value in (*(node.result for node, _ in steps), last.operands[0]):
            if len(users := self.users[value]) > 1:
                text, other = describe_user(users[-1] if users[0] is last else users[0])
                reason = f"its scores or weights have a second user: {text}"
                self.declined.append(Declined(FUSION, last.source, reason, other))
                return None
        query, key = (self.values[x] for x in steps[0][0].operands)
        scale, rest = creation.number(1, query.dtype), steps[1:]
        while rest and (factor := self._factor(*rest[0])) is not None:
            query, scale = (query * factor, scale) if factor.ndim else (query, scale * factor)
            rest = rest[1:]
        masks = self._masks(rest)
        if masks is None:
            reason = "its scores get more than a scale, and then either terms or one fill"
            self.declined.append(Declined(FUSION, last.source, reason))
            return None
        op = Attention(replaces=any(isinstance(n.op, Where) for n, _ in rest), zeroes_blind=False)
        operands = [query, products.matrix_transpose(key), self.values[last.operands[1]], scale]
        return self._attend(op, operands + masks)

    def _factor(self, node: Node, position: int) -> Tensor | None:
        """A scalar, or one for each head or query."""
        if not isinstance(node.op, Elementwise) or node.op.function == "add":
            return None
        other = self.values[node.operands[1 - position]]
        if other.type.shape[-1:] not in ((), (1,)):
            return None
        return 1 / other if node.op.function == "divide" else other

    def _masks(self, steps: list[tuple[Node, int]]) -> list[Tensor] | None:
        """One mask, or none, that does what these steps do to the scores."""
        if len(steps) == 1 and isinstance(steps[0][0].op, Where):
            fill = self._fill(*steps[0])
            return None if fill is None else [fill]
        shapes = [(node.operands[position].shape, node.result.shape) for node, position in steps]
        if any(isinstance(node.op, Reshape) for node, _ in steps) and shapes[0][0] != shapes[-1][1]:
            return None
        total: list[Tensor] = []
        for (node, position), pair in zip(steps, shapes, strict=True):
            old, new = (sizes.substitute_shape(shape, self.sizes) for shape in pair)
            if isinstance(node.op, Reshape):
                total = [reshape_unchecked(movement.broadcast_to(x, old), new) for x in total]
            elif node.op == Elementwise("add") and (old == new or len(steps) == 1):
                total = [sum(total, self.values[node.operands[1 - position]])]
            else:
                return None
        return total

    def _fill(self, node: Node, position: int) -> Tensor | None:
        fill = made_by(node.operands[3 - position], Constant)
        if fill is None or not fill.value.all():  # zero means that a score stays
            return None
        condition, *choices = (self.values[x] for x in node.operands)
        choices[position - 1] = creation.number(0, node.result.dtype)
        return elementwise.where(condition, *choices)
