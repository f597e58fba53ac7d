"""Quantised operators. They are exact, in floats; the compiler finds the integers in their products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._formats.onnx.read import protos
from hybridize._formats.onnx.read.operators.convolutions import conv
from hybridize._formats.onnx.read.registry import converts
from hybridize._ir import DType, dtypes, sizes
from hybridize._ops import Tensor, checks, creation, gathering, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional.convolving import add_bias


def _along(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, shaped to broadcast against `x`."""
    if parameter.type.size == 1 and not block_size:
        return movement.reshape_unchecked(parameter, ())
    axis = checks.normal_axis(axis, x.ndim)
    if block_size:
        return gathering.take(parameter, creation.iota(x.type.shape[axis]) // block_size, axis)
    return movement.reshape(parameter, [n if a == axis else 1 for a, n in enumerate(x.type.shape)])


def _saturated(real: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    rounded = e.round(real)
    return e.astype(rounded if zero is None else rounded + e.astype(zero, real.dtype), dtype)


@converts("QuantizeLinear", name="quantize")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # applies only to 8-bit floats
) -> Tensor:
    dtype = dtypes.uint8 if zero is None else zero.dtype
    working = (
        protos.to_dtype(precision) if precision else dtypes.promote(scale.dtype, dtypes.float32)
    )
    real = e.astype(x, working) / e.astype(_along(scale, x, axis, block_size), working)
    zero = None if zero is None else _along(zero, x, axis, block_size)
    return _saturated(real, zero, protos.to_dtype(output_dtype) if output_dtype else dtype)


def centred(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return e.astype(x, dtype) if zero is None else e.astype(x, dtype) - e.astype(zero, dtype)


@converts("DequantizeLinear", name="dequantize")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    zero = None if zero is None else _along(zero, x, axis, block_size)
    real = centred(x, zero, scale.dtype) * _along(scale, x, axis, block_size)
    return e.astype(real, protos.to_dtype(output_dtype)) if output_dtype else real


def _per_row(parameter: Tensor | None) -> Any:
    if parameter is None or parameter.ndim != 1 or parameter.type.size == 1:
        return parameter
    return movement.expand_dims(parameter, 1)


def _exact_float(terms: Any) -> DType:
    """A float that holds every sum of this many products of centred 8-bit integers."""
    fits = sizes.known_at_least(1 << 24, terms * 255 * 255)
    return dtypes.float32 if fits else dtypes.float64


@converts("MatMulInteger", name="matmul")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    dtype = _exact_float(a.type.shape[-1])
    return e.astype(centred(a, _per_row(a_zero), dtype) @ centred(b, b_zero, dtype), dtypes.int32)


def requantised(total: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    return _saturated(e.astype(total, factor.dtype) * factor, zero, zero.dtype)


@converts("QLinearMatMul", name="matmul")
def quantised_matmul(*inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    factor = _per_row(a_scale) * b_scale / _per_row(scale)
    return requantised(matmul_integer(a, b, a_zero, b_zero), factor, _per_row(zero))


@converts("ConvInteger", name="conv{spatial}d")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    weight_zero = None if weight_zero is None else _along(weight_zero, weight, 0)
    # float64, because a fast float32 convolution need not be exact even on small integers.
    total = conv(
        centred(x, x_zero, dtypes.float64),
        centred(weight, weight_zero, dtypes.float64),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return e.astype(total, dtypes.int32)


@converts("QLinearConv", name="conv{spatial}d", forwards_to=conv_integer)
def quantised_conv(*inputs: Any, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *rest = inputs
    bias = rest[0] if rest else None
    total = add_bias(conv_integer(x, weight, x_zero, weight_zero, **attributes), bias)
    return requantised(total, x_scale * _along(weight_scale, total, 1) / scale, zero)
