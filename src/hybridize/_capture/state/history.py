"""The order of a call's reads and writes of outside objects, which decides if it can be saved."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from hybridize._capture.state.heap import Slot
from hybridize._ir import Block, Value

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine


class Store(NamedTuple):
    slot: Slot
    old: object
    new: object
    blocks: list[Block]  # its own, and then those around it
    conditions: list[Value]  # of the branches that it is in, up to the nearest loop


class History:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self.stores: list[Store] = []
        self._stored_in: dict[Slot, set[Block]] = {}
        # The slots that the call may read as an earlier call left them.
        self.read_first: set[Slot] = set()
        # By an object's id: how many stores there had been when it was last changed.
        self.changed_at: dict[int, int] = {}

    def note_load(self, slot: Slot) -> None:
        stored_in = self._stored_in.get(slot)
        if stored_in is None or stored_in.isdisjoint(self._blocks()):
            self.read_first.add(slot)

    def note_store(self, slot: Slot, old: object, new: object) -> None:
        conditions = []
        path = self.m.path
        while (parent := path.parent) is not None:
            if len(parent.arms) == 2 and parent.condition is not None:
                conditions.append(parent.condition)
            path = parent
        self.stores.append(Store(slot, old, new, self._blocks(), conditions))
        self._stored_in.setdefault(slot, set()).add(self.m.trace.block)

    def _blocks(self) -> list[Block]:
        trace = self.m.trace
        blocks = [trace.block]
        while (parent := trace.scopes[blocks[-1]].parent) is not None:
            blocks.append(parent)
        return blocks
