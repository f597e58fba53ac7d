"""Choosing an algorithm for each product and window, from its weights' shapes and the target."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize._compiler import weight_work
from hybridize._compiler.decompose import DecomposingTrace
from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.options import TO_FIRST, Options
from hybridize._compiler.placement import VIEWS, behind
from hybridize._compiler.rewriting import Declined, Pass, own_operation
from hybridize._compiler.simplify import is_number, made_by, source_of
from hybridize._cpu import bfloat16, integers, lowered
from hybridize._cpu.kernels import sparse
from hybridize._cpu.target import Target
from hybridize._ir import Dim, DType, Graph, Node, Value, sizes
from hybridize._ops import dispatch, movement, reductions, windows
from hybridize._ops.convolution import Conv2d, ConvWeightGrad
from hybridize._ops.creation import Constant
from hybridize._ops.elementwise import Elementwise, Where, astype
from hybridize._ops.pooling import Pool2d
from hybridize._ops.products import MatMul
from hybridize._ops.tensor import Tensor, value_of

_FEW_CHANNELS = 8
_NARROW_GROUP = 8  # channels, in or out
_WINOGRAD_FROM = 16
_WIDEST_GROUP = 256  # channels, in and out: one task takes a group through all three steps
_WIDEST_1D = 2048  # channels, in and out, whose tiles fit in a thread's workspace
# Beyond this many weights for each tap, reading the four times larger F(4, 3) filters costs more
# than their fewer multiplications save.
_LARGE_TILE_UP_TO = 256 * 256


def _is_rectified(value: Value, depth: int = 4) -> bool:
    """Whether a value comes from a ReLU or the like, so that many of its elements should be zero."""
    node = behind(value, VIEWS).producer
    if node is None or not depth:
        return False
    if isinstance(node.op, Constant):
        return not node.op.value.any()
    function = "where" if isinstance(node.op, Where) else getattr(node.op, "function", None)
    if function in ("where", "maximum", "minimum"):
        return any(_is_rectified(operand, depth - 1) for operand in node.operands[-2:])
    return function == "relu"


def _is_turned(value: Value) -> bool:
    """Whether a value is a view whose last axis is not the last in memory."""
    transpose = made_by(behind(value, (movement.Slice,)), movement.Transpose)
    return transpose is not None and transpose.axes[-1] != len(transpose.axes) - 1


def _under_erf_plus_one(addition: Node) -> Value | None:
    for one, other in (addition.operands, addition.operands[::-1]):
        is_erf = made_by(other, Elementwise) == Elementwise("erf")
        if is_erf and other.dtype == np.float32 and is_number(one, 1):
            return source_of(other)
    return None


def _flags(panels: Tensor, skips: bool) -> list[Tensor]:
    """Zero times infinity is NaN, so zeros are skipped only while the weights are finite."""
    if not skips:
        return []
    return [reductions.sum(panels * 0) == 0]


def _padded(x: Tensor, op: Any) -> tuple[Tensor, Any]:
    """The image with the op's padding made real, and the op without it."""
    if op.padding == (0, 0, 0, 0):
        return x, op
    after = [sizes.larger(width, 0) for width in op.padding[2:]]
    with own_operation("pad"):
        x = movement.pad(x, (0, *op.padding[:2], 0), (0, *after, 0))
    crop = tuple(width - added for width, added in zip(op.padding[2:], after, strict=True))
    return x, dataclasses.replace(op, padding=(0, 0, *crop))


def _sum(x: Tensor, axes: tuple[int, ...], shape: Sequence[Dim]) -> Tensor:
    return movement.reshape_unchecked(dispatch.apply(reductions.Reduce("sum", axes), x), shape)


class SelectAlgorithms(Pass):
    def __init__(
        self, declined: list[Declined], target: Target, options: Options, weights: Sequence[int]
    ) -> None:
        super().__init__(declined)
        self.target, self.winograd = target, "winograd" not in options.disabled
        self.bfloat16 = options.precision == "bfloat16" and target.has_bfloat16
        # Images that a convolution reads as bfloat16. A residual then reads that copy too.
        self._rounded: dict[Value, Tensor] = {}
        self._weights, self._skips = weights, "skip_zeros" not in options.disabled
        self._expects_zeros = self._has_kept_right = False  # of the node at hand

    def run(self, graph: Graph) -> Graph:
        self._fixed = weight_work.fixed_values(graph, self._weights)
        return super().run(graph)

    def new_trace(self) -> DecomposingTrace:
        return DecomposingTrace()

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op = node.op.substitute(self.sizes)
        if len(operands) == 2:
            left, right = node.operands
            self._has_kept_right = right in self._fixed
            may_skip = self._skips and self._has_kept_right and left.dtype == np.float32
            self._expects_zeros = may_skip and _is_rectified(left)
        if isinstance(op, MatMul):
            return [self._matmul(*operands)]
        if type(op) is ChannelsLast:
            if isinstance(op.inner, Conv2d):
                return [self._convolution(op.inner, *operands)]
            if isinstance(op.inner, ConvWeightGrad):
                return [self._weight_grad(op.inner, *operands)]
            if isinstance(op.inner, Pool2d):
                return [dispatch.apply(lowered.Window(op.inner), *operands)]
        if op == Elementwise("add") and (x := _under_erf_plus_one(node)) is not None:
            return [dispatch.apply(lowered.ErfPlusOne(), self.values[x])]
        if isinstance(op, Elementwise) and self._rounded:
            operands = [self._as_stored(x) for x in operands]
        return super().node(node, operands)

    def _as_stored(self, x: Tensor) -> Tensor:
        rounded = self._rounded.get(value_of(x))
        is_here = rounded is not None and value_of(rounded).block is value_of(x).block
        return bfloat16.restored(rounded) if rounded is not None and is_here else x

    def _takes_bfloat16(self, x: Tensor, depth: Dim) -> bool:
        is_even = isinstance(depth, int) and depth % 2 == 0 and depth >= _FEW_CHANNELS
        return self.bfloat16 and x.dtype == np.float32 and is_even

    def _width(self, columns: Dim, depth: Dim, dtype: DType) -> int:
        """The widest panel that wastes few lanes and leaves most of the L2 cache to the rest."""
        lanes = self.target.lanes(dtype)
        choices = [4, 3, 2, 1] if self.target.registers >= 32 else [2, 1]
        if (
            isinstance(depth, int)
            and 4 * depth * self.target.vector_bytes > self.target.l2_bytes // 3
        ):
            choices = [2, 1]
        if not isinstance(columns, int):
            return choices[0] * lanes
        if self.target.name == "avx2" and -columns % (3 * lanes) < -columns % (2 * lanes):
            choices = [2, 3, 1]  # three vectors fill the registers too, but read more weights
        # With few registers, only a panel of one vector leaves the multipliers waiting.
        cost = {v: v + 0.4 if self.target.registers >= 32 else max(v, 1.45) for v in choices}
        return lanes * min(choices, key=lambda v: math.ceil(columns / (v * lanes)) * cost[v])

    def _matmul(self, a: Tensor, b: Tensor) -> Tensor:
        shape = MatMul().infer(a.type, b.type).shape
        if a.dtype.kind != "f" or shape[-1] == 1:
            columns = movement.expand_dims(movement.move_axis(b, -1, b.ndim - 2), -3)
            terms = movement.expand_dims(a, -2) * columns
            return _sum(terms, (terms.ndim - 1,), shape)
        depth = b.type.shape[-2]
        if integers.are_small(value_of(a), value_of(b), depth) and depth % 2 == 0:
            total = self.target.dot_feature and integers.in_bytes(a, b, self._packed_matmul)
            if not isinstance(total, Tensor):
                words = integers.joined(b, b.ndim - 2, 2)
                total = self._packed_matmul(integers.as_int16(a), words)
            return astype(total, a.dtype)
        if self._takes_bfloat16(a, depth):
            a, b = bfloat16.rounded(a), bfloat16.paired(b, b.ndim - 2)
        return self._packed_matmul(a, b)

    def _packed_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        columns, width = b.type.shape[-1], self._width(b.type.shape[-1], b.type.shape[-2], b.dtype)
        panels = dispatch.apply(lowered.PackMatrix(width), b)
        skips = self._skips_zeros(a, columns, width, a.type.shape[-1])
        # Each panel would read all of a transposed operand again, a cache line for each element.
        copies = _is_turned(value_of(a)) and sizes.known_at_least(columns, 4 * width) is True
        kind = lowered.DenseMatMul if copies else lowered.PackedMatMul
        return dispatch.apply(kind(columns), a, panels, *_flags(panels, skips))

    def _skips_zeros(self, x: Tensor, columns: Dim, width: int, depth: Dim) -> bool:
        is_plain = self._expects_zeros and x.dtype == np.float32
        return is_plain and bool(sparse.span_panels(self.target, columns, width, depth))

    def _winograd_tile(self, op: Conv2d, weight: Tensor) -> int:
        out, channels, *kernel = weight.shape
        out //= op.groups
        plain = (op.stride, op.dilation, kernel) == ((1, 1), (1, 1), [3, 3])
        whole_vectors = not (out | channels) % self.target.lanes(weight.dtype)
        pays = min(out, channels) >= _WINOGRAD_FROM
        fits = op.groups == 1 or out + channels <= _WIDEST_GROUP
        if not (self.winograd and plain and whole_vectors and pays and fits):
            return 0
        return 0 if weight.dtype != np.float32 else 4 if out * channels <= _LARGE_TILE_UP_TO else 2

    def _takes_winograd_1d(self, op: Conv2d, x: Tensor, weight: Tensor) -> bool:
        """The transformed filters are worth making only if they are kept."""
        out, channels, height, length = weight.shape
        plain = (op.stride[0], op.groups, height, weight.dtype) == (1, 1, 1, np.float32)
        plain &= op.stride[1] == 1 or ((op.stride[1], op.dilation[1]) == (2, 1) and length <= 5)
        whole_vectors = not (out | channels) % self.target.lanes(weight.dtype)
        fits = (out + channels) + (length // 4) * op.dilation[1] * channels // 24 <= _WIDEST_1D
        pays = min(out, channels) >= 2 * _WINOGRAD_FROM and 3 <= length <= 256
        pays = pays and sizes.known_at_least(x.type.shape[2], 64) is not False
        is_wanted = self.winograd and self._has_kept_right and not self._takes_bfloat16(x, channels)
        return plain and whole_vectors and fits and pays and is_wanted

    def _has_narrow_groups(self, op: Conv2d, weight: Tensor) -> bool:
        """Whether a vector of outputs had better span whole groups than be a product's panel."""
        (out, channels, *_), lanes = weight.shape, self.target.lanes(weight.dtype)
        each = out // op.groups
        is_whole = each > 0 and lanes % each == 0 and out % lanes == 0
        is_narrow = is_whole and 0 < channels <= _NARROW_GROUP and each <= _NARROW_GROUP
        return op.groups > 1 and (is_narrow or channels == each == 1)

    def _convolution(self, op: Conv2d, x: Tensor, weight: Tensor) -> Tensor:
        out, channels, *kernel = weight.shape
        if self._has_narrow_groups(op, weight):
            filters = movement.transpose(weight, (2, 3, 1, 0))
            return dispatch.apply(lowered.Depthwise(op), x, filters)
        depth = channels * math.prod(kernel)
        if integers.are_small(value_of(x), value_of(weight), depth) and channels % 2 == 0:
            words = integers.joined(weight, 1, 2)
            return astype(self._packed_conv(op, integers.as_int16(x), words), x.dtype)
        if self._takes_winograd_1d(op, x, weight):
            width = self._width(out, channels, weight.dtype)
            return lowered.Winograd1d(op, width, weight.shape).apply(x, weight)
        if self._takes_bfloat16(x, channels):
            self._rounded[value_of(x)] = x = bfloat16.rounded(x)
            return self._packed_conv(op, x, bfloat16.paired(weight, 1))
        return self._packed_conv(op, x, weight)

    def _packed_conv(self, op: Conv2d, x: Tensor, filters: Tensor) -> Tensor:
        """`filters` may hold two channels in each word."""
        out, depth, *kernel = filters.shape
        channels = depth * filters.dtype.itemsize // x.dtype.itemsize
        if kernel == [1, 1] and op.groups == 1 and op.padding == (0, 0, 0, 0):
            batch, *plane, _ = x.type.shape
            counts = windows.output_sizes("conv2d", tuple(plane), (1, 1), *op.geometry[:3])
            strided = movement.Slice((0,) * 4, (1, *op.stride, 1), (batch, *counts, channels))
            matrix = movement.transpose(movement.reshape_unchecked(filters, (out, depth)), (1, 0))
            return self._packed_matmul(dispatch.apply(strided, x), matrix)
        if channels < _FEW_CHANNELS and op.groups == 1:
            x, op = _padded(x, op)  # so that a row of the window is one run of memory
        columns = out // op.groups
        width = self._width(columns, depth * math.prod(kernel), filters.dtype)
        skips = self._skips_zeros(x, columns, width, channels)
        tile = self._winograd_tile(op, filters)
        # Winograd's transform has no zeros, and skipping them saves more than F(2, 3) does.
        tile = 0 if skips and tile == 2 else tile
        if tile:
            width, skips = self._width(columns, depth, filters.dtype), False
        packing = lowered.PackFilters(width, op.groups, tile)
        panels = dispatch.apply(packing, filters)
        conv = lowered.PackedConv(op, packing, (out, channels, *kernel))
        return dispatch.apply(conv, x, panels, *_flags(panels, skips))

    def _weight_grad(self, op: ConvWeightGrad, x: Tensor, grad: Tensor) -> Tensor:
        shape: Any = ChannelsLast(op).infer(x.type, grad.type).shape
        if shape[1] == 1 and shape[0] == op.groups > 1:
            return self._depthwise_weight_grad(op, x, grad, shape)
        if shape[1] < _FEW_CHANNELS and op.groups == 1:
            x, op = _padded(x, op)
        # Small weights give too few tasks, so their pixels are shared out as well.
        most = max(1, min(32, (1 << 19) // max(math.prod(shape), 1)))
        parts = sizes.larger(1, sizes.smaller(most, sizes.product(grad.type.shape[:3]) // 1024))
        return _sum(dispatch.apply(lowered.PartialWeightGrad(op, parts), x, grad), (0,), shape)

    def _depthwise_weight_grad(
        self, op: ConvWeightGrad, x: Tensor, grad: Tensor, shape: Any
    ) -> Tensor:
        x, op = _padded(x, op)
        taps = []
        for i, j in np.ndindex(*shape[2:]):
            starts = (0, i * op.dilation[0], j * op.dilation[1], 0)
            seen = dispatch.apply(movement.Slice(starts, (1, *op.stride, 1), grad.type.shape), x)
            taps.append(_sum(seen * grad, (0, 1, 2), (1, shape[0])))
        joined = movement.reshape_unchecked(movement.concat(taps), (1, *shape[2:], shape[0]))
        return movement.reshape_unchecked(movement.transpose(joined, TO_FIRST), shape)
