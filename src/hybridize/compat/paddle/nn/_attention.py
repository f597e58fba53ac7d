"""Attention and the Transformer's encoder."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import offer, only
from hybridize.compat.paddle.nn import functional as F
from hybridize.compat.paddle.nn._containers import LayerList
from hybridize.compat.paddle.nn._layer import Layer
from hybridize.compat.paddle.nn._stateless import Dropout  # type: ignore[attr-defined]
from hybridize.compat.paddle.nn._weighted import LayerNorm, Linear, activate


def _convert_attention_mask(attn_mask: Any, dtype: Any) -> Any:
    if attn_mask is None:
        return None
    return (
        attn_mask.astype(dtype)
        if attn_mask.dtype.kind == "f"
        else (attn_mask.astype(dtype) - 1.0) * 1e9
    )


class MultiHeadAttention(Layer):
    """A boolean or integer mask is true where attention is allowed; a float one is added."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: Any = None,
        vdim: Any = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        only("MultiHeadAttention", "need_weights", need_weights, False)
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, dropout
        self.head_dim = embed_dim // num_heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size or embed_dim, embed_dim, weight_attr, bias_attr)
            for size in (None, kdim, vdim, None)
        )

    def forward(self, query: Any, key: Any = None, value: Any = None, attn_mask: Any = None) -> Any:
        heads = [0, 0, self.num_heads, self.head_dim]
        q = self.q_proj(query).reshape(heads)
        k = self.k_proj(query if key is None else key).reshape(heads)
        v = self.v_proj(query if value is None else value).reshape(heads)
        attn_mask = _convert_attention_mask(attn_mask, q.dtype)
        y = F.scaled_dot_product_attention(q, k, v, attn_mask, self.dropout, False, self.training)
        return self.out_proj(y.reshape([0, 0, self.embed_dim]))


class TransformerEncoderLayer(Layer):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: Any = None,
        act_dropout: Any = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-05,
    ) -> None:
        self._config = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        attrs = {"weight_attr": weight_attr, "bias_attr": bias_attr}
        self.activation, self.normalize_before = activation, normalize_before
        self.self_attn = MultiHeadAttention(
            d_model, nhead, dropout if attn_dropout is None else attn_dropout, **attrs
        )
        self.linear1 = Linear(d_model, dim_feedforward, **attrs)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **attrs)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)

    def _feed_forward(self, x: Any) -> Any:
        return self.dropout2(self.linear2(self.dropout(activate(self.linear1(x), self.activation))))

    def forward(self, src: Any, src_mask: Any = None) -> Any:
        if self.normalize_before:
            x = src + self.dropout1(self.self_attn(self.norm1(src), attn_mask=src_mask))
            return x + self._feed_forward(self.norm2(x))
        x = self.norm1(src + self.dropout1(self.self_attn(src, attn_mask=src_mask)))
        return self.norm2(x + self._feed_forward(x))


class TransformerEncoder(Layer):
    def __init__(self, encoder_layer: Any, num_layers: int, norm: Any = None) -> None:
        others = [type(encoder_layer)(**encoder_layer._config) for _ in range(num_layers - 1)]
        self.layers = LayerList([encoder_layer, *others])
        self.num_layers = num_layers
        self.norm = norm

    def forward(self, src: Any, src_mask: Any = None) -> Any:
        for layer in self.layers:
            src = layer(src, src_mask)
        return src if self.norm is None else self.norm(src)


offer(globals())
