"""Subscripts. Unlike NumPy, PyTorch applies integers and slices first, and tensors to the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, IndexingError
from hybridize._ir import Shape, dtypes
from hybridize._ops import checks, creation, elementwise, indexing, movement, scalar
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._ops.views import require_apart
from hybridize._torch.dtypes import cast
from hybridize._torch.operators.sharing import strides_of, view_of
from hybridize._torch.table import Memory, capture_trace, operator, refusal

_ALL = slice(None)
_LONGEST_LIST_OF_AXES = 31


def _slice(item: slice) -> slice:
    bounds = (item.start, item.stop, item.step)
    start, stop, step = (None if bound is None else scalar.to_dim(bound) for bound in bounds)
    if step is not None:
        message = "The step of a slice must be greater than zero. Use flip() to go backwards."
        checks.require_at_least(step, 1, message, error=ArgumentError)
    return slice(start, stop, step)


def _item(item: Any) -> Any:
    """In a form that later writes to the user's tensors leave as it is."""
    if isinstance(item, slice):
        return _slice(item)
    if isinstance(item, Scalar) and item.kind is not float:
        return item.tensor() if item.dim is None else item.dim
    if isinstance(item, list | tuple | range | np.ndarray):
        item = creation.as_tensor(item)
        item = elementwise.astype(item, dtypes.int64) if item.dtype.kind == "f" else item
    if isinstance(item, Tensor):
        is_mask = item.dtype == dtypes.uint8
        return (elementwise.astype(item, dtypes.bool_) if is_mask else item)._snapshot()
    return item


def _items(key: Any) -> list[Any]:
    """A short list that holds more than numbers counts as a tuple."""
    if isinstance(key, list) and len(key) <= _LONGEST_LIST_OF_AXES:
        kinds = Tensor | Sequence | slice | np.ndarray
        if any(item is None or item is ... or isinstance(item, kinds) for item in key):
            key = tuple(key)
    return [_item(item) for item in (key if isinstance(key, tuple) else (key,))]


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype.kind == "b":
        return item.ndim
    return int(item is not None and item is not ... and type(item) is not bool)


@dataclass(frozen=True)
class _Key:
    """`x[key]` is `x[basic][advanced]` by NumPy's rules. The first gives a view."""

    basic: tuple[Any, ...]
    advanced: tuple[Any, ...]

    @classmethod
    def of(cls, x: Tensor, key: Any) -> _Key:
        items = _items(key)
        spare = x.ndim - sum(map(_axes_used, items))
        if spare < 0 or sum(item is ... for item in items) > 1:
            raise IndexingError(f"There are too many indices for a tensor of shape {x.type.shape}.")
        basic: list[Any] = []
        advanced: list[Any] = []
        for item in items:
            if item is ...:
                basic += [_ALL] * spare
                advanced += [_ALL] * spare
            elif type(item) is bool:
                basic.append(None)
                advanced.append(creation.iota(int(item)))
            elif isinstance(item, Tensor) and (item.ndim or item.dtype.kind == "b"):
                basic += [_ALL] * _axes_used(item)
                advanced.append(item)
            else:
                basic.append(item)
                advanced += [_ALL] * (item is None or isinstance(item, slice))
        while advanced and advanced[-1] is _ALL:
            advanced.pop()
        return cls(tuple(basic), tuple(advanced))

    @property
    def pattern(self) -> list[Any]:
        """The basic part, without the values of its integers."""
        items = [item if item is None or isinstance(item, slice) else int for item in self.basic]
        while items and items[-1] == _ALL:
            items.pop()
        return items

    def strides(self, x: Tensor) -> Shape | None:
        if (given := strides_of(x)) is None:
            return None
        left = list(given)
        found = []
        for item in self.basic:
            stride = 1 if item is None else left.pop(0)
            if item is None or isinstance(item, slice):
                found.append(stride if item is None or item.step is None else stride * item.step)
        return (*found, *left)

    def view(self, x: Tensor) -> Tensor:
        return view_of(x, self.window, self.with_window, self.strides(x), pattern=self.pattern)

    def window(self, x: Tensor) -> Tensor:
        return x if self._is_whole else indexing.get_item(x, self.basic)

    def with_window(self, x: Tensor, new: Tensor) -> Tensor:
        return indexing.with_item(x, self.basic, new)

    @property
    def _is_whole(self) -> bool:
        return all(item is _ALL for item in self.basic)


@operator("Tensor.__getitem__", Memory.OWN)
def get_item(x: Tensor, key: Any) -> Tensor:
    found = _Key.of(x, key)
    if found.advanced:
        return indexing.get_item(found.window(x), found.advanced)._snapshot()
    return found.view(x)


def _with_picked(x: Tensor, key: tuple[Any, ...], value: Tensor, accumulate: bool) -> Tensor:
    *before, last = key
    is_mask = isinstance(last, Tensor) and last.dtype.kind == "b"
    if is_mask and all(item is _ALL for item in before) and not value.ndim and not accumulate:
        # Filling by a mask needs no list of its positions.
        shape = last.type.shape
        covered = x.type.shape[len(before) :][: last.ndim]
        message = "A mask of shape {} cannot index axes of sizes {}. They must be equal."
        checks.require_same_shape(shape, covered, message, shape, covered)
        after = (1,) * (x.ndim - len(before) - last.ndim)
        return elementwise.where(movement.reshape_unchecked(last, shape + after), value, x)
    return indexing.with_item(x, key, value, accumulate)


def with_item(x: Tensor, key: Any, value: Any, accumulate: bool = False) -> Tensor:
    found = _Key.of(x, key)
    new = cast(value, x.dtype)
    if not found.advanced:
        return indexing.with_item(x, found.basic, new, accumulate)
    return found.with_window(x, _with_picked(found.window(x), found.advanced, new, accumulate))


@operator("Tensor.__setitem__", Memory.OWN)
def set_item(x: Tensor, key: Any, value: Any) -> None:
    trace = capture_trace()
    if isinstance(value, Tensor) and value.ndim and trace.root(value) is trace.root(x):
        found = _Key.of(x, key)
        if found.advanced:
            raise refusal(
                "Assigning a part of a tensor to itself by index tensors, without clone(),"
            )
        require_apart(trace.views, found.view(x), value)
    x._assign(with_item(x, key, value))


@operator("select", Memory.OWN)
def select(input: Tensor, dim: int, index: Any) -> Tensor:
    return get_item(input, (*[_ALL] * checks.normal_axis(dim, input.ndim), index))
