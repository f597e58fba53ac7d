"""Bad input names the user's line, the layer and the shapes, in both modes."""

import inspect

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn


class Net(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *inputs):
        return self.layer(*inputs)


LINE = inspect.getsourcelines(Net.forward)[1] + 1


def x(*shape):
    return np.zeros(shape, np.float32)


BAD = [
    (nn.Conv2d(3, 8, 3), [x(1, 4, 9, 9)], ValueError, ["(1, 4, 9, 9)", "(8, 3, 3, 3)"]),
    (nn.Conv2d(3, 8, 3), [x(9, 9)], ValueError, ["(9, 9)", "(8, 3, 3, 3)"]),
    (nn.Conv2d(3, 8, 3), [np.zeros((1, 3, 9, 9))], TypeError, ["float64", "(1, 3, 9, 9)"]),
    (nn.Conv2d(3, 8, 3), [x(1, 3, 2, 9)], ValueError, ["(2, 9)", "3x3"]),
    (nn.Conv1d(3, 8, 3), [x(1, 4, 9)], ValueError, ["(1, 4, 9)", "(8, 3, 3)"]),
    (nn.Linear(3, 8), [x(2, 4)], ValueError, ["(2, 4)", "(8, 3)"]),
    (nn.BatchNorm2d(3), [x(2, 4, 5, 5)], ValueError, ["(2, 4, 5, 5)", "(3,)"]),
    (nn.BatchNorm2d(3), [x(2, 3)], ValueError, ["(2, 3)", "(batch, 3, height, width)"]),
    (nn.BatchNorm1d(3), [x(1, 3)], ValueError, ["(1, 3)", "eval()"]),
    (nn.LayerNorm(3), [x(3, 4)], ValueError, ["(3, 4)", "(3,)"]),
    (
        nn.LSTMCell(8, 6),
        [x(64, 8), (x(5, 6), x(5, 6))],
        ValueError,
        ["(5, 6)", "(64, 8)", "(64, 6)"],
    ),
    (nn.LSTMCell(8, 6), [x(5, 8), x(5, 6)], TypeError, ["(h, c)"]),
    (nn.GRU(8, 6), [x(4, 2, 8), None, np.array([4, 5])], ValueError, ["between 0 and 4"]),
    (nn.Embedding(5, 2), [np.array([1, 5])], IndexError, ["Index 5", "5 entries"]),
    (nn.Embedding(5, 2), [np.array([-1])], IndexError, ["Index -1"]),
    (nn.CrossEntropyLoss(), [x(2, 3), np.array([0, 3])], IndexError, ["Label 3", "3 classes"]),
    (nn.CrossEntropyLoss(), [x(2, 3), np.array([0])], ValueError, ["(2, 3)", "(1,)"]),
    (nn.MSELoss(), [x(4, 1), x(4)], ValueError, ["(4, 1)", "(4,)"]),
    (nn.BCELoss(), [x(2) + 2, x(2)], ValueError, ["with_logits"]),
    (nn.MultiheadAttention(4, 2), [x(3, 2, 4), x(3, 1, 4), x(3, 1, 4)], ValueError, ["(3, 1, 4)"]),
]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("layer", "inputs", "kind", "words"), BAD, ids=lambda v: type(v).__name__)
def test_bad_input(layer, inputs, kind, words, static):
    with pytest.raises(kind) as caught:
        Net(layer).hybridize(static)(*inputs)
    assert isinstance(caught.value, hz.HybridizeError)
    for word in (f"test_errors.py:{LINE}", "in layer", *words):
        assert word in str(caught.value)


def test_a_nested_layer_is_named_by_its_path():
    with pytest.raises(hz.ShapeError, match=r"in layer\.1 \(Linear\)"):
        Net(nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))(x(1, 2))


def test_a_failed_call_leaves_the_running_statistics():
    layer = nn.BatchNorm1d(3)
    with pytest.raises(hz.ShapeError):
        layer(x(4, 2))
    assert layer.num_batches_tracked.item() == 0


@pytest.mark.parametrize(
    "layer",
    ["Conv2d(3, 4, 3, groups=2)", "Conv2d(3, 4, 0)", "Conv2d(3, 4, 3, 2, 'same')", "Dropout(1.5)"]
    + ["Linear(2.5, 3)", "Linear(-1, 3)", "GRU(2, 3, proj_size=1)", "MultiheadAttention(5, 2)"],
)
def test_bad_settings(layer):
    with pytest.raises(hz.HybridizeError):
        eval(f"nn.{layer}")


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        (nn, "CTCLoss", "tensor operations"),
        (nn, "DataParallel", "hz.distributed"),
        (nn.functional, "relu_", "inplace=True"),
        (nn.functional, "gumbel_softmax", "dir"),
        (nn.utils, "parametrize", "in forward"),
        (hz.optim, "LBFGS", "subclass Optimizer"),
        (hz.optim.lr_scheduler, "CyclicLR", "LambdaLR"),
        (hz.data, "DistributedSampler", "hz.distributed"),
        (hz.models, "ResNet50_Weights", "pretrained=True"),
        (hz.distributed, "get_rank", "rank"),
    ],
)
def test_names_that_pytorch_has(module, name, advice):
    assert set(dir(module)) == set(module.__all__)
    with pytest.raises(AttributeError, match=f"{name}.*{advice}") as caught:
        getattr(module, name)
    assert isinstance(caught.value, hz.HybridizeError)
