"""Lists whose length only the run knows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hybridize._capture import forms, packing
from hybridize._capture.values import Content, Rows
from hybridize._errors import ArgumentError, CaptureError
from hybridize._ir import Dim, TensorType, dtypes
from hybridize._ops import checks, control, creation, dispatch, gathering, movement
from hybridize._ops.lists import RaggedList, UniformList
from hybridize._ops.tensor import Tensor

if TYPE_CHECKING:
    from hybridize._capture.forms import Form, Table
    from hybridize._capture.machine import Machine

Columns = tuple[Any, ...]
Sources = frozenset[int]


def needs_gradient(form: Form) -> bool:
    if isinstance(form, forms.Array):
        return form.requires_grad
    return any(map(needs_gradient, _children(form)))


def _children(form: Form) -> list[Form]:
    if isinstance(form, forms.Table):
        return [form.item]
    if isinstance(form, forms.Record):
        return list(form.slots.values())
    return [*getattr(form, "parts", ()), *getattr(form, "options", ())]


def _has_options(form: Form) -> bool:
    return isinstance(form, forms.Options) or any(map(_has_options, _children(form)))


def columns_of(form: Table, tensors: Sequence[Tensor]) -> Columns:
    rest = iter(tensors)
    return tuple(
        RaggedList(next(rest), next(rest)) if None in shape else UniformList(next(rest))
        for _, shape in form.columns()
    )


def _flat(columns: Columns) -> list[Tensor]:
    return [tensor for column in columns for tensor in column]


def _empty(form: Table) -> Columns:
    return tuple(
        RaggedList.empty(dtype, len(shape))
        if None in shape
        else UniformList.empty(TensorType(dtype, shape))  # type: ignore[arg-type]
        for dtype, shape in form.columns()
    )


def length(table: Rows) -> Dim:
    return table.columns[0].length


def _cells(m: Machine, form: Table, item: Any) -> tuple[list[Tensor], Sources]:
    """An item as one tensor for each column, and the mutable objects in it."""
    lanes, wanted = packing.pack(m, form.item, item), needs_gradient(form.item)
    cells = [m.trace.wrap(lane.value, wanted) for lane in lanes if lane.value is not None]
    sources = frozenset().union(*(lane.sources for lane in lanes))
    return cells or [creation.number(0, dtypes.int64)], sources


def _appended(columns: Columns, cells: Sequence[Tensor]) -> Columns:
    return tuple(column.append(cell) for column, cell in zip(columns, cells, strict=True))


def _build(form: Table, count: Dim, row: Callable[[Tensor], Sequence[Tensor]]) -> Columns:
    def step(position: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        return True, _flat(_appended(columns_of(form, state), row(position)))

    start = _flat(_empty(form))
    varying = {(index, 0) for index in range(len(start))}
    return columns_of(form, control.loop(step, start, limit=count, varying=varying)[1])


def converted(m: Machine, value: Content | Rows, form: Table) -> tuple[Columns, Sources]:
    """The columns of a list's content in a form that covers it."""
    if isinstance(value, Content):
        packed = [_cells(m, form, item) for item in value.data]
        columns = list(_empty(form))
        for index, column in enumerate(columns if packed else ()):
            cells = [row[index] for row, _ in packed]
            if isinstance(column, UniformList):
                columns[index] = UniformList(movement.stack(cells))
            else:
                for cell in cells:
                    columns[index] = columns[index].append(cell)
        return tuple(columns), frozenset().union(*(sources for _, sources in packed))
    sources = frozenset([id(value.members)])
    refine = m.trace.refine_dim
    old, new = (
        [(dtype, [d if d is None else refine(d) for d in shape]) for dtype, shape in f.columns()]
        for f in (value.form, form)
    )
    if value.form == form or (old == new and not _has_options(form.item)):
        return value.columns, sources
    return _build(form, length(value), lambda at: _cells(m, form, get(m, value, at))[0]), sources


def get(m: Machine, table: Rows, position: Tensor) -> Any:
    """The item at a position that is in range."""
    m.memory.require_fresh(table.members, "This list")
    item, columns = table.form.item, iter(table.columns)
    values = [
        lane and packing.retyped(m, m.trace.read(next(columns).get(position)), lane)
        for lane in item.lanes()
    ]
    unpacker = packing.Unpacker(m, m.state, shares=False)
    value = unpacker.unpack(item, values, itertools.repeat((frozenset([id(table.members)]),)))
    unpacker.link()
    return value


def _unified(m: Machine, lists: Sequence[Content | Rows]) -> tuple[Table, list[Columns], object]:
    """Several lists' columns in one form, and an object that stands for all their items."""
    m.pause()
    meeting = forms.Meeting(m, 0, f"in the list at {m.location()}")
    form: Any = meeting.table([(value, m.state) for value in lists])
    if isinstance(form, forms.Broken):
        raise CaptureError(f"This list {form.conflict.reason}")
    members, found = m.memory.add(object()), []
    for value in lists:
        if isinstance(value, Rows):
            m.memory.require_fresh(value.members, "This list")
        columns, sources = converted(m, value, form)
        found.append(columns)
        for other in m.memory.reach(sources):
            m.memory.link(id(members), other)
    return form, found, members


def of_tensor(m: Machine, x: Tensor) -> Rows:
    """The slices of a tensor along its first axis."""
    kind = getattr(x, "_result_class", None) or Tensor
    item = forms.Array(x.dtype, x.type.shape[1:], x.requires_grad, is_view=True, kind=kind)
    return Rows(forms.Table(item), (UniformList(x._snapshot()),), m.memory.add(object()))


def as_rows(m: Machine, value: Content | Rows) -> Rows:
    return value if isinstance(value, Rows) else joined(m, [value])


def joined(m: Machine, lists: Sequence[Content | Rows]) -> Rows:
    form, found, members = _unified(m, lists)
    columns = found[0]
    for more in found[1:]:
        columns = tuple(map(_join_column, columns, more))
    return Rows(form, columns, members)


def _join_column(a: Any, b: Any) -> Any:
    if isinstance(a, UniformList):
        return UniformList(movement.concat([a.items, b.items]))
    is_offset = creation.iota(a.rank + 1) == 0
    shifted = b.layout + is_offset * creation.size_value(a.data.type.shape[0])
    return RaggedList(movement.concat([a.data, b.data]), movement.concat([a.layout, shifted]))


def without_last(table: Rows) -> Rows:
    columns = tuple(
        c.without_last() if isinstance(c, RaggedList) else c.prefix(c.length - 1)
        for c in table.columns
    )
    return Rows(table.form, columns, table.members)


def gathered(table: Rows, positions: Tensor) -> Rows:
    """The items at a vector of positions that are in range."""
    if all(isinstance(column, UniformList) for column in table.columns):
        columns = tuple(UniformList(column.get(positions)) for column in table.columns)
    else:
        shapes = [shape for _, shape in table.form.columns()]

        def row(at: Tensor) -> list[Tensor]:
            position = UniformList(positions).get(at)
            return [_sized(c.get(position), s) for c, s in zip(table.columns, shapes, strict=True)]

        columns = _build(table.form, positions.type.shape[0], row)
    return Rows(table.form, columns, table.members)


def replaced(m: Machine, table: Rows, position: Tensor, item: Any) -> Rows:
    form, (columns, single), members = _unified(m, [table, Content([item])])
    if all(isinstance(column, UniformList) for column in columns):
        scatter, at = gathering.Scatter(0, False), movement.expand_dims(position, 0)
        pairs = zip(columns, single, strict=True)
        updated = (UniformList(dispatch.apply(scatter, c.items, at, s.items)) for c, s in pairs)
        return Rows(form, tuple(updated), members)
    longer = Rows(form, tuple(map(_join_column, columns, single)), members)
    order = creation.iota(length(table))
    last = creation.size_value(length(table))
    return gathered(longer, order + (order == position) * (last - order))


def _sized(x: Tensor, known: Sequence[Dim | None]) -> Tensor:
    """`x` with those sizes of its last axes that are known."""
    shape = x.type.shape
    wanted = (None,) * (len(shape) - len(known)) + tuple(known)
    dims = tuple(old if new is None else new for old, new in zip(shape, wanted, strict=True))
    return x if dims == shape else movement.reshape_unchecked(x, dims)


def _only_column(m: Machine, table: Rows, use: str) -> Any:
    m.memory.require_fresh(table.members, "This list")
    if not isinstance(table.form.item, forms.Array | forms.Number):
        raise CaptureError(
            f"{use} got a list whose length depends on the data, and whose items are not all "
            "tensors of one kind or all numbers of one kind. Make the items alike."
        )
    return table.columns[0]


def _require_items(table: Rows) -> None:
    message = "There is nothing to join. Pass at least one tensor."
    checks.require_at_least(length(table), 1, message, error=ArgumentError)


def stacked(m: Machine, table: Rows, use: str, may_be_empty: bool = False) -> Tensor:
    column = _only_column(m, table, use)
    if not may_be_empty:
        _require_items(table)
    return _sized(column.stack(), table.form.columns()[0][1])


def concatenated(m: Machine, table: Rows, axis: Any, use: str) -> Tensor:
    column, shape = _only_column(m, table, use), table.form.columns()[0][1]
    axis = checks.normal_axis(axis, len(shape))
    if isinstance(column, UniformList):
        items = movement.move_axis(stacked(m, table, use), 0, axis)
        dims = items.type.shape
        merged = (*dims[:axis], dims[axis] * dims[axis + 1], *dims[axis + 2 :])
        return movement.reshape_unchecked(items, merged)
    _require_items(table)
    return _sized(column.concat(axis), [None if a == axis else d for a, d in enumerate(shape)])
