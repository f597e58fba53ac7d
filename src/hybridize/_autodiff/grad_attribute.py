"""A trace in which `.grad` can be read and written."""

from __future__ import annotations

from typing import Any

from hybridize._autodiff import rows
from hybridize._autodiff.grads import Gradient
from hybridize._autodiff.origins import OriginTrace
from hybridize._autodiff.slots import Effect, GradEffects, Slot
from hybridize._errors import CaptureError, GradientError
from hybridize._ir import Value, dtypes
from hybridize._ops import checks, control, creation
from hybridize._ops.devices import CPU
from hybridize._ops.tensor import Tensor, value_of
from hybridize._rewrites import editing


class GradAttributeTrace(OriginTrace):
    """Each `.grad` is a slot. A handle is a tensor that was given out as one, and writes through."""

    def __init__(self, *, strict: bool = False) -> None:
        super().__init__(strict=strict)
        self._slots: dict[Tensor, Slot] = {}
        self._handles: dict[Tensor, Slot] = {}
        self._by_rows: dict[Value, rows.Rows] = {}

    def assign(self, tensor: Tensor, new: Tensor) -> None:
        super().assign(tensor, new)
        if (slot := self._handles.get(tensor)) is not None:
            self.write(slot.value, self.read(tensor), tensor.requires_grad)

    def _slot(self, tensor: Tensor) -> Slot:
        # A trace may discard nodes to try again, and a slot's first values with them.
        if tensor not in self._slots or not self.is_visible(self._slots[tensor].initial[0]):
            value = self.read(tensor)
            if self._is_outside(tensor) and tensor not in self._taped:
                cells = self.parameter(value.type), self.parameter(control.FLAG)
            else:
                with editing.inserting(self, self._anchors.get(tensor, value).block), self.active():
                    cells = creation.zeros(value.type), creation.number(False, dtypes.bool_)
            self._slots[tensor] = Slot(*cells, (value_of(cells[0]), value_of(cells[1])))
        return self._slots[tensor]

    def _has_gradient(self, slot: Slot) -> bool | None:
        flag = self.read(slot.reached)
        is_entry = flag is slot.initial[1] and flag.producer is None
        return slot.guard if is_entry else editing.constant_flag(flag)

    def _accumulate(self, slot: Slot, grad: Tensor, reached: Any) -> None:
        had = self._has_gradient(slot)
        if had is not False:
            grad = slot.value + grad
            reached = True if had or reached is True else reached | slot.reached
        self._set(slot, grad, reached)

    def _set(self, slot: Slot, grad: Tensor, reached: Any) -> None:
        while slot.handles:
            self._handles.pop(slot.handles.pop(), None)
        self.write(
            slot.value, self.retype(self.read(grad), slot.initial[0].type), grad.requires_grad
        )
        self.write(slot.reached, self.read(creation.as_tensor(reached, dtypes.bool_)), False)

    def _observe(self, tensor: Tensor) -> Slot:
        """The slot, for code that must see all that `backward()` has given so far."""
        for cell, forbidden in self._taped.items():
            if cell in self._slots and self._is_outside(tensor):
                forbidden[tensor] = None
        return self._slot(tensor)

    def _rely_on_entry(self, tensor: Tensor, slot: Slot) -> None:
        """Make the graph one for calls on which the tensor has a gradient, or has none, as now."""
        if self._has_gradient(slot) is None and self.read(slot.reached) is slot.initial[1]:
            slot.guard = self._arguments.get(tensor, tensor)._grad is not None

    def read_gradient(self, tensor: Tensor) -> Gradient | None:
        value = self.read(tensor)
        if tensor in self._taped:
            return None
        if not (self._is_outside(tensor) or tensor in self._anchors or tensor in self._slots):
            if tensor.requires_grad and (value.producer is None or value.producer.regions):
                raise CaptureError(
                    "Which tensor this is depends on a branch or loop, so its .grad is not known. "
                    "Use hz.grad, or update one tensor in place."
                )
            return None
        slot = self._observe(tensor)
        self._rely_on_entry(tensor, slot)
        has = self._has_gradient(slot)
        if has is False:
            return None
        handle = self.wrap(self.read(slot.value), slot.value.requires_grad)
        self._hand_out(slot, handle)
        return Gradient(handle, has or self.wrap(self.read(slot.reached)))

    def gradient_rows(self, grad: Tensor) -> rows.Rows | None:
        """For a reader that needs no more of a gradient, so that the call need not make it all."""
        value = self.read(grad)
        if grad.requires_grad or not rows.lookups(value) or self.device_of(grad) != CPU:
            return None
        found = self._by_rows[rows.uncut(value)] = rows.rows_of(self, value)
        return found

    def _hand_out(self, slot: Slot, handle: Tensor) -> None:
        slot.handles.append(handle)
        self._handles[handle] = slot

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        found = self.read_gradient(tensor)
        if found is not None and found.reached is not True:
            message = (
                "This .grad is None on this run, as no gradient reached it, and a graph cannot "
                "go on with None. Use an optimiser, which skips it, or hz.grad, which gives zeros."
            )
            checks.check(found.reached, GradientError, message)
        return None if found is None else found.value

    def write_grad(self, tensor: Tensor, grad: Tensor | None, reached: Any = True) -> None:
        self.read(tensor)
        if tensor in self._taped:
            if grad is not None:
                raise CaptureError("Only a leaf's .grad can be set in a graph. Detach the tensor.")
            return
        with self.active(), self.operation("grad"):
            slot = self._observe(tensor)
            if grad is None:
                self._set(slot, creation.zeros(slot.initial[0].type), False)
            else:
                self._set(slot, grad, reached)
                self._hand_out(slot, grad)

    def grad_effects(self) -> GradEffects:
        """What the graph does to gradients outside it. Ask once, just before `finish`."""
        crossing = [cell for cell, others in self._taped.items() if others]
        touched = [*self._slots, *self._switched, *crossing]
        touched += [other for cell in crossing for other in self._taped[cell]]
        found = GradEffects(
            [tensor for tensor in dict.fromkeys(touched) if self._is_outside(tensor)]
        )
        positions = {owner: position for position, owner in enumerate(found.owners)}
        used = {value for node in self.graph.nodes for value in node.reads()} if touched else set()
        for owner in found.owners:
            effect = Effect(owner not in self._taped, requires_grad=self._switched.get(owner))
            effect.not_behind = [positions[other] for other in self._taped.get(owner, ())]
            if owner in self._slots:
                self._describe(self._slots[owner], effect, found, used)
            found.effects.append(effect)
        return found

    def _describe(self, slot: Slot, effect: Effect, found: GradEffects, used: set[Value]) -> None:
        cells, has = (slot.value, slot.reached), self._has_gradient(slot)
        effect.guard = slot.guard
        if tuple(map(self.read, cells)) != slot.initial:
            effect.clears, effect.gives_value = has is False, has is not False
            effect.gives_flag = has is None
            parts = self._by_rows.get(rows.uncut(self.read(slot.value)))
            if parts and effect.is_leaf and all(self.is_visible(self.read(x)) for x in parts):
                effect.gives_rows = effect.gives_value
            found.results += (parts or ()) if effect.gives_rows else cells[: effect.gives_value]
            found.results += [slot.reached] * effect.gives_flag
        if effect.is_leaf:
            used.update(map(self.read, cells))
            effect.takes_value = slot.initial[0] in used or bool(slot.guard)
            effect.takes_flag = slot.initial[1] in used
            for value, taken in zip(
                slot.initial, (effect.takes_value, effect.takes_flag), strict=True
            ):
                if taken:
                    found.parameters.append(value)
                else:
                    self.graph.parameters.remove(value)
