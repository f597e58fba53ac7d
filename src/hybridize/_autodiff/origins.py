"""A trace that knows where gradients end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hybridize._autodiff import activity
from hybridize._errors import CaptureError
from hybridize._ir import Value
from hybridize._ops import tape
from hybridize._ops.elementwise import STOP_GRADIENT, Elementwise
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Lifted, Trace


class OriginTrace(Trace):
    """`backward()` ends at origins: leaves, and tensors from outside whose history is on the tape.

    Each has an anchor, its first value. A leaf that is updated in place gets further versions.
    """

    def __init__(self, *, strict: bool = False) -> None:
        super().__init__(strict=strict)
        self._anchors: dict[Tensor, Value] = {}
        self._versions: dict[Value, Tensor] = {}
        self._arguments: dict[Tensor, Tensor] = {}
        # For each origin with a history on the tape, the tensors that it must not lead to.
        self._taped: dict[Tensor, dict[Tensor, None]] = {}
        self._switched: dict[Tensor, bool] = {}
        # The real edges of lifted tensors while the trace is active, and its own while it is not.
        self._other_edges: dict[Tensor, tape.Edge | None] = {}
        self._depth = 0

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
        elif not mode.grad_enabled and self._may_have_history(tensor):
            (value,) = self.emit(activity.Reattach(), [value, self.read(tensor)])
        elif not mode.grad_enabled and new.requires_grad:
            (value,) = self.emit(STOP_GRADIENT, [value])
        elif new.requires_grad and self._is_leaf(tensor):
            del self._anchors[tensor]
        super().assign(tensor, self.wrap(value, new.requires_grad))

    def _may_have_history(self, tensor: Tensor) -> bool:
        """A later call may want the gradient of an argument that this one does not."""
        return tensor.requires_grad or (tensor._trace is self and tensor.dtype.kind == "f")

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
