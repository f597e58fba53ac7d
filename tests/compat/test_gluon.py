"""Capture, files and errors of the MXNet adapter."""

import colorsys
import copy
import random
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hybridize as hz
from hybridize.compat import mxnet as mx
from hybridize.compat.mxnet import autograd, gluon, nd
from hybridize.compat.mxnet.gluon import nn


def same(got, want):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-5)


def small():
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Conv2D(2, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(3))
    net.initialize(mx.init.Xavier())
    return net


def pictures(batch=2):
    return nd.array(np.random.RandomState(batch).randn(batch, 1, 5, 5))


class Halving(nn.HybridBlock):
    def hybrid_forward(self, F, x):
        rows = [x]
        while x.norm() > 1:
            x = x / 2 if x.sum().asscalar() > 0 else mx.sym.negative(x) / 3
            rows.append(x)
        return F.stack(*rows), F.concat(*rows, dim=0) + nd.ones(1)


def test_python_control_flow_is_one_graph():
    plain, net = Halving(), Halving()
    net.hybridize()
    for values in ([3, 4], [-30, 4, 1], [0.1]):
        for got, want in zip(net(nd.array(values)), plain(nd.array(values)), strict=True):
            same(got, want)
    assert net.captures == 1


def test_print_runs_on_every_call(capsys):
    net = nn.HybridLambda(lambda F, x: print("got", x) or x + 1)
    net.hybridize()
    net(nd.array([3]))
    net(nd.array([7]))
    printed = capsys.readouterr().out
    assert "3." in printed and "7." in printed


def test_mode_and_new_weights_reach_the_graph():
    net = small()
    net(pictures())
    plain = copy.deepcopy(net)
    net.hybridize()
    for block in (net, plain):
        block(pictures())
        with autograd.record():
            block(pictures(3))
        block[3].bias.set_data(nd.ones(3))
    same(net(pictures(4)), plain(pictures(4)))
    assert net[1].running_mean.data().abs().sum() > 0
    assert net.captures == 2


def test_inference_is_fused():
    net = small()
    net(pictures())
    report = hz.explain(net.to_module(), pictures().tensor)
    assert any({"conv2d", "batch_norm", "relu"} <= set(kernel.ops) for kernel in report.kernels)


def test_gradients_are_overwritten_in_the_same_array():
    x = nd.array([1, 2])
    x.attach_grad()
    held = x.grad
    for power in (2, 3):
        with autograd.record():
            y = x**power
        y.backward()
    same(held, [3, 12])


def test_parameter_files_give_deferred_shapes(tmp_path):
    net, other = small(), small()
    want = net(pictures())
    net.save_parameters(tmp_path / "net.params")
    other.load_parameters(tmp_path / "net.params")
    same(other(pictures()), want)


def test_file_that_does_not_fit_changes_nothing(tmp_path):
    nd.save(tmp_path / "bad.params", {"weight": nd.ones((2, 3)), "bias": nd.ones(5)})
    net = nn.Dense(2, in_units=3)
    net.initialize("zeros")
    with pytest.raises(hz.ShapeError, match="bias"):
        net.load_parameters(tmp_path / "bad.params")
    same(net.weight.data(), np.zeros((2, 3)))


def test_export_serves_every_loader_and_still_trains(tmp_path):
    net, prefix = small(), str(tmp_path / "net")
    net(pictures())
    net.export(prefix, epoch=3)
    want = net(pictures(4))
    same(hz.load(prefix + ".hz")(pictures(4).asnumpy()), want)
    module = mx.mod.Module.load(prefix, 3, label_names=None)
    module.bind([("data", (4, 1, 5, 5))], for_training=False)
    same(module.predict(mx.io.NDArrayIter(pictures(4), batch_size=3)), want)
    loaded = nn.SymbolBlock.imports(prefix + "-symbol.json", "data", prefix + "-0003.params")
    for block in (net, loaded):
        with autograd.record():
            loss = block(pictures()) ** 2
        loss.backward()
        gluon.Trainer(block.collect_params(), "sgd").step(2)
    same(loaded(pictures()), net(pictures()))
    with pytest.raises(hz.HybridizeError, match="net-0002.params: there is no such file"):
        mx.model.load_checkpoint(prefix, 2)


def test_real_checkpoint_and_its_inner_values(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "legacy/data/recorded.tar.xz") as archive:
        members = [m for m in archive if m.name.startswith("mxnet_lenet/")]
        archive.extractall(tmp_path, members, filter="data")
    (file,) = tmp_path.glob("*/*-symbol.json")
    (params,) = tmp_path.glob("*/*.params")
    prefix, epoch = str(params.with_suffix("")).rsplit("-", 1)
    symbol, weights, statistics = mx.model.load_checkpoint(prefix, int(epoch))
    x = nd.random.uniform(shape=(2, 1, 28, 28))
    name = next(n for n in symbol.get_internals().list_outputs() if n.endswith("_output"))
    inner = symbol.get_internals()[name]
    module = mx.mod.Module(mx.sym.Group([symbol, mx.sym.relu(inner) * 2]), label_names=None)
    module.bind([("data", x.shape)], for_training=False)
    module.set_params(weights, statistics)
    module.forward(mx.io.DataBatch([x]))
    same(module.get_outputs()[0], hz.load(file)(x.tensor))
    same(module.get_outputs()[1], hz.load(file, outputs=[name])(x.tensor).relu() * 2)


def test_trainer_resumes(tmp_path):
    def step(net, trainer):
        with autograd.record():
            loss = net(pictures()) ** 2
        loss.backward()
        trainer.step(2)

    net = small()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    step(net, trainer)
    trainer.save_states(tmp_path / "states")
    twin = copy.deepcopy(net)
    resumed = gluon.Trainer(twin.collect_params(), "adam")
    resumed.load_states(tmp_path / "states")
    step(net, trainer)
    step(twin, resumed)
    same(twin[3].weight.data(), net[3].weight.data())
    with pytest.raises(hz.HybridizeError, match="ignore_stale_grad"):
        trainer.step(2)


def test_image_folder_through_a_loader(tmp_path):
    from PIL import Image

    for name, colour in (("blue", (0, 0, 255)), ("red", (255, 0, 0))):
        (tmp_path / name).mkdir()
        Image.new("RGB", (12, 9), colour).save(tmp_path / name / "a.png")
    t = gluon.data.vision.transforms
    prepare = t.Compose(
        [t.RandomResizedCrop(6), t.Resize(4), t.RandomFlipLeftRight(), t.ToTensor()]
    )
    data = gluon.data.vision.ImageFolderDataset(tmp_path).transform_first(prepare)
    ((images, labels),) = gluon.data.DataLoader(data, 2, num_workers=2)
    same(images.mean(axis=(2, 3)), [[0, 0, 1], [1, 0, 0]])
    accuracy = mx.metric.Accuracy()
    accuracy.update(labels, nd.array([[1, 0], [1, 0]]))
    assert accuracy.get() == ("accuracy", 0.5)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: mx.nd.zeros(1, ctx="gpu"), "not a context"),
        (lambda: nd.sofmax, "nd.*softmax"),
        (lambda: nd.ones(2).asnumpi(), "asnumpy"),
        (lambda: nd.sum(nd.ones(2), axes=0), "nearest is 'axis'"),
        (lambda: nd.relu(np.ones(2)), "nd.array"),
        (lambda: nn.Dense(2, activaton="relu"), "nearest is 'activation'"),
        (lambda: nn.Conv2D(2, 3, stride=2), "nearest is 'strides'"),
        (lambda: gluon.Trainer({}, "adamm"), "adam"),
        (lambda: gluon.Trainer({}, "sgd", {"momentun": 1}), "nearest is 'momentum'"),
        (lambda: nn.Dense(2)(nd.ones((1, 2))), "initialize"),
        (lambda: small().export("unused"), "one batch first"),
        (lambda: (nd.ones(2) * 2).backward(), "autograd.record"),
    ],
)
def test_mistakes_name_their_fix(mistake, words):
    with pytest.raises(hz.HybridizeError, match=words):
        mistake()


def test_a_block_that_calls_a_native_library_runs_once_on_symbols(tmp_path):
    class Scaled(nn.HybridBlock):
        def __init__(self, factor):
            super().__init__()
            self.factor, self.dense = factor, nn.Dense(2, in_units=3)

        def hybrid_forward(self, F, x, rest):
            return self.dense(x) * self.factor(), [rest[0] + 1]

    net, x = Scaled(lambda: len(onnxruntime.get_device())), nd.ones((4, 3))
    net.initialize()
    want = net(x, [x, None])
    net.hybridize()
    with pytest.warns(UserWarning, match="calls native code at .*test_gluon"):
        got = net(x, [x, None])
    same(got[0], want[0])
    same(got[1][0], want[1][0])
    net.export(tmp_path / "net")
    same(hz.load(tmp_path / "net.hz")(x.tensor, x.tensor)[0], want[0])
    with pytest.raises(hz.HybridizeError, match="first call had other arguments"):
        net(x, [None, x])
    net.factor = random.random
    net.hybridize()
    with pytest.raises(hz.CaptureError, match="only once"):
        net(x, [x, None])


def test_a_change_of_hue_is_the_same_turn_for_each_pixel():
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 9, 3))
    mx.random.seed(0)
    changed = gluon.data.vision.transforms.RandomHue(0.5)(nd.array(pixels)).asnumpy()
    before, after = (np.array([colorsys.rgb_to_hsv(*p) for p in x[0]]) for x in (pixels, changed))
    turns = (after[:, 0] - before[:, 0]) % 1
    assert 0.001 < turns[0] < 0.999
    np.testing.assert_allclose(turns, turns[0], atol=1e-4)
    np.testing.assert_allclose(after[:, 1:], before[:, 1:], rtol=1e-4)
