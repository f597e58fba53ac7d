"""The compiler takes its composites, passes and limits from the back end that the options name."""

import dataclasses
from types import SimpleNamespace

import numpy as np
from native import assert_same, normal

import hybridize as hz
from hybridize._compiler.options import Options
from hybridize._cpu.backend import CpuBackend
from hybridize._ir import Symbol, TensorType
from hybridize._ops.activations import Softmax
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._runtime.backends import BACKENDS
from hybridize._runtime.executable import Executable


class Interpreted:
    """A schedule's graph, run by NumPy. It is all three stages of a back end's code."""

    def __init__(self, schedule, fixed):
        self.schedule, self.fixed = schedule, fixed

    def binary(self):
        return self

    load = free_scratch = binary

    def bind(self, fixed, expected=()):
        return SimpleNamespace(fixed=fixed, expected=expected)

    def __call__(self, arrays, bound, monitor=None, spent=()):
        if any(weight not in (0, id(a)) for a, weight in zip(arrays, bound.expected, strict=True)):
            return None
        graph = self.schedule.graph
        given = dict(zip(self.fixed, bound.fixed, strict=True))
        given |= zip(graph.parameters, arrays, strict=False)
        return evaluate_graph(graph, [given[value] for value in graph.parameters])


class NumpyBackend:
    name = stamp = "numpy"
    limits = dataclasses.replace(CpuBackend.limits, row_lengths=range(0))

    def keeps_whole(self, op):
        return isinstance(op, Softmax)

    def lowering_passes(self, declined, options, weights):
        return {}

    def generate(self, schedule, fixed, monitored):
        return Interpreted(schedule, fixed)


def test_another_back_end_gets_its_composites_and_limits(monkeypatch):
    def function(x, w):
        y = hz.softmax(x @ (w * 2), axis=-1)
        return hz.nn.functional.layer_norm(y, (16,))

    monkeypatch.setitem(BACKENDS, "numpy", NumpyBackend)
    types = [TensorType(hz.float32, shape) for shape in ((Symbol(), 5), (5, 16))]
    graph = trace_function(function, types)
    other, cpu = Executable(graph, (1,), Options(device="numpy")), Executable(graph, (1,))
    for scale in (1, 3):
        arrays = [normal(3, 5), normal(5, 16) * scale]
        assert_same(other(arrays), cpu(arrays))
    theirs, ours = (list(e.plan.main.schedule.kernels()) for e in (other, cpu))
    assert [k.anchor.op.name for k in theirs if k.anchor] == ["matmul", "softmax"]
    assert "rows" in {k.kind for k in ours} - {k.kind for k in theirs}


def test_loop_products_are_batched_in_the_pipeline_itself():
    def function(xs, w):
        return hz.foreach(lambda x, h: (h, hz.tanh(x @ w + h)), xs, hz.zeros((2, 4)))[1]

    def products_in_loops(**options):
        executable = Executable(graph, (1,), Options(**options))
        assert_same(executable(arrays), evaluate_graph(graph, arrays))
        regions = [r for node in executable.plan.main.schedule.graph.nodes for r in node.regions]
        return sum("matmul" in node.op.name for region in regions for node in region.nodes)

    arrays = [normal(6, 2, 3), normal(3, 4)]
    shapes = ((Symbol(), 2, 3), (3, 4))
    graph = trace_function(function, [TensorType(np.dtype("float32"), s) for s in shapes])
    assert (products_in_loops(), products_in_loops(disabled=frozenset({"loop_products"}))) == (0, 1)
