"""What ONNX Runtime's quantisers write. Most are a float operator between two conversions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._formats.onnx.read.operators import pointwise, pools, recurrent
from hybridize._formats.onnx.read.operators.quantization import (
    centred,
    conv_integer,
    dequantize,
    matmul_integer,
    quantised_conv,
    quantize,
    requantised,
)
from hybridize._formats.onnx.read.operators.runtime_fused import embed_layer_norm, plus
from hybridize._formats.onnx.read.registry import CONVERTERS, Site, converts_runtime, padded_inputs
from hybridize._formats.operators.table import choose
from hybridize._ir import dtypes, sizes
from hybridize._ops import Tensor, creation, movement, products, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays

converts_runtime("QuantizeLinear", "quantize")(quantize)
converts_runtime("DequantizeLinear", "dequantize")(dequantize)


def _quantised(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """The inputs are each operand with its scale and zero point, and then the result's two."""
    *operands, scale, zero = padded_inputs(inputs, len(inputs) // 3 * 3 + 2)
    real = [dequantize(*operands[at : at + 3]) for at in range(0, len(operands), 3)]
    zero = creation.full((), 0, operands[0].dtype) if zero is None else zero
    return quantize(function(*real), scale, zero)


def _by_channel(
    function: Callable[..., Tensor], channels_last: int, x: Tensor, *rest: Any
) -> Tensor:
    if not channels_last:
        return function(x, *rest)
    return movement.move_axis(function(movement.move_axis(x, x.ndim - 1, 1), *rest), 1, x.ndim - 1)


def _with_attributes(
    function: Callable[..., Tensor], *inputs: Any, channels_last: int = 0, **attributes: Any
) -> Tensor:
    run = functools.partial(_quantised, functools.partial(function, **attributes))
    return _by_channel(run, channels_last, *inputs)


for _op_type, _name, _function in (
    ("Add", "add", CONVERTERS["Add"].function),
    ("Mul", "multiply", CONVERTERS["Mul"].function),
    ("Sigmoid", "sigmoid", e.sigmoid),
    ("LeakyRelu", "leaky_relu", pointwise.leaky_relu),
    ("AveragePool", "avg_pool{spatial}d", pools.average_pool),
    ("GlobalAveragePool", "adaptive_avg_pool{spatial}d", pools.global_average_pool),
):
    _converter = functools.partial(_with_attributes, _function)
    converts_runtime(f"QLinear{_op_type}", _name, forwards_to=_function)(_converter)


@converts_runtime("QLinearSoftmax", "softmax")
def softmax(*inputs: Any, opset: int, axis: int = -1, site: Site) -> Tensor:
    along = functools.partial(CONVERTERS["Softmax"].function, axis=axis)
    return _quantised(functools.partial(along, site=site._replace(version=opset)), *inputs)


@converts_runtime("QLinearConcat", "concat")
def concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return _quantised(lambda *real: movement.concat(real, axis), *parts, scale, zero)


@converts_runtime("QLinearWhere", "where")
def where(condition: Tensor, *inputs: Tensor) -> Tensor:
    return _quantised(functools.partial(pointwise.where, condition), *inputs)


@converts_runtime("QLinearConv", "conv{spatial}d", forwards_to=conv_integer)
def conv(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
    return _by_channel(functools.partial(quantised_conv, **attributes), channels_last, *inputs)


@converts_runtime("NhwcMaxPool", "max_pool{spatial}d", forwards_to=pools.max_pool)
def max_pool(x: Tensor, **attributes: Any) -> Tensor:
    return _by_channel(lambda images: pools.max_pool(images, **attributes)[0], True, x)


@converts_runtime("QGemm", "linear")
def gemm(*inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = padded_inputs(inputs, 9)
    a = products.matrix_transpose(a) if transA else a
    b = products.matrix_transpose(b) if transB else b
    total = plus(matmul_integer(a, b, a_zero, b_zero), bias)
    factor = alpha * a_scale * b_scale
    if scale is None:
        return e.astype(total, factor.dtype) * factor
    return requantised(total, factor / scale, zero)


@converts_runtime("MatMulIntegerToFloat", "matmul")
def matmul_to_float(*inputs: Any) -> Tensor:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = padded_inputs(inputs, 7)
    total = centred(a, a_zero, a_scale.dtype) @ centred(b, b_zero, a_scale.dtype)
    return plus(total * (a_scale * b_scale), bias)


def _as_bytes(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` in whole steps, 255 of which span its values and zero, and the size of a step."""
    low = e.minimum(reductions.min(x), 0)
    high = e.maximum(reductions.max(x), 0)
    scale = e.where(high == low, 1, (high - low) / 255)
    zero = e.round(-low / scale)
    return pointwise.clip(e.round(x / scale), -zero, 255 - zero), scale


@converts_runtime("DynamicQuantizeMatMul", "matmul")
def dynamic_matmul(*inputs: Any) -> Tensor:
    a, b, b_scale, b_zero, bias = padded_inputs(inputs, 5)
    steps, scale = _as_bytes(a)
    return matmul_to_float(steps, b, scale, b_scale, None, b_zero, bias)


def _rounded(x: Tensor) -> Tensor:
    steps, scale = _as_bytes(x)
    return steps * scale


def _lstm_weight(weight: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """It is stored transposed, with a scale for each direction and perhaps each column."""
    scale, zero = (arrays.along(part, 0, 3) for part in (scale, zero))
    return centred(products.matrix_transpose(weight), zero, scale.dtype) * scale


@converts_runtime("DynamicQuantizeLSTM", "lstm", forwards_to=recurrent.run_layer)
def dynamic_lstm(*inputs: Any, input_forget: int = 0, **attributes: Any) -> list[Tensor]:
    x, weight, recurrent_weight, *rest = inputs[:8]
    weights = _lstm_weight(weight, *inputs[8:10]), _lstm_weight(recurrent_weight, *inputs[10:])
    return recurrent.run_lstm([_rounded(x), *weights, *rest], _rounded, input_forget, attributes)


@converts_runtime("QEmbedLayerNormalization", "embedding")
def embed(*inputs: Any, epsilon: float = 1e-12) -> list[Tensor]:
    ids, segment_ids, *stored, mask = inputs[:8]
    triples = zip(stored, inputs[8:13], inputs[13:], strict=True)
    tables: list[Any] = [None if x is None else dequantize(x, *rest) for x, *rest in triples]
    operands = [ids, segment_ids, *tables, mask]
    return embed_layer_norm(*operands, epsilon=epsilon)


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    """Rows of the numbers that these bytes hold, lowest bits first."""
    shifts = e.astype(creation.iota(8 // bits) * bits, packed.dtype)
    return F.flatten((movement.reshape(packed, (rows, -1, 1)) >> shifts) & (2**bits - 1), 1)


@converts_runtime("MatMulNBits", "matmul")
def matmul_blocks(
    *inputs: Any,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least that is asked for
    weight_prepacked: int = 0,
) -> Tensor:
    """Each row of the weight has a scale and a zero point for each block of its columns."""
    x, packed, scales, zeros, groups, bias = padded_inputs(inputs, 6)
    choose("bits", bits, (2, 4, 8))
    choose("weight_prepacked", weight_prepacked, [0])
    choose("the presence of g_idx", groups is not None, [False])
    blocks = sizes.ceil_div(K, block_size)
    if zeros is None:
        zeros = creation.full((N, blocks), 2 ** (bits - 1), x.dtype)
    elif zeros.dtype == dtypes.uint8:
        zeros = movement.narrow(_unpacked(zeros, N, bits), 1, 0, blocks)
    steps = movement.reshape(_unpacked(packed, N, bits), (N, blocks, block_size))
    zeros, scales = (movement.reshape(part, (N, blocks, 1)) for part in (zeros, scales))
    weight = F.flatten(centred(steps, zeros, x.dtype) * scales, 1)
    return F.linear(x, movement.narrow(weight, 1, 0, K), bias)
