"""What `hz.save` keeps, what it refuses, and what a failed save leaves."""

import dataclasses
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from formats.sample_models import IMAGES, TOKENS, Tagger, assert_close, convnet, images
from formats.test_onnx_ops import session_of

import hybridize as hz
from hybridize import nn

VECTOR = [hz.InputSpec((None,))]
X = np.array([1, -2, 3], np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.hz"


def round_trip(model, path, *args, **options):
    hz.save(model, path, *args, **options)
    return hz.load(path)


def test_saving_captures_inference_and_changes_nothing(path):
    net = convnet()
    net[6].eval()
    before, random = {k: v.numpy() for k, v in net.state_dict().items()}, hz.random.get_state()
    loaded = round_trip(net, path, IMAGES)
    assert [m.training for m in net] == [True] * 6 + [False, True]
    assert all((net.state_dict()[key].numpy() == old).all() for key, old in before.items())
    assert hz.random.get_state().tolist() == random.tolist()
    assert_close(loaded(image=images(3, 9)), net.eval()(hz.tensor(images(3, 9))))
    assert loaded.inputs == IMAGES
    assert loaded.outputs == [hz.InputSpec((None, 3), name="output")]


@pytest.mark.parametrize("hybridized", [False, True])
def test_last_call_gives_ranks_and_numbers_stay_inputs(path, hybridized):
    class Scaled(nn.Module):
        def forward(self, x, scale, repeats=1, how="sum"):
            for _ in range(repeats):
                x = x * scale
            return x.sum() if how == "sum" else x

    net = Scaled().hybridize(hybridized)
    net(hz.ones((2, 2)), 2.0, repeats=2, how="sum")
    loaded = round_trip(net, path)
    assert loaded(np.ones((3, 5), np.float32), 0.5, 3).item() == 15 / 8
    with pytest.raises(hz.HybridizeError, match="fixed as 'sum'"):
        loaded(hz.ones((1, 1)), 1.0, 1, how="max")


@pytest.mark.parametrize("hybridized", [False, True])
def test_hooks_are_saved_and_sizes_that_weights_fix_are_shown(path, hybridized):
    net = nn.Linear(3, 2).hybridize(hybridized)
    net.register_forward_pre_hook(lambda module, args: args[0] + 1)
    net.register_forward_hook(lambda module, args, result: result * 2)
    wanted = net(X[None])
    loaded = round_trip(net, path)
    assert_close(loaded(input=X[None]), wanted)
    assert loaded.inputs[0].shape == (None, 3)


class Pair(NamedTuple):
    low: object
    high: object


@dataclasses.dataclass
class Summary:
    bounds: Pair
    count: int
    extra: list


def test_structure_survives(path):
    def summarise(batch):
        x = batch["x"] + batch["shift"][0]
        return Summary(Pair(x.min(), x.max()), x.shape[0], [None, "text", {1: x}])

    static = hz.to_static(summarise)
    static({"x": hz.ones(2), "shift": [hz.ones(())]})
    result = round_trip(static, path)({"shift": [np.float32(1)], "x": X})
    assert (result.bounds.low.item(), result.bounds.high.item(), result.count) == (-1, 4, 3)
    assert type(result.count) is int and result.extra[:2] == [None, "text"]
    assert result.extra[2][1].tolist() == [2, -1, 4]


def test_entry_points_share_weights(path):
    class Codec(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(hz.random.randn(3, 2))

        def encode(self, x):
            return x @ self.weight

        def decode(self, code):
            return code @ self.weight.T

    codec = Codec()
    specs = {"encode": [hz.InputSpec((3,))], "decode": [hz.InputSpec((2,))]}
    loaded = round_trip({"encode": codec.encode, "decode": codec.decode}, path, specs)
    loaded = round_trip(loaded, path)
    assert list(loaded.state_dict()) == ["weight"]
    assert_close(loaded.decode(loaded.encode(X)), codec.decode(codec.encode(hz.tensor(X))))
    loaded.load_state_dict({"weight": np.ones((3, 2), np.float32)})
    assert loaded.decode(code=loaded.encode(X)).tolist() == [4, 4, 4]
    with pytest.raises(hz.HybridizeError, match="encode, decode"):
        loaded(X)
    assert round_trip(loaded.encode, path)(X).tolist() == [2, 2]


def test_entry_points_may_be_separate_modules(path):
    parts = {"encoder": nn.Linear(3, 2), "decoder": nn.Linear(2, 1)}
    specs = {"encoder": [hz.InputSpec((3,))], "decoder": [hz.InputSpec((2,))]}
    loaded = round_trip(parts, path, specs)
    assert list(loaded.state_dict())[::2] == ["encoder.weight", "decoder.weight"]
    assert_close(loaded.encoder(X), parts["encoder"](hz.tensor(X)))


def test_a_function_puts_the_modules_that_it_uses_in_inference_mode(path):
    net = convnet()

    def predict(x):
        return hz.softmax(net(x), -1)

    loaded = round_trip(predict, path, IMAGES)
    assert net.training and list(loaded.state_dict()) == list(net.state_dict())
    net.eval()
    assert_close(loaded(images()), predict(hz.tensor(images())))


def test_buffers_go_on_changing_and_exceptions_become_builtin(path):
    net, tokens = Tagger(), np.array([1, 4, 0, 2])
    loaded = round_trip(net, path, TOKENS)
    assert [loaded(tokens)["calls"].item() for _ in range(2)] == [1, 2]
    assert loaded(tokens)["tags"].tolist() == net(hz.tensor(tokens))["tags"].tolist()
    with pytest.raises(ValueError, match="9 tokens") as caught:
        loaded(np.zeros(9, np.int64))
    assert caught.type is ValueError
    assert round_trip(loaded, path)(tokens)["calls"].item() == 4
    assert loaded.embed.weight is loaded.out.weight


def noisy(x):
    return x + hz.random.rand(x.shape)


def test_random_numbers_follow_the_seed(path):
    loaded = round_trip(noisy, path, VECTOR)
    draws = []
    for function in (noisy, loaded):
        hz.manual_seed(3)
        draws.append([function(hz.tensor(X)).numpy() for _ in range(2)])
    assert_close(*draws)
    assert (draws[1][0] != draws[1][1]).all()


def test_random_numbers_in_onnx_differ_between_runs(tmp_path):
    hz.save(noisy, tmp_path / "m.onnx", VECTOR)
    session = session_of(onnx.load(tmp_path / "m.onnx"))
    first, second = (session.run(None, {"x": np.zeros(2000, np.float32)})[0] for _ in range(2))
    assert abs(first.mean() - 0.5) < 0.05 and abs(np.corrcoef(first, second)[0, 1]) < 0.15


@pytest.mark.parametrize("suffix", [".hz", ".onnx"])
def test_extras_survive(tmp_path, suffix):
    (tmp_path / "vocab.txt").write_bytes(b"a\nb")
    assets = {"vocab.txt": tmp_path / "vocab.txt", "raw/词": b"\0\1", "note": "héllo"}
    preprocess = {"resize": 8, "crop": (6, 6), "mean": np.array([0.5, 0.25]), "std": 2}
    path = tmp_path / f"a 模型{suffix.upper()}"
    loaded = round_trip(
        convnet(), path, IMAGES, preprocess=preprocess, labels=["a", "b", "猫"], assets=assets
    )
    loaded = round_trip(loaded, path)
    assert loaded.preprocess == {"resize": 8, "crop": [6, 6], "mean": [0.5, 0.25], "std": 2}
    assert loaded.labels == ["a", "b", "猫"]
    assert loaded.assets == {"vocab.txt": b"a\nb", "raw/词": b"\0\1", "note": "héllo".encode()}


@pytest.mark.parametrize(
    "options",
    [
        {"preprocess": abs},
        {"preprocess": {"blur": 1}},
        {"preprocess": {"std": [1, 0, 1]}},
        {"preprocess": {"resize": -3}},
        {"labels": "cat"},
        {"assets": {"../outside": b""}},
        {"assets": {"/absolute": b""}},
        {"assets": {"a": 3}},
    ],
)
def test_bad_extras_are_refused(path, options):
    with pytest.raises(hz.HybridizeError, match="preprocess|labels|asset"):
        hz.save(noisy, path, VECTOR, **options)


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


@hz.eager
def doubled(x):
    return x * 2


def calls_python(x):
    return doubled(x)


def needs_a_size(x):
    return x * hz.tensor(np.linspace(0, 1, x.shape[0]))


@pytest.mark.parametrize(
    ("model", "reason"), [(Counting(), "calls"), (calls_python, "eager"), (needs_a_size, "size")]
)
def test_what_a_file_cannot_do_is_refused(path, model, reason):
    with pytest.raises(hz.CaptureError, match=reason):
        hz.save(model, path, VECTOR)
    assert not os.listdir(path.parent)


def test_mistaken_calls_say_what_is_wrong(path):
    with pytest.raises(hz.HybridizeError, match="spec"):
        hz.save(convnet(), path)
    with pytest.raises(hz.HybridizeError, match=".hz or .onnx"):
        hz.save(convnet(), path.with_suffix(".pt"), IMAGES)
    with pytest.raises(hz.HybridizeError, match="Rename"):
        hz.save({"train": noisy}, path, {"train": VECTOR})
    with pytest.raises(hz.HybridizeError, match="has no state"):
        hz.save(Tagger(), path.with_suffix(".onnx"), TOKENS)


def test_a_custom_function_is_saved_as_its_definition(path):
    class Double(hz.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    def double(x):
        return Double.apply(x)

    assert round_trip(double, path, VECTOR)(X).tolist() == [2, -4, 6]


def test_layers_keep_their_names_in_onnx(tmp_path):
    net = convnet().eval()
    hz.save(net, tmp_path / "m.onnx", IMAGES)
    proto = onnx.load(tmp_path / "m.onnx")
    assert {"Conv", "BatchNormalization", "MaxPool"} <= {node.op_type for node in proto.graph.node}
    assert "0.weight" in {tensor.name for tensor in proto.graph.initializer}
    (found,) = session_of(proto).run(["output"], {"image": images(3, 7)})
    assert_close(found, net(hz.tensor(images(3, 7))))


def test_saving_twice_gives_the_same_bytes(path):
    net = Tagger()
    hz.save(net, path, TOKENS)
    first = path.read_bytes()
    hz.save(net, path, TOKENS)
    assert path.read_bytes() == first


# The limit on a file's size stands for a full disk or, where its signal is left fatal, for a kill.
INTERRUPTED = """
import resource, signal, sys
import hybridize as hz
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
try:
    hz.save(hz.nn.Linear(1024, 512), sys.argv[1], [hz.InputSpec((1024,))])
except hz.HybridizeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("suffix", "action"), [(".hz", "SIG_DFL"), (".hz", "SIG_IGN"), (".onnx", "SIG_IGN")]
)
def test_a_kill_or_a_full_disk_leaves_the_old_file(tmp_path, suffix, action):
    path = tmp_path / f"model{suffix}"
    hz.save(noisy, path, VECTOR)
    old = path.read_bytes()
    command = [sys.executable, "-c", INTERRUPTED, path, action]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert path.read_bytes() == old
    if action == "SIG_DFL":
        assert run.returncode < 0
        assert hz.load(tmp_path)(X).shape == (3,)
    else:
        assert "Cannot write" in run.stdout and os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("suffix", [".hz", ".onnx"])
def test_sizes_of_one_name_must_be_equal(tmp_path, suffix):
    def add(a, b):
        return a + b

    path = tmp_path / f"add{suffix}"
    hz.save(add, path, [hz.InputSpec(("n",))] * 2)
    with pytest.raises(hz.ShapeError):
        hz.load(path)(X, X[:1])
    if suffix == ".onnx":
        with pytest.raises(Exception, match="axis 0 of b must have size n"):
            session_of(onnx.load(path)).run(None, {"a": X, "b": X[:1]})
