"""A trace inside which gradients can be taken."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hybridize._autodiff import activity, editing
from hybridize._autodiff.batching import streamline_loops
from hybridize._autodiff.grads import Gradient
from hybridize._autodiff.residuals import Saved
from hybridize._autodiff.reverse import Reverse
from hybridize._autodiff.slots import Effect, GradEffects, Slot
from hybridize._autodiff.totals import Term, flag_of
from hybridize._errors import CaptureError, GradientError, Location, user_location
from hybridize._ir import Block, Node, TensorType, Value, dtypes
from hybridize._ops import checks, control, creation, tape
from hybridize._ops.elementwise import STOP_GRADIENT, Elementwise
from hybridize._ops.mode import mode
from hybridize._ops.op import Op
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Lifted, Trace


class GradientTrace(Trace):
    """Supports `backward()`, `hz.grad` and `.grad` while the graph is being built.

    `backward()` ends at origins: leaves, and tensors from outside whose history is on the tape.
    Each has an anchor, its first value. A leaf that is updated in place gets further versions.
    """

    def __init__(self, *, strict: bool = False) -> None:
        super().__init__(strict=strict)
        self.took_gradients = self.took_backward = False
        self._anchors: dict[Tensor, Value] = {}
        self._versions: dict[Value, Tensor] = {}
        self._arguments: dict[Tensor, Tensor] = {}
        # For each origin with a history on the tape, the tensors that it must not lead to.
        self._taped: dict[Tensor, dict[Tensor, None]] = {}
        self._slots: dict[Tensor, Slot] = {}
        self._handles: dict[Tensor, Slot] = {}
        self._switched: dict[Tensor, bool] = {}
        # The real edges of lifted tensors while the trace is active, and its own while it is not.
        self._other_edges: dict[Tensor, tape.Edge | None] = {}
        self._depth = 0
        # State of unfinished loops that a gradient reached, and what it must not depend on: the
        # inputs of hz.grad, or None for all origins, those that the loop has yet to make too.
        self._unsettled: list[tuple[Value, list[Value] | None, Location | None]] = []
        self._streamlined: set[Node] = set()
        self._saved: Saved = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        self._swap_edges(+1)
        try:
            with super().active():
                yield
        finally:
            self._swap_edges(-1)

    def _swap_edges(self, step: int) -> None:
        self._depth += step
        if self._depth == max(step, 0):
            for tensor, edge in self._other_edges.items():
                tensor._edge, self._other_edges[tensor] = edge, tensor._edge

    # Origins.

    def lift(self, tensor: Tensor) -> Lifted:
        lifted = super().lift(tensor)
        self._enter(tensor, tensor, lifted.parameter)
        return lifted

    def adopt(self, cell: Tensor, tensor: Tensor) -> None:
        """Say that a parameter of the graph stands for the caller's tensor."""
        self._arguments[cell] = tensor
        if tensor.requires_grad:
            cell._edge = (tape.Leaf(cell), 0) if tensor.is_leaf else tape.IN_GRAPH
        self._enter(cell, tensor, self.read(cell))

    def _enter(self, cell: Tensor, tensor: Tensor, value: Value) -> None:
        if tensor.requires_grad:
            self._anchors[cell], self._versions[value] = value, cell
            if not tensor.is_leaf:
                self._taped[cell] = {}

    def _is_leaf(self, tensor: Tensor) -> bool:
        return tensor in self._anchors and tensor not in self._taped

    def _is_outside(self, tensor: Tensor) -> bool:
        return tensor._trace is None or tensor in self._arguments

    def set_requires_grad(self, tensor: Tensor, wanted: bool) -> None:
        value, is_outside = self.read(tensor), self._is_outside(tensor)
        if value.block is not self.block:
            raise CaptureError(
                "requires_grad of a tensor from before a branch or loop cannot be changed inside "
                "it. Set it beforehand, or set it on a .detach()."
            )
        with self.operation("requires_grad"):
            if wanted and self._is_leaf(tensor):
                (value,) = self.emit(activity.Reattach(), [value, self._anchors[tensor]])
            elif wanted:
                # The anchor is a value of its own: other tensors may hold the present one.
                op = Elementwise("identity") if is_outside else STOP_GRADIENT
                (value,) = self.emit(op, [value])
                self._anchors[tensor] = value
                self._taped.pop(tensor, None)
            else:
                (value,) = self.emit(STOP_GRADIENT, [value])
        if is_outside:
            self._switched[tensor] = wanted
        self.write(tensor, value, wanted)

    def assign(self, tensor: Tensor, new: Tensor) -> None:
        value = self.read(new)
        self.read(tensor)  # lifts it
        if tensor.requires_grad and self._is_leaf(tensor):
            (value,) = self.emit(activity.Reattach(), [value, self._anchors[tensor]])
        elif not mode.grad_enabled and tensor.requires_grad:
            (value,) = self.emit(activity.Reattach(), [value, self.read(tensor)])
        elif not mode.grad_enabled and new.requires_grad:
            (value,) = self.emit(STOP_GRADIENT, [value])
        elif new.requires_grad and self._is_leaf(tensor):
            del self._anchors[tensor]
        super().assign(tensor, self.wrap(value, new.requires_grad))
        if (slot := self._handles.get(tensor)) is not None:
            self.write(slot.value, value, tensor.requires_grad)

    def write(self, tensor: Tensor, value: Value, requires_grad: bool) -> None:
        super().write(tensor, value, requires_grad)
        if requires_grad and self._is_leaf(tensor):
            self._versions[value] = tensor

    def _store(self, tensor: Tensor, value: Value, requires_grad: bool) -> None:
        edge = tensor._edge
        super()._store(tensor, value, requires_grad)
        if requires_grad != (edge is not None) and (self._depth or tensor._trace is not None):
            if tensor._trace is None:
                self._other_edges.setdefault(tensor, edge)
            edge = (tape.Leaf(tensor), 0) if self._is_leaf(tensor) else tape.IN_GRAPH
            tensor._edge = edge if requires_grad else None

    # Gradients.

    def backward(self, output: Tensor, seed: Tensor, create_graph: bool = False) -> None:
        self.took_backward = True
        with self.active(), self.operation("backward"):
            seeds = [(self.read(output), Term(seed._snapshot()))]
            targets = [value for value in self._versions if self.is_visible(value)]
            for value, term in self._reverse(seeds, targets, None).items():
                grad = self.wrap(self.read(term.grad), True) if create_graph else term.grad.detach()
                reached = flag_of(self, term.flags) if term.flags else True
                self._accumulate(self._slot(self._versions[value]), grad, reached)

    def gradients(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        create_graph: bool,
    ) -> Sequence[Tensor | None]:
        with self.active(), self.operation("grad"):
            pairs = [
                (self.read(o), Term(s._snapshot())) for o, s in zip(outputs, seeds, strict=True)
            ]
            groups = [self._versions_of(self.read(tensor)) for tensor in inputs]
            targets = [value for group in groups for value in group]
            owners = [self._versions[value] for value in targets if value in self._versions]
            taped = {self._anchors[cell]: cell for cell in self._taped}
            found = self._reverse(pairs, [*targets, *taped], targets)
            for cell in (cell for anchor, cell in taped.items() if anchor in found):
                others = [o for o in owners if o is not cell and self._is_outside(o)]
                self._taped[cell].update(dict.fromkeys(others))
            parts = [[found[value].grad for value in group if value in found] for group in groups]
            sums = [functools.reduce(operator.add, part) if part else None for part in parts]
            return [None if s is None else self.wrap(self.read(s), create_graph) for s in sums]

    def _versions_of(self, value: Value) -> list[Value]:
        owner = self._versions.get(value)
        if owner is None:
            return [value]
        return [v for v, cell in self._versions.items() if cell is owner and self.is_visible(v)]

    def _open_blocks(self) -> list[Block]:
        blocks = [self.block]
        while (parent := self.scopes[blocks[0]].parent) is not None:
            blocks.insert(0, parent)
        return blocks

    def _open_state(self) -> list[Value]:
        """What the unfinished loops carry, but for leaves."""
        carried = (value for block in self._open_blocks()[1:] for value in block.parameters)
        return [v for v in carried if v.dtype.kind == "f" and v not in self._versions]

    def _reverse(
        self, seeds: list[tuple[Value, Term]], targets: list[Value], sources: list[Value] | None
    ) -> dict[Value, Term]:
        self.took_gradients = True
        blocks = self._open_blocks()
        fresh = [n for block in blocks for n in block.nodes if n not in self._streamlined]
        self._streamlined.update(fresh)
        streamline_loops(self, fresh)
        carried = [value for value in self._open_state() if value not in targets]
        reverse = Reverse(self, [*targets, *carried], self._versions, self._saved)
        found = reverse.run([node for block in blocks for node in block.nodes], seeds)
        for value in carried:
            if found.pop(value, None) is not None:
                self._unsettled.append((value, sources, user_location()))
        return found

    def add_node(
        self,
        op: Op,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[Block] = (),
    ) -> Node:
        node = super().add_node(op, operands, types, regions)
        if self._unsettled and isinstance(op, control.While):
            self._settle(regions[0])
        return node

    def _settle(self, body: Block) -> None:
        """Refuse a gradient, taken in a loop now finished, that flows back into earlier trips."""
        nodes = [node for block in self._open_blocks() for node in block.nodes]

        def depends(value: Value, sources: Collection[Value]) -> bool:
            active = set(sources)
            activity.spread(active, nodes)
            return value in active

        inner = set(body.values())
        for value, sources, location in [item for item in self._unsettled if item[0].block is body]:
            # For hz.grad, a value of the body is this trip's, which earlier trips never saw.
            earlier = self._versions if sources is None else set(sources) - inner
            if depends(value, earlier):
                raise GradientError(
                    "This gradient is taken inside a loop, and flows into a value from an earlier "
                    "trip or from before the loop that the loop replaces. Detach that value, or "
                    "take the gradient after the loop.",
                    location=location,
                )
            outer = [carried for carried in self._open_state() if depends(value, [carried])]
            self._unsettled += [(carried, sources, location) for carried in outer]

    # `.grad`.

    def _slot(self, tensor: Tensor) -> Slot:
        # A trace may discard nodes to try again, and a slot's first values with them.
        if tensor not in self._slots or not self.is_visible(self._slots[tensor].initial[0]):
            value = self.read(tensor)
            if self._is_outside(tensor) and tensor not in self._taped:
                cells = self.parameter(value.type), self.parameter(control.FLAG)
            else:
                with editing.inserting(self, self._anchors.get(tensor, value).block), self.active():
                    cells = creation.zeros(value.type), creation.number(False, dtypes.bool_)
            self._slots[tensor] = Slot(*cells, (cells[0]._data, cells[1]._data))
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
        if self._has_gradient(slot) is None and self.read(slot.reached) is slot.initial[1]:
            slot.guard = self._arguments.get(tensor, tensor)._grad is not None
        has = self._has_gradient(slot)
        if has is False:
            return None
        handle = self.wrap(self.read(slot.value), slot.value.requires_grad)
        self._hand_out(slot, handle)
        return Gradient(handle, has or self.wrap(self.read(slot.reached)))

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
            found.results += cells[: effect.gives_value + effect.gives_flag]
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
