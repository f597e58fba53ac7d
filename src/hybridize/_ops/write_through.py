"""Views that write through, imperatively and captured, for the adapters.

An adapter calls `share` where its framework makes a view, and writes with `assign` and `set_item`.
A capture keeps its own views. Imperative ones are kept here, and each write is passed on at once, so
reading needs no hook. After any other write, such as an optimiser's, the adapter calls `pass_on`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._errors import CaptureError
from hybridize._ir import Dim
from hybridize._ops import movement, sharing
from hybridize._ops.mode import mode, set_grad_enabled
from hybridize._ops.tensor import Tensor, as_view, contents_of, trace_of
from hybridize._ops.views import View, reshaped_back

Move = Callable[[Tensor], Tensor]
PutBack = Callable[[Tensor, Tensor], Tensor]


@dataclass
class _Link:
    cell: weakref.ref[Tensor]
    view: View
    held: object  # the contents of the cell when it last agreed with its base


# By the id of the view, and by the ids of the base and the view. A link keeps its base alive.
_links: dict[int, _Link] = {}
_links_to: dict[int, dict[int, _Link]] = {}


def share(view: Tensor, base: Tensor, move: Move, put_back: PutBack | None = None) -> Tensor:
    """Make a new cell, which holds `move(base)`, share the memory of `base`."""
    if (trace := trace_of([view])) is not None:
        if add_view := getattr(trace, "add_view", None):
            add_view(view, View(base, trace.read(base), move, put_back))
        return as_view(view)  # the mark outlasts a merge of paths, where the link is lost
    key, siblings = id(view), _views_of(base)

    def forget(_: object, links: dict[int, _Link] = _links) -> None:
        del siblings[key], links[key]

    sharing.disown(view)
    source = View(base, contents_of(base), move, put_back)
    link = _links[key] = _Link(weakref.ref(view, forget), source, contents_of(view))
    siblings[key] = link
    return view


def may_share(view: Tensor, base: Tensor, deciding: Sequence[Dim]) -> None:
    """These free sizes decide. A write makes a capture fix them, or refuse to read the other."""
    if add_possible_view := getattr(trace_of([view]), "add_possible_view", None):
        add_possible_view(view, base, deciding)


def _views_of(base: Tensor) -> dict[int, _Link]:
    """It lasts as long as the base, since a loader's threads add and drop views at once."""
    if id(base) not in _links_to:
        weakref.finalize(base, _links_to.pop, id(base), None)
    return _links_to.setdefault(id(base), {})


def _is_shared(tensor: Tensor) -> bool:
    return id(tensor) in _links or bool(_links_to.get(id(tensor)))


def share_reshaped(view: Tensor, base: Tensor) -> Tensor:
    shape = view.type.shape
    return share(view, base, lambda x: movement.reshape_unchecked(x, shape), reshaped_back)


def share_item(view: Tensor, base: Tensor, key: Any) -> Tensor:
    """`view` holds `base[key]`, perhaps reshaped. The key has no tensor, which might change."""
    shape = view.type.shape

    def move(x: Tensor) -> Tensor:
        return movement.reshape_unchecked(Tensor.__getitem__(x, key), shape)

    def put_back(whole: Tensor, new: Tensor) -> Tensor:
        whole[key] = movement.reshape_unchecked(new, whole[key].type.shape)
        return whole

    return share(view, base, move, put_back)


def detached(base: Tensor) -> Tensor:
    """The same memory, without the history."""
    return share(base._without_history(), base, _forgetting, _values_back)


def _forgetting(base: Tensor) -> Tensor:
    return base._without_history()


def _values_back(base: Tensor, new: Tensor) -> Tensor:
    return new._without_history()


def assign(tensor: Tensor, new: Tensor) -> None:
    """Give a tensor a new value, and with it all that share its memory."""
    if tensor not in getattr(mode.trace, "views", {}):
        sharing.refuse_view(tensor)
    tensor._assign(new)
    pass_on(tensor)


def set_item(tensor: Tensor, key: Any, value: Any) -> None:
    if tensor._is_view:
        changed = tensor._snapshot()
        changed[key] = value
        assign(tensor, changed)
    else:
        Tensor.__setitem__(tensor, key, value)
        pass_on(tensor)


def pass_on(tensor: Tensor) -> None:
    """If this tensor has been written to, bring its base and all the views up to date."""
    if mode.trace is not None or not _is_shared(tensor):
        return
    while (link := _links.get(id(tensor))) and link.held is not contents_of(tensor):
        base = link.view.base
        with set_grad_enabled(mode.grad_enabled and link.view.move is not _forgetting):
            base._assign(link.view.base_with(tensor._snapshot()), quietly=True)
        _agree(link, tensor)
        tensor = base
    _refresh_views(tensor)


def _agree(link: _Link, cell: Tensor) -> None:
    old = link.view
    link.view = View(old.base, contents_of(old.base), old.move, old.put_back)
    link.held = contents_of(cell)


def _refresh_views(root: Tensor) -> None:
    pending = [root]
    while pending:
        base = pending.pop()
        for link in list(_links_to.get(id(base), {}).values()):
            if (cell := link.cell()) is None:
                continue
            if link.view.seen is not contents_of(base):
                is_variable = cell.requires_grad and cell.is_leaf
                with set_grad_enabled(mode.grad_enabled and not is_variable):
                    cell._assign(link.view.move(base._snapshot()), quietly=True)
                _agree(link, cell)
            pending.append(cell)


def _root(tensor: Tensor) -> Tensor:
    while link := _links.get(id(tensor)):
        tensor = link.view.base
    return tensor


def has_views() -> bool:
    return bool(_links)


def run_graph(call: Callable[[], Any], operands: Iterable[Tensor]) -> Any:
    """Run a graph, which takes its operands for separate tensors, and pass on what it wrote."""
    shared = {id(x): (x, contents_of(x)) for x in operands if _is_shared(x)}
    result = call()
    written = [x for x, before in shared.values() if contents_of(x) is not before]
    for tensor in written:
        if any(x is not tensor and _root(x) is _root(tensor) for x, _ in shared.values()):
            raise CaptureError(
                "The graph changed a tensor that shares its memory with another of its inputs, "
                "which did not see the change. Pass a copy."
            )
        pass_on(tensor)
    return result
