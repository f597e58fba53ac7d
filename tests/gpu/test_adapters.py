"""Paddle's and MXNet's ways to ask for a GPU."""

import numpy as np
import pytest
from gpu.support import GPU, counting
from native import normal

from hybridize.compat import mxnet as mx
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


@pytest.mark.parametrize("hybridized", [False, True])
def test_gluon_trains_in_its_context(hybridized, tmp_path):
    def trained(ctx):
        mx.random.seed(0)
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.nn.Dense(4, "tanh"), mx.gluon.nn.BatchNorm())
        net.initialize(ctx=ctx)
        net.hybridize(hybridized)
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
        (x,) = mx.gluon.utils.split_and_load(normal(3, 2), [ctx])
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(x), mx.nd.arange(3, ctx=ctx))
        loss.backward()
        trainer.step(3)
        net.save_parameters(tmp_path / "net.params")
        net.load_parameters(tmp_path / "net.params")
        weight = net[0].weight
        assert loss.context == weight.data().context == weight.grad().context == ctx
        net.collect_params().reset_ctx(mx.cpu())
        return net(x.as_in_context(mx.cpu())).asnumpy()

    np.testing.assert_allclose(trained(mx.gpu()), trained(mx.cpu()), atol=1e-5)


def test_mxnet_contexts():
    with mx.gpu():
        made = [mx.nd.ones(2), mx.np.eye(2), mx.nd.random.normal(shape=2), mx.np.random.rand(2)]
        assert mx.current_context() == mx.gpu() and mx.nd.ones(2, mx.cpu()).context == mx.cpu()
    made += [mx.nd.array([1]).copyto(mx.gpu()), mx.nd.one_hot(made[0], 3), mx.np.tril(made[1])]
    assert {x.context for x in made} == {mx.gpu()} and mx.nd.ones(2).context == mx.cpu()
    with pytest.raises(RuntimeError, match="two devices"):
        made[0] + mx.nd.ones(2)
    with pytest.raises(NotImplementedError, match="one device"):
        mx.gluon.nn.Dense(1).initialize(ctx=[mx.cpu(), mx.gpu()])


def test_a_hybridized_block_may_ask_for_the_context():
    class Counting(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            with x.context:
                ones = F.ones((2,))
            return (
                x + ones + F.arange(2, ctx=x.context) + F.ones((2,), mx.cpu()).as_in_context(x.ctx)
            )

    block = Counting()
    block.hybridize()
    for ctx in (mx.cpu(), mx.gpu()):
        found = block(mx.nd.zeros(2, ctx))
        assert (found.context, found.asnumpy().tolist()) == (ctx, [2, 3])
