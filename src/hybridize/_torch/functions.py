"""`torch.autograd.Function` in a graph. Its `forward` is interpreted at once, `backward` when needed."""

from __future__ import annotations

import functools
from typing import Any

import torch

from hybridize._array.function import Context, Function, attach_gradient, objects_in
from hybridize._array.outside_values import backward_settings
from hybridize._capture import front_ends
from hybridize._capture.static_function import StaticFunction
from hybridize._errors import CaptureError
from hybridize._marks import trusted
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.tensor import Tensor


class FunctionContext(Context):
    def __init__(self, needs_input_grad: tuple[bool, ...] = ()) -> None:
        super().__init__(needs_input_grad)
        self.non_differentiable: tuple[Tensor, ...] = ()

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.non_differentiable = tensors

    def save_for_forward(self, *tensors: Tensor) -> None:
        """Only forward-mode differentiation reads them."""

    def set_materialize_grads(self, value: bool) -> None:
        """A graph always passes zeros, for which None only stands."""

    def mark_dirty(self, *tensors: Tensor) -> None:
        raise CaptureError(
            "A Function that changes its input cannot be captured. Return a new one."
        )


def _backward(function: Any, attributes: dict[str, Any], grads: tuple[Tensor, ...]) -> Any:
    context = FunctionContext()
    vars(context).update(attributes)
    return function.backward(context, *grads)


@functools.cache
def _adapter(function: Any) -> type[Function]:
    def backward(context: Context, *grads: Tensor) -> Any:
        static = StaticFunction(functools.partial(_backward, function))
        static.policy.inner_front_end = front_ends.for_module("torch")
        static.policy.pins_numbers = True  # a backward graph has no inputs but saved tensors
        return static(dict(vars(context)), grads)

    return type(function.__name__, (Function,), {"backward": staticmethod(backward)})


@trusted
def _attached(function: Any, context: Context, args: Any, outputs: list[Tensor]) -> Any:
    return attach_gradient(_adapter(function), context, args, outputs)


def apply(function: Any, *args: Any) -> Any:
    """What the C class below `torch.autograd.Function` does. It is only ever interpreted."""
    context = FunctionContext(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
    with no_grad():
        if function.setup_context is torch.autograd.Function.setup_context:
            returned = function.forward(context, *args)
        else:
            returned = function.forward(*args)
            function.setup_context(context, args, returned)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    if not all(isinstance(output, Tensor) for output in outputs):
        raise CaptureError("In a graph, a Function's forward can return only tensors.")
    cut = [any(x is marked for marked in context.non_differentiable) for x in outputs]
    if mode.grad_enabled:
        backward_settings(function, *objects_in(context))  # capture guards this call's result
        outputs = _attached(function, context, args, outputs)
    outputs = [x.detach() if cut[i] or not mode.grad_enabled else x for i, x in enumerate(outputs)]
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]
