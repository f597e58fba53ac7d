"""Runs a function imperatively and as graphs, and compares results."""

import numpy as np

import hybridize as hz
from hybridize._ir import Symbol, TensorType
from hybridize._ops.replay import evaluate_graph, rebuild
from hybridize._ops.trace import Trace, trace_function
from hybridize._runtime.executable import Executable


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def free_types(arrays):
    return [TensorType(a.dtype, tuple(Symbol() for _ in a.shape)) for a in arrays]


def runners(function, arrays):
    """Calls that give the results imperatively, with fixed sizes, free ones, strictly, and natively."""

    def traced(types, strict=False, native=False):
        graph = trace_function(function, types)
        graph = rebuild(graph, trace=Trace(strict=True)) if strict else graph
        results = Executable(graph)(arrays) if native else evaluate_graph(graph, arrays)
        for result, value in zip(results, graph.results, strict=True):
            assert result.dtype == value.dtype
            pairs = zip(result.shape, value.shape, strict=True)
            assert all(actual == dim for actual, dim in pairs if isinstance(dim, int))
        return results

    return [
        lambda: [np.asarray(t) for t in as_list(function(*map(hz.tensor, arrays)))],
        lambda: traced([TensorType(a.dtype, a.shape) for a in arrays]),
        lambda: traced(free_types(arrays)),
        lambda: traced(free_types(arrays), strict=True),
        lambda: traced(free_types(arrays), native=True),
    ]


def assert_same(actual, expected, rtol=1e-9):
    actual, expected = as_list(actual), as_list(expected)
    assert len(actual) == len(expected)
    for ours, theirs in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check_every_mode(function, arrays, expected):
    for run in runners(function, arrays):
        assert_same(run(), expected)
