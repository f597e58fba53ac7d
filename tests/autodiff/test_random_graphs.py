"""Seeded random nests of branches and loops: the graph's gradients are the tape's."""

import random

import numpy as np
import pytest

import hybridize as hz
from hybridize._autodiff.tracing import GradientTrace
from hybridize._ir import Symbol, TensorType, dtypes
from hybridize._ops import creation
from hybridize._ops.control import branch, loop
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._ops.verifier import verify
from hybridize._runtime.runner import GraphRunner


def with_row(a, b, w):
    a = a.clone()
    a[0] = hz.cos(b[-1] @ w)
    return a


# Each makes a matrix of three columns and one row or more from two such, and a weight.
STEPS = [
    lambda a, b, w: hz.tanh(a @ w.T),
    lambda a, b, w: hz.sin(a * b[0]),
    lambda a, b, w: hz.tanh(hz.concat([a, b[:1] * 0.5])),
    lambda a, b, w: hz.concat([a[1:], b[-1:]]),
    lambda a, b, w: hz.sin(a @ b.T) @ b * 0.2,
    lambda a, b, w: hz.concat([a[a[:, 0] > 0.1], w[:1]]),
    lambda a, b, w: hz.stack([hz.tanh(w @ a[0])]),
    lambda a, b, w: a.detach() * hz.max(b),
    lambda a, b, w: a,
    with_row,
]


def statement(rng, depth):
    kind = rng.choice(["step", "step", "branch", "loop"] if depth else ["step"])
    target, a, b = (rng.randrange(3) for _ in range(3))
    if kind == "step":
        step = rng.choice(STEPS)
        return lambda v, w: [step(v[a], v[b], w) if i == target else v[i] for i in range(3)]
    first, second = block(rng, depth - 1), block(rng, depth - 1)
    if kind == "branch":
        return lambda v, w: branch(v[a][0, 1] > 0.05, lambda: first(v, w), lambda: second(v, w))

    def repeat(v, w):
        def trip(i, state):
            state = first(state, w)
            return True if target else state[b][0, 0] > -0.3, state

        limit = hz.minimum(creation.size_value(v[a].type.shape[0] - 1), 3)
        return loop(trip, v, limit=limit)[1]

    return repeat


def block(rng, depth):
    statements = [statement(rng, depth) for _ in range(rng.randint(1, 3))]

    def run(values, w):
        for each in statements:
            values = each(values, w)
        return values

    return run


def program(seed):
    body = block(random.Random(seed), 2)
    return lambda x, y, w: sum(hz.sum(hz.sin(v)) for v in body([x, y, x * 0.5], w)[:2])


def twice_differentiated(function):
    def gradients(*tensors):
        for tensor in tensors:
            tensor.requires_grad = True
        first = hz.grad(function(*tensors), tensors, create_graph=True)
        return hz.grad(sum(hz.sum(g * g) for g in first), tensors)

    return gradients


@pytest.mark.parametrize("seed", range(8))
def test_first_and_second_derivatives(seed):
    function, rng = program(seed), np.random.default_rng(seed)
    types = [TensorType(dtypes.float64, (rows, 3)) for rows in (Symbol(), Symbol(), 3)]
    runner = GraphRunner(trace_function(function, types))
    second = trace_function(twice_differentiated(function), types, GradientTrace())
    verify(second)
    for rows in ((3, 1), (1, 4), (2, 2)):
        arrays = [rng.normal(0, 0.7, (count, 3)) for count in (*rows, 3)]
        tensors = [hz.tensor(array, requires_grad=True) for array in arrays]
        found = [*hz.grad(runner(tensors)[0], tensors), *evaluate_graph(second, arrays)]
        expected = [
            *hz.grad(function(*tensors), tensors),
            *twice_differentiated(function)(*tensors),
        ]
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-7, atol=1e-9)
