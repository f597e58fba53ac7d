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
from hybridize._ir import Dim, Shape, sizes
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


# The layout that those libraries would have. A seam is a place between two axes, or after the
# last, where the memory is not contiguous. It is named by the number of elements in front of it.


def _places(shape: Shape) -> list[Dim]:
    return [sizes.product(shape[:axis]) for axis in range(len(shape) + 1)]


def _indexed_axes(key: Any, rank: int) -> list[int | None]:
    """The axis that each axis of `x[key]` comes from, or None if it is new or taken in steps."""
    items = key if isinstance(key, tuple) else (key,)
    spare = rank - sum(item is not None and item is not ... for item in items)
    old = iter(range(rank))
    axes: list[int | None] = []
    for item in items:
        if item is None:
            axes.append(None)
        elif item is ...:
            axes += itertools.islice(old, spare)
        elif isinstance(item, slice):
            axis = next(old)
            is_plain = item.step is None or (type(item.step) is int and item.step == 1)
            axes.append(axis if is_plain else None)
        else:
            next(old)
    return [*axes, *old]


def _moved_seams(seams: set[Dim], old: Shape, new: Shape, axes: Sequence[int | None]) -> set[Dim]:
    """The seams of a view of shape `new`, each of whose axes is all or part of an old one."""
    old_places = _places(old)
    new_places = _places(new)
    real = [axis for axis, size in enumerate(old) if size != 1]
    following = dict(itertools.pairwise([*real, len(old)]))
    kept = [axis for axis, size in enumerate(new) if size != 1]
    moved = set()
    for axis, after in itertools.pairwise([*kept, len(new)]):
        source = axes[axis]
        neighbour = len(old) if after == len(new) else axes[after]
        is_joined = (
            source is not None
            and neighbour is not None
            and following.get(source) == neighbour
            and old_places[neighbour] not in seams
            and (after == len(new) or new[after] == old[neighbour])
        )
        if not is_joined:
            moved.add(new_places[after])
    return moved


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
    seams: set[Dim] = set()
    overlaps = False
    for (base, _, how, detail), (old, new) in zip(steps, itertools.pairwise(shapes), strict=True):
        bases.append((base(), how))
        if how is How.SPREAD and sizes.product(old) == sizes.product(new):
            how = How.RESHAPED
        if how is How.RESHAPED and not seams.issubset(_places(new)):  # they would copy
            bases.clear()
            seams.clear()
            overlaps = False
        elif how not in (How.RESHAPED, How.DETACHED):
            seams = _moved_seams(seams, old, new, _source_axes(how, detail, old, new))
            overlaps = overlaps or how is How.SPREAD
    in_use = (how for base, how in reversed(bases) if base is not x and _is_in_use(base))
    return _Reach(next(in_use, None), overlaps, not seams)


def _source_axes(how: How, detail: Any, old: Shape, new: Shape) -> Sequence[int | None]:
    if how is How.PERMUTED:
        return [axis % len(old) for axis in detail]
    if how is How.INDEXED:
        return _indexed_axes(detail, len(old))
    return range(len(new)) if how is How.NARROWED else [None] * len(new)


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
