"""Rewrites the ops that ONNX has no operator for into ops that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from hybridize._formats.onnx.write.rules import RULES, output_padding
from hybridize._ir import Graph, Node, dtypes
from hybridize._ops import (
    Tensor,
    activations,
    attention,
    control,
    convolution,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    normalization,
    pooling,
    products,
    reductions,
)
from hybridize._ops.op import Composite, as_tuple
from hybridize._ops.replay import Replay, rebuild

# ONNX holds their epsilon, or runtimes compute them, in single precision only.
_FLOAT32_ONLY = (activations.Gelu, normalization.BatchNorm, normalization.LayerNorm)


def lower(graph: Graph) -> Graph:
    """The graph in ops that all have a rule. A definition may itself use composites."""
    while any(map(_needs_lowering, graph.walk())):
        graph = rebuild(graph, _Lowering())
    return graph


def _needs_lowering(node: Node) -> bool:
    op = node.op
    if isinstance(op, reductions.Cumulative):
        return op.kind != "sum"
    if isinstance(op, convolution.ConvTranspose2d):
        return output_padding(op, node) is None
    if isinstance(op, normalization.LayerNorm) and not node.operands[1].shape:
        return True
    if isinstance(op, _FLOAT32_ONLY):
        return node.result.dtype != dtypes.float32
    unnamed = isinstance(op, Composite) and type(op) not in RULES
    return unnamed or type(op) in _DEFINITIONS


class _Lowering(Replay):
    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if not _needs_lowering(node):
            return super().node(node, operands)
        op = node.op.substitute(self.sizes)
        if definition := _DEFINITIONS.get(type(op)):
            return as_tuple(definition(op, *operands))
        assert isinstance(op, Composite)
        return as_tuple(op.decompose(*operands))


def _attention(op: attention.Attention, *operands: Tensor) -> Tensor:
    """The usual chain around `Softmax`, which runtimes know how to fuse."""
    query, key, value, scale, *mask = operands
    scores = op.scores(query, key, scale, *mask)
    weights = dispatch.apply(activations.Softmax(scores.ndim - 1), scores)
    if mask and op.zeroes_blind:
        seen = scores if op.causal else movement.with_rank(mask[0], 1)
        weights = elementwise.where(
            reductions.all(seen == -math.inf, -1, keepdims=True), 0, weights
        )
    return weights @ op.repeated(value)


def _running_fold(op: reductions.Cumulative, x: Tensor) -> Tensor:
    """Each trip folds in the elements twice as far back."""
    combine = getattr(elementwise, reductions.COMBINERS[op.kind])
    length = x.type.shape[op.axis]
    places = creation.iota(length)

    def trip(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        total, gap = state
        earlier = dispatch.apply(gathering.Take(op.axis), total, elementwise.relu(places - gap))
        reaches = creation.iota(length, op.axis, x.ndim) >= gap
        total = elementwise.where(reaches, combine(earlier, total), total)
        return gap * 2 < creation.size_value(length), [total, gap * 2]

    # Products of distant parts could overflow where the running product does not.
    wide = elementwise.astype(x, dtypes.float64) if x.dtype.kind == "f" else x
    _, (total, _) = control.loop(trip, [wide, creation.number(1, dtypes.int64)])
    return elementwise.astype(total, x.dtype)


def _weight_gradient(op: convolution.ConvWeightGrad, x: Tensor, grad: Tensor) -> Tensor:
    """One matrix product for each position in the window."""
    (batch, channels, _, _) = x.type.shape
    (_, out, height, width) = grad.type.shape
    window = pooling.Pool2d("sum", op.kernel, op.stride, op.padding, op.dilation)  # type: ignore[arg-type]

    def grouped(image: Tensor) -> Tensor:
        shape = (batch, op.groups, image.type.shape[1] // op.groups, height * width)
        return movement.reshape_unchecked(image, shape)

    seen = (grouped(window.tap(x, i, j, 0)) for i, j in np.ndindex(*window.kernel))
    taps = [reductions.sum(grouped(grad) @ products.matrix_transpose(tap), 0) for tap in seen]
    shape = (out, channels // op.groups, *op.kernel)
    return movement.reshape_unchecked(movement.stack(taps, -1), shape)


def _pool_gradient(op: pooling.PoolGrad, x: Tensor, result: Tensor, grad: Tensor) -> Tensor:
    """Adds each window's gradient at flat positions. Padding goes to one spare element."""
    size = x.type.size
    places = movement.reshape_unchecked(creation.iota(size), x.type.shape)
    if op.kind == "max":
        targets = [op.at_maxima(x, places + 1)]
    else:
        targets = [op.tap(places + 1, i, j, 0) for i, j in np.ndindex(*op.kernel)]
    total = creation.full((size + 1,), 0, x.dtype)
    for target in targets:
        total = dispatch.apply(gathering.Scatter(0, True), total, target, grad)
    return movement.reshape_unchecked(movement.narrow(total, 0, 1, size), x.type.shape)


_DEFINITIONS: dict[type, Callable[..., Tensor]] = {
    attention.Attention: _attention,
    reductions.Cumulative: _running_fold,
    convolution.ConvWeightGrad: _weight_gradient,
    pooling.PoolGrad: _pool_gradient,
}
