"""NumPy's indexing, for reading and assigning, in terms of `Slice`, `Take` and their writers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, IndexingError
from hybridize._ir import Dim, Shape, Size, dtypes, sizes
from hybridize._ops import (
    callers,
    checks,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    scalar,
    sharing,
)
from hybridize._ops.mode import mode
from hybridize._ops.sharing import How
from hybridize._ops.tensor import Tensor, array_of, trace_of, wrap

_PLAIN_BOUNDS = frozenset((int, type(None)))
_INDEXED = How.INDEXED  # looking up an enum's member is slow


def slice_window(key: slice, size: Dim) -> tuple[Dim, Dim, Dim]:
    """The start, step and length that a slice selects from an axis."""
    parts = (key.start, key.stop, key.step)
    start, stop, step = (None if part is None else scalar.to_dim(part) for part in parts)
    step = 1 if step is None else step
    message = "A slice cannot have a step of zero."
    checks.require_at_least(sizes.larger(step, -step), 1, message, error=ArgumentError)
    backwards = sizes.is_negative(step)

    def clamped(bound: Dim) -> Dim:
        if isinstance(bound, int):  # beyond any real size, and safe to compute with in 64 bits
            bound = max(-(1 << 60), min(bound, 1 << 60))
        if sizes.known_at_least(bound, 0):
            return sizes.smaller(bound, size - backwards)
        bound = sizes.larger(bound + size * sizes.is_negative(bound), -backwards)
        return sizes.smaller(bound, size - backwards)

    first = backwards * (size - 1) if start is None else clamped(start)
    last = size - backwards * (size + 1) if stop is None else clamped(stop)
    sign = 1 - 2 * backwards
    return first, step, sizes.larger(sizes.ceil_div((last - first) * sign, step * sign), 0)


@dataclass
class _Selection:
    """A key taken apart. `shape` is the tensor's, with a 1 added for each new axis."""

    shape: list[Dim] = field(default_factory=list)
    windows: list[tuple[Dim, Dim, Dim]] = field(default_factory=list)
    # The axes that an integer removes, and the checked indices of those that a tensor picks from.
    dropped: list[int] = field(default_factory=list)
    picked: dict[int, Tensor] = field(default_factory=dict)
    separated: bool = False

    def add(self, size: Dim, window: tuple[Dim, Dim, Dim] | None = None) -> int:
        self.shape.append(size)
        self.windows.append(window or (0, 1, size))
        return len(self.shape) - 1

    @property
    def slicer(self) -> movement.Slice:
        starts, steps, lengths = (tuple(w[i] for w in self.windows) for i in range(3))
        return movement.Slice(starts, steps, lengths)

    @property
    def is_whole(self) -> bool:
        return all(w == (0, 1, size) for w, size in zip(self.windows, self.shape, strict=True))

    @property
    def kept_shape(self) -> Shape:
        return tuple(w[2] for axis, w in enumerate(self.windows) if axis not in self.dropped)

    def arrangement(self) -> tuple[list[int], int]:
        """An order of the axes that brings the picked ones together, and where they then begin."""
        others = [axis for axis in range(len(self.shape)) if axis not in self.picked]
        at = 0 if self.separated else min(self.picked)
        return [*others[:at], *self.picked, *others[at:]], at

    def flat_indices(self) -> Tensor:
        shapes = [index.type.shape for index in self.picked.values()]
        try:
            movement.broadcast_shapes("Indexing", shapes)
        except ValueError as error:
            raise IndexingError(getattr(error, "message", str(error))) from None
        total: Any = None
        for axis, index in self.picked.items():
            total = index if total is None else total * self.shape[axis] + index
        return total


def _normal_item(item: Any) -> Any:
    """None, an ellipsis, a slice, a size or a tensor."""
    if item is None or item is ... or isinstance(item, slice | Tensor | Size):
        return item
    if isinstance(item, scalar.Scalar) and item.kind is not float:
        return item.tensor() if item.dim is None else item.dim
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        empty = isinstance(item, list | tuple | range) and not len(item)
        return creation.as_tensor(item, dtypes.int64 if empty else None)
    if hasattr(item, "__index__") and not isinstance(item, scalar.Scalar):
        return item.__index__()
    raise IndexingError(f"{item!r} is not an index. Use integers, slices, None, ... or tensors.")


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype.kind == "b":
        return item.ndim
    return int(item is not None and item is not ...)


def _position(index: Dim, size: Dim) -> Dim:
    room = size - 1 - sizes.larger(index, -1 - index)
    checks.require_at_least(room, 0, gathering.OUT_OF_RANGE, index, size, error=IndexingError)
    return index + size * sizes.is_negative(index)


def _select(shape: Shape, key: Any) -> _Selection:
    items = [_normal_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexingError(f"There are too many indices for a tensor of shape {shape}.")
    has_tensor = any(isinstance(item, Tensor) for item in items)
    fancy = [i for i, item in enumerate(items) if isinstance(item, Tensor | int | Size)]
    has_array = any(isinstance(i, Tensor) and (i.ndim or i.dtype.kind == "b") for i in items)
    found = _Selection(separated=has_array and fancy[-1] - fancy[0] >= len(fancy))
    left = list(shape)
    for item in items if ellipses else [*items, ...]:
        if item is None:
            found.add(1)
        elif item is ...:
            for _ in range(spare):
                found.add(left.pop(0))
        elif isinstance(item, slice):
            found.add(left[0], slice_window(item, left.pop(0)))
        elif isinstance(item, Tensor) and item.dtype.kind == "b":
            covered, left = tuple(left[: item.ndim]), left[item.ndim :]
            _require_mask(item.type.shape, covered, or_empty=True)
            found.picked[found.add(sizes.product(covered))] = gathering.flat_nonzero(item)
        elif has_tensor:
            index = item if isinstance(item, Tensor) else creation.size_value(item)
            if index.dtype == dtypes.uint8:
                _warn_of_mask(index.type.shape, left)
            size = left.pop(0)
            found.picked[found.add(size)] = gathering.valid_indices(index, size)
        else:
            found.dropped.append(found.add(left[0], (_position(item, left.pop(0)), 1, 1)))
    return found


def _warn_of_mask(shape: Shape, axes: list[Dim]) -> None:
    fits = (sizes.known_equal(a, b) is not False for a, b in zip(shape, axes, strict=False))
    if len(shape) <= len(axes) and all(fits):
        callers.warn_of_habit(
            "A uint8 index holds positions here, as in NumPy, and is a mask in PyTorch. "
            "Write index.bool() for a mask, or index.long() for positions."
        )


def _warn_of_order(found: _Selection) -> None:
    """PyTorch applies integers first, so that they do not separate the tensors in a key."""
    if not found.separated:
        return
    arrays = [axis for axis, index in found.picked.items() if index.ndim]
    others = [axis for axis in range(len(found.shape)) if axis not in found.picked]
    is_together = not any(arrays[0] < axis < arrays[-1] for axis in others)
    if is_together and others and others[0] < arrays[0]:
        callers.warn_of_habit(
            "Where a slice separates an integer from a tensor in an index, the tensor's axes come "
            "first here, as in NumPy, and stay in place in PyTorch. Index in two steps, as in "
            "x[0][:, index], or keep the axis, as in x[0:1, :, index]."
        )


def _require_mask(mask: Shape, covered: Shape, or_empty: bool = False) -> None:
    message = "A mask of shape {} cannot index axes of sizes {}. They must be equal."
    for a, b in zip(mask, covered, strict=True):
        misfit = (a - b) * a if or_empty and sizes.known_equal(a, 0) is not False else a - b
        checks.require_equal(misfit, 0, message, mask, covered, error=IndexingError)


def _reshaped(x: Tensor, shape: Any) -> Tensor:
    return x if x.type.shape == tuple(shape) else movement.reshape_unchecked(x, shape)


def _transposed(x: Tensor, order: Any) -> Tensor:
    return x if list(order) == sorted(order) else movement.transpose(x, order)


def _merged(window: Tensor, found: _Selection) -> tuple[Tensor, int]:
    """The window with its picked axes made one, and that axis."""
    order, at = found.arrangement()
    window = _transposed(window, order)
    end = at + len(found.picked)
    shape = window.type.shape
    return _reshaped(window, (*shape[:at], sizes.product(shape[at:end]), *shape[end:])), at


def _is_basic(item: Any) -> bool:
    if type(item) is slice:
        return _PLAIN_BOUNDS.issuperset(map(type, (item.start, item.stop, item.step)))
    return type(item) is int or item is None or item is ...


def _plain_view(x: Tensor, key: Any) -> Tensor | None:
    """NumPy's own answer, where there is nothing to record and the key is basic and valid."""
    if mode.trace or x._trace or (x._edge and mode.grad_enabled) or dispatch.hooks.observe:
        return None
    if mode.gpu or not (all(map(_is_basic, key)) if type(key) is tuple else _is_basic(key)):
        return None
    try:
        part = wrap(np.asarray(x._data[key]))  # type: ignore[index]  # no trace
    except (IndexError, ValueError, OverflowError):
        return None
    return sharing.view(part, x, _INDEXED, key)


def get_item(x: Tensor, key: Any) -> Tensor:
    if (view := _plain_view(x, key)) is not None:
        return view
    found = _select(x.type.shape, key)
    _warn_of_order(found)
    window = _reshaped(x, found.shape)
    window = window if found.is_whole else dispatch.apply(found.slicer, window)
    if not found.picked:
        return sharing.view(movement.reshape_unchecked(window, found.kept_shape), x, _INDEXED, key)
    merged, axis = _merged(window, found)
    indices = found.flat_indices()
    taken = dispatch.apply(gathering.Take(axis), merged, indices)
    return taken if indices.ndim else sharing.view(taken, x, _INDEXED, key)


def _spread(value: Tensor, shape: Shape) -> Tensor:
    extra = value.ndim - len(shape)
    if extra > 0:
        message = "A value of shape {} cannot be assigned to positions of shape {}."
        for dim in value.type.shape[:extra]:
            checks.require_equal(dim, 1, message, value.type.shape, shape)
        value = movement.reshape_unchecked(value, value.type.shape[extra:])
    return value if value.type.shape == shape else movement.broadcast_to(value, shape)


def with_item(x: Tensor, key: Any, value: Any, accumulate: bool = False) -> Tensor:
    """`x` with `value` at `key`. With `accumulate` it is added, once for each repeated index."""
    found = _select(x.type.shape, key)
    return _with_selection(x, found, creation.as_tensor(value, x.dtype), accumulate)


def _with_selection(x: Tensor, found: _Selection, value: Tensor, accumulate: bool) -> Tensor:
    whole = _reshaped(x, found.shape)
    slicer = found.slicer
    if found.picked:
        window = whole if found.is_whole else dispatch.apply(slicer, whole)
        merged, axis = _merged(window, found)
        indices = found.flat_indices()
        order = found.arrangement()[0]
        updates = _spread(value, gathering.Take(axis).infer(merged.type, indices.type).shape)
        merged = dispatch.apply(gathering.Scatter(axis, accumulate), merged, indices, updates)
        window = _reshaped(merged, [slicer.shape[a] for a in order])
        window = _transposed(window, movement.inverse_order(order))
    else:
        window = _reshaped(_spread(value, found.kept_shape), slicer.shape)
        window = dispatch.apply(slicer, whole) + window if accumulate else window
    if not found.is_whole:
        window = dispatch.apply(movement.UpdateSlice(slicer.starts, slicer.steps), whole, window)
    return movement.reshape_unchecked(window, x.type.shape)


def _write_in_place(x: Tensor, found: _Selection, value: Tensor) -> None:
    """Plain eager assignment, which keeps a loop that fills a tensor linear."""
    is_own = x._is_sole_holder()  # asked before a local name holds the array too
    array = array_of(x)
    if not (is_own and array.base is None and array.flags.writeable):
        array = np.array(array, order="C")
    x._data = array = np.asarray(array, order="C")
    slicer = found.slicer
    window = slicer.evaluate(array.reshape(found.shape))  # type: ignore[arg-type]  # plain ints
    if not found.picked:
        window[...] = array_of(_spread(value, found.kept_shape)).reshape(window.shape)
        return
    order, at = found.arrangement()
    window = window.transpose(order)
    indices = found.flat_indices()
    selected = (*window.shape[:at], *indices.shape, *window.shape[at + len(found.picked) :])
    key = (slice(None),) * at + tuple(map(array_of, found.picked.values()))
    window[key] = array_of(_spread(value, selected))


def set_item(x: Tensor, key: Any, value: Any) -> None:
    sharing.refuse_view(x)
    update = creation.as_tensor(value, x.dtype)
    if isinstance(key, Tensor) and key.dtype.kind == "b" and not update.ndim and key.ndim <= x.ndim:
        _require_mask(key.type.shape, x.type.shape[: key.ndim])
        mask = movement.reshape_unchecked(key, key.type.shape + (1,) * (x.ndim - key.ndim))
        x._assign(elementwise.where(mask, update, x))
        return
    found = _select(x.type.shape, key)
    if update.type.size != 1:
        _warn_of_order(found)
    involved = [x, update, *found.picked.values()]
    taped = mode.grad_enabled and (x.requires_grad or update.requires_grad)
    if taped or mode.gpu or trace_of(involved) is not None:
        x._assign(_with_selection(x, found, update, False))
    else:
        if x._steps is not None:
            sharing.warn_of_write(x)
        _write_in_place(x, found, update)
