"""Lists whose length only the run knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._capture.atoms import Held
from hybridize._capture.merging import lane_forms, packing
from hybridize._capture.merging.lane_forms import Table
from hybridize._capture.merging.meeting import Meeting
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.stand_ins import Content, Rows
from hybridize._errors import ArgumentError, CaptureError
from hybridize._ir import Dim
from hybridize._ops import checks, creation, dispatch, gathering, movement
from hybridize._ops.lists import READ_ITEM, RaggedList, UniformList
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor


def _unified(
    m: Machine, lists: Sequence[Content | Rows]
) -> tuple[Table, list[packing.Columns], object]:
    """Several lists' columns in one form, and an object that stands for all their items."""
    m.pause()
    meeting = Meeting(m, 0, f"in the list at {m.location()}")
    form: Any = meeting.table([(value, m.state) for value in lists])
    if isinstance(form, lane_forms.Broken):
        raise CaptureError(f"This list {form.conflict.reason}")
    members = m.memory.add(object())
    found = []
    for value in lists:
        if isinstance(value, Rows):
            m.memory.require_fresh(value.members, "This list")
        columns, sources = packing.pack_list(m, value, form)
        found.append(columns)
        for other in m.memory.reach(sources):
            m.memory.link(id(members), other)
    return form, found, members


def of_tensor(m: Machine, x: Tensor) -> Rows:
    """The slices of a tensor along its first axis."""
    kind = getattr(x, "_result_class", None) or Tensor
    item = lane_forms.Array(x.dtype, x.type.shape[1:], x.requires_grad, is_view=True, kind=kind)
    return Rows(lane_forms.Table(item), (UniformList(x._snapshot()),), m.memory.add(object()))


def as_rows(m: Machine, value: Content | Rows) -> Rows:
    return value if isinstance(value, Rows) else joined(m, [value])


def joined(m: Machine, lists: Sequence[Content | Rows]) -> Rows:
    form, found, members = _unified(m, lists)
    columns = found[0]
    for more in found[1:]:
        columns = tuple(map(_join_column, columns, more))
    return Rows(form, columns, members)


def _join_column(a: Held, b: Held) -> Any:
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
        assert mode.trace is not None
        with mode.trace.operation(READ_ITEM):
            columns = tuple(UniformList(column.get(positions)) for column in table.columns)
    else:
        shapes = [shape for _, shape in table.form.columns()]

        def row(at: Tensor) -> list[Tensor]:
            position = UniformList(positions).get(at)
            return [_sized(c.get(position), s) for c, s in zip(table.columns, shapes, strict=True)]

        columns = packing.build_columns(table.form, positions.type.shape[0], row)
    return Rows(table.form, columns, table.members)


def replaced(m: Machine, table: Rows, position: Tensor, item: object) -> Rows:
    form, (columns, single), members = _unified(m, [table, Content([item])])
    if all(isinstance(column, UniformList) for column in columns):
        scatter = gathering.Scatter(0, False)
        at = movement.expand_dims(position, 0)
        pairs = zip(columns, single, strict=True)
        updated = (UniformList(dispatch.apply(scatter, c.items, at, s.items)) for c, s in pairs)
        return Rows(form, tuple(updated), members)
    longer = Rows(form, tuple(map(_join_column, columns, single)), members)
    order = creation.iota(table.length)
    last = creation.size_value(table.length)
    return gathered(longer, order + (order == position) * (last - order))


def _sized(x: Tensor, known: Sequence[Dim | None]) -> Tensor:
    """`x` with those sizes of its last axes that are known."""
    shape = x.type.shape
    wanted = (None,) * (len(shape) - len(known)) + tuple(known)
    dims = tuple(old if new is None else new for old, new in zip(shape, wanted, strict=True))
    return x if dims == shape else movement.reshape_unchecked(x, dims)


def _only_column(m: Machine, table: Rows, use: str) -> Any:
    m.memory.require_fresh(table.members, "This list")
    if not isinstance(table.form.item, lane_forms.Array | lane_forms.Number):
        raise CaptureError(
            f"{use} got a list whose length depends on the data, and whose items are not all "
            "tensors of one kind or all numbers of one kind. Make the items alike."
        )
    return table.columns[0]


def _require_items(table: Rows) -> None:
    message = "There is nothing to join. Pass at least one tensor."
    checks.require_at_least(table.length, 1, message, error=ArgumentError)


def stacked(m: Machine, table: Rows, use: str, may_be_empty: bool = False) -> Tensor:
    column = _only_column(m, table, use)
    if not may_be_empty:
        _require_items(table)
    return _sized(column.stack(), table.form.columns()[0][1])


def concatenated(m: Machine, table: Rows, axis: object, use: str) -> Tensor:
    column = _only_column(m, table, use)
    shape = table.form.columns()[0][1]
    axis = checks.normal_axis(axis, len(shape))
    if isinstance(column, UniformList):
        items = movement.move_axis(stacked(m, table, use), 0, axis)
        dims = items.type.shape
        merged = (*dims[:axis], dims[axis] * dims[axis + 1], *dims[axis + 2 :])
        return movement.reshape_unchecked(items, merged)
    _require_items(table)
    return _sized(column.concat(axis), [None if a == axis else d for a, d in enumerate(shape)])
