"""Functions whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._array.outside_values import backward_settings, unrepeatable_source
from hybridize._errors import CaptureError, GradientError, UnsupportedError
from hybridize._ir import Shape, TensorType
from hybridize._marks import interpreted
from hybridize._ops import checks, creation, dispatch, elementwise, movement, scalar
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.op import Composite
from hybridize._ops.tensor import Tensor
from hybridize._trees import replaced

__all__ = ["Function"]


class _UnrepeatableError(CaptureError, GradientError):
    """A refusal that, like any missing gradient, is raised only if a gradient gets there."""


@interpreted
class Context:
    """Carries tensors and other attributes from `forward` to `backward`."""

    def __init__(self, needs_input_grad: tuple[bool, ...] = ()) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors


@interpreted
def objects_in(context: Context) -> list[object]:
    """What a context holds that may change later. `backward` gets the rest as it is now."""
    groups = [value if isinstance(value, tuple) else (value,) for value in vars(context).values()]
    fixed = (Tensor, int, float, str, tuple, np.ndarray)
    return [item for group in groups for item in group if not isinstance(item, fixed)]


@dataclass(frozen=True)
class _Slot:
    """Stands in a context for something that the op holds: a result, an operand or a size."""

    kind: str
    index: int


@dataclass(frozen=True, eq=False)
class _Call:
    """What `backward` needs to know of one call, less its tensors."""

    function: type[Function]
    context: dict[str, Any]
    # For each argument its place among the operands, or None if it is no tensor.
    places: list[int | None]


@dataclass(frozen=True)
class CustomGradient(Composite):
    """Returns its first `count` operands. Its gradient, which is the user's, goes to the others.

    It holds Python code, so it is not in the table of ops, and files store its decomposition.
    """

    call: _Call
    count: int
    dims: Shape

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.call.function.__name__

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return operands[: self.count]

    def decompose(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return operands[: self.count]

    def _context(self, results: Sequence[Tensor], operands: Sequence[Tensor]) -> Context:
        def filled(item: _Slot) -> Any:
            if item.kind == "size":
                return scalar.from_dim(self.dims[item.index])
            held = (results if item.kind == "result" else operands)[item.index]
            return held.item() if item.kind == "number" else held._snapshot()

        context = Context()
        vars(context).update(replaced(self.call.context, _Slot, filled, copies_all=True))
        return context

    def gradients(self, grads: Any, results: Any, operands: Any, needed: Any) -> Any:
        if mode.trace and (source := unrepeatable_source(self.call.function, self.call.context)):
            raise _UnrepeatableError(
                f"{self.name}.backward uses {source}, which would run only once for a graph, and "
                "not on each call. Draw with hz.random in forward, and save that for backward."
            )
        places = self.call.places
        pairs = zip(grads, results, strict=True)
        seeds = [creation.zeros(r.type) if g is None else g._snapshot() for g, r in pairs]
        returned = self.call.function.backward(self._context(results, operands), *seeds)
        given = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(given) < len(places) or any(extra is not None for extra in given[len(places) :]):
            raise GradientError(
                f"{self.name}.backward returned {len(given)} gradients for {len(places)} "
                "arguments. Return one for each, and None where there is none."
            )
        found: list[Tensor | None] = [None] * len(operands)
        for place, grad in zip(places, given, strict=False):
            if place is not None and grad is not None and needed[place]:
                found[place] = self._fitted(creation.as_tensor(grad), operands[place].type)
        return found

    def _fitted(self, grad: Tensor, type: TensorType) -> Tensor:
        """A gradient in its argument's dtype and shape. It may have been broadcast from that."""
        shapes = grad.type.shape, type.shape
        message = f"{self.name}.backward returned shape {{}} for an argument of shape {{}}."
        full = movement.broadcast_shapes(f"{self.name}.backward", shapes)
        checks.require_same_shape(grad.type.shape, full, message, *shapes)
        return elementwise.astype(movement.sum_to(grad, type.shape), type.dtype)


def attach_gradient(
    function: type[Function], context: Context, args: Any, outputs: list[Tensor]
) -> Any:
    """The outputs with the user's gradient attached."""
    operands = [output.detach() for output in outputs]
    dims = []

    def held(tensor: Tensor) -> int:
        operands.append(tensor)
        return len(operands) - 1

    def slot(item: Any) -> Any:
        if isinstance(item, scalar.Scalar):
            if item.dim is None:
                return _Slot("number", held(item.tensor()))
            dims.append(item.dim)
            return _Slot("size", len(dims) - 1)
        # An argument or a result keeps its history, so that `backward` can be differentiated.
        for kind, tensors in (("operand", operands), ("result", outputs)):
            for index, tensor in enumerate(tensors):
                if tensor is item:
                    return _Slot(kind, index)
        return _Slot("operand", held(item.detach()))

    places = [held(arg) if isinstance(arg, Tensor) else None for arg in args]
    call = _Call(
        function, replaced(vars(context), Tensor | scalar.Scalar, slot, copies_all=True), places
    )
    return dispatch.apply_all(CustomGradient(call, len(outputs), tuple(dims)), operands)


@interpreted
class Function:
    """A function with its own gradient, as in PyTorch. Call it with `apply`.

    Define the static methods `forward(ctx, *args)`, which returns a tensor or a tuple of them, and
    `backward(ctx, *grads)`, which returns a gradient or None for each argument.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        raise UnsupportedError("A Function needs a static method forward(ctx, *args).")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise GradientError("This Function has no gradient. Define backward(ctx, *grads).")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        context = Context(tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        with no_grad():
            returned = cls.forward(context, *args)
        several = isinstance(returned, tuple | list)
        outputs = [creation.as_tensor(item) for item in (returned if several else [returned])]
        if mode.grad_enabled and (mode.trace is not None or any(context.needs_input_grad)):
            if mode.trace is not None:
                backward_settings(cls, *objects_in(context))  # capture guards this call's result
            outputs = attach_gradient(cls, context, args, outputs)
        else:
            outputs = [output.detach() for output in outputs]
        return tuple(outputs) if several else outputs[0]
