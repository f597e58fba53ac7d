import gzip
import pickle
import struct
import sys

import numpy as np
import pytest

import hybridize as hz
from hybridize.compat import paddle
from hybridize.compat.paddle import fluid, inference, nn, static
from hybridize.compat.paddle.nn import functional as F

X = np.random.default_rng(0).normal(size=(8, 1, 6, 6)).astype("float32")
LABELS = np.arange(8).reshape(8, 1) % 3


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-5)


@pytest.fixture
def main():
    with static.program_guard(static.Program(), static.Program()):
        yield static.default_main_program()


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.seed(0)
        self.body = nn.Sequential(nn.Conv2D(1, 2, 3, bias_attr=False), nn.BatchNorm2D(2), nn.ReLU())
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        y = self.body(x.transpose([0, 1, 3, 2]))
        y = y * 2 if x.mean() > 0 else y
        return self.head(y.reshape([0] + [y.shape[1] * 16]))


def test_importing_it_does_not_shadow_paddle():
    assert "paddle" not in sys.modules
    assert hz.ones(2).shape == (2,) and paddle.ones([2]).shape == [2]


def test_modules_show_only_what_exists_and_is_public():
    for module in (paddle, nn, F, static, fluid, fluid.layers, inference, paddle.device):
        assert all(hasattr(module, name) for name in dir(module))
        assert not {"Any", "hz", "check_arguments", "annotations"} & set(dir(module))


def test_a_captured_rnn_stops_at_each_length():
    net = nn.BiRNN(nn.LSTMCell(6, 3), nn.LSTMCell(6, 3))
    x, lengths = paddle.to_tensor(X[:2, 0]), paddle.to_tensor([6, 2])
    want, (_, (hidden, _)) = net(x, None, lengths)
    got, (_, (captured, _)) = paddle.jit.to_static(net)(x, None, lengths)
    close(got, want)
    close(captured, hidden)
    close(captured[1], net(x[1:, :2], None, lengths[1:])[1][1][0][0])


def test_a_captured_training_step_equals_the_imperative_one():
    def losses(convert):
        net, schedule = Net(), paddle.optimizer.lr.StepDecay(0.1, 1, 0.5)
        clip = nn.ClipGradByGlobalNorm(0.5)
        optimizer = paddle.optimizer.Momentum(schedule, parameters=net.parameters(), grad_clip=clip)

        @convert
        def step(x, labels):
            loss = F.cross_entropy(net(x), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        batch = paddle.to_tensor(X), paddle.to_tensor(LABELS)
        return [(float(step(*batch)), schedule.step())[0] for _ in range(4)]

    close(losses(paddle.jit.to_static), losses(lambda function: function))


def test_a_decorated_method_with_a_growing_list_saves_and_trains_again(tmp_path):
    class Unrolled(nn.Layer):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(6, 2)

        @paddle.jit.to_static(input_spec=[static.InputSpec([None, None, 6], name="steps")])
        def forward(self, x):
            state, outputs = None, []
            for t in range(x.shape[1]):
                y, state = self.cell(x[:, t], state)
                outputs.append(y)
            return paddle.stack(outputs, axis=1).transpose([0, 1, 2])

    net, x = Unrolled(), paddle.to_tensor(X[:, 0])
    close(net(x), nn.RNN(net.cell)(x)[0])
    paddle.jit.save(net, tmp_path / "new" / "net")
    loaded = paddle.jit.load(tmp_path / "new" / "net")
    loaded.train()
    y = loaded(x[:2, :3])
    y.backward()
    assert y.shape == [2, 3, 2] and loaded.parameters()[0].grad.shape == [6, 6]


def test_hybridize_and_hz_save_take_a_layer(tmp_path):
    net = Net().eval()
    want = net(X)
    hz.save(net, tmp_path / "net.hz", [hz.InputSpec((None, 1, 6, 6))])
    close(hz.load(tmp_path / "net.hz")(X), want)
    got = net.hybridize()(X)
    close(got, want)
    assert got.shape == [8, 3] and net.captures == 1


def test_a_predictor_writes_a_picture_after_each_pass(tmp_path):
    net = Net().eval()
    paddle.jit.save(net, tmp_path / "net", [static.InputSpec([None, 1, 6, 6], name="image")])
    counts = []
    for optimizes in (True, False):
        config = inference.Config(str(tmp_path / "net.pdmodel"), str(tmp_path / "net.pdiparams"))
        config.switch_ir_optim(optimizes)
        config.switch_ir_debug(True)
        config.set_optim_cache_dir(tmp_path / str(optimizes))
        predictor = inference.create_predictor(config)
        with pytest.raises(hz.HybridizeError, match="'image' has no value"):
            predictor.run()
        close(predictor.run([paddle.to_tensor(X)])[0], net(X))
        counts.append(len(list((tmp_path / str(optimizes)).rglob("*fold_batch_norm.dot"))))
    assert counts == [1, 0]


def test_weights_and_optimiser_state_round_trip(tmp_path):
    def make():
        with paddle.utils.unique_name.guard():
            net = Net()
        return net, paddle.optimizer.Adam(0.1, parameters=net.parameters())

    def step(net, optimizer):
        net(X).backward()
        optimizer.step()
        optimizer.clear_grad()
        return net(X)

    first, second = make(), make()
    step(*first)
    for saved, loaded in zip(first, second, strict=True):
        paddle.save(saved.state_dict(), tmp_path / "state")
        loaded.set_state_dict(paddle.load(tmp_path / "state"))
    close(step(*second), step(*first))


def test_loading_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "bad.pdparams").write_bytes(pickle.dumps({"w": Maker()}))
    with pytest.raises(hz.FormatError):
        paddle.load(tmp_path / "bad.pdparams")
    assert not (tmp_path / "made").exists()


def test_a_loader_gives_real_tensors_even_in_static_mode(main):
    class Rows(paddle.io.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            image = paddle.vision.transforms.ToTensor()(X[index, 0])
            return image, LABELS[index]

    batches = list(paddle.io.DataLoader(Rows(), batch_size=5, shuffle=True)())
    assert [[part.numpy().shape for part in batch] for batch in batches][1] == [
        (3, 1, 6, 6),
        (3, 1),
    ]
    assert isinstance(batches[0][0], paddle.Tensor) and not main._trace.graph.nodes


def test_static_mode_needs_no_data_variable(main):
    y, _ = nn.LSTM(64, 32)(paddle.ones([2, 32, 64]))
    assert static.Executor().run(main, feed={}, fetch_list=[y])[0].shape == (2, 32, 32)


def test_a_fluid_classifier_trains_tests_and_exports(main, tmp_path):
    paddle.seed(0)
    layers, executor = fluid.layers, fluid.Executor(fluid.CPUPlace())
    image, label = layers.data("image", [1, 6, 6]), fluid.data("label", [-1, 1], "int64")
    hidden = layers.batch_norm(layers.conv2d(image, 4, 3), act="relu")
    hidden = layers.dropout(layers.pool2d(hidden, 2, "avg", 2), 0.1)
    shares = layers.fc(hidden, 3, act="softmax", param_attr="head")
    loss, accuracy = (
        layers.mean(layers.cross_entropy(shares, label)),
        layers.accuracy(shares, label),
    )
    test = main.clone(for_test=True)
    fluid.optimizer.AdamOptimizer(0.05).minimize(loss)
    assert shares.shape == [-1, 3]
    executor.run(fluid.default_startup_program())
    feed = fluid.DataFeeder([image, label], fluid.CPUPlace()).feed(zip(X, LABELS, strict=True))
    for _ in range(60):
        value, head = executor.run(feed=feed, fetch_list=[loss.name, "head"])
    assert value.shape == (1,) and head.shape == (16, 3)
    want, share = executor.run(test, feed, [shares, accuracy])
    assert share.tolist() == [1]
    fluid.io.save_inference_model(tmp_path, ["image"], [shares], executor)
    program, names, fetches = fluid.io.load_inference_model(tmp_path, executor)
    close(executor.run(program, {names[0]: X[:1]}, fetches)[0], want[:1])
    static.save(main, tmp_path / "weights")
    executor.run(fluid.default_startup_program())
    assert not np.allclose(executor.run(test, feed, [shares])[0], want)
    static.load(main, tmp_path / "weights")
    close(executor.run(test, feed, [shares])[0], want)


def test_static_control_flow(main):
    n, layers = static.data("n", [1], "int64"), fluid.layers
    start = [layers.fill_constant([1], "int64", 0), paddle.ones([2])]
    _, doubled = static.nn.while_loop(
        lambda i, x: i < n, lambda i, x: [layers.increment(i), x * 2], start
    )
    chosen = static.nn.switch_case(
        n, {1: lambda: doubled, 3: lambda: -doubled}, lambda: doubled * 0
    )
    got = [static.Executor().run(main, {"n": [k]}, [chosen])[0][0] for k in (1, 2, 3)]
    assert got == [2, 0, -8]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.RMSNorm, "nearest that it has is hz.nn.RMSNorm"),
        (lambda: nn.Conv4D, "nearest that it has is .*Conv[123]D"),
        (lambda: paddle.ones([1]).reshap, "paddle.Tensor.reshape"),
        (lambda: nn.Linear(1, 1, bias=False), "'bias'.*nearest is 'bias_attr'"),
        (lambda: nn.MaxPool2D(2, strides=1), "nearest is 'stride'"),
        (lambda: paddle.sum(paddle.ones([1]), keepdims=True), "nearest is 'keepdim'"),
        (lambda: fluid.layers.pool2d(paddle.ones([1]), pool_type="lp"), "pool_type='max'"),
        (lambda: paddle.set_device("xpu:0"), "no device 'xpu:0'"),
        (lambda: inference.Config().enable_tensorrt_engine(), "no TensorRT"),
        (lambda: paddle.jit.load("absent"), "absent.hz"),
    ],
)
def test_what_is_lacking_is_named(call, words):
    with pytest.raises(hz.HybridizeError, match=words):
        call()


def test_one_converted_function_calls_another():
    inner = paddle.jit.to_static(lambda x: x * 2)
    outer = paddle.jit.to_static(lambda x: inner(x) + 1)
    close(outer(paddle.to_tensor(X)), X * 2 + 1)


@pytest.mark.parametrize("function", [paddle.tril, F.elu, F.conv1d, fluid.layers.argmax])
def test_a_row_of_a_table_is_a_function_with_its_own_name(function):
    assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(TypeError, match=f"{function.__name__} has no argument 'axes'"):
        function(paddle.ones([2, 2]), axes=0)


def test_capture_follows_rows_of_a_table():
    def model(x):
        y = fluid.layers.pow(fluid.layers.unsqueeze(paddle.tril(x), [0]), 2.0)
        return fluid.layers.mean(y)

    x = X[0, 0]
    close(paddle.jit.to_static(model)(paddle.to_tensor(x)), [np.mean(np.tril(x) ** 2)])


def test_a_method_of_ours_is_hidden_until_it_is_listed():
    x = paddle.ones([2, 2])
    for name in ("index_copy", "addmv", "eq_"):
        assert hasattr(hz.Tensor, name) and name not in dir(x)
        with pytest.raises(AttributeError, match=f"has no paddle.Tensor.{name}"):
            getattr(x, name)


def test_a_tensor_of_one_integer_is_an_index():
    assert list(range(paddle.full([1], 3, "int32"))) == [0, 1, 2]


def test_an_array_is_resized_without_smoothing():
    image = np.arange(25, dtype="float32").reshape(5, 5, 1)
    close(paddle.vision.transforms.Resize(3)(image)[0, :, 0], [2, 11 / 3, 16 / 3])


def test_an_exported_onnx_file_gives_the_same_results(tmp_path):
    net = nn.Linear(6, 2)
    paddle.onnx.export(net, tmp_path / "net", [static.InputSpec([None, 6])])
    close(hz.load(tmp_path / "net.onnx")(X[0, 0]), net(paddle.to_tensor(X[0, 0])))


def test_one_process_with_mixed_precision_trains_as_without():
    def step(net, scaler=None):
        optimizer = paddle.optimizer.SGD(0.1, net.parameters())
        with paddle.amp.auto_cast(scaler is not None):
            loss = net(paddle.to_tensor(X)).square().mean()
        (scaler.scale(loss) if scaler else loss).backward()
        scaler.step(optimizer) if scaler else optimizer.step()
        return net.state_dict()

    want, got = step(Net()), step(paddle.DataParallel(Net()), paddle.amp.GradScaler())
    assert list(got) == list(want)
    close(got["head.weight"], want["head.weight"])


def test_one_of_several_processes_does_not_train_alone(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    with pytest.raises(hz.HybridizeError, match="one of 2"):
        paddle.distributed.init_parallel_env()


def test_a_name_without_its_feature_is_a_base_class_that_cannot_be_used():
    class Images(paddle.vision.datasets.Cifar10):
        pass

    with pytest.raises(hz.HybridizeError, match="Cifar10 be imported, but cannot run it"):
        Images(mode="test")


def test_digits_are_read_from_idx_files(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    images, labels = tmp_path / "images.gz", tmp_path / "labels.gz"
    images.write_bytes(gzip.compress(struct.pack(">4I", 2051, 2, 3, 4) + pixels.tobytes()))
    with pytest.raises(FileNotFoundError, match="label_path"):
        paddle.vision.datasets.MNIST(images, labels)
    labels.write_bytes(gzip.compress(struct.pack(">2I2B", 2049, 2, 7, 9)))
    image, label = paddle.vision.datasets.MNIST(images, labels)[1]
    assert np.array_equal(image, pixels[1]) and label.tolist() == [9]


def test_a_multinomial_counts_its_draws():
    dice = paddle.distribution.Multinomial(7, paddle.to_tensor([[0.0, 2, 2], [1, 0, 0]]))
    counts = dice.sample([4]).numpy()
    assert (counts.sum(-1) == 7).all() and not counts[:, 0, 0].any()
    assert counts[:, 1].tolist() == [[7, 0, 0]] * 4


@pytest.mark.parametrize(("flag", "wanted"), [(-1.0, 3), (0.0, 3), (2.0, 2)])
def test_a_negative_condition_is_false_in_a_graph_too(flag, wanted):
    def choose(x):
        return paddle.full([1], 2) if x else paddle.full([1], 3)

    x = paddle.to_tensor([flag])
    assert choose(x).item() == paddle.jit.to_static(choose)(x).item() == wanted
