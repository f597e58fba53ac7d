"""One-op kernels for eager mode, where NumPy is slow."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from hybridize._ir import Dim, Symbol, TensorType
from hybridize._ops import dispatch
from hybridize._ops.convolution import Conv2d, ConvTranspose2d
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op
from hybridize._ops.trace import trace_function
from hybridize._runtime.backends import has_native_code
from hybridize._runtime.executable import Executable, Variant

# Packed filters by the id of the weight, for as long as that lives.
_packed: dict[int, dict[Variant, object]] = {}


def _pattern(op: Op, arrays: Sequence[Array]) -> tuple[Any, ...]:
    """Each operand's dtype and sizes, with a negative number naming each size that may stay free.

    Ones, weights and the channels of images are fixed. Sizes that are equal get the same name.
    """
    names: dict[tuple[int, int], int] = {}
    pattern = []
    for position, array in enumerate(arrays):
        shape = list(array.shape)
        for axis, size in enumerate(shape):
            is_channels = array.ndim == 4 and axis == 1
            is_fixed = (
                position in op.weight_operands or is_channels or isinstance(op, ConvTranspose2d)
            )
            if op.fixes_last_sizes and position < 3 and axis == array.ndim - 1:
                continue
            if not is_fixed and (size != 1 or (array.ndim == 4 and position == 0 == axis)):
                shape[axis] = names.setdefault((axis - array.ndim, size), -1 - len(names))
        pattern.append((array.dtype, tuple(shape)))
    return tuple(pattern)


@functools.lru_cache(maxsize=512)
def _executable(op: Op, pattern: tuple[Any, ...]) -> Executable:
    symbols: dict[int, Dim] = {}
    types = [
        TensorType(dtype, tuple(symbols.setdefault(n, Symbol()) if n < 0 else n for n in shape))
        for dtype, shape in pattern
    ]
    graph = trace_function(lambda *operands: dispatch.apply_all(op, operands), types)
    return Executable(graph, op.weight_operands if isinstance(op, Conv2d) else ())


def _table(variant: Variant, weight: Array) -> object:
    if variant.binaries.reads_weights[0]:  # the table would keep the weight, and so itself, alive
        return variant.prepare([weight])
    if id(weight) not in _packed:
        _packed[id(weight)] = {}
        weakref.finalize(weight, _packed.pop, id(weight)).atexit = False
    tables = _packed[id(weight)]
    if variant not in tables:
        tables[variant] = variant.prepare([weight])
    return tables[variant]


def _without_kernels(op: Op, arrays: Sequence[Array]) -> Sequence[Array]:
    try:
        mode.use_kernels = False
        return dispatch.evaluate(op, arrays)
    finally:
        mode.use_kernels = True


def run_kernel(op: Op, arrays: Sequence[Array]) -> Sequence[Array]:
    if not has_native_code():
        return _without_kernels(op, arrays)
    executable = _executable(op, _pattern(op, arrays))
    if not executable.weights:
        return executable(arrays)
    variant, laid_out = executable.select(arrays)
    results = variant.run(laid_out, _table(variant, arrays[executable.weights[0]]))
    assert results is not None  # the executable was chosen by the arrays' kinds
    return results
