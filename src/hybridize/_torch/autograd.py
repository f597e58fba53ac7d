"""A graph's call as one node of PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from hybridize._errors import GradientError
from hybridize._ops import tape
from hybridize._ops.mode import enable_grad, no_grad
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._torch.tensors import Lifted, handed_back, lift

Runner = Callable[[list[Tensor]], list[Tensor]]


class _GraphCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[list[Tensor], list[Tensor]], *sources: torch.Tensor) -> Any:
        ctx.leaves, ctx.results = call
        ctx.set_materialize_grads(False)
        results = [handed_back(result) for result in ctx.results]
        pairs = zip(results, ctx.results, strict=True)
        ctx.mark_non_differentiable(*(theirs for theirs, ours in pairs if not ours.requires_grad))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        is_batched = not all(g is None or torch._C._has_storage(g) for g in grads)
        if torch.is_grad_enabled() or is_batched:
            raise GradientError(
                "A graph's backward pass cannot be differentiated or batched, as create_graph=True "
                "and vectorize=True ask. Call the model without to_static for that."
            )
        pairs = zip(ctx.results, grads, strict=True)
        seeded = {result: lift(g) for result, g in pairs if g is not None and result.requires_grad}
        with no_grad():
            found = tape.reached_gradients(list(seeded), list(seeded.values()), ctx.leaves)
        # Another result may have a history of its own, which PyTorch would still allow.
        is_whole = all(result in seeded for result in ctx.results if result.requires_grad)
        if is_whole and not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.results = _Freed()
        return None, *(None if grad is None else handed_back(grad) for grad in found)


class _Freed:
    def __iter__(self) -> Any:
        raise RuntimeError(
            "Trying to backward through the graph a second time. Pass retain_graph=True the first."
        )


def run(runner: Runner, inputs: list[Tensor]) -> list[torch.Tensor]:
    is_recorded = torch.is_grad_enabled()
    wanted = [i for i, x in enumerate(inputs) if x._edge is not None] if is_recorded else []
    if not wanted:
        with no_grad():
            return [handed_back(result) for result in runner(inputs)]
    # Leaves of this call's own, which keep their values when the weights move on.
    cells = list(inputs)
    sources = []
    for position in wanted:
        lifted = inputs[position]
        assert isinstance(lifted, Lifted)
        sources.append(lifted.source())
        cells[position] = wrap(array_of(lifted))
        cells[position].requires_grad = True
    with enable_grad():
        results = runner(cells)
    return list(_GraphCall.apply(([cells[position] for position in wanted], results), *sources))
