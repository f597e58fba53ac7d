"""The functions of `mx.np`, on tensors. Where MXNet 1.9 departs from NumPy, they follow MXNet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._errors import DTypeError
from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._ops import Tensor, creation
from hybridize.compat._common import Table, listed, only
from hybridize.compat.mxnet import _gradients


def _floats(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else hz.astype(x, hz.float32)


def _countable(x: Tensor) -> Tensor:
    return hz.astype(x, hz.int64) if x.dtype.kind == "b" else x


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The result has the operand's dtype, even if that is an integer."""
    return lambda x: hz.astype(function(x), x.dtype)


def _operands(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """A number takes the dtype of the array beside it, so that 2.5 is 2 beside integers."""
    if isinstance(x1, Tensor) and isinstance(x2, Tensor):
        return x1, x2
    if not isinstance(x1, Tensor):
        return _operands(x2, x1)[::-1]
    if isinstance(x2, (np.ndarray, list, tuple, str, type(None))):
        raise DTypeError(f"An ndarray cannot be combined with a {type(x2)}. Use mx.np.array(x).")
    x1 = _countable(x1)
    return x1, creation.number(x2.item() if isinstance(x2, np.generic) else x2, x1.dtype)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda x1, x2: function(*_operands(x1, x2))


def _divide(x1: Any, x2: Any) -> Tensor:
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        x1, x2 = (_floats(x) if isinstance(x, Tensor) else x for x in (x1, x2))
    return hz.divide(*_operands(x1, x2))


def _power(x1: Any, x2: Any) -> Tensor:
    if isinstance(x1, Tensor) and x1.dtype.kind == "f" and type(x2) in (int, float):
        return x1**x2
    return hz.pow(*_operands(x1, x2))


def _total(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
        a = _countable(a) if dtype is None else hz.astype(a, np.dtype(dtype))
        return hz.astype(function(a, axis, keepdims=bool(keepdims)), a.dtype)

    return reduce


def _mean(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
    found = hz.mean(_floats(a), axis, keepdims=bool(keepdims))
    return found if dtype is None else hz.astype(found, np.dtype(dtype))


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: function(
        _floats(a), axis, correction=ddof, keepdims=keepdims
    )


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False: function(a, axis, keepdims=bool(keepdims))


def _sorting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=-1: function(_flat(a)) if axis is None else function(a, axis=axis)


def _flat(a: Tensor) -> Tensor:
    return hz.reshape(a, (a.size,))


def _cumsum(a: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    a = _countable(a) if dtype is None else hz.astype(a, np.dtype(dtype))
    return hz.astype(hz.cumsum(_flat(a) if axis is None else a, axis or 0), a.dtype)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else hz.tensordot(a, b, axes=([a.ndim - 1], [b.ndim - 2]))


def _transpose(a: Tensor, axes: Any = None) -> Tensor:
    return hz.permute_dims(a, tuple(reversed(range(a.ndim)) if axes is None else axes))


def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    size = ary.shape[axis]
    if isinstance(indices_or_sections, (list, tuple)):
        edges = [0, *indices_or_sections, size]
    else:
        only("split", "remainder", int(size % indices_or_sections), 0, instead="equal sections")
        edges = [size // indices_or_sections * i for i in range(indices_or_sections + 1)]
    before = (slice(None),) * (axis % ary.ndim)
    return [ary[(*before, slice(a, b))] for a, b in zip(edges, edges[1:], strict=False)]


def _clip(a: Tensor, a_min: Any = None, a_max: Any = None) -> Tensor:
    a = a if a_min is None else _gradients.maximum(*_operands(a, a_min))
    return a if a_max is None else _gradients.minimum(*_operands(a, a_max))


def _where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return tuple(hz.nonzero(condition))
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = creation.number(x, hz.float32)
    return hz.where(hz.astype(condition, hz.bool), *_operands(x, y))


def _unique(
    ar: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    values, *others = hz.unique_all(_flat(ar))
    wanted = zip(others, (return_index, return_inverse, return_counts), strict=True)
    extras = [found for found, is_wanted in wanted if is_wanted]
    return (values, *extras) if extras else values


def _like(a: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    return hz.full(a.shape, fill_value, dtype=a.dtype if dtype is None else np.dtype(dtype))


def _pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    only("pad", "mode", mode, "constant", "edge", "reflect")
    return hz.pad(x, pad_width, mode=mode, constant_values=constant_values)


_UNARY = """
abs sign sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh floor ceil trunc negative
arcsin arccos arctan arcsinh arccosh arctanh fix rint square reciprocal cbrt degrees radians
"""
_BINARY = """
add subtract multiply hypot equal not_equal greater greater_equal less less_equal
bitwise_and bitwise_or bitwise_xor
"""
# Given numbers alone, these give NumPy's answer.
ELEMENTWISE: Table = {name: _unary(OPERATORS[name].function) for name in _UNARY.split()}
ELEMENTWISE |= {name: _binary(getattr(hz, name)) for name in _BINARY.split()}
ELEMENTWISE |= {
    "absolute": ELEMENTWISE["abs"],
    "divide": _divide,
    "true_divide": _divide,
    "power": _power,
    "mod": _binary(OPERATORS["broadcast_mod"].function),
    "remainder": _binary(OPERATORS["broadcast_mod"].function),
    "maximum": _binary(_gradients.maximum),
    "minimum": _binary(_gradients.minimum),
    "arctan2": _binary(hz.atan2),
    "isnan": lambda x: hz.isnan(x),
    "isinf": lambda x: hz.isinf(x),
    "isfinite": lambda x: hz.isfinite(x),
    "logical_not": lambda x: hz.logical_not(x),
    "invert": lambda x: hz.bitwise_invert(x),
}

# These are methods of an array too.
METHODS: Table = {
    name: _reduction(getattr(hz, name)) for name in ["max", "min", "argmax", "argmin"]
}
METHODS |= {
    "all": _reduction(hz.all),
    "any": _reduction(hz.any),
    "sum": _total(hz.sum),
    "prod": _total(hz.prod),
    "mean": _mean,
    "std": _spread(hz.std),
    "var": _spread(hz.var),
    "cumsum": _cumsum,
    "sort": _sorting(hz.sort),
    "argsort": _sorting(hz.argsort),
    "dot": _dot,
    "round": lambda a, decimals=0: hz.round(a, decimals=decimals),
    "nonzero": lambda a: tuple(hz.nonzero(a)),
    "squeeze": lambda a, axis=None: hz.squeeze(a, axis),
    "swapaxes": lambda a, axis1, axis2: hz.swapaxes(a, axis1, axis2),
    "repeat": lambda a, repeats, axis=None: hz.repeat(a, repeats, axis=axis),
    "tile": lambda A, reps: hz.tile(A, tuple(listed(reps))),
    "ravel": _flat,
    "take": lambda a, indices, axis=None: hz.take(
        _flat(a) if axis is None else a, hz.as_tensor(indices).astype(hz.int64), axis=axis or 0
    ),
}

FUNCTIONS: Table = ELEMENTWISE | METHODS
FUNCTIONS |= {
    "amax": METHODS["max"],
    "amin": METHODS["min"],
    "around": METHODS["round"],
    "clip": _clip,
    "copy": lambda a: a,
    "reshape": lambda a, newshape: hz.reshape(a, tuple(listed(newshape))),
    "transpose": _transpose,
    "expand_dims": lambda a, axis: hz.expand_dims(a, axis=axis),
    "moveaxis": lambda a, source, destination: hz.moveaxis(a, source, destination),
    "broadcast_to": lambda array, shape: hz.broadcast_to(array, tuple(listed(shape))),
    "flip": lambda m, axis=None: hz.flip(m, axis=axis),
    "roll": lambda a, shift, axis=None: hz.roll(a, shift, axis=axis),
    "split": _split,
    "vstack": lambda arrays: hz.vstack(arrays),
    "hstack": lambda arrays: hz.hstack(arrays),
    "meshgrid": lambda *xi, indexing="xy": list(hz.meshgrid(*xi, indexing=indexing)),
    "pad": _pad,
    "where": _where,
    "unique": _unique,
    "matmul": lambda a, b: a @ b,
    "outer": lambda a, b: hz.outer(_flat(a), _flat(b)),
    "tensordot": lambda a, b, axes=2: hz.tensordot(a, b, axes=axes),
    "einsum": lambda *operands, optimize=False: hz.einsum(*operands),
    "diag": lambda v, k=0: hz.diag(v, k=k),
    "tril": lambda m, k=0: hz.tril(m, k=k),
    "diff": lambda a, n=1, axis=-1: hz.diff(a, n=n, axis=axis),
    "full_like": _like,
    "zeros_like": lambda a, dtype=None: _like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _like(a, 1, dtype),
}

# What `ndarray` and `linalg` need besides.
INNER: Table = {
    "astype": lambda a, dtype: hz.astype(a, np.dtype(dtype)),
    "norm": lambda x, ord=None, axis=None, keepdims=False: hz.linalg.norm(
        x, ord=ord, axis=axis, keepdims=keepdims
    ),
}
