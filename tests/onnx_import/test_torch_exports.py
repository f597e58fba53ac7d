"""Models exported by PyTorch, with free sizes, against ONNX Runtime."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx_import.support import assert_matches_runtime, exported, floats, op_names
from torch import nn

IMAGE, SEQUENCE = {0: "n", 2: "h", 3: "w"}, {0: "n", 1: "t"}


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def classifier():
    return nn.Sequential(
        nn.Conv2d(4, 8, 3, 2, 1),
        nn.Hardswish(),
        nn.BatchNorm2d(8),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4, padding_mode="reflect"),
        nn.PReLU(8),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
        nn.LogSoftmax(1),
    )


def segmenter():
    def run(x, down, norm, up, shuffle):
        y = up(F.silu(norm(down(x))))
        y = F.interpolate(y, size=x.shape[2:], mode="bilinear", align_corners=False)
        y = F.interpolate(torch.cat([x, y], 1), scale_factor=2.0)
        return F.interpolate(shuffle(y), scale_factor=0.7, mode="bicubic")

    layers = nn.Conv2d(4, 8, 3, 2), nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 4, 3, 2, 1, 1)
    return Function(run, *layers, nn.PixelShuffle(2))


def block():
    def run(x, norm, qkv, out):
        n, t, _ = x.shape
        q, k, v = qkv(norm(x)).view(n, t, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return F.gelu(out(F.gelu(y.transpose(1, 2).reshape(n, t, -1))), approximate="tanh")

    return Function(run, nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8))


def recurrent():
    def run(x, lstm, gru, rnn):
        y, (_, memory) = lstm(x)
        return rnn(gru(y)[0])[0], memory

    lstm = nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True)
    return Function(run, lstm, nn.GRU(10, 6, batch_first=True), nn.RNN(6, 3, batch_first=True))


def indexing(x):
    best, where = x.topk(2, -1)
    y = x.clone()
    y[:, -1, 2:4] = best[:, 0]
    steps = torch.arange(x.shape[1]).view(1, -1, 1).expand(x.shape[0], -1, 8)
    rolled = torch.roll(y, 1, 1).flip(2) + steps
    return rolled.cumsum(1), x[x > 0.5], where, x.repeat(1, 2, 1)[:, 1:-1], x.std(2)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        state, items = x[:, 0], []
        for t in range(x.shape[1]):
            state = torch.tanh(self.layer(state) + x[:, t])
            if bool(state.sum() > 0):
                state = -state
            items.append(state)
        while bool(state.abs().max() < 10):
            state = state * 2
        return torch.stack(items, 1), torch.cat(items, 1), state


def scripted():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.script(Scripted())


def volume():
    layers = nn.Conv3d(4, 4, 3, (2, 1, 1), 1), nn.ConvTranspose3d(4, 2, 3, 2, 1, 1)
    return nn.Sequential(*layers, nn.MaxPool3d(2), nn.AvgPool3d(3, 1, 1, count_include_pad=False))


IMAGES, SEQUENCES = [(2, 4, 21, 26), (1, 4, 32, 19)], [(2, 5, 8), (1, 1, 8), (3, 9, 8)]
MODELS = {
    "classifier": (classifier, IMAGES, IMAGE, (11, 18)),
    "segmenter": (segmenter, IMAGES, IMAGE, (11, 18)),
    "block": (block, SEQUENCES, SEQUENCE, (14, 20)),
    "recurrent": (recurrent, SEQUENCES, SEQUENCE, (9, 17)),
    "indexing": (lambda: Function(indexing), SEQUENCES, SEQUENCE, (11, 18)),
    "scripted": (scripted, SEQUENCES, SEQUENCE, (13,)),
    "volume": (volume, [(2, 4, 5, 6, 7), (1, 4, 8, 4, 4)], {**IMAGE, 4: "d"}, (13,)),
}


def check(name, opset):
    make, shapes, free, _ = MODELS[name]
    torch.manual_seed(0)
    model = exported(make(), [floats(*shapes[0])], [free], opset)
    assert_matches_runtime(model, *([floats(*shape)] for shape in shapes))


@pytest.mark.parametrize(("name", "opset"), [(n, o) for n in MODELS for o in MODELS[n][3]])
def test_exports_match_onnx_runtime(name, opset, without_compiling):
    check(name, opset)


@pytest.mark.parametrize("name", ["classifier", "block", "recurrent", "scripted"])
def test_exports_match_as_native_code(name):
    check(name, MODELS[name][3][0])


@pytest.mark.parametrize("opset", [14, 17, 20])
def test_a_transformer_block_becomes_our_composites(opset):
    names = op_names(exported(block(), [np.ones((2, 5, 8), np.float32)], [SEQUENCE], opset))
    assert [names.count(name) for name in ("layer_norm", "attention", "gelu")] == [1, 1, 2]
    assert not {"erf", "tanh", "sqrt", "softmax", "as_size"} & set(names)
