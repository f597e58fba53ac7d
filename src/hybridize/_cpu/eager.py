"""One-op kernels for eager mode, where NumPy is slow."""

from collections.abc import Sequence

from hybridize._ops import dispatch
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op


def run_kernel(op: Op, arrays: Sequence[Array]) -> Sequence[Array]:
    mode.use_kernels = False
    try:
        return dispatch.evaluate(op, arrays)
    finally:
        mode.use_kernels = True
