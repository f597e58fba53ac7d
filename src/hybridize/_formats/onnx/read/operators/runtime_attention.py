"""ONNX Runtime's attention operators. Heads are `(batch, heads, length, width)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import UnsupportedError
from hybridize._formats.onnx.read.operators.runtime_fused import plus
from hybridize._formats.onnx.read.operators.runtime_quantized import matmul_to_float
from hybridize._formats.onnx.read.operators.shapes import split_by
from hybridize._formats.onnx.read.registry import Site, converts_runtime, padded_inputs
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim
from hybridize._ops import Tensor, checks, creation, movement
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays


def _heads(x: Tensor, count: int) -> Tensor:
    batch, length, width = x.type.shape
    return movement.move_axis(movement.reshape(x, (batch, length, count, width // count)), 2, 1)


def _joined(heads: Tensor) -> Tensor:
    return F.flatten(movement.move_axis(heads, 1, 2), 2)


def _visible(mask: Tensor, batch: Dim, keys: Dim) -> Tensor:
    """Where a query may look, from flags for the keys, or from each row's end and start."""
    if mask.ndim == 1:
        places = creation.iota(keys, 3, 4)
        bounds = arrays.along(mask, 0, 4)
        if mask.type.size == 2 * batch:
            ends, starts = split_by(bounds, 0, [batch, batch])
            return (places < ends) & (places >= starts)
        message = "A mask of {} lengths was given for a batch of {}."
        checks.require_equal(mask.type.size, batch, message, mask.type.size, batch)
        return places < bounds
    choose("the rank of the mask", mask.ndim, (1, 2, 3))
    mask = movement.expand_dims(mask, 1) if mask.ndim == 2 else mask
    return movement.expand_dims(mask, 1) > 0


def _attend(
    heads: Sequence[Tensor],
    past: Sequence[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    """The result, and the keys and values with their past."""
    choose("do_rotary", do_rotary, [0])
    choose("past_present_share_buffer", past_present_share_buffer, [0])
    query, *new = heads
    pairs = zip(past, new, strict=True)
    key, value = (x if old is None else movement.concat([old, x], 2) for old, x in pairs)
    batch, _, queries, _ = query.type.shape
    keys = key.type.shape[2]
    if mask is not None:
        filler = creation.number(mask_filter_value, query.dtype)
        bias = plus(e.where(_visible(mask, batch, keys), 0, filler), bias)
    if unidirectional:
        latest = e.add(creation.iota(queries, 0, 2), keys - new[0].type.shape[2])
        never = creation.number(-float("inf"), query.dtype)
        bias = plus(e.where(creation.iota(keys, 1, 2) > latest, never, 0), bias)
    result = F.scaled_dot_product_attention(query, key, value, bias, scale=scale or None)
    return [_joined(result), key, value]


def _self_attention(
    packed: Tensor,
    widths: Sequence[int],
    count: int,
    past: Tensor | None,
    *masks: Tensor | None,
    **attributes: Any,
) -> list[Tensor]:
    parts = split_by(packed, 2, widths) if widths else arrays.split(packed, 2, 3)
    before = [None, None] if past is None else [past[0], past[1]]
    result, *present = _attend([_heads(x, count) for x in parts], before, *masks, **attributes)
    is_stackable = not widths or widths[1] == widths[2]
    return [result, movement.stack(present)] if is_stackable else [result]


@converts_runtime("Attention", "attention", forwards_to=_attend)
def attention(
    *inputs: Any, num_heads: int, qkv_hidden_sizes: Sequence[int] = (), **attributes: Any
) -> list[Tensor]:
    x, weight, bias, mask, past, added, _ = padded_inputs(inputs, 7)
    packed = plus(x @ weight, bias)
    return _self_attention(packed, qkv_hidden_sizes, num_heads, past, mask, added, **attributes)


@converts_runtime("QAttention", "attention", forwards_to=_attend)
def quantised_attention(*inputs: Any, num_heads: int, **attributes: Any) -> list[Tensor]:
    x, weight, bias, scale, weight_scale, mask, zero, weight_zero, past = padded_inputs(inputs, 9)
    packed = matmul_to_float(x, weight, scale, weight_scale, zero, weight_zero, bias)
    return _self_attention(packed, (), num_heads, past, mask, None, **attributes)


@converts_runtime("MultiHeadAttention", "attention", forwards_to=_attend)
def multi_head_attention(
    *inputs: Any, num_heads: int, site: Site, **attributes: Any
) -> list[Tensor]:
    query, key, value, bias, mask, added, *past = padded_inputs(inputs, 8)
    if site.wants(3) or any(x is not None for x in past[2:]):
        raise UnsupportedError("A shared cache and the output qk are not implemented.")
    if any(x is None or x.ndim > 4 for x in (query, key, value)):
        raise UnsupportedError("Packed queries, keys and values are not implemented.")
    width = query.type.shape[2]
    offsets: Sequence[Tensor | None] = [None] * 3
    if bias is not None:
        offsets = split_by(bias, 0, [width, width, bias.type.size - 2 * width])
    pairs = zip((query, key, value), offsets, strict=True)
    # Keys and values that are already in heads come from a cache, and have their bias.
    heads = [x if x.ndim == 4 else _heads(plus(x, offset), num_heads) for x, offset in pairs]
    return _attend(heads, past[:2], mask, added, **attributes)


@converts_runtime("RotaryEmbedding", "rotary_embedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,  # the tables give it too
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """Turn pairs of each head's first features. A single position is that of the first token."""
    choose("scale", scale, [1.0])
    choose("is_packed_batching", is_packed_batching, [0])
    pairs = cosines.shape[1]
    heads = x if x.ndim == 4 else _heads(x, num_heads or x.shape[2] // (2 * pairs))
    _, _, length, width = heads.type.shape
    if positions.ndim < 2:
        positions = movement.reshape(positions, ()) + creation.iota(length, 1, 2)
    cos, sin = (movement.expand_dims(F.embedding(positions, t), 1) for t in (cosines, sines))
    turning, rest = split_by(heads, 3, [2 * pairs, width - 2 * pairs])
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else arrays.split(turning, 3, 2)
    turned = movement.stack([a * cos - b * sin, a * sin + b * cos], 4 if interleaved else 3)
    result = movement.concat([F.flatten(turned, 3), rest], 3)
    return result if x.ndim == 4 else _joined(result)
