"""Transformer layers and stacks of them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from hybridize._ir import dtypes
from hybridize._marks import trusted
from hybridize._ops import devices, scalar
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize.nn import functional as F
from hybridize.nn import init
from hybridize.nn._attention import MultiheadAttention
from hybridize.nn._containers import ModuleList
from hybridize.nn._dropout import Dropout
from hybridize.nn._functional.arguments import require_choice
from hybridize.nn._functional.attention import causal_mask
from hybridize.nn._linear import Linear
from hybridize.nn._module import Module
from hybridize.nn._normalization import LayerNorm

Activation = str | Callable[[Tensor], Tensor]


class _Layer(Module):
    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            heads = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            setattr(self, name, heads)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        self.norm_first, blocks = norm_first, range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(dropout))
        if isinstance(activation, str):
            require_choice("activation", activation, ("relu", "gelu"))
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _attend(
        self, attention: Module, norm: Module, dropout: Module, x: Tensor, memory: Any, masks: Any
    ) -> Any:
        """One residual block of attention to `memory`, or to `x` itself if that is None."""
        (mask, padding, is_causal), query = masks, norm(x) if self.norm_first else x
        source = query if memory is None else memory
        y, _ = attention(query, source, source, padding, False, mask, is_causal=is_causal)
        return x + dropout(y) if self.norm_first else norm(x + dropout(y))

    def _feed_forward(self, norm: Module, dropout: Module, x: Tensor) -> Any:
        y = self.activation(self.linear1(norm(x) if self.norm_first else x))
        y = x + dropout(self.linear2(self.dropout(y)))
        return y if self.norm_first else norm(y)


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network, each with a residual and a layer norm."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Any:
        masks = (src_mask, src_key_padding_mask, is_causal)
        x = self._attend(self.self_attn, self.norm1, self.dropout1, src, None, masks)
        return self._feed_forward(self.norm2, self.dropout2, x)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        masks = (tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._attend(self.self_attn, self.norm1, self.dropout1, tgt, None, masks)
        masks = (memory_mask, memory_key_padding_mask, memory_is_causal)
        x = self._attend(self.multihead_attn, self.norm2, self.dropout2, x, memory, masks)
        return self._feed_forward(self.norm3, self.dropout3, x)


def _copies(layer: Module, count: int) -> ModuleList:
    with eagerly():
        return ModuleList([copy.deepcopy(layer) for _ in range(count)])


class TransformerEncoder(Module):
    """Copies of an encoder layer in turn. The last two settings tune PyTorch, and do nothing."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self.layers = _copies(encoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        x, padding = src, src_key_padding_mask
        for layer in self.layers:
            x = layer(x, src_mask=mask, src_key_padding_mask=padding, is_causal=bool(is_causal))
        return x if self.norm is None else self.norm(x)


class TransformerDecoder(Module):
    """Copies of a decoder layer in turn."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = _copies(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        x = tgt
        for layer in self.layers:
            x = layer(
                x,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        return x if self.norm is None else self.norm(x)


class Transformer(Module):
    """An encoder and a decoder."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)

        def stack(kind: Any, layer: Any, count: int) -> Any:
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return kind(layer(*settings, batch_first, norm_first, bias, device, dtype), count, norm)

        self.encoder: Any = custom_encoder
        self.decoder: Any = custom_decoder
        if custom_encoder is None:
            self.encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            self.decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        with eagerly():
            for parameter in self.parameters():
                if parameter.ndim > 1:
                    init.xavier_uniform_(parameter)

    @staticmethod
    @trusted
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """The mask by which each of `sz` positions sees only itself and those before it."""
        size = scalar.to_dim(sz)
        mask = causal_mask(size, size, dtypes.float32 if dtype is None else dtypes.as_dtype(dtype))
        return devices.moved(mask, device)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
