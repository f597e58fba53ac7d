"""Comparing a captured PyTorch function with PyTorch itself."""

import contextlib
import copy
from unittest import mock

import torch

import hybridize as hz
from hybridize._ops.replay import evaluate_graph
from hybridize._runtime import runner


class _Evaluated:
    def __init__(self, graph, *options):
        self.graph = graph

    def __call__(self, arrays, *options):
        return evaluate_graph(self.graph, arrays)


def without_compiler():
    """NumPy evaluates the graphs, which is quicker than compiling each for a call or two."""
    return mock.patch.object(runner, "Executable", _Evaluated)


def assert_same(found, expected, **tolerance):
    assert type(found) is type(expected), (type(found), type(expected))
    if isinstance(expected, torch.Tensor | float):
        torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()), **tolerance)
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, **tolerance)
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(
            dict(sorted(vars(found).items())), dict(sorted(vars(expected).items())), **tolerance
        )
    else:
        assert found == expected


def agree(function, *calls, native=False, **tolerance):
    """One capture gives PyTorch's results and changes for each call, which is a tuple of arguments."""
    static = hz.to_static(function)
    with contextlib.nullcontext() if native else without_compiler():
        for arguments in calls:
            ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
            assert_same(static(*ours), function(*theirs), **tolerance)
            assert_same(ours, theirs, **tolerance)
    assert static.captures == 1
    return static
