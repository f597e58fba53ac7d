"""Recording, training mode and gradients."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._errors import GradientError
from hybridize.compat._common import listed, publish
from hybridize.compat.mxnet import _recording
from hybridize.compat.mxnet._array import NDArray, kind_of, unwrap, wrap
from hybridize.compat.mxnet._recording import flags


class _Scope:
    def __init__(self, recording: bool | None, training: bool) -> None:
        self.recording, self.training = recording, training

    def __enter__(self) -> None:
        state = flags()
        self.before = state.recording, state.training
        state.training = self.training
        if self.recording is not None:
            state.recording = self.recording
            self.gradients = hz.set_grad_enabled(self.recording)
            self.gradients.__enter__()

    def __exit__(self, *exception: object) -> None:
        state = flags()
        state.recording, state.training = self.before
        if self.recording is not None:
            self.gradients.__exit__()


def record(train_mode: bool = True) -> _Scope:
    return _Scope(True, train_mode)


def pause(train_mode: bool = False) -> _Scope:
    return _Scope(False, train_mode)


def train_mode() -> _Scope:
    return _Scope(None, True)


def predict_mode() -> _Scope:
    return _Scope(None, False)


def is_recording() -> bool:
    return flags().recording


def is_training() -> bool:
    return flags().training


def set_recording(is_recording: bool) -> bool:
    before, flags().recording = flags().recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    before, flags().training = flags().training, bool(train_mode)
    return before


def mark_variables(variables: Any, gradients: Any, grad_reqs: Any = "write") -> None:
    variables = listed(variables)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for variable, gradient, request in zip(variables, listed(gradients), requests, strict=True):
        _recording.attach(variable.tensor, request, gradient.tensor)


def backward(
    heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """The tape is always kept, and each operator is differentiated in the mode that it ran in."""
    heads = listed(heads)
    seeds = [None] * len(heads) if head_grads is None else listed(head_grads)
    _recording.backward(unwrap(heads), unwrap(seeds))


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    ends = unwrap(listed(heads))
    if not any(end.requires_grad for end in ends):
        raise GradientError("These heads have no gradient. Compute them in autograd.record().")
    seeds = [hz.ones_like(x) for x in ends] if head_grads is None else unwrap(listed(head_grads))
    found = hz.grad(ends, unwrap(listed(variables)), create_graph, grad_outputs=seeds)
    return wrap(found[0] if isinstance(variables, NDArray) else list(found), kind_of(listed(heads)))


class _Attached(hz.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Function, kind: Any, *inputs: hz.Tensor) -> Any:
        ctx.function, ctx.kind = function, kind
        with pause(is_training()):
            found = function.forward(*[kind(x.detach()) for x in inputs])
        return found.tensor if isinstance(found, NDArray) else tuple(unwrap(found))

    @staticmethod
    def backward(ctx: Any, *grads: hz.Tensor) -> Any:
        with pause():
            found = ctx.function.backward(*wrap(grads, ctx.kind))
        return (None, None, *unwrap(listed(found)))


class Function:
    """Define `forward` and `backward`, and call an instance."""

    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args

    def __call__(self, *inputs: NDArray) -> Any:
        kind = kind_of(inputs)
        with _recording.gradient_mode():
            return wrap(_Attached.apply(self, kind, *unwrap(inputs)), kind)

    def forward(self, *inputs: Any) -> Any:
        raise GradientError(f"{type(self).__name__} must define forward.")

    def backward(self, *output_grads: Any) -> Any:
        raise GradientError(f"{type(self).__name__} must define backward.")


__getattr__, __dir__ = publish(globals())
