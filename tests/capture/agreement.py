"""Comparing a captured function with the same function run imperatively."""

import dataclasses

import numpy as np

import hybridize as hz

VECTORS = [[1.0, -2.0, 3.0, 0.5], [-1.0], [4.0, 4.0, -3.0, 2.0, -1.5, 0.25], [0.5, 2.0]]


def assert_same(found, expected):
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, hz.Tensor):
        assert found.type == expected.type
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)
    elif isinstance(expected, float):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, tuple | list):
        assert len(found) == len(expected), (found, expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(expected):
        assert_same(vars(found), vars(expected))
    else:
        assert found == expected


def outcome(function, values):
    try:
        return function(hz.tensor(values))
    except hz.CaptureError:
        raise
    except (ArithmeticError, AssertionError, LookupError, NameError, ValueError) as error:
        return type(error), getattr(error, "message", error.args)


def assert_agrees(function, inputs=VECTORS, captures=1):
    """One graph gives the same results, or raises the same exceptions, on all the inputs."""
    static = hz.to_static(function)
    for values in inputs:
        assert_same(outcome(static, values), outcome(function, values))
    assert static.captures == captures
    return static
