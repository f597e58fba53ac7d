"""Attention and its gradient, as composites that a back end may run without storing the scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._errors import ShapeError
from hybridize._ir import Dim, Shape, TensorType
from hybridize._ops import (
    activations,
    checks,
    creation,
    dispatch,
    elementwise,
    movement,
    products,
    reductions,
)
from hybridize._ops.op import Array, Composite
from hybridize._ops.tensor import Tensor

_WORTH_A_KERNEL = 1 << 18  # scores


def repeat_heads(x: Tensor, copies: Dim) -> Tensor:
    if copies == 1:
        return x
    *batch, heads, length, width = x.type.shape
    x = movement.broadcast_to(movement.expand_dims(x, -3), (*batch, heads, copies, length, width))
    return movement.reshape_unchecked(x, (*batch, heads * copies, length, width))


@dataclass(frozen=True)
class Attending(Composite):
    """How queries meet keys. The operands begin `(query, key, value, scale)`; a mask comes last.

    The mask is added to the scores or, with `replaces`, takes their place wherever it is not zero.
    With `causal`, query `i` sees the keys up to `i`. Each head of keys and values serves `groups`
    neighbouring heads of queries. A query that sees no key gives zeros, or NaN as softmax does.
    """

    fixes_last_sizes = True
    causal: bool = False
    groups: Dim = 1
    replaces: bool = False
    zeroes_blind: bool = True

    def _repeated_type(self, x: TensorType) -> TensorType:
        if self.groups == 1:
            return x
        if x.rank < 3:
            raise ShapeError(f"Keys and values of shape {x.shape} have no heads to share.")
        checks.require_sizes((self.groups,))
        return x.with_shape((*x.shape[:-3], x.shape[-3] * self.groups, *x.shape[-2:]))

    def shapes(self, *operands: TensorType) -> tuple[Shape, Shape]:
        """Those of the scores and of the result."""
        checks.require_floats("attention", *operands)
        query, key, value, *rest = operands
        key, value = self._repeated_type(key), self._repeated_type(value)
        flipped = key.with_shape(key.shape[:-2] + key.shape[:-3:-1])
        scores = products.MatMul().infer(query, flipped)
        shape = movement.broadcast_shapes("attention", [scores.shape, *(x.shape for x in rest)])
        return shape, products.MatMul().infer(scores.with_shape(shape), value).shape

    def wants_kernel(self, query: Array, key: Array, *rest: Array) -> bool:
        return math.prod(query.shape[:-1]) * key.shape[-2] > _WORTH_A_KERNEL

    def repeated(self, x: Tensor) -> Tensor:
        return repeat_heads(x, self.groups)

    def scores(self, query: Tensor, key: Tensor, scale: Tensor, *mask: Tensor) -> Tensor:
        scores = query @ products.matrix_transpose(self.repeated(key)) * scale
        for x in mask:
            scores = elementwise.where(x == 0, scores, x) if self.replaces else scores + x
        if not self.causal:
            return scores
        queries, keys = scores.type.shape[-2:]
        is_later = creation.iota(queries, 0, 2) < creation.iota(keys, 1, 2)
        return elementwise.where(is_later, -math.inf, scores)

    def weights(self, query: Tensor, key: Tensor, scale: Tensor, *mask: Tensor) -> Tensor:
        scores = self.scores(query, key, scale, *mask)
        softmax = activations.Softmax(scores.ndim - 1)
        if not (mask and self.zeroes_blind):
            return dispatch.apply(softmax, scores)
        blind = reductions.all(scores == -math.inf, -1, keepdims=True)
        return elementwise.where(
            blind, 0, dispatch.apply(softmax, elementwise.where(blind, 0, scores))
        )

    def score_gradient(self, grad: Tensor, weights: Tensor, value: Tensor) -> Tensor:
        spread = grad @ products.matrix_transpose(self.repeated(value))
        return weights * (spread - reductions.sum(spread * weights, -1, keepdims=True))

    def product_gradient(self, scores: Tensor, *mask: Tensor) -> Tensor:
        """The part of the scores' gradient that the mask lets through."""
        return elementwise.where(mask[0] == 0, scores, 0) if mask and self.replaces else scores


@dataclass(frozen=True)
class Attention(Attending):
    """`softmax(query @ key.mT * scale + mask) @ value`, where `scale` is a scalar."""

    name = "attention"

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0].with_shape(self.shapes(*operands)[1])

    def decompose(self, query: Tensor, key: Tensor, value: Tensor, *rest: Tensor) -> Tensor:
        scores = self.scores(query, key, *rest)
        top = dispatch.apply(reductions.Reduce("max", (scores.ndim - 1,)), scores.detach())
        blind = top == -math.inf
        weights = elementwise.exp(scores - elementwise.where(blind, 0, top))
        total = reductions.sum(weights, -1, keepdims=True)
        # Without any key, even softmax gives a sum of no values.
        is_zero = blind if self.zeroes_blind else creation.size_value(scores.type.shape[-1]) == 0
        total = elementwise.where(is_zero, 1, total)
        return (weights @ self.repeated(value)) * (1 / total)

    def gradients(
        self,
        grads: Sequence[Any],
        results: Sequence[Tensor],
        operands: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        (grad,), (query, key, value, scale, *mask) = grads, operands
        found: list[Tensor | None] = [None] * len(operands)
        if any(needed[:3]):
            op = AttentionGrad(**self.attributes())
            whole = dispatch.apply_all(op, [query, key, value, scale, grad, *mask])
            found[0] = movement.sum_to(whole[0], query.type.shape)
            found[1:3] = self._folded(whole[1], key), self._folded(whole[2], value)
        if any(needed[3:]):  # these need the scores themselves
            scores = self.score_gradient(grad, self.weights(query, key, scale, *mask), value)
            passed = self.product_gradient(scores, *mask)
            product = query @ products.matrix_transpose(self.repeated(key))
            found[3] = movement.sum_to(passed * product, scale.type.shape)
            own = scores - passed if self.replaces else scores
            found[4:] = [movement.sum_to(own, x.type.shape) for x in mask]
        return [x if wanted else None for x, wanted in zip(found, needed, strict=True)]

    def _folded(self, grad: Tensor, x: Tensor) -> Tensor:
        """The gradient of keys or values, from that of each query head's copy."""
        grad = movement.sum_to(grad, self._repeated_type(x.type).shape)
        if self.groups == 1:
            return grad
        shape = x.type.shape
        split = movement.reshape_unchecked(grad, (*shape[:-2], self.groups, *shape[-2:]))
        return reductions.sum(split, -3)


@dataclass(frozen=True)
class AttentionGrad(Attending):
    """`(query, key, value, scale, grad[, mask])` gives the gradients of the first three.

    Each has all the leading axes of `grad`, with nothing summed over what was broadcast or shared.
    """

    name = "attention_grad"

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        query, key, value, scale, grad, *mask = operands
        scores, result = self.shapes(query, key, value, scale, *mask)
        message = "Attention gives shape {}, but its gradient has shape {}."
        *batch, queries, _ = checks.require_same_shape(
            result, grad.shape, message, result, grad.shape
        )
        rows = (queries, scores[-1], scores[-1])
        return tuple(
            x.with_shape((*batch, count, x.shape[-1]))
            for x, count in zip(operands, rows, strict=False)
        )

    def decompose(self, *operands: Tensor) -> tuple[Tensor, ...]:
        query, key, value, scale, grad, *mask = operands
        weights = self.weights(query, key, scale, *mask)
        scores = self.product_gradient(self.score_gradient(grad, weights, value), *mask) * scale
        query, key = map(_with_rows, (query, key), scores.type.shape[-2:])
        flipped = products.matrix_transpose
        return scores @ self.repeated(key), flipped(scores) @ query, flipped(weights) @ grad


def _with_rows(x: Tensor, rows: Dim) -> Tensor:
    """A mask may broadcast one query, or one key, to many."""
    return movement.broadcast_to(x, (*x.type.shape[:-2], rows, x.type.shape[-1]))
