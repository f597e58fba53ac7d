"""A call of a graph as an entry on the tape."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import hybridize as hz
from hybridize._errors import GradientError
from hybridize._ir import Symbol, TensorType, dtypes
from hybridize._ops import checks, dispatch
from hybridize._ops.op import Op
from hybridize._ops.trace import trace_function
from hybridize._runtime.runner import GraphRunner


def runner_of(function, count=1):
    return GraphRunner(trace_function(function, [TensorType(dtypes.float32, (Symbol(),))] * count))


def leaf(*values):
    return hz.tensor(values, requires_grad=True)


def test_each_call_keeps_its_own_saved_state():
    runner, a, b = runner_of(hz.exp), leaf(0.0, 1.0), leaf(2.0, 3.0, 4.0)
    first, second = runner([a * 2])[0], runner([b])[0]
    for _ in range(2):
        (first.sum() + 3 * second.sum()).backward()
    np.testing.assert_allclose(a.grad, 4 * np.exp([0, 2]), rtol=1e-6)
    np.testing.assert_allclose(b.grad, 6 * np.exp([2, 3, 4]), rtol=1e-6)


@pytest.mark.parametrize("inference", [False, True])
def test_an_unused_result_gives_no_gradient(inference):
    runner = runner_of(lambda x, y: [x * x, hz.sqrt(y) + hz.log(x), y.detach(), x > 0], 2)
    x, y = leaf(0.0, -2.0), leaf(0.0, 1.0)
    results = runner([x, y], inference)
    assert [result.requires_grad for result in results] == [True, True, False, False]
    results[0].sum().backward()
    assert x.grad.tolist() == [0, -4]
    assert y.grad is None


def test_recomputing_does_not_print_again(capsys):
    def function(x):
        dispatch.apply_all(checks.Print("ran\n"), [])
        return hz.sin(x)

    x = leaf(1.0)
    runner_of(function)([x], inference=True)[0].sum().backward()
    assert capsys.readouterr().out == "ran\n"
    np.testing.assert_allclose(x.grad, np.cos([1.0]), rtol=1e-6)


@dataclass(frozen=True)
class Opaque(Op):
    has_effect = runs_on_host = True

    @property
    def name(self):
        return "opaque"

    def infer(self, x):
        return x

    def evaluate(self, x):
        return x + 1


def test_an_op_without_a_rule_raises_only_when_a_gradient_reaches_it():
    x = leaf(1.0)
    good, bad = runner_of(lambda x: [x * 3, dispatch.apply(Opaque(), x)])([x])
    good.sum().backward()
    assert x.grad.tolist() == [3]
    with pytest.raises(GradientError, match="test_runner.py.*opaque has no gradient"):
        bad.sum().backward()


def test_a_host_call_is_never_repeated():
    runner, x = runner_of(lambda x: x * dispatch.apply(Opaque(), x.detach())), leaf(2.0)
    assert hz.grad(runner([x])[0].sum(), x).tolist() == [3]
    with pytest.raises(GradientError, match="second time"):
        runner([x], inference=True)[0].sum().backward()


def reordering(places_in_backward):
    class Reorder(hz.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return grad[places_in_backward(grad)]

    return runner_of(Reorder.apply)


@pytest.mark.parametrize("inference", [False, True])
def test_the_checks_of_a_custom_backward_are_kept(inference):
    runner = reordering(lambda grad: hz.astype(grad, hz.int64))
    assert hz.grad(runner([x := leaf(1.0, 2.0)], inference)[0].sum(), x).tolist() == [1, 1]
    with pytest.raises(IndexError):
        runner([leaf(1.0)], inference)[0].sum().backward()


def test_a_custom_backward_that_reads_an_unsaved_tensor_is_refused():
    places = hz.tensor([0])
    with pytest.raises(GradientError, match="save_for_backward"):
        reordering(lambda grad: places)([leaf(1.0)])[0].sum().backward()


def test_threads_share_one_runner():
    runner = runner_of(lambda x: x * x * x)

    def slope(number):
        x = leaf(float(number))
        return hz.grad(runner([x])[0].sum(), x).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(16))) == [3 * n * n for n in range(16)]
