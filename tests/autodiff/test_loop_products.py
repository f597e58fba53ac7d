"""What recurrent loops leave inside their bodies, and that moving the rest changes nothing."""

import numpy as np
import pytest

import hybridize as hz
from hybridize._autodiff import plans
from hybridize._errors import IndexingError, ShapeError
from hybridize._ir import Symbol, TensorType, dtypes
from hybridize._ops import creation, scalar
from hybridize._ops.control import While, branch, loop
from hybridize._ops.products import MatMul
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._ops.verifier import verify
from hybridize._rewrites.loop_products import batch_loop_products
from hybridize._runtime.runner import GraphRunner

TABLE = np.linspace(-1, 1, 21).reshape(7, 3)


def recurrence(row, trips):
    def function(x, w, u):
        def trip(i, state):
            return True, [hz.tanh(row(x, i) @ w.T + state[0] @ u.T)]

        start = hz.zeros((1, 5), dtype=hz.float64)
        return loop(trip, [start], limit=creation.size_value(trips(*x.type.shape)))[1][0]

    return function


def embedded(x, i):
    return hz.asarray(TABLE)[hz.astype(x[:, i, 0] * 2, hz.int64)]


CASES = {
    "time first": recurrence(lambda x, i: x[i], lambda t, b, f: t),
    "batch first": recurrence(lambda x, i: x[:, i], lambda b, t, f: t),
    "by a size": recurrence(lambda x, i: x[:, scalar.as_size(i)], lambda b, t, f: t),
    "backwards": recurrence(lambda x, i: x[-1 - scalar.as_size(i)] * 2, lambda t, b, f: t),
    "shifted": recurrence(lambda x, i: x[i + 1], lambda t, b, f: t - 1),
    "embedded": recurrence(embedded, lambda b, t, f: t),
}


def traced(function):
    shapes = [(Symbol(), Symbol(), Symbol()), (5, 3), (5, 5)]
    return trace_function(function, [TensorType(dtypes.float64, shape) for shape in shapes])


def arguments(shape):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, size) for size in (shape, (5, 3), (5, 5))]


def products_in_loops(graph):
    bodies = [node.regions[0] for node in graph.walk() if isinstance(node.op, While)]
    return sum(isinstance(node.op, MatMul) for body in bodies for node in body.walk())


def gradients(function, arrays):
    tensors = [hz.tensor(array, requires_grad=True) for array in arrays]
    return hz.grad(hz.sum(hz.sin(function(*tensors))), tensors)


@pytest.mark.parametrize("name", CASES)
def test_only_the_product_with_the_state_stays_in_the_loop(name):
    graph = traced(CASES[name])
    batched = batch_loop_products(graph)
    verify(batched)
    assert (products_in_loops(graph), products_in_loops(batched)) == (2, 1)
    assert products_in_loops(plans.split(graph, [True] * 3, [0]).backward.graph) == 1
    runner = GraphRunner(graph)
    for shape in ((4, 2, 3), (1, 1, 3), (0, 0, 3), (0, 0, 2)):
        arrays = arguments(shape)
        expected = CASES[name](*map(hz.tensor, arrays))
        np.testing.assert_allclose(evaluate_graph(batched, arrays)[0], expected, rtol=1e-12)
        found = gradients(lambda *tensors: runner(tensors)[0], arrays)
        for actual, wanted in zip(found, gradients(CASES[name], arrays), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12)


def test_a_size_that_was_checked_before_the_loop_does_not_stop_batching():
    def function(x, w, u):
        return hz.sum(x @ w.T) + CASES["by a size"](x, w, u)

    batched, arrays = batch_loop_products(traced(function)), arguments((4, 2, 3))
    assert products_in_loops(batched) == 1
    np.testing.assert_allclose(
        evaluate_graph(batched, arrays)[0], function(*map(hz.tensor, arrays))
    )


def test_weight_gradients_leave_a_loop_through_its_branches():
    def function(x, w, u):
        def trip(i, state):
            h = state[0]
            arms = (lambda: [hz.tanh(x[i] @ w.T + h @ u.T)], lambda: [hz.sin(h @ u.T) @ u])
            return True, branch(x[i, 0, 0] > 0, *arms)

        start = hz.ones((x.shape[1], 5), dtype=hz.float64)
        return loop(trip, [start], limit=creation.size_value(x.type.shape[0]))[1][0]

    graph, arrays = traced(function), arguments((6, 2, 3))
    backward = plans.split(graph, [False, True, True], [0]).backward.graph
    assert products_in_loops(backward) == 3  # one for each product with the state
    found = gradients(lambda *tensors: GraphRunner(graph)(tensors)[0], arrays)
    for actual, wanted in zip(found, gradients(function, arrays), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12)


def test_rows_that_the_loop_never_reads_do_not_reach_the_gradient():
    arrays, runner = arguments((4, 2, 3)), GraphRunner(traced(CASES["shifted"]))
    arrays[0][0] = np.nan
    found = gradients(lambda *tensors: runner(tensors)[0], arrays)
    np.testing.assert_allclose(found[1], gradients(CASES["shifted"], arrays)[1], equal_nan=False)


def test_the_loop_still_raises_its_own_errors():
    batched = batch_loop_products(traced(CASES["time first"]))
    with pytest.raises(ShapeError, match="matmul"):
        evaluate_graph(batched, arguments((4, 2, 6)))
    overrun = batch_loop_products(traced(recurrence(lambda x, i: x[i], lambda t, b, f: t + 1)))
    for shape in ((4, 2, 3), (0, 2, 3)):
        with pytest.raises(IndexingError):
            evaluate_graph(overrun, arguments(shape))


def test_a_loop_saves_neither_invariants_nor_rows_of_its_input():
    def function(x, w, u):
        def trip(i, state):
            return True, [hz.tanh(state[0] * x[i] * (w[0] + 1))]

        return loop(trip, [x[0]], limit=creation.size_value(x.type.shape[0]))[1][0]

    shapes = [(Symbol(), 2, 3), (5, 3), (5, 5)]
    graph = trace_function(function, [TensorType(dtypes.float64, shape) for shape in shapes])
    (forward,) = [n for n in plans.split(graph, [True] * 3, [0]).forward.nodes if n.regions]
    assert len(forward.results) == 4  # the count, the state, and stacks of the state and the tanh
