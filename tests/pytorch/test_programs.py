"""The sample programs on PyTorch's tensors: one graph each, with PyTorch's values and gradients."""

import numpy as np
import pytest
import torch
from gradient_agreement import agree_in_gradients
from programs import control_flow, on_pytorch, oracle, side_effects
from torch.utils._pytree import tree_leaves
from torch_agreement import agree, without_compiler

import hybridize as hz

# It overwrites what PyTorch's own backward pass needs.
BEYOND_AUTOGRAD = next(case for case in control_flow.CASES if case.name == "cholesky")


def tensors(arrays, with_gradient=()):
    return [torch.tensor(x, requires_grad=at in with_gradient) for at, x in enumerate(arrays)]


@pytest.mark.parametrize("case", control_flow.CASES, ids=lambda case: case.name)
def test_control_flow(case, monkeypatch):
    monkeypatch.setattr(control_flow, "xp", on_pytorch)
    with_gradient = () if case is BEYOND_AUTOGRAD else case.grad
    calls = [tensors(arrays, with_gradient) for arrays in case.inputs]
    agree_in_gradients(case.fn, *calls, **oracle.VALUES)


def test_a_gradient_that_pytorch_itself_cannot_take(monkeypatch):
    monkeypatch.setattr(control_flow, "xp", on_pytorch)
    case = BEYOND_AUTOGRAD
    given = tensors(case.inputs[0], case.grad)
    with without_compiler():
        sum(x.sum() for x in tree_leaves(hz.to_static(case.fn)(*given))).backward()
    expected = oracle.expected_gradients(control_flow, case, case.inputs[0])
    for at, gradient in zip(case.grad, expected, strict=True):
        np.testing.assert_allclose(given[at].grad, gradient, **oracle.GRADIENTS)


@pytest.mark.parametrize("function", side_effects.CASES, ids=lambda function: function.__name__)
def test_side_effects(function, monkeypatch):
    monkeypatch.setattr(side_effects, "xp", on_pytorch)
    agree(function, *[[torch.tensor(value)] for value in side_effects.INPUTS])
