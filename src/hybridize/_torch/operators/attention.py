"""Attention, and the kernels that `nn.MultiheadAttention` and `nn.Transformer` infer with.

Those kernels differ from the layers' ordinary path. Any mask entry but zero blocks its key, a query
that sees no key gives NaN, and an encoder leaves zeros where its input is padding.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import torch

from hybridize._array.shaping import flatten
from hybridize._ir import dtypes
from hybridize._marks import interpreted
from hybridize._ops import dispatch, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import CPU
from hybridize._torch.table import Memory, add_row, operator
from hybridize.nn import functional as F
from hybridize.nn._functional.attention import multi_head_attention

_OF_PADDING = 1  # PyTorch's `mask_type` for a mask of shape (batch, keys)

add_row("nn.functional.scaled_dot_product_attention", F.scaled_dot_product_attention)


@interpreted
class Ragged(NamedTuple):
    """Stands for the nested tensor that an encoder hands from layer to layer."""

    padded: Any
    in_use: Any
    # Where the result is to be zero.
    dropped: Any
    is_nested: bool = True
    requires_grad: bool = False
    device: torch.device = CPU

    @property
    def dtype(self) -> Any:
        return self.padded.dtype

    def dim(self) -> int:
        return 3

    def to_padded_tensor(self, padding: float, size: object) -> Any:
        return self.padded.masked_fill(self.dropped[..., None], padding)


# By id, the inputs whose masks an encoder has asked about.
_asked: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


@operator("torch._nested_tensor_from_mask_left_aligned")
def _is_left_aligned(t: Tensor, mask: Tensor) -> bool:
    """Only the run knows. So that the graph holds the layers once, `Ragged` serves both answers."""
    _asked[id(t)] = t
    return True


@operator("torch._nested_tensor_from_mask")
def _nested(t: Tensor, mask: Tensor, mask_check: bool = True) -> Ragged:
    gaps = dispatch.apply(reductions.Cumulative("sum", 1), e.astype(~mask, dtypes.int64))
    if _asked.pop(id(t), None) is None:
        return Ragged(t, gaps == 0, gaps > 0)  # each sequence ends at its first gap
    return Ragged(t, mask, ~mask & reductions.all(mask == (gaps == 0)))


# The front end is not used under a mode, as that of make_fx.
add_row("_C._len_torch_dispatch_stack", lambda: 0)


@operator("torch._native_multi_head_attention", Memory.DENSE)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    batch, queries, _ = query.type.shape
    masks: dict[str, Any] = {}
    if mask is not None:
        mask = mask != 0
        if mask_type == _OF_PADDING:
            masks["key_padding_mask"] = mask
            mask = mask[:, None, None]
        else:
            mask = movement.broadcast_to(mask, (batch, heads, queries, key.type.shape[1]))
            masks["attn_mask"] = flatten(mask, 0, 1)
    y, weights = multi_head_attention(
        (query, key, value),
        heads,
        in_weight,
        in_bias,
        batch_first=True,
        need_weights=need_weights,
        average_attn_weights=False,
        **masks,
    )
    if mask is not None:
        is_blind = reductions.all(mask, -1, keepdims=True)
        y = e.where(reductions.any(is_blind, 1), math.nan, y)
        weights = None if weights is None else e.where(is_blind, math.nan, weights)
    if weights is not None and average_attn_weights:
        weights = reductions.mean(weights, 1)
    return F.linear(y, out_weight, out_bias), weights


@operator("torch._transformer_encoder_layer_fwd")
def _encoder_layer(src: Tensor | Ragged, embed_dim: int, heads: int, *rest: Any) -> Tensor | Ragged:
    *projections, use_gelu, norm_first, eps = rest[:7]
    first_norm, second_norm, up, down = (rest[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type = rest[15:]
    if isinstance(src, Ragged):
        padded = e.where(src.dropped[..., None], 0, src.padded)
        result = _encoder_layer(padded, embed_dim, heads, *rest[:15], ~src.in_use, _OF_PADDING)
        return src._replace(padded=result)

    def attended(x: Tensor) -> Tensor:
        settings: Any = (*projections, mask, False, False, mask_type)
        return _attention(x, x, x, embed_dim, heads, *settings)[0]

    def fed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *up)), *down)

    x = src
    for block, (weight, bias) in ((attended, first_norm), (fed_forward, second_norm)):
        if norm_first:
            x = x + block(F.layer_norm(x, embed_dim, weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), embed_dim, weight, bias, eps)
    return x
