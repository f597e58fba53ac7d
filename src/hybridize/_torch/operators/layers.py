"""Products with weights, look-ups, norms and attention."""

from __future__ import annotations

from typing import Any

from hybridize._ops import products
from hybridize._ops.tensor import Tensor
from hybridize._torch.table import Memory, add_row, operator, refusal
from hybridize.nn import functional as F


@operator("nn.functional.linear", Memory.DENSE)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2 and input.dtype.kind == "f":
        return F.linear(input, weight, bias)
    y = products.matmul(input, products.matrix_transpose(weight) if weight.ndim > 1 else weight)
    return y if bias is None else y + bias


@operator("torch.embedding", Memory.DENSE)
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if scale_grad_by_freq or sparse:
        raise refusal("An embedding with sparse or scaled gradients")
    return F.embedding(indices, weight, None if padding_idx == -1 else padding_idx)


add_row("nn.functional.bilinear", F.bilinear)
add_row("nn.functional.one_hot", F.one_hot, Memory.DENSE)
add_row("nn.functional.scaled_dot_product_attention", F.scaled_dot_product_attention)
for _name in ("batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm"):
    add_row(f"nn.functional.{_name}", getattr(F, _name), Memory.DENSE)
add_row("torch.rms_norm", F.rms_norm, Memory.DENSE)


@operator("torch.layer_norm", Memory.DENSE)
def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return F.layer_norm(input, normalized_shape, weight, bias, eps)
