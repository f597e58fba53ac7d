"""Channels-last layout. Users see NCHW; kernels want the channels of a pixel side by side.

Each window op is wrapped in transposes, which sink through the ops around it until they cancel.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hybridize._compiler.options import TO_FIRST, TO_LAST
from hybridize._compiler.placement import POINTWISE, grows_in_place
from hybridize._compiler.rewriting import Pass
from hybridize._compiler.sinking import PASSABLE, permuted, sunk, transposed_once
from hybridize._ir import Dim, Graph, Node, Size, Symbol, TensorType, Value
from hybridize._ops import dispatch, movement
from hybridize._ops.convolution import Conv2d, ConvWeightGrad
from hybridize._ops.op import Array, Op
from hybridize._ops.pooling import Pool2d, PoolGrad
from hybridize._ops.reductions import Reduce
from hybridize._ops.tensor import Tensor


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


_WINDOWS = (Conv2d, ConvWeightGrad, Pool2d, PoolGrad)


def _is_passable(node: Node) -> bool:
    return isinstance(node.op, PASSABLE) and not grows_in_place(node)


def _around_windows(graph: Graph) -> set[Node]:
    """The nodes that lead to a window op's image, or come from one, through passable ops alone."""
    nodes, before, after = list(graph.walk()), set[Value](), set[Value]()
    for node in nodes:
        makes_image = isinstance(node.op, _WINDOWS) and ChannelsLast(node.op).gives_image
        makes_image |= node.op == movement.Transpose(TO_FIRST)
        if makes_image or (_is_passable(node) and not after.isdisjoint(node.operands)):
            after.update(node.results)
    for node in reversed(nodes):
        if isinstance(node.op, _WINDOWS):
            before.update(
                x for i, x in enumerate(node.operands) if i not in node.op.weight_operands
            )
        elif _is_passable(node) and node.result in before:
            before.update(node.operands)
    near = before | after
    return {node for node in nodes if _is_passable(node) and node.result in near}


class ChooseLayout(Pass):
    def applies_to(self, graph: Graph) -> bool:
        # A graph without windows may still have an input that comes channels-last.
        self._near, self._from_window = _around_windows(graph), dict[Value, bool]()
        return bool(self._near) or any(isinstance(node.op, _WINDOWS) for node in graph.walk())

    def _joins_epilogue(self, node: Node, position: int, value: Value) -> bool:
        """Beside a reduction the op keeps its shape, or the two could not be one kernel."""
        users = self.users[node.operands[position]]
        is_reduced = any(isinstance(user, Node) and isinstance(user.op, Reduce) for user in users)
        return not is_reduced and self._takes_more(value)

    def _takes_more(self, value: Value, depth: int = 24) -> bool:
        """Whether a value is a window op's result, after any elementwise ops."""
        node = value.producer
        if node is None or not depth or not isinstance(node.op, POINTWISE):
            return node is not None and isinstance(node.op, ChannelsLast)
        if value not in self._from_window:
            large = (x for x in node.operands if x.shape == value.shape)
            self._from_window[value] = any(self._takes_more(x, depth - 1) for x in large)
        return self._from_window[value]

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op = node.op.substitute(self.sizes)
        if isinstance(op, _WINDOWS):
            wrapped = ChannelsLast(op)
            moved = [
                transposed_once(x, TO_LAST) if wrapped.is_image(i) else x
                for i, x in enumerate(operands)
            ]
            result = dispatch.apply(wrapped, *moved)
            return [movement.transpose(result, TO_FIRST) if wrapped.gives_image else result]
        if node in self._near:
            is_wanted = functools.partial(self._joins_epilogue, node)
            return [sunk(op, operands, node.result.type.rank, is_wanted)]
        return super().node(node, operands)
