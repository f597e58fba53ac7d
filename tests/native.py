"""Compares native code with the NumPy evaluation of the same graph."""

import numpy as np

from hybridize._compiler.options import Options
from hybridize._ir import Symbol, TensorType
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._ops.verifier import verify
from hybridize._runtime.executable import Executable


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def compiled(function, arrays, fixed=()):
    """Every size is free, except in the operands listed as fixed, which count as weights."""
    types = [
        TensorType(a.dtype, a.shape if i in fixed else tuple(Symbol() for _ in a.shape))
        for i, a in enumerate(arrays)
    ]
    graph = trace_function(function, types)
    return Executable(graph, fixed, options=Options(after_pass=lambda _, graph: verify(graph)))


def assert_same(got, expected, tolerance=1e-5):
    assert len(got) == len(expected)
    for a, b in zip(got, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind == "f":
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(a, b)


def check(function, *cases, fixed=(), tolerance=1e-5):
    """Compile once, then compare on each tuple of arrays."""
    executable = compiled(function, cases[0], fixed)
    for arrays in cases:
        assert_same(executable(arrays), evaluate_graph(executable.graph, arrays), tolerance)
    return executable
