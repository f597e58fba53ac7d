"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize.nn import init
from hybridize.nn._functional.attention import multi_head_attention
from hybridize.nn._linear import Linear
from hybridize.nn._module import Module
from hybridize.nn._parameter import Parameter, new_parameter


class MultiheadAttention(Module):
    """Attention by several heads. Inputs are `(length, batch, embed_dim)` unless `batch_first`."""

    _shown = ("embed_dim", "num_heads", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ArgumentError(f"embed_dim {embed_dim} cannot be split among {num_heads} heads.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def optional(wanted: bool, *shape: int) -> Any:
            return new_parameter(shape, dtype, device) if wanted else None

        is_joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = optional(is_joint, 3 * embed_dim, embed_dim)
        self.q_proj_weight = optional(not is_joint, embed_dim, embed_dim)
        self.k_proj_weight = optional(not is_joint, embed_dim, self.kdim)
        self.v_proj_weight = optional(not is_joint, embed_dim, self.vdim)
        self.in_proj_bias = optional(bias, 3 * embed_dim)
        self.bias_k = optional(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = optional(add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        by_rank = {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}
        with eagerly():
            for _, parameter in self._members(Parameter):
                by_rank[parameter.ndim](parameter)
            if self.out_proj.bias is not None:
                init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and, if needed, the attention weights. A true entry in a mask blocks."""
        matrices = self.in_proj_weight
        if matrices is None:
            matrices = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        y, weights = multi_head_attention(
            (query, key, value),
            self.num_heads,
            matrices,
            self.in_proj_bias,
            extra_key_value=None if self.bias_k is None else (self.bias_k, self.bias_v),
            add_zero_attn=self.add_zero_attn,
            batch_first=self.batch_first,
            dropout_p=self.dropout if self.training else 0.0,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            need_weights=need_weights,
            average_attn_weights=average_attn_weights,
        )
        return self.out_proj(y), weights
