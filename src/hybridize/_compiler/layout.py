"""Channels-last layout. Users see NCHW; kernels want the channels of a pixel side by side.

Each window op is wrapped in transposes, which sink through the ops around it until they cancel.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hybridize._compiler.options import TO_FIRST, TO_LAST
from hybridize._compiler.rewriting import Pass
from hybridize._compiler.simplify import made_by
from hybridize._ir import Dim, Graph, Node, Size, Symbol, TensorType
from hybridize._ops import dispatch, movement
from hybridize._ops.convolution import Conv2d, ConvWeightGrad
from hybridize._ops.elementwise import Cast, Elementwise, Where
from hybridize._ops.op import Array, Op
from hybridize._ops.pooling import Pool2d, PoolGrad
from hybridize._ops.reductions import Reduce
from hybridize._ops.tensor import Tensor, value_of

_WINDOWS = (Conv2d, ConvWeightGrad, Pool2d, PoolGrad)


def permuted(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


@dataclass(frozen=True)
class ChannelsLast(Op):
    """A window op whose images are NHWC. Weights and their gradients keep their layout."""

    inner: Any

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.inner.name}_nhwc"

    def sizes(self) -> list[Size]:
        return list(self.inner.sizes())

    def substitute(self, known: Mapping[Symbol, Dim]) -> Self:
        return dataclasses.replace(self, inner=self.inner.substitute(known))

    def is_image(self, position: int) -> bool:
        return position not in self.inner.weight_operands

    @property
    def gives_image(self) -> bool:
        return not isinstance(self.inner, ConvWeightGrad)

    def infer(self, *operands: TensorType) -> TensorType:
        first = [
            x.with_shape(permuted(x.shape, TO_FIRST)) if self.is_image(i) else x
            for i, x in enumerate(operands)
        ]
        result: TensorType = self.inner.infer(*first)
        return result.with_shape(permuted(result.shape, TO_LAST)) if self.gives_image else result

    def evaluate(self, *operands: Array) -> Any:
        first = [x.transpose(TO_FIRST) if self.is_image(i) else x for i, x in enumerate(operands)]
        result = self.inner.evaluate(*first)
        return result.transpose(TO_LAST) if self.gives_image else result


def _is_channels_last(x: Tensor) -> bool:
    transpose = made_by(value_of(x), movement.Transpose)
    return transpose is not None and transpose.axes == TO_FIRST


def _on_channels_last(op: Op) -> Op | None:
    """The op that does the same to NHWC operands, if transposes can pass through it."""
    if isinstance(op, Elementwise | Where | Cast):
        return op
    if isinstance(op, Reduce):
        return Reduce(op.kind, tuple(sorted(TO_FIRST[axis] for axis in op.axes)))
    if isinstance(op, movement.Concat):
        return movement.Concat(TO_FIRST[op.axis])
    if isinstance(op, movement.Slice | movement.UpdateSlice | movement.BroadcastTo):
        return type(op)(*(permuted(shape, TO_LAST) for shape in op.attributes().values()))
    return None


def _to_last(x: Tensor) -> Tensor:
    return movement.transpose(movement.with_rank(x, 4), TO_LAST) if x.ndim else x


class ChooseLayout(Pass):
    def applies_to(self, graph: Graph) -> bool:
        ops = (node.op for node in graph.walk())
        return any(isinstance(op, _WINDOWS) or op == movement.Transpose(TO_FIRST) for op in ops)

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op = node.op.substitute(self.sizes)
        if isinstance(op, _WINDOWS):
            wrapped = ChannelsLast(op)
            moved = [_to_last(x) if wrapped.is_image(i) else x for i, x in enumerate(operands)]
            result = dispatch.apply(wrapped, *moved)
            return [movement.transpose(result, TO_FIRST) if wrapped.gives_image else result]
        is_image = len(node.results) == 1 and node.result.type.rank == 4
        if is_image and any(map(_is_channels_last, operands)) and (last := _on_channels_last(op)):
            return [movement.transpose(dispatch.apply(last, *map(_to_last, operands)), TO_FIRST)]
        return super().node(node, operands)
