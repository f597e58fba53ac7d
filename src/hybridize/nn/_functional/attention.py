"""Scaled dot-product attention, alone and with several heads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hybridize._errors import DTypeError, ShapeError
from hybridize._ir import Dim, DType, sizes
from hybridize._ops import attention, checks, creation, devices, dispatch, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import is_exactly
from hybridize.nn._functional.dropout import dropout
from hybridize.nn._functional.linear import linear


def _additive(mask: Any, dtype: DType, true_blocks: bool) -> Tensor:
    """A mask as numbers to add to the scores."""
    found = creation.as_tensor(mask)
    if found.dtype.kind == "f":
        return e.astype(found, dtype)
    if found.dtype.kind != "b":
        raise DTypeError(f"An attention mask is bool or float, not {found.dtype}. Try mask != 0.")
    return e.where(found if true_blocks else ~found, creation.number(-math.inf, dtype), 0)


def causal_mask(queries: Dim, keys: Dim, dtype: DType) -> Tensor:
    """Zero where a query may see a key, which is at or before it, and minus infinity elsewhere."""
    return _additive(creation.iota(queries, 0, 2) < creation.iota(keys, 1, 2), dtype, True)


def _default_scale(query: Tensor) -> Tensor:
    width = query.type.shape[-1]
    if isinstance(width, int) and width:
        return creation.number(1 / math.sqrt(width), query.dtype)
    return 1 / e.sqrt(creation.number(width, query.dtype))


def _groups(heads: Dim, shared: Dim) -> Dim:
    groups = sizes.floor_div(heads, shared)
    message = "{} query heads cannot share {} key or value heads evenly."
    checks.require_equal(heads, shared * groups, message, heads, shared)
    return groups


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`.

    A boolean mask is true where a query may look. A query that may look nowhere gives zeros.
    """
    q, k, v = (creation.as_tensor(x) for x in (query, key, value))
    shapes = q.type.shape, k.type.shape, v.type.shape
    message = (
        "Attention got a query of shape {}, a key of shape {} and a value of shape {}. They must "
        "be (..., queries, width), (..., keys, width) and (..., keys, any width)."
    )
    if min(map(len, shapes)) < (3 if enable_gqa else 2):
        raise ShapeError(message.format(*shapes))
    checks.require_floats("Attention", q.type, k.type, v.type)
    checks.require_same_shape((shapes[2][-2], shapes[0][-1]), shapes[1][-2:], message, *shapes)
    groups: Dim = 1
    if enable_gqa:
        groups, for_values = (_groups(shapes[0][-3], shape[-3]) for shape in shapes[1:])
        if groups != for_values:
            k, v = attention.repeat_heads(k, groups), attention.repeat_heads(v, for_values)
            groups = 1
    factor = _default_scale(q) if scale is None else creation.full((), scale, q.dtype)
    masks = [] if attn_mask is None else [_additive(attn_mask, q.dtype, False)]
    op = attention.Attention(bool(is_causal), groups)
    if is_exactly(dropout_p, 0):
        return dispatch.apply(op, q, k, v, factor, *masks)
    return dropout(op.weights(q, k, factor, *masks), dropout_p) @ op.repeated(v)


def _require_inputs(inputs: Sequence[Tensor], widths: Sequence[Dim], batch_first: bool) -> None:
    query, key, value = shapes = [x.type.shape for x in inputs]
    layout = "batch, length" if batch_first else "length, batch"
    message = (
        "MultiheadAttention got a query of shape {}, a key of shape {} and a value of shape {}. "
        f"Each must be ({layout}, features) with one batch size, key and value with one length, "
        f"and the features must be {tuple(widths)}."
    )
    if len(query) not in (2, 3) or len(key) != len(query):
        raise ShapeError(message.format(*shapes))
    checks.require_same_shape(key[:-1], value[:-1], message, *shapes)
    checks.require_same_shape(tuple(s[-1] for s in shapes), tuple(widths), message, *shapes)
    if len(query) == 3:
        axis = 0 if batch_first else 1
        checks.require_equal(query[axis], key[axis], message, *shapes)


def _head_masks(
    q: Tensor, keys: Dim, attn_mask: Any, padding: Any, is_causal: bool
) -> list[Tensor]:
    """At most one mask, which broadcasts to (batch, heads, queries, keys)."""
    (batch, heads, queries, _) = q.type.shape
    masks = []
    if attn_mask is not None:
        mask = _additive(attn_mask, q.dtype, True)
        given = mask.type.shape
        needed = (batch * heads, queries, keys)[0 if mask.ndim == 3 else 1 :]
        message = "attn_mask has shape {}, but these inputs need {}."
        checks.require_same_shape(given, needed, message, given, needed)
        leading = (batch, heads) if mask.ndim == 3 else ()
        masks.append(movement.reshape_unchecked(mask, (*leading, queries, keys)))
    elif is_causal:
        masks.append(causal_mask(queries, keys, q.dtype))
    if padding is not None:
        mask = movement.with_rank(_additive(padding, q.dtype, True), 2)
        message = "key_padding_mask has shape {}, but these inputs need (batch, keys), which is {}."
        given = mask.type.shape
        checks.require_same_shape(given, (batch, keys), message, given, (batch, keys))
        masks.append(movement.reshape_unchecked(mask, (batch, 1, 1, keys)))
    return [masks[0] + masks[1]] if len(masks) == 2 else masks


def _split_heads(x: Tensor, heads: int, batch_first: bool) -> Tensor:
    """(batch, heads, length, width), from an input in the user's layout."""
    order = (0, 2, 1, 3) if batch_first or x.ndim == 2 else (1, 2, 0, 3)
    *leading, features = (1, *x.type.shape)[-3:]
    split = movement.reshape_unchecked(x, (*leading, heads, sizes.floor_div(features, heads)))
    return movement.transpose(split, order)


def _thirds(x: Tensor) -> list[Any]:
    size = sizes.floor_div(x.type.shape[0], 3)
    return [movement.narrow(x, 0, part * size, size) for part in range(3)]


@devices.beside_operands
def multi_head_attention(
    inputs: Sequence[Tensor],
    num_heads: int,
    in_weights: Tensor | Sequence[Tensor],
    in_bias: Tensor | None,
    *,
    extra_key_value: Sequence[Tensor] | None = None,
    add_zero_attn: bool = False,
    batch_first: bool = False,
    dropout_p: float = 0.0,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    need_weights: bool = True,
    average_attn_weights: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Projects query, key and value, attends, and joins the heads. A true mask entry blocks."""
    given = [creation.as_tensor(x) for x in inputs]
    heads = int(num_heads)
    matrices = _thirds(in_weights) if isinstance(in_weights, Tensor) else in_weights
    _require_inputs(given, [matrix.type.shape[1] for matrix in matrices], batch_first)
    projected = map(linear, given, matrices, [None] * 3 if in_bias is None else _thirds(in_bias))
    q, k, v = (_split_heads(x, heads, batch_first) for x in projected)
    masks = _head_masks(q, k.type.shape[2], attn_mask, key_padding_mask, is_causal)
    if extra_key_value is not None:
        row = (*k.type.shape[:2], 1, k.type.shape[3])
        extras = [movement.broadcast_to(_split_heads(x, heads, True), row) for x in extra_key_value]
        k, v = movement.concat([k, extras[0]], 2), movement.concat([v, extras[1]], 2)
    if add_zero_attn:
        k, v = (movement.pad(x, (0,) * 4, (0, 0, 1, 0)) for x in (k, v))
    if added := (extra_key_value is not None) + add_zero_attn:
        masks = [movement.pad(m, (0,) * m.ndim, (0,) * (m.ndim - 1) + (added,)) for m in masks]
    weights = None
    is_batched = given[0].ndim == 3
    if need_weights:
        weights = dropout(attention.Attention().weights(q, k, _default_scale(q), *masks), dropout_p)
        y = weights @ v
        weights = reductions.mean(weights, 1) if average_attn_weights else weights
        weights = weights if is_batched else weights[0].clone()
    else:
        y = scaled_dot_product_attention(q, k, v, masks[0] if masks else None, dropout_p)
    y = movement.transpose(y, (2, 0, 1, 3) if is_batched and not batch_first else (0, 2, 1, 3))
    return movement.reshape_unchecked(y, given[0].type.shape), weights
