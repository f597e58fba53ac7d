"""One rule for each op without regions or effects: its ONNX operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from hybridize._formats.onnx.write import elementwise as table
from hybridize._formats.onnx.write.builder import OnnxBuilder, Wire
from hybridize._ir import Dim, Node, Shape, Size, dtypes, sizes
from hybridize._ops import (
    activations,
    convolution,
    creation,
    elementwise,
    gathering,
    movement,
    normalization,
    pooling,
    products,
    reductions,
    scalar,
)

# A rule takes the builder, the op, its node and a wire for each operand.
Rule = Callable[..., Wire]
_Sliding = convolution.Conv2d | convolution.ConvTranspose2d | pooling.Pool2d
RULES: dict[type, Rule] = {
    creation.Constant: lambda b, op, node: b.constant(op.value),
    creation.SizeValue: lambda b, op, node: b.scalar(op.size),
    creation.Iota: lambda b, op, node: b.iota(op.length),
    scalar.AsSize: lambda b, op, node, x: x if op.signed else table.elementwise(b, "relu", x),
    elementwise.Elementwise: lambda b, op, node, *xs: table.elementwise(b, op.function, *xs),
    elementwise.Where: lambda b, op, node, *xs: b.where(*xs),
    elementwise.Cast: lambda b, op, node, x: table.cast(b, x, op.dtype),
    movement.BroadcastTo: lambda b, op, node, x: b.op("Expand", x, b.vector(op.shape)),
    movement.Concat: lambda b, op, node, *xs: b.fold("Concat", xs, axis=op.axis),
    gathering.Take: lambda b, op, node, x, indices: b.op("Gather", x, indices, axis=op.axis),
    activations.Softmax: lambda b, op, node, x: b.op("Softmax", x, axis=op.axis),
    activations.LogSoftmax: lambda b, op, node, x: b.op("LogSoftmax", x, axis=op.axis),
}
_LOWEST = int(np.iinfo(np.int64).min)


def rule(op: type) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(op, function)


def _widened(b: OnnxBuilder, x: Wire) -> Wire:
    """Runtimes compute in few integer types. Sums and products wrap alike in all of them."""
    return x if x.dtype.kind == "f" else b.cast(x, dtypes.int64)


def _ordered(b: OnnxBuilder, x: Wire) -> Wire:
    """Like `_widened`, but keeping the order. It is its own inverse on the bits of a uint64."""
    wide = _widened(b, x)
    return b.op("BitwiseXor", wide, _LOWEST) if x.dtype == dtypes.uint64 else wide


# Movement.


@rule(movement.Reshape)
def _reshape(b: OnnxBuilder, op: movement.Reshape, node: Node, x: Wire) -> Wire:
    return x if op.shape == node.operands[0].shape else b.reshape(x, op.shape)


@rule(movement.Transpose)
def _transpose(b: OnnxBuilder, op: movement.Transpose, node: Node, x: Wire) -> Wire:
    return b.op("Transpose", x, perm=op.axes) if len(op.axes) > 1 else x


def _cut_axes(whole: Shape, starts: Shape, steps: Shape, shape: Shape) -> list[int]:
    windows = enumerate(zip(starts, steps, shape, strict=True))
    return [axis for axis, window in windows if window != (0, 1, whole[axis])]


def _bounds(b: OnnxBuilder, start: Dim, step: Dim, count: Dim) -> tuple[Dim | Wire, Dim | Wire]:
    """ONNX's start and end. Going down, an end below zero would count from the back."""
    end = start + step * count
    if sizes.known_at_least(step, 1):
        return start, end
    if not isinstance(end, Size) and not isinstance(count, Size):
        return (start, _LOWEST if end < 0 else end) if count else (0, 0)
    empty = b.op("Equal", b.size(count), 0)
    last = b.size(end)
    last = b.where(b.op("Less", last, 0), _LOWEST, last)
    return b.where(empty, 0, b.size(start)), b.where(empty, 0, last)


def _window(
    b: OnnxBuilder, x: Wire, whole: Shape, starts: Shape, steps: Shape, shape: Shape
) -> Wire:
    axes = _cut_axes(whole, starts, steps, shape)
    if not axes:
        return x
    firsts, ends = zip(*(_bounds(b, starts[a], steps[a], shape[a]) for a in axes), strict=True)
    return b.op("Slice", x, *map(b.vector, (firsts, ends, axes, [steps[a] for a in axes])))


@rule(movement.Slice)
def _slice(b: OnnxBuilder, op: movement.Slice, node: Node, x: Wire) -> Wire:
    return _window(b, x, node.operands[0].shape, op.starts, op.steps, op.shape)


@rule(movement.UpdateSlice)
def _update_slice(
    b: OnnxBuilder, op: movement.UpdateSlice, node: Node, x: Wire, update: Wire
) -> Wire:
    whole, shape = (value.shape for value in node.operands)
    starts, steps = op.starts, op.steps
    axes = _cut_axes(whole, starts, steps, shape)
    if not axes:
        return update
    if len(axes) == 1 and steps[axes[0]] == 1:
        (axis,) = axes
        spans = ((0, starts[axis]), (starts[axis] + shape[axis], whole[axis]))
        before, after = (b.op("Slice", x, *map(b.size, (*span, axis))) for span in spans)
        return b.op("Concat", before, update, after, axis=axis)
    size, count = sizes.product(whole), sizes.product(shape)
    places = _window(b, b.reshape(b.iota(size), whole), whole, starts, steps, shape)
    flat = b.reshape(x, (size,)), b.reshape(places, (count,)), b.reshape(update, (count,))
    return b.reshape(b.op("ScatterElements", *flat), whole)


def _padded(b: OnnxBuilder, x: Wire, widths: Sequence[Dim], value: Wire | float) -> Wire:
    if not widths:
        return x
    if x.dtype in (dtypes.int16, dtypes.uint16):
        wide = _padded(b, _widened(b, x), widths, _widened(b, b.wire(value, x.dtype)))
        return b.cast(wide, x.dtype)
    return b.op("Pad", x, b.vector(widths), value)


@rule(movement.Pad)
def _pad(b: OnnxBuilder, op: movement.Pad, node: Node, x: Wire, value: Wire) -> Wire:
    return _padded(b, x, op.before + op.after, value)


@rule(gathering.Scatter)
def _scatter(
    b: OnnxBuilder, op: gathering.Scatter, node: Node, x: Wire, indices: Wire, updates: Wire
) -> Wire:
    shape = node.result.shape
    axis = op.axis
    count = node.operands[1].type.size
    outer, inner = sizes.product(shape[:axis]), sizes.product(shape[axis + 1 :])
    indices = b.reshape(indices, (count,))
    updates = b.reshape(updates, (outer, count, inner))
    if not op.accumulate and count != 1:
        # ONNX does not say which of equal indices wins, so each of them carries the last update.
        blank = b.op("Expand", b.scalar(0), b.size(shape[axis]))
        last = b.op("ScatterElements", blank, indices, b.iota(count), reduction="max")
        updates = b.op("Gather", updates, b.op("Gather", last, indices), axis=1)
    places = b.op("Expand", b.reshape(indices, (1, count, 1)), b.vector((outer, count, inner)))
    x = b.reshape(x, (outer, shape[axis], inner))
    reduction = "add" if op.accumulate else "none"
    return b.reshape(
        b.op("ScatterElements", x, places, updates, axis=1, reduction=reduction), shape
    )


@rule(gathering.FlatNonzero)
def _flat_nonzero(b: OnnxBuilder, op: gathering.FlatNonzero, node: Node, mask: Wire) -> Wire:
    return b.op("Squeeze", b.op("NonZero", mask), b.size(0))


# Reductions. Runtimes differ on NaN, so the rules deal with it themselves.


def _nans(b: OnnxBuilder, x: Wire) -> Wire:
    return b.cast(b.op("IsNaN", x), dtypes.int32)


def _any(b: OnnxBuilder, flags: Wire, axes: Sequence[int]) -> Wire:
    return b.op("Greater", b.op("ReduceMax", flags, b.vector(axes)), 0)


@rule(reductions.Reduce)
def _reduce(b: OnnxBuilder, op: reductions.Reduce, node: Node, x: Wire) -> Wire:
    kind = op.kind
    axes = op.axes
    if not axes:
        return x
    name = "Reduce" + kind.capitalize()
    along = b.vector(axes)
    if kind in ("sum", "prod"):
        return b.cast(b.op(name, _widened(b, x), along), x.dtype)
    if x.dtype.kind == "f":
        return b.where(_any(b, _nans(b, x), axes), math.nan, b.op(name, x, along))
    if x.dtype.kind == "b":
        return b.op("Greater", b.op(name, b.cast(x, dtypes.int32), along), 0)
    found = b.op(name, _ordered(b, x), along)
    if x.dtype == dtypes.uint64:
        found = b.op("BitwiseXor", found, _LOWEST)
    elif x.dtype != dtypes.int64:  # over no elements, the result is the narrow type's own extreme
        bound = b.wire(reductions.neutral(kind, x.dtype), found.dtype)
        found = table.elementwise(b, kind + "imum", found, bound)
    return b.cast(found, x.dtype)


@rule(reductions.ArgReduce)
def _arg_reduce(b: OnnxBuilder, op: reductions.ArgReduce, node: Node, x: Wire) -> Wire:
    axis = op.axis
    found = b.op("Arg" + op.kind.capitalize(), _ordered(b, x), axis=axis)
    if x.dtype.kind != "f":
        return found
    nans = _nans(b, x)
    return b.where(_any(b, nans, [axis]), b.op("ArgMax", nans, axis=axis), found)


@rule(reductions.Cumulative)
def _cumulative_sum(b: OnnxBuilder, op: reductions.Cumulative, node: Node, x: Wire) -> Wire:
    return b.cast(b.op("CumSum", _widened(b, x), b.scalar(op.axis)), x.dtype)


@rule(reductions.ArgSort)
def _argsort(b: OnnxBuilder, op: reductions.ArgSort, node: Node, x: Wire) -> Wire:
    def order(keys: Wire) -> Wire:
        outputs = [b.fresh(keys.dtype), b.fresh(dtypes.int64)]
        count = b.size(node.result.shape[-1])
        b.node("TopK", [keys, count], outputs, largest=int(op.descending))
        return outputs[1]

    if x.dtype.kind != "f":
        return order(_ordered(b, x))
    first = order(b.where(b.op("IsNaN", x), math.inf, x))
    second = order(b.op("GatherElements", _nans(b, x), first, axis=-1))
    return b.op("GatherElements", first, second, axis=-1)


# Layers.


@rule(products.MatMul)
def _matmul(b: OnnxBuilder, op: products.MatMul, node: Node, x: Wire, y: Wire) -> Wire:
    return b.cast(b.op("MatMul", _widened(b, x), _widened(b, y)), x.dtype)


def _sliding(
    b: OnnxBuilder, op: _Sliding, x: Wire, filler: float, limits: Sequence[float]
) -> tuple[Wire, dict[str, object]]:
    """The image and the attributes of a window. Padding that no attribute holds is made real."""
    attributes: dict[str, object] = {"strides": op.stride, "dilations": op.dilation}
    pairs = zip(op.padding, limits, strict=True)
    if all(isinstance(width, int) and 0 <= width < limit for width, limit in pairs):
        return x, attributes | {"pads": op.padding}
    return _padded(b, x, (0, 0, *op.padding[:2], 0, 0, *op.padding[2:]), filler), attributes


@rule(convolution.Conv2d)
def _conv(b: OnnxBuilder, op: convolution.Conv2d, node: Node, x: Wire, weight: Wire) -> Wire:
    x, attributes = _sliding(b, op, x, 0, [math.inf] * 4)
    kernel = node.operands[1].shape[2:]
    return b.op("Conv", x, weight, kernel_shape=kernel, group=op.groups, **attributes)


def output_padding(op: convolution.ConvTranspose2d, node: Node) -> list[Dim] | None:
    """ONNX's attribute of that name for a transposed convolution, if the op can be put so."""
    x, weight = node.operands
    extras = []
    for axis in range(2):
        span = (x.shape[2 + axis] - 1) * op.stride[axis] + 1
        span += op.dilation[axis] * (weight.shape[2 + axis] - 1)
        extras.append(op.size[axis] - span + op.padding[axis] + op.padding[axis + 2])
    numbers = all(isinstance(width, int) and width >= 0 for width in (*extras, *op.padding))
    return extras if numbers else None


@rule(convolution.ConvTranspose2d)
def _conv_transpose(
    b: OnnxBuilder, op: convolution.ConvTranspose2d, node: Node, x: Wire, weight: Wire
) -> Wire:
    x, attributes = _sliding(b, op, x, 0, [math.inf] * 4)
    attributes |= {"group": op.groups, "output_padding": output_padding(op, node)}
    return b.op("ConvTranspose", x, weight, kernel_shape=node.operands[1].shape[2:], **attributes)


@rule(pooling.Pool2d)
def _pool(b: OnnxBuilder, op: pooling.Pool2d, node: Node, x: Wire) -> Wire:
    x, attributes = _sliding(b, op, x, op.filler, op.kernel * 2)
    if op.kind == "max":
        return b.op("MaxPool", x, kernel_shape=op.kernel, **attributes)
    mean = b.op("AveragePool", x, kernel_shape=op.kernel, count_include_pad=1, **attributes)
    return b.op("Mul", mean, math.prod(op.kernel))


@rule(activations.Gelu)
def _gelu(b: OnnxBuilder, op: activations.Gelu, node: Node, x: Wire) -> Wire:
    return b.op("Gelu", x, approximate="tanh" if op.approximate else "none")


@rule(normalization.BatchNorm)
def _batch_norm(
    b: OnnxBuilder, op: normalization.BatchNorm, node: Node, x: Wire, *vectors: Wire
) -> Wire:
    mean, variance, weight, bias = vectors
    return b.op("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(op.eps))


@rule(normalization.LayerNorm)
def _layer_norm(b: OnnxBuilder, op: normalization.LayerNorm, node: Node, *operands: Wire) -> Wire:
    axis = -node.operands[1].type.rank
    return b.op("LayerNormalization", *operands, axis=axis, epsilon=float(op.eps))
