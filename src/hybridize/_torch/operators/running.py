"""Running extremes, differences and integrals along an axis."""

from __future__ import annotations

from typing import Any

from hybridize._array import statistics
from hybridize._array.elementwise import logaddexp
from hybridize._array.gathering import along_axis
from hybridize._ops import checks, control, creation, dispatch, elementwise, movement, reductions
from hybridize._ops.gathering import Take
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, promoted, require_kinds
from hybridize._torch.operators.arithmetic import Binary, mul
from hybridize._torch.operators.reducing import axis_of, with_rank_of
from hybridize._torch.stand_ins import returned
from hybridize._torch.table import Memory, add_row, operator


def _scanned(combine: Binary, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it, in rounds that double the reach."""
    length = x.type.shape[axis]
    size = creation.size_value(length)

    def double(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        running, reach = state
        earlier = elementwise.maximum(creation.iota(length) - reach, 0)
        combined = combine(dispatch.apply(Take(axis), running, earlier), running)
        has_earlier = creation.iota(length, axis, x.ndim) >= reach
        return reach * 2 < size, [elementwise.where(has_earlier, combined, running), reach * 2]

    return control.loop(double, [x.clone(), creation.size_value(1)], go_on=size > 1)[1][0]


def _running_extreme(name: str, better: Binary) -> Any:
    """Of equal elements, the last is chosen."""

    def row(input: Tensor, dim: int) -> Any:
        x = movement.with_rank(input, 1)
        axis = axis_of(input, dim)
        is_best = (x == _scanned(better, x.detach(), axis)) | (x != x)
        places = elementwise.where(is_best, creation.iota(x.type.shape[axis], axis, x.ndim), 0)
        indices = _scanned(elementwise.maximum, places, axis)
        return returned(name, *with_rank_of(input, along_axis(x, indices, axis), indices))

    return row


add_row("cummax", _running_extreme("cummax", elementwise.maximum), Memory.DENSE)
add_row("cummin", _running_extreme("cummin", elementwise.minimum), Memory.DENSE)


@operator("logcumsumexp", Memory.DENSE)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    require_kinds("f", "logcumsumexp", input)
    totals = _scanned(logaddexp, movement.with_rank(input, 1), axis_of(input, dim))
    return with_rank_of(input, totals)[0]


@operator("diff", Memory.DENSE)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    if n == 0:
        return input.clone()
    parts = promoted(*(part for part in (prepend, input, append) if part is not None))
    return statistics.diff(movement.concat(parts, dim), n, dim)


def _ends(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The left and the right end of each interval. The axis counts from the back."""
    count = x.type.shape[axis] - 1
    checks.require_at_least(
        count, 0, "There are no points along axis {} of {}.", axis, x.type.shape
    )
    return movement.narrow(x, axis, 0, count), movement.narrow(x, axis, 1, count)


def _areas(y: Tensor, x: Tensor | None, dx: Any, dim: int) -> Tensor:
    axis = checks.normal_axis(dim, y.ndim) - y.ndim
    left, right = _ends(y, axis)
    if x is None:
        return as_float(left + right) * dx / 2
    if x.ndim == 1:
        x = movement.reshape_unchecked(x, (x.type.size, *(1,) * (-axis - 1)))
    low, high = _ends(movement.with_rank(x, y.ndim), axis)
    return mul(left + right, high - low) / 2


@operator("torch.trapezoid torch.trapz", Memory.DENSE)
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = 1, dim: int = -1) -> Tensor:
    return reductions.sum(_areas(y, x, dx, dim), checks.normal_axis(dim, y.ndim) - y.ndim)


@operator("torch.cumulative_trapezoid", Memory.DENSE)
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Any = 1, dim: int = -1
) -> Tensor:
    axis = checks.normal_axis(dim, y.ndim) - y.ndim
    return statistics.cumulative_sum(_areas(y, x, dx, dim), axis)
