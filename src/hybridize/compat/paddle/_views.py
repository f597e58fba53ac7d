"""Which results share their argument's memory in Paddle. `write_through` keeps them in step."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, Symbol, sizes
from hybridize._ops import Tensor, movement, sharing, write_through
from hybridize._ops.scalar import Scalar

Strides = Sequence[Dim]

# The operations that make a view of their first argument, where its layout allows one.
_OPERATIONS = """T contiguous cpu diagonal flatten getitem mT matrix_transpose moveaxis narrow
permute ravel reshape slice squeeze strided_slice t transpose unbind unflatten unfold unsqueeze
view_as"""
OPERATIONS = frozenset(_OPERATIONS.split())

_RESHAPES = frozenset(
    ("flatten", "ravel", "reshape", "squeeze", "unflatten", "unsqueeze", "view_as")
)
_DENSE: Strides = ()  # spares working the strides out

# By the tensor's id, the strides that Paddle would have for those that are not dense.
_strides: dict[int, Strides] = {}


def _strides_of(x: Tensor) -> Strides:
    return _strides.get(id(x)) or sizes.dense_strides(x.type.shape)


def _note_strides(x: Tensor, strides: Strides) -> None:
    if not strides:
        return
    axes = zip(x.type.shape, strides, sizes.dense_strides(x.type.shape), strict=True)
    if any(size != 1 and stride != dense for size, stride, dense in axes):
        _strides[id(x)] = strides
        weakref.finalize(x, _strides.pop, id(x), None)


def require_dense(x: Tensor, method: str) -> None:
    if id(x) in _strides:
        raise ArgumentError(
            f"{method}_ cannot change a transposed or sliced tensor. Write x = x.{method}(...)."
        )


def _is_basic(key: Any) -> bool:
    def is_position(part: Any) -> bool:
        if isinstance(part, Tensor):
            return part.ndim == 0 and part.dtype.kind in "iu"
        return isinstance(part, int | np.integer | Scalar) and not isinstance(part, bool)

    parts = key if isinstance(key, tuple) else (key,)
    return all(p is None or p is ... or isinstance(p, slice) or is_position(p) for p in parts)


def _result_strides(name: str, base: Tensor, result: Tensor, args: Sequence[Any]) -> Strides | None:
    """None where Paddle makes a copy."""
    if name in _RESHAPES and id(base) not in _strides:
        return _DENSE
    strides = _strides_of(base)
    if name == "getitem":
        return sharing.indexed_strides(args[0], strides) if _is_basic(args[0]) else None
    if name == "contiguous" and id(base) in _strides:
        return None
    if sharing.is_view(result):
        return sharing.strides_through(result, strides)
    is_same = result.type.shape == base.type.shape
    return strides if is_same else [Symbol() for _ in range(result.ndim)]


def _link(view: Tensor, base: Tensor, make: Callable[[Tensor], Tensor], key: Any) -> None:
    cell, shape = weakref.ref(view), base.type.shape
    made_shape = view.type.shape

    # A method such as `unsqueeze_` may since have given either of them another shape.
    def move(whole: Tensor) -> Tensor:
        present = cell()
        part = make(_shaped(whole, shape))
        return part if present is None else _shaped(part, present.type.shape)

    def put_back(whole: Tensor, new: Tensor) -> Tensor:
        changed = _shaped(whole, shape)._snapshot()
        changed[key[0]] = _shaped(new, made_shape)
        return _shaped(changed, whole.type.shape)

    write_through.share(view, base, move, put_back if key else None)


def _shaped(x: Tensor, shape: Any) -> Tensor:
    return x if x.type.shape == shape else movement.reshape_unchecked(x, shape)


def _note_undecided(name: str, view: Tensor, base: Tensor) -> None:
    """Free sizes may be 1, or leave no gap, and then Paddle makes no copy after all."""
    layout = [*base.type.shape, *_strides_of(base)]
    if (name in _RESHAPES or name == "contiguous") and sizes.symbols_in(layout):
        write_through.may_share(view, base, layout)


def made_by(name: str, function: Callable[..., Any], base: Tensor, args: Any, kwargs: Any) -> Any:
    """The result of one of `OPERATIONS`, which is a tensor or a list of them."""
    result = function(base._snapshot(), *args, **kwargs)
    is_list = isinstance(result, list)
    for index, view in enumerate(result if is_list else [result]):

        def make(whole: Tensor, index: int = index) -> Any:
            again = function(whole, *args, **kwargs)
            return again[index] if is_list else again

        strides = _result_strides(name, base, view, args)
        sharing.disown(view)
        # In static mode nothing shares memory.
        if strides is not None and (view._trace is None or hasattr(view._trace, "add_view")):
            _note_strides(view, strides)
            _link(view, base, make, args if name == "getitem" else None)
        elif strides is None and view._trace is not None:
            _note_undecided(name, view, base)
    return result


def detached(x: Tensor) -> Tensor:
    view = write_through.detached(x)
    _note_strides(view, _strides.get(id(x), _DENSE))
    return view


class _Writing(threading.local):
    is_passing_on = False


_writing = _Writing()


def passing_on(write: Callable[..., None], *args: Any) -> None:
    """Call a function of `write_through`, whose own assignments must not be passed on again."""
    if _writing.is_passing_on:
        return
    _writing.is_passing_on = True
    try:
        write(*args)
    finally:
        _writing.is_passing_on = False


def set_item(x: Tensor, key: Any, value: Any) -> None:
    passing_on(write_through.set_item, x, key, value)
