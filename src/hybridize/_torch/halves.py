"""PyTorch's 16-bit floats. A graph computes them in float32, and only a cell's class remembers.

Values are rounded where the code converts them and where they leave the graph, as under
`torch.compile`, and not after each operator.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from hybridize._array.elementwise import isfinite, where
from hybridize._errors import HabitWarning, Location, user_location
from hybridize._ir import dtypes
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import THEIRS, cast
from hybridize._trees import leaves, replaced


class Half(Tensor):
    __slots__ = ()
    _shown_dtype: ClassVar[torch.dtype]
    _result_class: ClassVar[type]  # what it is after a branch or a loop


CLASSES: dict[object, Any] = {}
for _dtype in (torch.float16, torch.bfloat16):
    _kind = CLASSES[_dtype] = type("Tensor", (Half,), {"__slots__": (), "_shown_dtype": _dtype})
    CLASSES[_dtype]._result_class = _kind

# Rows that name their result's dtype, and those that take it from their second argument.
_NAMED = {"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}
_LIKE_SECOND = ("to", "type_as")
# Their result is made of the first argument's elements alone.
_LIKE_FIRST = ("expand_as", "view_as", "reshape_as", "new_tensor", "masked_fill", "getitem")
# These round a number to the tensor's dtype first.
_COMPARISONS = (
    "eq", "ne", "lt", "le", "gt", "ge", "not_equal", "less", "less_equal", "greater", "greater_equal",
)  # fmt: skip


def shown_dtype(tensor: Tensor) -> torch.dtype | None:
    return getattr(tensor, "_shown_dtype", None)


def dtype_of(tensor: Tensor) -> torch.dtype:
    return shown_dtype(tensor) or THEIRS[tensor.dtype]


_warned: dict[str, dict[Any, Any]] = {}  # Python's record of the warnings shown, for each file


def warn_of_rounding(dtype: torch.dtype) -> None:
    file, line, _ = user_location() or Location("<unknown>", 0)
    message = (
        f"This model has {dtype} weights, but its graph computes in float32 and does not round after "
        "each operator. So a near tie, as between tokens, may go another way than in PyTorch. To "
        "compare the two, use model.float()."
    )
    warnings.warn_explicit(message, HabitWarning, file, line, registry=_warned.setdefault(file, {}))


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The nearest value that the dtype has, by Veltkamp's splitting. Gradients pass unchanged."""
    info = torch.finfo(dtype)
    exact = x.detach()
    scale = where(abs(exact) > 1e30, 2.0**-32, 1.0)  # so that the product does not overflow
    small = exact * scale
    spread = small * (info.eps * 2**23 + 1)
    near = (spread - (spread - small)) / scale
    if dtype == torch.float16:
        step = info.smallest_normal * info.eps
        near = where(abs(exact) < info.smallest_normal, (exact / step).round() * step, near)
        near = where(abs(near) > info.max, near * float("inf"), near)
    return x + where(isfinite(exact), near - exact, 0.0)


def _rounded_number(value: object, dtype: torch.dtype) -> object:
    if isinstance(value, Scalar):
        return rounded(cast(value.tensor(), dtypes.float32), dtype)
    return torch.tensor(value, dtype=dtype).item() if isinstance(value, int | float) else value


def _asked_for(name: str, args: Any, keywords: dict[str, Any]) -> torch.dtype | None:
    if name in _NAMED:
        return _NAMED[name]
    if name in _LIKE_SECOND and args[1:] and isinstance(args[1], Tensor):
        return shown_dtype(args[1]) or torch.float32
    return next(leaves((args, keywords), torch.dtype), None)


def _promoted(operands: list[Tensor]) -> torch.dtype | None:
    floats = [x for x in operands if x.dtype == dtypes.float32]
    deciding = {shown_dtype(x) for x in [x for x in floats if x.ndim] or floats}
    return deciding.pop() if len(deciding) == 1 else None


def call(name: str, row: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """Call a row, which knows only float32, and mark those of its results that are narrower."""
    operands = list(leaves((args, keywords), Tensor))
    asked = _asked_for(name, args, keywords)
    if asked not in CLASSES and not any(map(shown_dtype, operands)):
        return row(*args, **keywords)
    args, keywords = replaced(
        (args, keywords), torch.dtype, lambda dtype: torch.float32 if dtype in CLASSES else dtype
    )
    inherited = _promoted(operands[:1] if name in _LIKE_FIRST else operands)
    wanted = asked or inherited
    if name in _COMPARISONS and inherited is not None:
        args = [_rounded_number(x, inherited) for x in args]

    def marked(result: Tensor) -> Tensor:
        is_given = any(result is operand for operand in operands)
        is_done = is_given and (asked is None or asked == (shown_dtype(result) or torch.float32))
        if is_done or result.dtype != dtypes.float32:
            return result
        if asked is not None and asked in CLASSES and asked != _promoted(operands[:1]):
            result = rounded(result, asked)
        elif is_given:
            result = result._snapshot()
        result.__class__ = CLASSES.get(wanted, Tensor)
        return result

    return replaced(row(*args, **keywords), Tensor, marked)
