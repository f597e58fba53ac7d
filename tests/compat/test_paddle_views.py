import gc
import runpy
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hybridize as hz
from hybridize.compat import paddle

HERE = Path(__file__).parent
RECORDED = np.load(HERE / "paddle_views.npz")
with mock.patch.dict(sys.modules, paddle=paddle):
    cases = runpy.run_path(str(HERE / "paddle_view_cases.py"))

pytestmark = pytest.mark.filterwarnings("error::hybridize.HabitWarning")


@pytest.mark.parametrize("name", RECORDED)
def test_writes_reach_what_they_reach_in_paddle(name):
    np.testing.assert_array_equal(cases["result"](cases["CASES"][name]), RECORDED[name])


REFUSED = ["idle squeeze"]


@pytest.mark.parametrize("name", REFUSED)
def test_a_capture_refuses_what_it_cannot_follow(name):
    with pytest.raises(hz.HybridizeError):
        cases["result"](paddle.jit.to_static(cases["CASES"][name]))


@pytest.mark.parametrize("name", sorted(set(RECORDED) - set(REFUSED)))
def test_captured_writes_reach_the_same(name):
    got = cases["result"](paddle.jit.to_static(cases["CASES"][name]))
    np.testing.assert_array_equal(got, RECORDED[name])


@pytest.mark.parametrize(
    "take",
    [lambda x: x.T.reshape([-1]), lambda x: x[:, :3].flatten(), lambda x: x.T.contiguous()],
)
@pytest.mark.parametrize("writes_base", [False, True])
def test_a_write_where_free_sizes_decide_on_a_copy_is_right_or_refused(take, writes_base, tmp_path):
    def case(x):
        base = x + 0
        part = take(base)
        (base if writes_base else part).scale_(2.0)
        return (part if writes_base else base) + 0

    graph = paddle.jit.to_static(case)
    for shape in ([2, 4], [1, 3]):
        assert graph(paddle.ones(shape)).tolist() == case(paddle.ones(shape)).tolist()
    with pytest.raises(hz.CaptureError, match="changed in place"):
        paddle.jit.save(case, tmp_path / "case", [paddle.static.InputSpec([None, None])])


def test_rows_of_a_loop_write_through():
    x = paddle.ones([2, 2])
    for row in x:
        row.scale_(3.0)
    assert x.tolist() == [[3, 3], [3, 3]]


def test_gradients_follow_a_write_through_a_view():
    x = paddle.to_tensor([1.0, 2.0, 3.0, 4.0], stop_gradient=False)
    y = x * 1
    y.reshape([2, 2]).T[0].scale_(5.0)
    y.sum().backward()
    assert x.grad.tolist() == [5, 1, 5, 1]


def test_views_of_a_parameter_follow_its_updates():
    layer = paddle.nn.Linear(2, 2)
    row, values = layer.weight[0], layer.weight.detach()
    layer.weight.set_value(np.ones((2, 2)))
    assert row.tolist() == [1, 1]
    layer(paddle.ones([1, 2])).sum().backward()
    paddle.optimizer.SGD(0.5, layer.parameters()).step()
    assert row.tolist() == [0.5, 0.5]
    values.fill_(3.0)
    layer.weight.data[1] = 4.0
    assert layer.weight.tolist() == [[3, 3], [4, 4]] and not layer.weight.stop_gradient


@pytest.mark.parametrize("to_static", [paddle.jit.to_static, hz.to_static])
def test_a_graph_writes_through_its_argument(to_static):
    x = paddle.zeros([2, 2])
    fill = to_static(lambda row: row.add_(paddle.ones([2])).reshape([2, 1]) * 1)
    fill(x[0]), fill(x[0]), fill(x[1])
    assert x.tolist() == [[2, 2], [1, 1]]


def test_a_reshaped_result_of_a_graph_can_be_written_to():
    y = paddle.jit.to_static(lambda x: (x + 1).reshape([4]))(paddle.zeros([2, 2]))
    assert y.add_(y).tolist() == [2, 2, 2, 2]


def test_a_detached_result_does_not_keep_its_history_alive():
    loss = paddle.nn.Linear(2, 2)(paddle.ones([1, 2])).sum()
    kept, reference = loss.detach(), weakref.ref(loss)
    del loss
    gc.collect()
    assert reference() is None and kept.stop_gradient
