"""Layers to compare: how to build each from either library's `nn`, and what to call it on."""

import inspect
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    layer: str  # an expression in `nn`
    inputs: str  # an expression for the arguments, in the makers below and a free size `n`
    training: bool = False

    def __str__(self):
        return f"{self.layer}{self.inputs}{'.train' * self.training}".replace(" ", "")

    def build(self, nn, tensor) -> Any:
        weights = tensor(np.array([0.5, 2.0, 1.0, 0.25], np.float32))
        return eval(self.layer, {**dict(inspect.getmembers(nn)), "W": weights}).train(self.training)

    def arguments(self, n):
        rng = np.random.default_rng(n)

        def call(*args, **kwargs):
            return args, kwargs

        makers = {
            "x": lambda *shape: (2 * rng.standard_normal(shape)).astype(np.float32),
            "p": lambda *shape: rng.uniform(0.05, 0.95, shape).astype(np.float32),
            "labels": lambda count, *shape: rng.integers(0, count, shape),
            "signs": lambda *shape: rng.choice([-1, 1], shape).astype(np.int64),
            "future": lambda rows, columns: np.triu(np.ones((rows, columns), bool), 1),
            "padding": lambda rows, columns: np.arange(columns) > np.arange(rows)[:, None],
        }
        return eval("call" + self.inputs, {**makers, "call": call, "n": n, "np": np})


def each(layers, inputs, training=False):
    return [Case(layer, inputs, training) for layer in layers.split("; ")]


IMAGES, SERIES, ROWS = "(x(n, 4, n + 4, 2 * n + 3))", "(x(n, 4, n + 6))", "(x(n, 4))"
VOLUMES = "(x(n, 4, n + 3, 5, n + 2))"
PAIR = "(x(n, 4), x(n, 4))"

CASES = [
    *each("Identity(); Linear(4, 3)", ROWS),
    Case("Linear(4, 3, bias=False)", "(x(n, 2, 4))"),
    Case("Linear(4, 3)", "(x(4))"),
    Case("Bilinear(4, 3, 2)", "(x(n, 4), x(n, 3))"),
    *each("Embedding(5, 3); Embedding(3, 2, padding_idx=-1)", "(labels(3, n, 4))"),
    *each(
        "Conv2d(4, 6, 3); Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2, bias=False); "
        "Conv2d(4, 4, (2, 3), padding='same', dilation=(1, 2), groups=4); "
        "Conv2d(4, 2, 3, padding=(1, 2), padding_mode='reflect'); "
        "ConvTranspose2d(4, 6, 3, 2, 1, 1); "
        "ConvTranspose2d(4, 2, (2, 3), (3, 2), (0, 2), groups=2); "
        "ConvTranspose2d(4, 2, 3, 1, 1, 1, dilation=2)",
        IMAGES,
    ),
    Case("Conv2d(4, 2, 3, padding='valid')", "(x(4, n + 3, 5))"),
    Case("ConvTranspose2d(4, 2, 3, 2)", "(x(2, 4, 3, 3), output_size=(8, 7))"),
    *each(
        "Conv1d(4, 6, 3, 2, 1); Conv1d(4, 2, 4, padding='same', padding_mode='circular'); "
        "ConvTranspose1d(4, 3, 4, 2, 1); MaxPool1d(3, 2, ceil_mode=True, return_indices=True); "
        "AvgPool1d(3, 2, 1, count_include_pad=False); AdaptiveAvgPool1d(4); AdaptiveMaxPool1d(3); "
        "ZeroPad1d((1, -2)); ConstantPad1d(2, 1.5); ReflectionPad1d((2, 1)); ReplicationPad1d(3); "
        "CircularPad1d((0, 2)); Upsample(scale_factor=1.5, mode='linear'); BatchNorm1d(4); "
        "InstanceNorm1d(4); Dropout1d(); Flatten(0, 1); Unflatten(1, (2, -1))",
        SERIES,
    ),
    *each(
        "MaxPool2d(2); MaxPool2d(3, 2, 1); MaxPool2d(2, 3, 1, ceil_mode=True); "
        "MaxPool2d((3, 2), 2, (1, 0), (1, 2), return_indices=True, ceil_mode=True); AvgPool2d(2); "
        "AvgPool2d(3, 2, 1, ceil_mode=True); AvgPool2d(3, 2, 1, True, count_include_pad=False); "
        "AvgPool2d(2, divisor_override=3); AdaptiveAvgPool2d(1); AdaptiveAvgPool2d((4, None)); "
        "AdaptiveAvgPool2d((3, 13)); AdaptiveMaxPool2d(1); AdaptiveMaxPool2d((3, 4), True); "
        "Upsample(scale_factor=2); Upsample((5, 13)); UpsamplingNearest2d(scale_factor=1.7); "
        "Upsample(scale_factor=0.6, mode='nearest-exact'); UpsamplingBilinear2d((1, 12)); "
        "Upsample(scale_factor=(1.7, 0.5), mode='bilinear'); Upsample((4, 12), mode='bicubic'); "
        "Upsample(scale_factor=1.3, mode='bilinear', recompute_scale_factor=True); "
        "Upsample((3, 4), mode='area'); PixelShuffle(2); Flatten(); ZeroPad2d((1, 2, -1, 0)); "
        "ConstantPad2d(1, -1.0); ReflectionPad2d((1, 2, 3, 0)); ReplicationPad2d(2); "
        "CircularPad2d((1, 2, 0, 3)); BatchNorm2d(4); BatchNorm2d(4, track_running_stats=False); "
        "InstanceNorm2d(4, affine=True); GroupNorm(2, 4); LocalResponseNorm(2, 0.5); PReLU(4); "
        "Dropout(); Dropout2d(); Sequential(Conv2d(4, 3, 1), BatchNorm2d(3), ReLU(inplace=True))",
        IMAGES,
    ),
    *each(
        "Conv3d(4, 2, 3, padding=1); Conv3d(4, 6, (2, 3, 1), (2, 1, 2), (1, 0, 1), (2, 1, 1), 2); "
        "Conv3d(4, 2, 2, padding='same', padding_mode='replicate'); "
        "ConvTranspose3d(4, 2, 3, 2, 1, 1); "
        "ConvTranspose3d(4, 2, (2, 1, 2), (3, 1, 2), (2, 0, 0), (1, 0, 1), 2, dilation=(2, 1, 1)); "
        "MaxPool3d(2); MaxPool3d((3, 2, 2), 2, 1, (1, 2, 1), True, True); AvgPool3d(2); "
        "AvgPool3d(3, 2, 1, True, False); AvgPool3d(3, 2, 1, True); "
        "AvgPool3d(2, divisor_override=3); AdaptiveAvgPool3d((2, None, 3)); "
        "AdaptiveMaxPool3d((2, 3, 1), True); ZeroPad3d(1); ConstantPad3d((1, 0, 0, -1, 2, 1), 2.0); "
        "ReflectionPad3d(2); ReplicationPad3d((1, -1, 0, 2, -2, 1)); "
        "CircularPad3d((-1, 2, 1, -2, 1, 1)); BatchNorm3d(4); InstanceNorm3d(4); Dropout3d(); "
        "Upsample((3, 7, 2), mode='trilinear', align_corners=True)",
        VOLUMES,
    ),
    *each("Conv3d(4, 2, 2); ConvTranspose3d(4, 2, 2); MaxPool3d(2)", "(x(4, n, 3, 2))"),
    Case("BatchNorm3d(4)", VOLUMES, training=True),
    *each(
        "utils.weight_norm(Conv1d(4, 3, 2)); utils.weight_norm(Conv1d(4, 3, 2), dim=2); "
        "utils.weight_norm(ConvTranspose1d(4, 3, 2), dim=None); utils.spectral_norm(Conv1d(4, 3, 2))",
        SERIES,
    ),
    *each(
        "utils.spectral_norm(ConvTranspose1d(4, 3, 2), n_power_iterations=2); "
        "Sequential(utils.spectral_norm(Conv1d(4, 3, 2)))",
        SERIES,
        training=True,
    ),
    Case("utils.weight_norm(GRU(4, 3), 'weight_hh_l0')", "(x(n, 2, 4))"),
    Case("AdaptiveAvgPool2d(2)", "(x(n, 6, 4))"),
    Case("PixelUnshuffle(2)", "(x(2, 2 * n, 4))"),
    Case("Upsample(scale_factor=2, mode='trilinear')", "(x(1, 2, n, 2, 3))"),
    *each(
        "BatchNorm2d(4); BatchNorm2d(4, 1e-2, momentum=None, affine=False); "
        "InstanceNorm2d(4, track_running_stats=True)",
        IMAGES,
        training=True,
    ),
    Case("BatchNorm1d(4, momentum=0.3)", "(x(n + 3, 4))", training=True),
    *each("LayerNorm((3, 4)); LayerNorm(4, 0.1, False); RMSNorm(4)", "(x(n, 3, 4))"),
    *each(
        "ReLU(); ReLU6(); LeakyReLU(0.2); PReLU(); ELU(0.7); CELU(2.0); SELU(); GELU(); "
        "GELU('tanh'); SiLU(); Mish(); Sigmoid(); LogSigmoid(); Tanh(); Tanhshrink(); Hardtanh(); "
        "Hardsigmoid(); Hardswish(); Softplus(2, 5); Softsign(); Hardshrink(); Softshrink(); "
        "Threshold(0.5, -2.0); GLU(); Softmax(0); LogSoftmax(-1); Softmin(1)",
        "(np.concatenate([x(n, 4), np.float32([[0, 6, -3, 3], [-100, 100, 1, -1]])]))",
    ),
    *each("RNNCell(4, 3); GRUCell(4, 3, bias=False); LSTMCell(4, 3)", ROWS),
    Case("RNNCell(4, 3, nonlinearity='relu')", "(x(4), x(3))"),
    Case("LSTMCell(4, 3)", "(x(n, 4), (x(n, 3), x(n, 3)))"),
    *each("RNN(4, 3, 2, 'relu'); GRU(4, 3, batch_first=True); LSTM(4, 3)", "(x(n + 1, n, 4))"),
    Case("GRU(4, 3, 2, bidirectional=True)", "(x(n, 2, 4), x(4, 2, 3))"),
    Case("LSTM(4, 3, bidirectional=True, proj_size=2)", "(x(n, 4), (x(2, 2), x(2, 3)))"),
    Case("MultiheadAttention(4, 2)", "(x(n, 2, 4), x(3, 2, 4), x(3, 2, 4), padding(2, 3))"),
    Case(
        "MultiheadAttention(4, 2, kdim=3, vdim=5, batch_first=True, bias=False)",
        "(x(2, n, 4), x(2, 3, 3), x(2, 3, 5), attn_mask=x(4, n, 3), need_weights=False)",
    ),
    Case(
        "MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)",
        "(x(n, 4), x(n, 4), x(n, 4), attn_mask=future(n, n), average_attn_weights=False)",
    ),
    Case(
        "TransformerEncoderLayer(4, 2, 8, 0.0, 'gelu', batch_first=True, norm_first=True)",
        "(x(2, n, 4), future(n, n), padding(2, n))",
    ),
    Case("TransformerDecoderLayer(4, 2, 8, norm_first=True)", "(x(n, 2, 4), x(3, 2, 4))"),
    Case(
        "Transformer(4, 2, 1, 1, 8)",
        "(x(n + 1, 2, 4), x(n, 2, 4), tgt_mask=future(n, n), "
        "src_key_padding_mask=padding(2, n + 1), memory_key_padding_mask=padding(2, n + 1))",
    ),
    *each(
        "L1Loss(); MSELoss(); MSELoss(reduction='none'); HuberLoss('sum', 2.0); SmoothL1Loss(); "
        "SmoothL1Loss(beta=0.0); KLDivLoss(reduction='sum', log_target=True); CosineSimilarity(); "
        "PairwiseDistance(); PairwiseDistance(3, keepdim=True)",
        PAIR,
    ),
    *each(
        "CrossEntropyLoss(); CrossEntropyLoss(W, ignore_index=1, label_smoothing=0.2); "
        "NLLLoss(W, reduction='sum')",
        "(x(n + 5, 4), labels(4, n + 5))",
    ),
    Case("CrossEntropyLoss(W, reduction='none', ignore_index=0)", "(x(n, 4, 3), labels(4, n, 3))"),
    Case("CrossEntropyLoss()", "(x(4), labels(4))"),
    *each(
        "CrossEntropyLoss(W, label_smoothing=0.1); BCEWithLogitsLoss(); "
        "BCEWithLogitsLoss(W, pos_weight=W); KLDivLoss(reduction='batchmean')",
        "(x(n, 4), p(n, 4))",
    ),
    *each("BCELoss(W); PoissonNLLLoss(log_input=False)", "(p(n, 4), p(n, 4))"),
    Case("PoissonNLLLoss(full=True)", "(x(n, 4), 3 * p(n, 4))"),
    Case("SoftMarginLoss()", "(x(n, 4), signs(n, 4))"),
    Case("HingeEmbeddingLoss()", "(x(n, 4), signs(n, 4))"),
    Case("MarginRankingLoss(0.5)", "(x(n + 3), x(n + 3), signs(n + 3))"),
    Case("CosineEmbeddingLoss(0.1)", "(x(n + 3, 4), x(n + 3, 4), signs(n + 3))"),
    Case("TripletMarginLoss(3.0, swap=True)", "(x(n, 4), x(n, 4), x(n, 4))"),
]
