"""Paddle's and MXNet's ways to ask for a GPU."""

import numpy as np
import pytest
from gpu.support import GPU, counting
from native import normal

from hybridize.compat import paddle


@pytest.fixture
def paddle_back_on_cpu():
    yield
    paddle.set_device("cpu")


@pytest.mark.usefixtures("paddle_back_on_cpu")
@pytest.mark.parametrize("wrap", [lambda net: net, paddle.jit.to_static], ids=["dynamic", "static"])
def test_paddle_trains_where_set_device_says(wrap):
    def trained(device):
        place = paddle.set_device(device)
        paddle.seed(0)
        net = wrap(paddle.nn.Sequential(paddle.nn.Linear(3, 4), paddle.nn.Tanh()))
        rule = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
        rows = paddle.io.TensorDataset([paddle.to_tensor(normal(4, 3)), paddle.arange(4)])
        for x, y in paddle.io.DataLoader(rows, batch_size=2):
            loss = paddle.nn.functional.cross_entropy(net(x) + paddle.ones([4]), y)
            loss.backward()
            rule.step()
            rule.clear_grad()
        assert loss.place == net[0].weight.place == place and paddle.get_device() == device
        return net[0].weight.numpy()

    with counting() as counts:
        np.testing.assert_allclose(trained("gpu:0"), trained("cpu"), atol=1e-6)
    assert counts.launches


def test_paddle_places():
    place = paddle.CUDAPlace(0)
    x = paddle.to_tensor([1.0], place=place)
    assert paddle.is_compiled_with_cuda() and "place=Place(gpu:0)" in repr(x)
    assert x.cpu().place == x.to(paddle.CPUPlace()).place == paddle.CPUPlace()
    assert x.cpu().to("gpu").place == (x + paddle.ones([1])).place == place
    assert paddle.nn.Linear(1, 1).to("gpu").weight.device == GPU
    assert paddle.static.Executor(place).place == place
