"""Gradients under the names, and with the arguments, of `torch.autograd`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hybridize._array.function import Function
from hybridize._errors import ArgumentError
from hybridize._namespace import publish
from hybridize._ops import tape
from hybridize._ops.mode import enable_grad, no_grad, set_grad_enabled
from hybridize._ops.tensor import Tensor

__all__ = ["Function", "Variable", "backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]

_Tensors = Tensor | Iterable[Tensor]
_Seeds = Tensor | Sequence[Tensor | None] | None


def _listed(tensors: _Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """A tuple with the gradient of each input. One that was not used gets zeros, never None."""
    return tuple(tape.grad(outputs, _listed(inputs), create_graph, grad_outputs=grad_outputs))


def backward(
    tensors: _Tensors,
    grad_tensors: _Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradients of all these tensors to the `.grad` of the leaves that they depend on."""
    outputs = _listed(tensors)
    given = [grad_tensors] if isinstance(grad_tensors, Tensor) else grad_tensors
    seeds = [None] * len(outputs) if given is None else given
    if len(seeds) != len(outputs):
        raise ArgumentError(f"There are {len(seeds)} grad_tensors for {len(outputs)} tensors.")
    for output, seed in zip(outputs, seeds, strict=True):
        output.backward(seed, create_graph=create_graph)


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """A new leaf with this value, as older PyTorch programs make one."""
    return data.detach().requires_grad_(requires_grad)


publish(
    globals(),
    {
        "(set_)?detect_anomaly": "Use hz.detect_nan.",
        "profiler": "Use hz.profile.",
        "functional": "Call grad for each row, with create_graph=True for second derivatives.",
    },
)
