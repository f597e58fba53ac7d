"""Attention as the kernels take it: float32 operands that are views with the same leading axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._compiler.decompose import Decompose, DecomposingTrace
from hybridize._compiler.rewriting import SimplifyingTrace
from hybridize._ir import Graph, Node, TensorType, dtypes
from hybridize._ops import dispatch, movement
from hybridize._ops.attention import Attending, Attention, AttentionGrad
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array, Op, as_tuple
from hybridize._ops.tensor import Tensor, array_of, wrap


@dataclass(frozen=True)
class _Fused(Op):
    inner: Attending

    def sizes(self) -> list[Any]:
        return self.inner.sizes()

    def substitute(self, known: Any) -> Any:
        return type(self)(self.inner.substitute(known))

    def _by_definition(self, operands: Sequence[Array]) -> tuple[Array, ...]:
        with eagerly():
            return tuple(map(array_of, as_tuple(self.inner.decompose(*map(wrap, operands)))))


def rows_before_heads(rank: int) -> tuple[int, ...]:
    """Models put the heads of a position side by side next, so the kernel stores them that way."""
    return (*range(rank - 3), rank - 2, rank - 3, rank - 1) if rank > 3 else tuple(range(rank))


@dataclass(frozen=True)
class FusedAttention(_Fused):
    """Its result is in the order `rows_before_heads`."""

    name = "fused_attention"
    strided_operands = (0, 1, 2, 4)

    def infer(self, query: TensorType, key: TensorType, value: TensorType, *rest: Any) -> Any:
        shape = (*query.shape[:-1], value.shape[-1])
        return query.with_shape(shape[axis] for axis in rows_before_heads(query.rank))

    def evaluate(self, *operands: Array) -> Array:
        return self._by_definition(operands)[0].transpose(rows_before_heads(operands[0].ndim))


@dataclass(frozen=True)
class FusedAttentionGrad(_Fused):
    name = "fused_attention_grad"
    strided_operands = (0, 1, 2, 4, 5)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(x.with_shape((*operands[0].shape[:-2], *x.shape[-2:])) for x in operands[:3])

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        return self._by_definition(operands)


class LowerAttention(Decompose):
    """Attention in another dtype is replaced by its definition."""

    def applies_to(self, graph: Graph) -> bool:
        return any(isinstance(node.op, Attending) for node in graph.walk())

    def new_trace(self) -> SimplifyingTrace:
        return DecomposingTrace(lambda op: self._keeps_whole(op) and not isinstance(op, Attending))

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op = node.op.substitute(self.sizes)
        if not isinstance(op, Attending) or node.operands[3].type != TensorType(dtypes.float32, ()):
            return super().node(node, operands)
        if any(x.dtype != dtypes.float32 for x in operands):
            return super().node(node, operands)
        query, key, value, scale, *masks = operands
        grad = [masks.pop(0)] if isinstance(op, AttentionGrad) else []
        scores, result = op.shapes(*(x.type for x in (query, key, value, scale, *masks)))
        batch, (queries, keys) = result[:-2], scores[-2:]

        def spread(x: Tensor, rows: Any, is_shared: bool = False) -> Tensor:
            leading = (*batch[:-1], x.type.shape[-3]) if is_shared else batch
            return movement.broadcast_to(x, (*leading, rows, x.type.shape[-1]))

        views = [spread(query, queries), *(spread(x, keys, op.groups != 1) for x in (key, value))]
        views += [scale, *grad, *(movement.broadcast_to(x, (*batch, queries, keys)) for x in masks)]
        if isinstance(op, Attention):
            attended = dispatch.apply(FusedAttention(op), *views)
            return [movement.transpose(attended, rows_before_heads(attended.ndim))]
        return dispatch.apply_all(FusedAttentionGrad(op), views)
