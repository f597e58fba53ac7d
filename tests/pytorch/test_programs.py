"""The sample programs on PyTorch's tensors: one graph each, with PyTorch's values and gradients."""

import pytest
import torch
from gradient_agreement import agree_in_gradients
from programs import control_flow, on_pytorch, oracle, side_effects
from torch_agreement import agree


@pytest.mark.parametrize("case", control_flow.CASES, ids=lambda case: case.name)
def test_control_flow(case, monkeypatch):
    monkeypatch.setattr(control_flow, "xp", on_pytorch)
    calls = [
        [torch.tensor(array, requires_grad=at in case.grad) for at, array in enumerate(arrays)]
        for arrays in case.inputs
    ]
    agree_in_gradients(case.fn, *calls, **oracle.VALUES)


@pytest.mark.parametrize("function", side_effects.CASES, ids=lambda function: function.__name__)
def test_side_effects(function, monkeypatch):
    monkeypatch.setattr(side_effects, "xp", on_pytorch)
    agree(function, *[[torch.tensor(value)] for value in side_effects.INPUTS])
