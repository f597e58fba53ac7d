"""The kernels, each written once for every instruction set."""

from __future__ import annotations

from collections.abc import Callable

from hybridize._compiler.fused_attention import FusedAttention, FusedAttentionGrad
from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.schedule import Kernel
from hybridize._cpu import lowered
from hybridize._cpu.kernels import (
    attention,
    attention_grad,
    groups,
    loops,
    narrow,
    packing,
    pool_grad,
    products,
    reductions,
    sequential,
    sorting,
    weight_grad,
    windows,
    winograd,
    winograd_1d,
)
from hybridize._cpu.kernels.base import Code
from hybridize._cpu.narrow import NarrowConv, NarrowMatMul, QuantizeRows
from hybridize._cpu.target import Target
from hybridize._errors import UnsupportedError
from hybridize._ops.gathering import FlatNonzero, Scatter
from hybridize._ops.reductions import ArgSort, Cumulative, SortedPrefix

_GENERAL = {
    "loop": loops.loop_code,
    "reduce": reductions.reduce_code,
    "rows": reductions.rows_code,
    "group": groups.group_code,
}
_SPECIAL: dict[type, Callable[[Target, Kernel], Code]] = {
    lowered.PackMatrix: packing.pack_matrix_code,
    lowered.PackFilters: packing.pack_filters_code,
    lowered.PackedMatMul: products.matmul_code,
    lowered.DenseMatMul: products.matmul_code,
    lowered.PackedConv: products.convolution_code,
    lowered.Winograd1d: winograd_1d.winograd_1d_code,
    lowered.PartialWeightGrad: weight_grad.weight_grad_code,
    lowered.Window: windows.window_code,
    lowered.Depthwise: windows.window_code,
    ChannelsLast: pool_grad.pool_grad_code,  # selection has replaced every other window op
    NarrowMatMul: narrow.matmul_code,
    NarrowConv: narrow.convolution_code,
    QuantizeRows: narrow.quantize_code,
    FusedAttention: attention.attention_code,
    FusedAttentionGrad: attention_grad.attention_grad_code,
    Scatter: sequential.scatter_code,
    Cumulative: sequential.cumulative_code,
    ArgSort: sorting.argsort_code,
    SortedPrefix: sorting.sorted_prefix_code,
    FlatNonzero: sequential.nonzero_code,
}


def generate(target: Target, kernel: Kernel) -> Code:
    if kernel.kind != "special":
        return _GENERAL[kernel.kind](target, kernel)
    op = kernel.roots[0].op
    if isinstance(op, lowered.PackedConv) and op.packing.tile:
        return winograd.winograd_code(target, kernel)
    if type(op) not in _SPECIAL:
        raise UnsupportedError(f"There is no native kernel for {op.name}.")
    return _SPECIAL[type(op)](target, kernel)
