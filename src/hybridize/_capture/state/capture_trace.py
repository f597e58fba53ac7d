"""The trace of a capture. It keeps tensors' values by path, and fixes sizes where it must."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from hybridize._autodiff.tracing import GradientTrace
from hybridize._capture.atoms import Held
from hybridize._capture.guards import kinds
from hybridize._capture.guards.origins import THE_CALL
from hybridize._capture.state import number_choices, reachability
from hybridize._capture.state.heap import Heap, Slot, written_between
from hybridize._capture.state.memory import STALE, VALUE, State
from hybridize._capture.state.signals import Restart
from hybridize._errors import CaptureError, HybridizeError
from hybridize._ir import Block, Dim, Node, Size, Symbol, TensorType, Value, sizes
from hybridize._ops import checks
from hybridize._ops.callers import Caller
from hybridize._ops.device_array import CPU, DeviceArray, is_contiguous
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.op import Op
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, array_of, value_of
from hybridize._ops.trace import Trace
from hybridize._ops.views import View

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine


class CaptureTrace(GradientTrace):
    def __init__(self, m: Machine) -> None:
        super().__init__()
        self.m = m
        self.is_foreign = m.policy.front_end is not None
        # What each tensor that has been written held before that, in a cell of its own.
        self.first: dict[Tensor, Tensor] = {}
        self._restored = Heap()
        self._strays: list[Slot] = []  # written to other heaps since
        # Values that no gradient can reach, so that what is made of them alone needs no cut.
        self._inert: set[Value] = set()
        self.written_with_grad: set[Tensor] = set()
        # For front ends whose tensors share memory: the views, and what is surely contiguous.
        self.views: dict[Tensor, View] = {}
        self.dense: set[Tensor] = set()
        self._undecided: dict[Tensor, list[tuple[Tensor, Sequence[Dim]]]] = {}
        self.has_asked_layout = False
        self.changes_grad = False  # in place, through a tensor that was given out as a `.grad`
        self.node_count = 0
        self._branchable: Sequence[Scalar] = ()
        # Sizes whose expressions might be negative, each with a value that has that size.
        self._sized: dict[Size, Value] = {}

    # Tensors as cells.

    def read(self, tensor: Tensor) -> Value:
        if id(tensor) in self.m.memory.aliases:
            self.m.memory.require_fresh(tensor)
        if tensor._trace is None:
            self.m.note_read(tensor, VALUE)
        if (view := self.views.get(tensor)) and self.read(view.base) is not view.seen:
            return self.read(view.move(view.base._snapshot()))
        return super().read(tensor)

    def assign(self, tensor: Tensor, new: Tensor) -> None:
        if view := self.views.get(tensor):
            with no_grad() if view.is_detached else nullcontext():
                self.assign(view.base, view.base_with(new))
            if mode.grad_enabled:
                tensor._edge = new._edge
            return
        self._decide_possible_views(tensor)
        self._spoil_merged_views(tensor)
        super().assign(tensor, new)
        self.changes_grad |= tensor in self._handles
        self.m.memory.note_write(tensor)
        if mode.grad_enabled:
            self.written_with_grad.add(tensor)

    def _store(self, tensor: Tensor, value: Value, requires_grad: bool) -> None:
        if tensor not in self.first:
            self.first[tensor] = self.wrap(Trace.read(self, tensor), tensor.requires_grad)
            self.m.memory.objects[id(tensor)] = tensor
        self.m.state.heap[id(tensor), VALUE] = self.wrap(value, requires_grad)
        if self.m.state.heap is not self._restored:
            self._strays.append((id(tensor), VALUE))
        super()._store(tensor, value, requires_grad)

    def install(self, tensor: Tensor, merged: Tensor) -> None:
        """Give a tensor its value after a merge. That is no use of it, so it may be stale."""
        heap = self.m.state.heap
        slot = (id(tensor), STALE)
        stale = heap.pop(slot, None)
        self.write(tensor, value_of(merged), merged.requires_grad)
        if stale is not None:
            heap[slot] = stale

    def restore(self, state: State) -> None:
        """Give each tensor the value that it has on a path."""
        # The tensors hold what the heap that was last restored holds now.
        slots = written_between(self._restored.mark(), state.heap.mark())
        self._restored = state.heap
        for slot in [*slots, *self._strays]:
            if slot[1] == VALUE:
                tensor = self.m.memory.objects[slot[0]]
                held = state.heap.get(slot, self.first[tensor])
                super()._store(tensor, value_of(held), held.requires_grad)
        self._strays.clear()

    def held(self, tensor: Tensor, state: State) -> Tensor:
        """A tensor with the type and the need for a gradient that this one has on a path."""
        if tensor._trace is None or tensor not in self.first:
            return tensor
        return state.heap.get((id(tensor), VALUE), self.first[tensor])

    def _cut(self, value: Value, operands: Sequence[Value]) -> Value:
        if not all(map(self._is_inert, operands)):
            value = super()._cut(value, operands)
        self._inert.add(value)
        return value

    def _is_inert(self, value: Value) -> bool:
        is_constant = value.producer is not None and not value.producer.operands
        return is_constant or value in self._inert or value.dtype.kind != "f"

    # Tensors that share memory.

    def add_view(self, tensor: Tensor, view: View) -> None:
        self.views[tensor] = view

    def add_possible_view(self, tensor: Tensor, base: Tensor, deciding: Sequence[Dim] = ()) -> None:
        """Only strides would tell whether these share memory, so a write to one spoils the other.

        If fixing the `deciding` sizes would tell, a write does that instead.
        """
        memory = self.m.memory
        tensor, base = self.root(tensor), self.root(base)
        self._undecided.setdefault(tensor, []).append((base, deciding))
        self._undecided.setdefault(base, []).append((tensor, deciding))
        memory.objects.update({id(tensor): tensor, id(base): base})
        for other in memory.reach([id(base)]):
            memory.link(id(tensor), other)

    def _decide_possible_views(self, root: Tensor) -> None:
        for other, deciding in self._undecided.get(root, ()):
            if deciding and self.is_in_use(other):
                with suppress(CaptureError):  # the sizes must stay free
                    self.pin(sizes.symbols_in(deciding), "A write to what may be a view or a copy")

    def _spoil_merged_views(self, root: Tensor) -> None:
        """A merge makes a new cell of a view, which no write reaches or leaves."""
        memory = self.m.memory
        merged = [view for view in self.views if memory.aliases.get(id(view))]
        for view in merged:
            if id(view) in memory.aliases.get(id(root), ()):
                raise CaptureError(
                    "The data decides whether this tensor shares its memory with another, so a "
                    "graph cannot change it in place. Write x = x + y, or change a copy."
                )
            if self.root(view) is root:
                memory.note_write(view)

    def root(self, tensor: Tensor) -> Tensor:
        """The tensor that owns the memory."""
        while tensor in self.views:
            tensor = self.views[tensor].base
        return tensor

    def is_dense(self, tensor: Tensor) -> bool:
        if tensor._trace is None:
            return is_contiguous(array_of(tensor))
        return tensor in self.dense or not tensor.ndim

    def device_of(self, tensor: Tensor) -> str:
        if DeviceArray.in_use:
            return super().device_of(tensor)
        test = f"not {self.m.outside.guards.name(DeviceArray)}.in_use"
        self.m.outside.guards.add(kinds.Holds(THE_CALL, "was made before any GPU was used", test))
        return CPU

    def _device_of_input(self, parameter: Value) -> str:
        outside = self.m.outside
        if (given := outside.inputs.get(parameter)) is not None:
            return outside.guard_device(given.origin, given.sample)
        owners = (tensor for tensor, lifted in self.lifted.items() if lifted.parameter is parameter)
        tensor = next(owners, None)
        return CPU if tensor is None else outside.guard_device(outside.origin_of(tensor), tensor)

    # For `HabitWarning`.

    def interpreted_callers(self) -> Iterator[Caller]:
        return (Caller(frame.location, frame.globals.names) for frame in reversed(self.m.frames))

    def is_in_use(self, tensor: Tensor) -> bool:
        return reachability.is_reachable(self.m, tensor)

    # Visibility.

    def sees(self, dim: Dim) -> bool:
        found = (self.definitions.get(symbol) for symbol in sizes.symbols_in([dim]))
        return all(value is not None and self.is_visible(value) for value in found)

    def sees_tensor(self, tensor: Tensor) -> bool:
        return tensor._trace is None or self.is_visible(value_of(self.first.get(tensor, tensor)))

    def sees_number(self, number: Scalar) -> bool:
        if number.value is not None:
            return self.is_visible(number.value)
        return number._dim is not None and self.sees(number._dim)

    def is_size(self, dim: Dim) -> bool:
        """Whether a tensor can have this size here, whichever path is taken."""
        if not isinstance(dim, Size) or dim.bounds[0] >= 0:
            return True
        return dim in self._sized and self.is_visible(self._sized[dim])

    def _new_value(self, type: TensorType, block: Block, producer: Node | None = None) -> Value:
        value = super()._new_value(type, block, producer)
        for dim in type.shape:
            if isinstance(dim, Size) and not self.is_size(dim):
                self._sized[dim] = value
        return value

    def add_node(
        self,
        op: Op,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[Block] = (),
    ) -> Node:
        if self.m.handlers and isinstance(op, checks.Check | checks.CheckSize):
            self._require_uncaught(op.error)
        self.node_count += 1
        return super().add_node(op, operands, types, regions)

    def _require_uncaught(self, error: type[BaseException]) -> None:
        for handler in self.m.handlers:
            if issubclass(error, handler.swallows):
                name = next(c for c in error.__mro__ if not issubclass(c, HybridizeError)).__name__
                raise CaptureError(
                    f"This can raise {name} when the graph runs, and the block at "
                    f"{handler.location} would catch it, which a graph cannot do. "
                    "Test for the case with an if, or move this line out of the block."
                )

    # Numbers that Python itself needs.

    def explain_missing_value(self, use: str) -> str:
        return (
            f"{use} needs a value that is known only when the graph runs. Keep it as a tensor and "
            "use hybridize's functions on it, or wrap the call in hz.eager."
        )

    def specialize(self, dim: Size, reason: str) -> int:
        self.pin(dim.symbols, reason)

    @contextmanager
    def branching_on(self, numbers: Sequence[Scalar]) -> Iterator[None]:
        """Within a call that can be repeated, once for each value that one of these may have."""
        outer, self._branchable = self._branchable, numbers
        try:
            yield
        finally:
            self._branchable = outer

    def require_number(self, number: Scalar, use: str) -> Held:
        settled = self.m.outside.settled(number)
        if settled is not number:
            return settled
        dim = number.dim
        if isinstance(dim, int):
            return dim
        if any(number is given for given in self._branchable):
            choice = number_choices.as_choice(self.m, number)
            if choice is not None:
                return self.m.decided(choice)
        self.pin([number.value] if dim is None else dim.symbols, use)

    def pin(self, roots: Iterable[Any], use: str) -> NoReturn:
        """Start again with the inputs that these values and symbols depend on made constants."""
        outside, policy = self.m.outside, self.m.policy
        numbers, axes, loops = set(), set(), set()
        pending, seen = list(roots), set()
        while pending:
            item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if item in self.m.fixed_loops:
                loops.add(self.m.fixed_loops[item])
            elif item in outside.size_samples:
                origin, axis = outside.size_samples[item]
                axes.add((origin.key, axis))
            elif item in outside.inputs and isinstance(outside.inputs[item].stand_in, Scalar):
                numbers.add(outside.inputs[item].origin.key)
            else:
                pending += self._ingredients(item, use)
        if numbers <= policy.pinned and axes <= policy.fixed_axes.keys() and not loops:
            raise CaptureError(self.explain_missing_value(use))
        policy.pinned |= numbers
        policy.unrolled |= loops
        policy.fixed_axes.update(dict.fromkeys(axes, (use, self.m.location())))
        raise Restart

    def _ingredients(self, item: Symbol | Value, use: str) -> list[Any]:
        if isinstance(item, Symbol):
            value = self.definitions[item]
            if value.defines[item] is None:
                return [value]
            if value in self.m.outside.inputs:
                raise CaptureError(
                    f"{use} needs a fixed size, but axis {value.defines[item]} of {value.name} is "
                    "free. Fix it in the InputSpec."
                )
        elif item.producer is not None and not item.producer.regions:
            node = item.producer
            if not node.op.has_effect:
                return [*node.operands, *sizes.symbols_in(node.op.sizes())]
        raise CaptureError(self.explain_missing_value(use))
