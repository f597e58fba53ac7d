"""Which tensors would share memory in NumPy or PyTorch, where a write to one would reach another.

Here none do. A view or a detached tensor only notes the steps that made it, which is cheap, and
they are followed when it is written to.
"""

from __future__ import annotations

import dis
import enum
import itertools
import sys
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, Shape, Symbol, sizes
from hybridize._ops import callers
from hybridize._ops.mode import mode

if TYPE_CHECKING:
    from hybridize._ops.tensor import Tensor


class How(enum.Enum):
    DETACHED = enum.auto()
    RESHAPED = enum.auto()
    PERMUTED = enum.auto()  # by an order of the axes
    INDEXED = enum.auto()  # by a key
    NARROWED = enum.auto()
    SCATTERED = enum.auto()  # no two axes lie together
    SPREAD = enum.auto()  # an element may appear several times


# The base, its shape, and what was done to it. A plain tuple, since each view makes one.
Step = tuple["ref[Tensor]", Shape, How, Any]
# So that `x = x[1:]` in a loop keeps no growing record.
_MOST_STEPS = 16


def link(tensor: Tensor, base: Tensor, how: How, detail: Any = None) -> Tensor:
    """Note that a new tensor would share memory with `base`."""
    step = (ref(base), base._data.shape, how, detail)
    earlier = base._steps
    if earlier is None:
        tensor._steps = (step,)
    elif len(earlier) < _MOST_STEPS:
        tensor._steps = (*earlier, step)
    else:
        tensor._steps = ((*earlier[0][:2], How.RESHAPED, None), *earlier[2:], step)
    return tensor


def view(tensor: Tensor, base: Tensor, how: How, detail: Any = None) -> Tensor:
    """`link`, for what NumPy too would have made a view. Item assignment to it may be refused."""
    tensor._is_view = True
    is_untraceable = base._is_view and base._steps is None
    return tensor if is_untraceable else link(tensor, base, how, detail)


def detached(tensor: Tensor) -> Tensor:
    """`tensor.detach()`, on a user's behalf."""
    return link(tensor._without_history(), tensor, How.DETACHED)


def disown(tensor: Tensor) -> None:
    tensor._steps = None
    tensor._is_view = False


# The strides that those libraries would have, counted in elements. A new symbol is a stride that
# joins up with no other.


def indexed_strides(key: Any, strides: Sequence[Dim]) -> list[Dim]:
    items = key if isinstance(key, tuple) else (key,)
    spare = len(strides) - sum(item is not None and item is not ... for item in items)
    old = iter(strides)
    new: list[Dim] = []
    for item in items:
        if item is None:
            new.append(0)
        elif item is ...:
            new += itertools.islice(old, spare)
        elif isinstance(item, slice):
            step = 1 if item.step is None else item.step
            new.append(next(old) * (step if type(step) is int else Symbol()))
        else:
            next(old)
    return [*new, *old]


def _reshaped_strides(old: Shape, strides: Sequence[Dim], new: Shape) -> list[Dim] | None:
    """None if axes would be merged that do not lie together, which takes a copy."""
    real = [axis for axis, size in enumerate(old) if size != 1]
    # The stride in front of each gap in memory, by the number of positions in front of it.
    gaps = {
        sizes.product(old[:after]): strides[axis]
        for axis, after in itertools.pairwise(real)
        if strides[axis] != strides[after] * old[after]
    }
    stride = strides[real[-1]] if real else 1
    result = []
    for axis in reversed(range(len(new))):
        stride = gaps.pop(sizes.product(new[: axis + 1]), stride)
        result.append(stride)
        stride = stride * new[axis]
    return None if gaps else result[::-1]


def _strides_after(step: Step, strides: Sequence[Dim], new: Shape) -> Sequence[Dim] | None:
    _, old, how, detail = step
    if how is How.PERMUTED:
        return [strides[axis] for axis in detail]
    if how is How.INDEXED:
        return indexed_strides(detail, strides)
    if how is How.SCATTERED or _repeats_elements(step, new):
        return [Symbol() for _ in new]
    return strides if how is How.NARROWED else _reshaped_strides(old, strides, new)


def strides_through(x: Tensor, strides: Sequence[Dim]) -> Sequence[Dim] | None:
    """The strides of a view, from those of the tensor that it was taken from. None for a copy."""
    steps = x._steps or ()
    shapes = [*(step[1] for step in steps[1:]), x._data.shape]
    for step, new in zip(steps, shapes, strict=False):
        if (kept := _strides_after(step, strides, new)) is None:
            return None
        strides = kept
    return strides


def is_view(x: Tensor) -> bool:
    return x._steps is not None


def _repeats_elements(step: Step, new: Shape) -> bool:
    return step[2] is How.SPREAD and sizes.product(step[1]) != sizes.product(new)


class _Reach(NamedTuple):
    """Where a write would go."""

    in_use: How | None  # the step from the nearest base that is still in use
    overlaps: bool
    is_contiguous: bool


def _reach(x: Tensor) -> _Reach:
    steps = x._steps or ()
    shapes = [*(step[1] for step in steps), x._data.shape]
    if (trace := mode.trace) is not None:
        shapes = [tuple(map(trace.refine_dim, shape)) for shape in shapes]
    bases: list[tuple[Tensor | None, How]] = []
    strides: Sequence[Dim] = sizes.dense_strides(shapes[0])
    overlaps = False
    for (base, _, how, detail), (old, new) in zip(steps, itertools.pairwise(shapes), strict=True):
        step = (base, old, how, detail)
        bases.append((base(), how))
        overlaps = overlaps or _repeats_elements(step, new)
        kept = _strides_after(step, strides, new)
        strides = sizes.dense_strides(new) if kept is None else kept
        if kept is None:  # a copy, from which no write gets back
            bases.clear()
            overlaps = False
    in_use = (how for base, how in reversed(bases) if base is not x and _is_in_use(base))
    axes = zip(shapes[-1], strides, sizes.dense_strides(shapes[-1]), strict=True)
    is_contiguous = all(size == 1 or stride == dense for size, stride, dense in axes)
    return _Reach(next(in_use, None), overlaps, is_contiguous)


def _is_in_use(base: Tensor | None) -> bool:
    return base is not None and (mode.trace is None or mode.trace.is_in_use(base))


def contiguous(x: Tensor) -> Tensor:
    """A tensor that may be written to. PyTorch would copy unless it is contiguous already."""
    if x._steps is None:
        return x._snapshot() if x._is_view else x
    if not _reach(x).is_contiguous:
        return x._snapshot()
    return link(x._snapshot(), x, How.RESHAPED) if x._is_view else x


# Writes.


def refuse_view(x: Tensor) -> None:
    if not x._is_view:
        return
    # An adapter's tensor is a view of a passing stand-in, whose end says nothing about the base.
    if x._steps is not None and not hasattr(x, "_result_class"):
        reach = _reach(x)
        if reach.in_use is None and not reach.overlaps:
            return
    raise ArgumentError(
        "This tensor was sliced or reshaped from another, and writing to it would not change "
        "that one. Index the original in one step, as in t[i, j] = v, or write to a .clone()."
    )


def warn_of_write(x: Tensor) -> None:
    if callers.calling_user(callers.RELAY_WRITES) is None:
        return
    how = _reach(x).in_use
    if how is How.DETACHED:
        callers.warn_of_habit(
            "This changes a tensor from detach(), .data or state_dict(), and not its source, which "
            "PyTorch would change too. To change the source, write to it under hz.no_grad(), or use "
            "load_state_dict or state_dict(keep_vars=True). To leave it alone, write to a .clone().",
            callers.RELAY_WRITES,
        )
    elif how is not None:
        callers.warn_of_habit(
            "This changes a tensor that was sliced or reshaped from another, and not that one, which "
            "NumPy or PyTorch would change too. To change it, index it in one step, as in t[i] += v. "
            "To leave it alone, write u = u + v, or write to a .clone().",
            callers.RELAY_WRITES,
        )


class _Counter:
    """Finds how many references this Python has to the item within `x[i] += v`."""

    def __getitem__(self, key: int) -> _Counter:
        return _Counter()

    def __iadd__(self, other: int) -> Any:
        return sys.getrefcount(self)

    def __setitem__(self, key: int, references: int) -> None:
        self.references = references


_counter: Any = _Counter()
_counter[0] += 0
_SWAP = dis.opmap["SWAP"]


def is_written_back(x: Tensor, references: int, caller: FrameType) -> bool:
    """Whether `x` is the passing item of `t[i] += v`, which Python is about to store in `t`."""
    if not x._steps or x._steps[-1][2] is not How.INDEXED:
        return False
    if callers.is_interpreter(caller):
        return not _is_in_use(x)
    if references > _counter.references and mode.trace is None:  # a trace may hold more
        return False
    # For a variable the next instruction is a store. Zeros are the room for caches.
    following = caller.f_code.co_code[caller.f_lasti + 2 : caller.f_lasti + 32 : 2]
    return following.lstrip(b"\0")[0] == _SWAP
