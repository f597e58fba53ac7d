"""A tensor's `.grad` together with whether it has one, in either mode."""

from __future__ import annotations

from typing import Any, NamedTuple

from hybridize._ops import creation, elementwise
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor


class Gradient(NamedTuple):
    """`reached` is True, or a boolean scalar of a graph. Where that is false, `value` is zeros."""

    value: Tensor
    reached: Any = True


def read_gradient(tensor: Tensor) -> Gradient | None:
    """The tensor's `.grad`, or None where it is certain to have none."""
    trace: Any = mode.trace or tensor._trace
    if trace is not None:
        return trace.read_gradient(tensor)
    return None if (grad := tensor._gradient()) is None else Gradient(grad)


def write_gradient(tensor: Tensor, value: Tensor, reached: Any = True) -> None:
    """Set the tensor's `.grad`, which is None wherever `reached` is false."""
    trace: Any = mode.trace or tensor._trace
    value = tensor._fitted(creation.as_tensor(value), "gradient")
    if trace is not None:
        trace.write_grad(tensor, value, reached)
    else:
        tensor._grad = value if reached else None


def if_reached(reached: Any, new: Tensor, old: Tensor) -> Tensor:
    return new if reached is True else elementwise.where(reached, new, old)
