"""What ONNX Runtime's optimiser fuses, taken apart again. Our compiler does its own fusing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._formats.onnx.read.operators import norms
from hybridize._formats.onnx.read.operators.convolutions import conv
from hybridize._formats.onnx.read.operators.linear import gemm
from hybridize._formats.onnx.read.registry import CONVERTERS, Site, converts, converts_runtime
from hybridize._formats.operators.table import choose
from hybridize._ir import dtypes
from hybridize._ops import Tensor, checks, creation, movement, products, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F

# The activations that may follow a product, with the attributes that their parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


@converts_runtime("FusedConv", "conv{spatial}d", forwards_to=conv)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = plus(conv(x, weight, bias, **attributes), residual)
    if not activation:
        return y
    names = choose("activation", activation, _ACTIVATIONS)
    return CONVERTERS[activation].function(y, **dict(zip(names, activation_params, strict=False)))


@converts_runtime("FusedGemm", "linear", forwards_to=gemm)
def fused_gemm(
    *inputs: Any,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    choose("activation", activation, _ACTIVATIONS)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: value for name, value in given.items() if value is not None}
    return CONVERTERS[activation].function(gemm(*inputs, **attributes), **parameters)


def _operand(x: Tensor, transposed: int, rows_first: int) -> Tensor:
    x = movement.move_axis(x, 0, x.ndim - 2) if rows_first else x
    return products.matrix_transpose(x) if transposed and x.ndim > 1 else x


@converts_runtime("FusedMatMul", "matmul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    product = _operand(a, transA, transBatchA) @ _operand(b, transB, transBatchB)
    return product if alpha == 1 else product * alpha


@converts_runtime("Gelu", "gelu")
@converts_runtime("BiasGelu", "gelu")
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(plus(x, bias))


@converts_runtime("FastGelu", "gelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(plus(x, bias), "tanh")


@converts_runtime("QuickGelu", "quick_gelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * e.sigmoid(x * alpha)


@converts("SimplifiedLayerNormalization", name="rms_norm")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    axes = tuple(range(checks.normal_axis(axis, x.ndim), x.ndim))
    inverse = 1 / e.sqrt(reductions.mean(x * x, axes, keepdims=True) + epsilon)
    return [x * inverse * scale, inverse]


@converts_runtime("SkipLayerNormalization", "layer_norm")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    site: Site,
) -> list[Tensor]:
    total = plus(x, bias) + skip
    with_statistics = site._replace(wanted=[True] * 3)
    return [*norms.layer_norm(total, scale, shift, epsilon=epsilon, site=with_statistics), total]


@converts_runtime("SkipSimplifiedLayerNormalization", "rms_norm")
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = plus(x, bias) + skip
    result, inverse = rms_norm(total, scale, epsilon=epsilon)
    return [result, creation.full_like(inverse, 0), inverse, total]


@converts_runtime("EmbedLayerNormalization", "embedding")
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # whether the second output is used
) -> list[Tensor]:
    """The normalised embeddings, each row's number of unmasked tokens, and the plain sum."""
    batch, length = ids.type.shape
    places = creation.iota(length) if position_ids is None else position_ids
    total = F.embedding(ids, words) + F.embedding(places, positions)
    if segments is not None and segment_ids is not None:
        total = total + F.embedding(segment_ids, segments)
    if mask is None:
        counts = creation.full((batch,), 0, dtypes.int32)
    else:
        counts = reductions.sum(mask == 1, 1, dtype=dtypes.int32)
    return [F.layer_norm(total, total.shape[-1:], scale, shift, epsilon), counts, total]
