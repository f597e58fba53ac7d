"""Where each value of a running graph lives, and the native code that gets and frees its memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hybridize._compiler.memory import Slot, Slots
from hybridize._cpu.codegen.builder import Builder, Val, Variable, element_type
from hybridize._cpu.codegen.size_code import SizeCode
from hybridize._cpu.runtime import abi, heap
from hybridize._cpu.runtime.abi import Status
from hybridize._ir import Dim, TensorType, Value


@dataclass
class Buffer:
    """A tensor's data. It holds one reference to `block`, or to `slot`, or is borrowed."""

    data: Val
    block: Val | None = None
    slot: Slot | None = None


Held = Buffer | Val  # a tensor without axes is simply a scalar


def byte_size(type: TensorType) -> Dim:
    return type.size * type.dtype.itemsize


class Frame:
    def __init__(self, b: Builder, context: Val) -> None:
        self.b, self.context = b, context
        self.exits = {status: b.label() for status in Status if status != Status.OK}
        self.size = SizeCode(b, self.exits[Status.SIZE_OVERFLOW])
        self.slots = Slots()
        self.held: dict[Value, Held] = {}
        self._appends = 0
        self.null = b.value(0, "ptr")

    def emit_exits(self) -> None:
        b = self.b
        for status, label in self.exits.items():
            b.jump(label)
            b.begin(label)
            b.call("hz_release_all", "void", self.context)
            b.finish(int(status))

    def _or_fail(self, pointer: Val) -> Val:
        self.b.leave_if(pointer.eq(0), self.exits[Status.NO_MEMORY])
        return pointer

    def of_block(self, block: Val) -> Buffer:
        return Buffer(block.at(heap.HEADER, "i8"), block)

    def allocate(self, size: Dim, escapes: bool, steps: int = 0) -> Buffer:
        if escapes:
            block = self.b.call("hz_allocate", "ptr", self.context, self.size(size))
            return self.of_block(self._or_fail(block))
        slot = self.slots.take(size, steps)
        place = self.context.at(abi.SLOTS + slot.index)
        return Buffer(
            self._or_fail(self.b.call("hz_reserve", "ptr", place, self.size(size))), None, slot
        )

    def reuse(self, offered: Val, size: Dim) -> Buffer:
        """A block that the caller has offered, or a new one if that is null."""
        block = self.b.variable(offered)
        self.b.call("hz_retain", "void", offered)
        with self.b.when(offered.eq(0)), self.size.scope():
            block.set(self.allocate(size, True).block)
        return self.of_block(block.get())

    def claim(self, buffer: Buffer, used: Dim, needed: Dim) -> Buffer:
        """Trade a reference for a buffer that may be overwritten. It copies only if it must."""
        block = self.block_of(buffer)
        room = self.size(needed)
        sizes = (self.size(used), room, room if used == needed else self._room_to_grow(room))
        return self.of_block(
            self._or_fail(self.b.call("hz_claim", "ptr", self.context, block, buffer.data, *sizes))
        )

    def _room_to_grow(self, needed: Val) -> Val:
        """Half as much again, or what this buffer came to last time: loops tend to repeat."""
        b, self._appends = self.b, self._appends + 1
        last = b.symbol(f"grown{self._appends}", "internal global i64 0")
        before = b.emit("i64", f"atomicrmw xchg {last}, {needed} monotonic")
        return b.most(needed + (needed >> 1), b.least(before, needed << 8))

    def block_of(self, buffer: Buffer) -> Val:
        return self.null if buffer.block is None else buffer.block

    def buffer(self, value: Value) -> Buffer:
        held = self.held[value]
        assert isinstance(held, Buffer)
        return held

    def scalar(self, value: Value) -> Val:
        held = self.held[value]
        assert isinstance(held, Val)
        return held

    def address(self, value: Value) -> Val:
        held = self.held[value]
        if isinstance(held, Buffer):
            return held.data
        cell = self.b.stack("i64")
        self.b.store(held, cell)
        return cell

    def share(self, held: Held) -> Held:
        """Take one more reference."""
        if isinstance(held, Buffer) and held.block is not None:
            self.b.call("hz_retain", "void", held.block)
        if isinstance(held, Buffer) and held.slot is not None:
            held.slot.holders += 1
        return held

    def release(self, held: Held) -> None:
        if isinstance(held, Buffer) and held.block is not None:
            self.b.call("hz_release", "void", held.block)
        if isinstance(held, Buffer) and held.slot is not None:
            held.slot.holders -= 1

    def bind(self, value: Value, held: Held, extents: Sequence[Val] = ()) -> None:
        """Record where a value is, and the symbols that it defines."""
        self.held[value] = held
        for symbol, axis in value.defines.items():
            self.size.define(
                symbol, self.scalar(value) if axis is None else extents[axis], axis is not None
            )

    def from_address(self, value: Value, address: Val) -> Held:
        """A borrowed tensor."""
        return Buffer(address) if value.shape else self.b.load(address, element_type(value.dtype))


class Carrier:
    """Takes a value across the edge of a branch or a loop, with the reference that it holds."""

    def __init__(self, frame: Frame, like: Value) -> None:
        self.frame, b = frame, frame.b
        kinds = ["ptr", "ptr"] if like.shape else [element_type(like.dtype)]
        self.parts = [b.variable(0, kind) for kind in kinds]
        self.extents: dict[int, Variable] = {
            a: b.variable(0) for a in like.defines.values() if a is not None
        }

    def put(self, value: Value, held: Held) -> None:
        items = [held.data, self.frame.block_of(held)] if isinstance(held, Buffer) else [held]
        for part, item in zip(self.parts, items, strict=True):
            part.set(item)
        for axis, extent in self.extents.items():
            extent.set(self.frame.size(value.shape[axis]))

    def take(self, value: Value) -> None:
        items = [part.get() for part in self.parts]
        extents = [
            self.extents[a].get() if a in self.extents else items[0]
            for a in range(len(value.shape))
        ]
        self.frame.bind(value, Buffer(items[0], items[1]) if value.shape else items[0], extents)
