"""Comparisons, tests, and choosing elements by them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hybridize._array import creation as making
from hybridize._array import elementwise as array
from hybridize._array.gathering import nonzero
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import dtypes, sizes
from hybridize._ops import creation, dispatch, elementwise, movement, reductions, scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, cast, promoted, require_kinds, result_type
from hybridize._torch.operators.arithmetic import Binary, binary
from hybridize._torch.table import Memory, add_row, operator

_OPERANDS = Tensor | scalar.Scalar | int | float | complex | np.generic | np.ndarray


def _or_unequal(compare: Binary, otherwise: bool) -> Any:
    """Python falls back on identity for what is no number, as in `x == None`."""
    return lambda x, other: compare(x, other) if isinstance(other, _OPERANDS) else otherwise


def _on_truths(function: Binary) -> Binary:
    return lambda input, other: function(input, other)


for _names, _function in {
    "eq": binary(elementwise.equal),
    "ne not_equal": binary(elementwise.not_equal),
    "lt less Tensor.__lt__": binary(elementwise.less),
    "le less_equal Tensor.__le__": binary(elementwise.less_equal),
    "gt greater Tensor.__gt__": binary(elementwise.greater),
    "ge greater_equal Tensor.__ge__": binary(elementwise.greater_equal),
    "Tensor.__eq__": _or_unequal(binary(elementwise.equal), False),
    "Tensor.__ne__": _or_unequal(binary(elementwise.not_equal), True),
    "logical_and": _on_truths(array.logical_and),
    "logical_or": _on_truths(array.logical_or),
    "logical_xor": _on_truths(array.logical_xor),
    "logical_not": lambda input: array.logical_not(input),
    "isnan": lambda input: input != input,
    "isinf": lambda input: array.isinf(as_float(input)),
    "isfinite": lambda input: array.isfinite(as_float(input)),
    "isposinf": lambda input: as_float(input) == math.inf,
    "isneginf": lambda input: as_float(input) == -math.inf,
    "isreal": lambda input: creation.full(input.type.shape, True, dtypes.bool_),
    "signbit": lambda input: elementwise.signbit(as_float(input)),
}.items():
    add_row(_names, _function, Memory.DENSE)
add_row("is_nonzero", lambda input: scalar.item(cast(input, dtypes.bool_)))
add_row("is_signed", lambda input: input.dtype.kind in "if")
add_row("is_conj is_neg", lambda input: False)


@operator("isclose", Memory.DENSE)
def isclose(
    input: Tensor, other: Tensor, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Tensor:
    require_kinds("biuf", "isclose", input, other)
    a, b = as_float(input), as_float(other)
    gap = abs(a - b)
    close = (input == other) | (array.isfinite(gap) & (gap <= atol + abs(rtol * b)))
    return close | ((a != a) & (b != b)) if equal_nan else close


@operator("allclose")
def allclose(
    input: Tensor, other: Tensor, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    return scalar.item(reductions.all(isclose(input, other, rtol, atol, equal_nan)))


@operator("is_same_size")
def is_same_size(input: Tensor, other: Tensor) -> Any:
    same = input.ndim == other.ndim
    for a, b in zip(input.shape, other.shape, strict=False):
        same = same and a == b if type(same) is bool else same & (a == b)
    return same


@operator("equal")
def equal(input: Tensor, other: Tensor) -> Any:
    """The parts that overlap are compared, since only the run may know whether the shapes agree."""
    same_size = is_same_size(input, other)
    if same_size is False:
        return False
    common = tuple(map(sizes.smaller, input.type.shape, other.type.shape))
    corner = movement.Slice((0,) * input.ndim, (1,) * input.ndim, common)
    a, b = (dispatch.apply(corner, x) for x in promoted(input, other))
    return scalar.item(reductions.all(a == b) & same_size)


@operator("torch.where", Memory.DENSE)
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return nonzero(movement.with_rank(condition, 1))
    require_kinds("bu", "where", condition)
    return elementwise.where(condition, *promoted(input, other))


add_row("Tensor.where", lambda x, condition, other: where(condition, x, other), Memory.DENSE)


@operator("masked_fill", Memory.CONTIGUOUS)
def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"masked_fill() takes one value, not {value.type.shape}. Use where().")
    return array.masked_fill(input, mask, cast(value, input.dtype))


@operator("clamp clip", Memory.DENSE)
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is None and max is None:
        raise ArgumentError("clamp() needs a min or a max.")
    dtype = result_type(input, *(bound for bound in (min, max) if bound is not None))

    def fitted(bound: Any) -> Any:
        is_plain = bound is None or (dtype.kind == "f" and type(bound) in (int, float))
        return bound if is_plain else cast(bound, dtype)

    return array.clip(cast(input, dtype), fitted(min), fitted(max))


add_row("clamp_min", lambda input, min: clamp(input, min), Memory.DENSE)
add_row("clamp_max", lambda input, max: clamp(input, None, max), Memory.DENSE)
add_row("tril", lambda input, diagonal=0: making.tril(input, diagonal), Memory.DENSE)
add_row("triu", lambda input, diagonal=0: making.triu(input, diagonal), Memory.DENSE)


@operator("heaviside", Memory.DENSE)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    require_kinds("biuf", "heaviside", input, values)
    return elementwise.where(input == 0, values, cast(input > 0, input.dtype))
