"""The kernels, as Triton source. Writing them needs neither Triton nor a device."""

from __future__ import annotations

from collections.abc import Callable

from hybridize._compiler.fused_attention import FusedAttention, FusedAttentionGrad
from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.schedule import Kernel
from hybridize._cuda import lowering, scalars
from hybridize._cuda.kernels import attention, loops, ordered, products, reductions, windows
from hybridize._cuda.kernels.writer import Code
from hybridize._errors import UnsupportedError
from hybridize._ops.gathering import FlatNonzero, Scatter
from hybridize._ops.reductions import ArgSort, Cumulative, SortedPrefix

_GENERAL = {
    "loop": loops.loop_code,
    "group": loops.loop_code,
    scalars.SPARE: loops.loop_code,
    "reduce": reductions.reduce_code,
    "rows": reductions.rows_code,
}
_SPECIAL: dict[type, Callable[[Kernel], Code]] = {
    lowering.Product: products.product_code,
    lowering.Convolution: products.convolution_code,
    lowering.NarrowProduct: products.product_code,
    lowering.NarrowConvolution: products.convolution_code,
    FusedAttention: attention.attention_code,
    FusedAttentionGrad: attention.attention_grad_code,
    lowering.PartialWeightGrad: products.weight_grad_code,
    lowering.Pooling: windows.pooling_code,
    ChannelsLast: windows.pool_grad_code,  # lowering has replaced every other window op
    Cumulative: ordered.cumulative_code,
    FlatNonzero: ordered.nonzero_code,
    ArgSort: ordered.sort_code,
    SortedPrefix: ordered.sort_code,
    Scatter: ordered.scatter_code,
}


def generate(kernel: Kernel) -> Code:
    if kernel.kind != "special":
        return _GENERAL[kernel.kind](kernel)
    op = kernel.roots[0].op
    if type(op) not in _SPECIAL:
        raise UnsupportedError(f"There is no GPU kernel for {op.name}.")
    return _SPECIAL[type(op)](kernel)
