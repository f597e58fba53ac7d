"""What operators ask about their inputs: as numbers, or as sizes, which may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import DTypeError, UnsupportedError
from hybridize._formats.onnx.read.folding import FoldingTrace, Unknown
from hybridize._ir import Dim, Size, Symbol, dtypes, sizes
from hybridize._ops import Tensor, checks, elementwise, movement, scalar
from hybridize._ops.mode import mode
from hybridize._ops.op import Array

# Beyond any real size, and safe to compute with in 64 bits.
_FARTHEST = 1 << 60


def current_trace() -> FoldingTrace:
    assert isinstance(mode.trace, FoldingTrace)
    return mode.trace


def constant(x: Tensor) -> Array | None:
    """The tensor's value, if it never changes."""
    trace = current_trace()
    return trace.constants.get(trace.read(x))


def single(x: Tensor | None) -> Any:
    """The number in a constant of one element, else None."""
    value = None if x is None else constant(x)
    return value.item() if value is not None and value.size == 1 else None


def length(x: Tensor, what: str) -> int:
    return scalar.fixed(x.type.size, f"The length of {what}")


def elements(x: Tensor, what: str) -> list[Any]:
    """The elements of a short tensor: numbers, sizes and `Unknown`s."""
    if (value := constant(x)) is not None:
        return value.ravel().tolist()
    trace = current_trace()
    count = length(x, what)
    value_now = trace.refine(trace.read(x))
    found = trace.elements(value_now)
    if found is None:
        return [Unknown(value_now, index) for index in range(count)]
    return [trace.refine_dim(item) if isinstance(item, Size) else item for item in found.flat]


def as_scalar(item: Unknown) -> Tensor:
    whole = current_trace().wrap(item.value)
    flat = movement.reshape_unchecked(whole, (whole.type.size,))
    return movement.reshape_unchecked(movement.narrow(flat, 0, item.index, 1), ())


def _as_dim(item: Any) -> Dim:
    if not isinstance(item, Unknown):
        return item
    trace = current_trace()
    key = (item.value, item.index)
    if key not in trace.symbols or not trace.is_visible(trace.definitions[trace.symbols[key]]):
        number = elementwise.astype(as_scalar(item), dtypes.int64)
        number = elementwise.minimum(elementwise.maximum(number, -_FARTHEST), _FARTHEST)
        found = scalar.as_size(number)
        if not isinstance(found, Symbol):
            return found
        trace.symbols[key] = found
    return trace.refine_dim(trace.symbols[key])


def dims(x: Tensor, what: str) -> list[Dim]:
    """An integer tensor's elements as sizes, which may be negative."""
    if x.dtype.kind not in "iu":
        raise DTypeError(f"{what} must hold integers, not {x.dtype}.")
    return [_as_dim(item) for item in elements(x, what)]


def dim(x: Tensor, what: str) -> Dim:
    checks.require_equal(x.type.size, 1, f"{what} must be one number, not {{}}.", x.type.size)
    return dims(elementwise.astype(x, dtypes.int64), what)[0]


def nonnegative(items: Sequence[Dim], what: str) -> list[Dim]:
    for item in items:
        checks.require_at_least(item, 0, f"{what} cannot be negative, but is {{}}.", item)
    return [sizes.larger(item, 0) for item in items]


def shape(x: Tensor, what: str) -> list[Dim]:
    return nonnegative(dims(x, what), what)


def numbers(x: Tensor | Sequence[Any], what: str) -> list[Any]:
    """Numbers that decide the graph's form, from an input or from an older opset's attribute."""
    if not isinstance(x, Tensor):
        return list(x)
    items = elements(x, what)
    unknown = [item.value for item in items if isinstance(item, Unknown)]
    if unknown:
        current_trace().demand(unknown, what)
        raise UnsupportedError(
            f"{what} must be known when the model is loaded, but is computed as it runs. "
            "Make it an initializer, or run the model with hybridize.onnx_backend."
        )
    return [scalar.fixed(item, what) if isinstance(item, Size) else item for item in items]


def number(x: Tensor, what: str) -> Any:
    (only,) = numbers(x, what)
    return only
