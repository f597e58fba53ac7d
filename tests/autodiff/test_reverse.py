"""Gradients of graphs against the eager tape and against finite differences."""

import numpy as np
import pytest

from hybridize import grad, tensor
from hybridize._autodiff.tracing import GradientTrace
from hybridize._ir import Symbol, TensorType, dtypes
from hybridize._ops import creation, movement, scalar
from hybridize._ops import elementwise as e
from hybridize._ops import reductions as r
from hybridize._ops.activations import Gelu
from hybridize._ops.control import branch, loop
from hybridize._ops.dispatch import apply
from hybridize._ops.lists import RaggedList, UniformList
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._ops.verifier import verify
from hybridize._runtime.runner import GraphRunner


def length(x):
    return creation.size_value(x.type.shape[0])


def straight(x, w):
    return apply(Gelu(), x @ w) * x.detach() + e.floor(x)


def two_arms(x, w):
    y = e.tanh(x)
    (z,) = branch(r.sum(x) > 0, lambda: [e.exp(y @ w)], lambda: [y * y])
    return z * y


def arm_with_own_sizes(x, w):
    def positive():
        kept = e.sin(x)[x > 0]
        return [kept * kept]

    (z,) = branch(r.sum(x) > 0, positive, lambda: [e.cos(w)[0]])
    return r.sum(z * z)


def root_used_in_one_arm(x, w):
    root = e.sqrt(x * e.sign(x) * e.sign(r.sum(x)))  # NaN whenever the arm that uses it is skipped
    return branch(r.sum(x) > 0, lambda: [r.sum(root)], lambda: [r.sum(w * w) + r.sum(x)])[0]


def recurrent(x, w):
    def trip(i, state):
        h, c = state
        gates = movement.with_rank(x[i], 2) @ w + h @ movement.transpose(w, (1, 0))
        c = e.sigmoid(gates[:, :1]) * c + e.tanh(gates[:, 1:])
        return True, [movement.concat([e.tanh(c), gates[:, :1]], 1), c]

    start = [creation.full((1, 3), 0.1, x.dtype), creation.full((1, 2), 0, x.dtype)]
    return loop(trip, start, limit=length(x))[1][0]


def until_small(x, w):
    def trip(i, state):
        y = e.sin(state[0] @ w) * 0.5
        return r.sum(y * y) > 0.01, [y]

    return loop(trip, [x], go_on=r.sum(x * x) > 0.01, limit=9)[1][0]


def swapped(x, w):
    def trip(i, state):
        return True, [state[1] * 1.5, state[2], e.sin(state[0])]

    return loop(trip, [w * 0 + 1, w.detach(), w * w], limit=length(x))[1][0]


def nested(x, w):
    def outer(i, state):
        def inner(j, state):
            h = state[0]
            return True, branch(x[j, 0] > 0, lambda: [e.tanh(h @ w + x[j])], lambda: [h * x[i]])

        return True, loop(inner, state, limit=i + 1)[1]

    return loop(outer, [w[0]], limit=length(x))[1][0]


def growing(x, w):
    def trip(i, state):
        (rows,) = state
        weights = e.exp(rows @ x[i] * 0.1)
        return True, [movement.concat([e.sin(rows), movement.with_rank(weights @ rows, 2)])]

    return loop(trip, [w], limit=length(x))[1][0]


def prefixes(x, w):
    def trip(i, state):
        part = e.tanh(x[: scalar.as_size(i + 1)] @ w)
        return True, [state[0] * 0.5 + r.sum(part * part, 0)]

    return loop(trip, [w[1]], limit=length(x))[1][0]


def listed(x, w):
    def trip(i, state):
        items = UniformList(state[0])
        last = items.get(creation.size_value(items.length - 1))
        return True, [items.append(e.tanh(w @ last) + x[i]).items]

    first = UniformList.empty(w[0].type).append(w[0])
    return loop(trip, [first.items], limit=length(x))[1][0]


def ragged(x, w):
    def trip(i, state):
        return True, list(RaggedList(*state).append(e.sin(x[: scalar.as_size(i)] @ w)))

    start = RaggedList.empty(x.dtype, 2).append(w)
    return e.cos(RaggedList(*loop(trip, list(start), limit=length(x))[1]).concat(0))


def assigned(x, w):
    out = x * 2

    def trip(i, state):
        out[i] = e.sin(out[i - 1] @ w) * out[i]
        return True, []

    loop(trip, [], limit=length(x))
    return out


def loop_in_arm(x, w):
    return branch(r.sum(x) > 0, lambda: [r.sum(prefixes(x, w))], lambda: [r.sum(listed(x, w))])[0]


def unrolled(x, w):
    for _ in range(4):
        x = e.tanh(x @ movement.transpose(w, (1, 0)))
    return x


PROGRAMS = [
    *(straight, two_arms, arm_with_own_sizes, root_used_in_one_arm, recurrent, until_small),
    *(swapped, nested, growing, prefixes, listed, ragged, assigned, loop_in_arm, unrolled),
]


def samples():
    rng = np.random.default_rng(0)
    for rows, shift in ((4, 0.6), (3, -0.6), (1, 0.4), (0, 0)):
        yield rng.normal(shift, 0.7, (rows, 3)), rng.normal(0, 0.7, (3, 3))


def types(free_width=False):
    width = Symbol() if free_width else 3
    return [TensorType(dtypes.float64, (Symbol(), width)), TensorType(dtypes.float64, (3, 3))]


def leaves(arrays):
    return [tensor(array, requires_grad=True) for array in arrays]


def loss(y):
    return r.sum(e.sin(y))


def on_tape(function, arrays):
    tensors = leaves(arrays)
    total = loss(function(*tensors))
    if total.requires_grad:
        total.backward()
    return [tensor.grad for tensor in tensors]


def differences(function, arrays, step=1e-6):
    def at(position, index, change):
        moved = [array.copy() for array in arrays]
        moved[position][index] += change
        return loss(function(*map(tensor, moved))).item()

    found = [np.zeros_like(array) for array in arrays]
    for position, array in enumerate(arrays):
        for index in np.ndindex(array.shape):
            found[position][index] = at(position, index, step) - at(position, index, -step)
    return [part / (2 * step) for part in found]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_call_has_the_gradients_of_the_tape(program):
    runner = GraphRunner(trace_function(program, types()))
    for arrays in samples():
        found = on_tape(lambda *tensors: runner(tensors)[0], arrays)
        for actual, wanted in zip(found, on_tape(program, arrays), strict=True):
            if wanted is None and program in (assigned, ragged, listed, loop_in_arm):
                assert actual is None or not actual.numpy().any()  # reached as part of a tensor
            elif wanted is None:
                assert actual is None
            else:
                np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("program", [recurrent, nested, growing, listed, assigned])
def test_a_call_has_the_gradients_of_finite_differences(program):
    runner, arrays = GraphRunner(trace_function(program, types(True))), next(samples())
    found = on_tape(lambda *tensors: runner(tensors)[0], arrays)
    for actual, wanted in zip(found, differences(program, arrays), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-7)


def second_order(program):
    def function(x, w):
        x.requires_grad = w.requires_grad = True
        first = grad(loss(program(x, w)), [x, w], create_graph=True)
        return [*first, *grad(loss(first[0]) + loss(first[1]), [x, w])]

    return function


@pytest.mark.parametrize("free_width", [False, True])
@pytest.mark.parametrize("program", [p for p in PROGRAMS if p is not root_used_in_one_arm])
def test_second_derivatives_inside_a_graph(program, free_width):
    graph = trace_function(second_order(program), types(free_width), GradientTrace())
    verify(graph)
    for arrays in samples():
        expected = second_order(program)(*map(tensor, arrays))
        for actual, wanted in zip(evaluate_graph(graph, arrays), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("program", [two_arms, nested])
def test_second_derivatives_through_a_call(program):
    runner, arrays = GraphRunner(trace_function(program, types())), next(samples())
    found = second_order(lambda *tensors: runner(tensors)[0])(*map(tensor, arrays))
    for actual, wanted in zip(found, second_order(program)(*map(tensor, arrays)), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-8, atol=1e-11)


def test_the_gradient_of_a_composite_is_one_operation():
    def slope(x):
        x.requires_grad = True
        return grad(r.sum(apply(Gelu(), x)), x)

    graph = trace_function(slope, [TensorType(dtypes.float32, (3,))], GradientTrace())
    sources = {node.source for node in graph.walk()}
    names = [source.operation for source in sources if source.operation.startswith("gelu")]
    assert sorted(names) == ["gelu", "gelu_backward"]
