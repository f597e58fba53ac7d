"""Comparing a captured PyTorch function's gradients, and the state it leaves, with PyTorch's."""

import contextlib
import copy

import torch
from torch.utils._pytree import tree_leaves
from torch_agreement import assert_same, without_compiler

import hybridize as hz


def _observed(function, owner, arguments):
    arguments = copy.deepcopy(arguments)
    result = function(*arguments)
    is_module = isinstance(owner, torch.nn.Module)
    tensors = [*tree_leaves(arguments), *(owner.parameters() if is_module else ())]
    inputs = [x for x in tensors if getattr(x, "requires_grad", False)]
    results = [x for x in tree_leaves(result) if getattr(x, "requires_grad", False)]
    total = sum(
        (x * torch.arange(1.0, x.numel() + 1).cos().reshape(x.shape)).sum() for x in results
    )
    gradients = [torch.zeros_like(x) for x in inputs]
    if inputs and results:
        gradients = list(torch.autograd.grad(total, inputs, materialize_grads=True))
    return result, arguments, gradients, dict(owner.state_dict()) if is_module else None


def agree_in_gradients(function, *calls, captures=1, native=False, **tolerance):
    """Like `agree`, with the gradients of arguments and parameters, and a module's buffers."""
    twin = copy.deepcopy(function)
    static = hz.to_static(twin)
    with contextlib.nullcontext() if native else without_compiler():
        for arguments in calls:
            expected = _observed(function, function, arguments)
            assert_same(_observed(static, twin, arguments), expected, **tolerance)
    assert static.captures == captures
