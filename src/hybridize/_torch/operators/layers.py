"""Products with weights, look-ups and norms."""

from __future__ import annotations

from typing import Any

from hybridize._array.scattering import index_add, index_copy
from hybridize._array.shaping import flat
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes
from hybridize._ops import checks, creation, dispatch, gathering, products, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.mode import mode as settings
from hybridize._ops.tensor import Tensor
from hybridize._torch.operators.gathering import index_reduce
from hybridize._torch.table import Memory, add_row, capture_trace, operator, refusal
from hybridize.nn import functional as F
from hybridize.nn._functional.distances import norm

_SUM, _MEAN, _MAX = range(3)  # PyTorch's modes for a bag of embeddings


@operator("nn.functional.linear", Memory.DENSE)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2 and input.dtype.kind == "f":
        return F.linear(input, weight, bias)
    y = products.matmul(input, products.matrix_transpose(weight) if weight.ndim > 1 else weight)
    return y if bias is None else y + bias


add_row("nn.functional.bilinear", F.bilinear)


# Look-ups.


@operator("nn.functional.one_hot", Memory.CONTIGUOUS)
def one_hot(input: Tensor, num_classes: Any = -1) -> Tensor:
    return F.one_hot(input, num_classes)


@operator("torch.embedding", Memory.CONTIGUOUS)
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if (scale_grad_by_freq or sparse) and _has_gradient(weight):
        raise refusal("An embedding with sparse or scaled gradients")
    return F.embedding(indices, weight, None if padding_idx == -1 else padding_idx)


def _has_gradient(x: Tensor) -> bool:
    machine = capture_trace().m
    machine.note_gradient_use()
    return machine.caller_grad_mode and settings.grad_enabled and x.requires_grad


@operator("torch.embedding_renorm_")
def embedding_renorm_(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    indices = flat(indices)
    rows = gathering.take(weight, indices, 0)
    lengths = norm(rows, norm_type, 1, keepdims=True)
    rows = e.where(lengths > max_norm, rows * (max_norm / (lengths + 1e-7)), rows)
    return index_copy(weight, 0, indices, rows)


@operator("torch.embedding_bag")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> tuple[Tensor, None, None, None]:
    """The other results serve PyTorch's backward pass, and `nn.functional` drops them."""
    rows = embedding(weight, indices, -1, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    # PyTorch's kernels disagree on what the indices after a last offset belong to.
    ends = offsets[-1] == creation.size_value(indices.type.size) if include_last_offset else True
    message = (
        "The offsets of the bags must start at 0, and a last one must be the number of indices."
    )
    checks.check(reductions.all(offsets[:1] == 0) & ends, ArgumentError, message)
    count = offsets.type.size - include_last_offset
    starts = creation.full((indices.type.size + 1,), 0, dtypes.int64)
    starts = index_add(starts, 0, offsets, creation.full_like(offsets, 1))
    bags = dispatch.apply(reductions.Cumulative("sum", 0), starts)[:-1] - 1
    if padding_idx is not None:  # to one more bag, which is dropped
        is_padding = indices == padding_idx % weight.shape[0]
        bags = e.where(is_padding, creation.size_value(count), bags)
    blank = creation.full((count + 1, weight.type.shape[1]), 0, weight.dtype)
    if mode == _SUM:
        return index_add(blank, 0, bags, rows)[:-1], None, None, None
    reduce = "mean" if mode == _MEAN else "amax"
    return index_reduce(blank, 0, bags, rows, reduce, include_self=False)[:-1], None, None, None


# Norms.

for _name in ("batch_norm", "instance_norm", "group_norm", "layer_norm", "local_response_norm"):
    add_row(f"nn.functional.{_name}", getattr(F, _name), Memory.DENSE)
add_row("nn.functional.rms_norm torch.rms_norm", F.rms_norm, Memory.DENSE)


def _add_with_statistics(name: str) -> None:
    @operator(f"torch.{name}", Memory.DENSE)
    def row(input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Tensor:
        own_statistics, momentum, eps, _ = rest
        return getattr(F, name)(input, mean, variance, weight, bias, own_statistics, momentum, eps)


_add_with_statistics("batch_norm")
_add_with_statistics("instance_norm")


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


@operator("torch.group_norm", Memory.DENSE)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return F.group_norm(input, num_groups, weight, bias, eps)


@operator("torch.norm_except_dim")
def norm_except_dim(v: Tensor, pow: float = 2, dim: int = 0) -> Tensor:
    """A `dim` of -1 excepts none."""
    if dim == -1:
        return norm(v, pow)
    kept = checks.normal_axis(dim, v.ndim)
    return norm(v, pow, tuple(axis for axis in range(v.ndim) if axis != kept), keepdims=True)


@operator("torch._weight_norm", Memory.DENSE)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))
