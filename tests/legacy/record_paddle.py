"""Exports small models from Paddle 2.6 or 3 with their outputs: `python record_paddle.py FOLDER`.

It runs where Paddle is installed. `data/recorded.tar.xz` holds what it wrote.
"""

import sys
from pathlib import Path

import numpy as np
import paddle as P
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops as V

rng = np.random.RandomState(0)
P.seed(0)
VERSION = P.__version__[0]
P.disable_signal_handler()


def normal(*shape):
    return rng.randn(*shape).astype("float32")


def uniform(*shape):
    return rng.rand(*shape).astype("float32")


def corners(*shape, scale=1):
    low = uniform(*shape, 2) * 0.5
    return np.concatenate([low, low + 0.1 + uniform(*shape, 2) * 0.4], -1) * scale


class Net(nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.parts = function, nn.LayerList(layers)

    def forward(self, inputs):
        return self.function(*inputs, *self.parts)


def clear_call_stacks(file):
    """They hold the paths of the machine that exported the model."""
    program = P.base.proto.framework_pb2.ProgramDesc.FromString(file.read_bytes())
    for attribute in (a for block in program.blocks for op in block.ops for a in op.attrs):
        if attribute.name == "op_callstack":
            del attribute.strings[:]
    file.write_bytes(program.SerializeToString())


def record(*arrays, layers=(), free=(0,), others=()):
    """Export the decorated function, with these axes of its inputs free."""

    def export(function):
        folder = Path(sys.argv[1], f"paddle{VERSION}_{function.__name__}")
        net = Net(function, layers)
        net.eval()
        shapes = [[None if a in free else n for a, n in enumerate(x.shape)] for x in arrays]
        specs = [P.static.InputSpec(s, x.dtype) for s, x in zip(shapes, arrays, strict=True)]
        P.jit.save(P.jit.to_static(net, [specs], full_graph=True), str(folder / "model"))
        if VERSION == "2":
            clear_call_stacks(folder / "model.pdmodel")
        if (VERSION, function.__name__) == ("2", "control_flow"):
            return
        io = {}
        P.enable_static()
        executor = P.static.Executor()
        program, feeds, fetches = P.static.load_inference_model(str(folder / "model"), executor)
        for k, example in enumerate([arrays, *others]):
            outputs = executor.run(program, dict(zip(feeds, example, strict=True)), fetches)
            io |= {f"in{k}_{i}": x for i, x in enumerate(example)}
            io |= {f"out{k}_{i}": y for i, y in enumerate(outputs)}
        P.disable_static()
        np.savez(folder / "io.npz", **io)
        (folder / "model.pdiparams.info").unlink(missing_ok=True)

    return export


@record(normal(2, 4, 3) * 3, layers=[nn.PReLU(4)])
def activations(x, prelu):
    plain = [F.relu6, F.leaky_relu, F.hardsigmoid, F.hardswish, F.hardtanh, F.hardshrink, F.silu]
    plain += [F.softshrink, F.swish, F.softplus, F.mish, F.elu, F.celu, F.selu, F.softsign]
    plain += [F.log_sigmoid, F.tanhshrink, F.thresholded_relu, F.log_softmax, F.normalize, P.erf]
    return [f(x) for f in plain] + [prelu(x), F.gelu(x, True), P.round(x), P.isnan(x), P.floor(x)]


@record(normal(2, 3, 4), normal(2, 1, 4))
def arithmetic(x, y):
    n = P.cast(x * 5, "int64")
    found = [x - y, x / y, x % y, P.maximum(x, y), x**2, P.abs(x) ** y, P.clip(x, min=0.1), n // 3]
    found += [
        n % 3,
        n * 2 + 1,
        P.where(x > y, x, y * 2),
        P.logical_and(x > 0, y <= 0),
        P.add_n([x, x]),
    ]
    found += [P.sum(x), P.sum(x > 0, 1), P.mean(x, [0, 2], True), P.prod(x, 1), P.min(x, -1)]
    found += [P.any(x > 1, 1), P.logsumexp(x, 1), P.argmax(x), P.argmin(x, 1, True), P.cumsum(x, 1)]
    found += [
        P.norm(x, 1, 2),
        P.var(x, 1),
        P.bmm(x, y.transpose([0, 2, 1])),
        P.sum(n.astype("int32"), 1),
    ]
    return [*found, P.einsum("bij,bkj->bik", x, y), P.matmul(x, y, transpose_y=True)]


@record(normal(2, 4, 4, 6), free=(0, 2), others=[[normal(1, 4, 2, 6)]])
def shapes(x):
    n, h = P.shape(x)[0], P.shape(x)[2]
    found = [x.reshape([n, -1, h * 2]), x.reshape([0, 0, -1]), x[:, 1], x[:, ::-1, 1:, ::2], x[-1]]
    found += [P.strided_slice(x, [3], [4], [end], [-2]) for end in (-1, -6, -9, 0)]
    found += [*P.split(x, [1, -1], 1), *P.chunk(x, 2, 3), *P.unbind(x, 1), P.tile(x, [1, 2, 1, 1])]
    found += [
        x[:, :1].expand([n, 3, -1, -1]),
        x[:, :1].expand_as(x),
        x.unsqueeze([0, 2]).squeeze(0),
    ]
    found += [
        P.flip(x, [1]),
        P.roll(x, [1, -2], [2, 3]),
        P.tril(x, 1),
        P.triu(x),
        F.pixel_shuffle(x, 2),
    ]
    found += [
        F.pad(x, [1, 2, 0, 1], mode) for mode in ("constant", "reflect", "replicate", "circular")
    ]
    found += [F.channel_shuffle(x, 2), P.repeat_interleave(x, 2, 1)]
    found += [P.arange(h), P.zeros([n, 2]), P.linspace(0, 1, 5), P.eye(3), P.numel(x)]
    found += [
        *P.meshgrid(P.arange(h), P.arange(2, dtype=P.arange(h).dtype)),
        P.to_tensor([[1.5, 2]]),
    ]
    y = x + 1
    y[:, 1] = 3.0
    y[:, 2:, :, 0] = x[:, :2, :, 1]
    return [*found, y, F.unfold(x, [2, 3], paddings=1)]


@record(normal(3, 4), np.array([2, 0, 2]), free=())
def indices(x, i):
    found = [P.gather(x, i, 1), P.index_select(x, i), P.gather_nd(x, P.stack([i, i], 1)), x[i]]
    found += [
        P.take_along_axis(x, i[:, None], 1),
        P.put_along_axis(x, i[:, None], x[:, :1] * 9, 1),
        x[x > 0],
    ]
    found += [P.scatter(x, i, x, False), P.scatter_nd_add(x, i[:, None], x), P.nonzero(x > 0)]
    found += [
        *P.topk(x, 2),
        P.argsort(x, 0, True),
        P.sort(x),
        F.one_hot(i, 3),
        P.masked_select(x, x < 0),
    ]
    return [*found, P.index_sample(x, i[:, None]), F.sequence_mask(i, 3)]


@record(
    normal(2, 4, 7, 8),
    free=(0, 2, 3),
    layers=[
        nn.Conv2D(4, 4, 3, 2, "SAME", groups=4),
        nn.Conv2D(4, 2, 3, 1, [0, 1, 2, 1], 2),
        nn.Conv2DTranspose(4, 2, 3, 2, 1, 1, groups=2),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2D(4),
        nn.BatchNorm(4, act="relu"),
        nn.MaxPool2D(3, 2, 1, ceil_mode=True),
        nn.MaxPool2D(3, 2, "SAME"),
        nn.AvgPool2D(3, 2, 1, ceil_mode=True),
        nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False),
        nn.AdaptiveAvgPool2D([3, 2]),
        nn.AdaptiveMaxPool2D(2),
    ],
)
def images(x, *layers):
    return [layer(x) for layer in layers]


@record(
    normal(1, 2, 5, 6, 4),
    layers=[nn.Conv3D(2, 3, 3, 2, 1), nn.Conv1D(2, 3, 3), nn.Conv2D(4, 2, 3, data_format="NHWC")],
)
def other_ranks(x, volume, line, last):
    found = [
        volume(x),
        line(x.flatten(2)),
        last(x[:, 0]),
        F.avg_pool3d(x, 2),
        F.max_pool1d(x.flatten(2), 3),
    ]
    return [*found, F.interpolate(x, [3, 7, 5], mode="trilinear", data_format="NCDHW")]


@record(normal(1, 2, 5, 6), normal(1, 2, 3), free=(0,))
def resizing(x, theta):
    found = [F.interpolate(x, scale_factor=s) for s in (2, 3, 1.7)] + [
        F.interpolate(x, P.shape(x)[2:] * 2)
    ]
    for mode in ("bilinear", "bicubic"):
        found += [F.interpolate(x, [7, 4], mode=mode, align_corners=a) for a in (True, False)]
        found += [
            F.interpolate(x, scale_factor=1.5, mode=mode),
            F.interpolate(x, [1, 3], mode=mode),
        ]
    found += [F.interpolate(x, [8, 9], mode="bilinear", align_mode=1)]
    for aligned in (True, False):
        grid = F.affine_grid(theta, [1, 2, 3, 4], aligned)
        found += [
            F.grid_sample(x, grid, "bilinear", p, aligned)
            for p in ("zeros", "border", "reflection")
        ]
    return [*found, F.grid_sample(x, grid, "nearest"), F.pixel_unshuffle(x[:, :, :4], 2)]


@record(
    normal(2, 5, 4),
    np.array([3, 5]),
    layers=[nn.LSTM(4, 3, 2, "bidirect"), nn.GRU(4, 3, 2, "bidirect"), nn.SimpleRNN(4, 3)],
)
def recurrent(x, lengths, lstm, gru, simple):
    y, (h, c) = lstm(x, sequence_length=lengths)
    return [y, h, c, *gru(x), *simple(x)]


@record(normal(2, 5, 4), free=(0, 1), layers=[nn.RNN(nn.GRUCell(4, 3))])
def cell_loop(x, rnn):
    return list(rnn(x))


def control_flow(x):
    rows, total = [], P.zeros([1])
    while total < 4:
        if x.mean() > 0:
            x = x - 1
            step = P.ones([1])
        else:
            step = P.ones([1]) * 1.5
        total = total + step
        rows.append(x * total)
    joined, stacked = P.concat(rows, 1), P.stack(rows)
    if x.sum() < -3:
        return joined, total
    return stacked.sum(0), total


# Paddle would run a decorator again when it converts the source.
# Version 2.6 exports this but fails to run it, so the archive gives both the outputs of version 3.
record(normal(2, 3), others=[[-uniform(1, 3)], [uniform(3, 3)]])(control_flow)


@record(normal(2, 14, 3, 4), np.array([[96, 128], [50, 70]], "int32"))
def yolo(x, sizes):
    boxes, scores = V.yolo_box(x, sizes, [30, 40, 60, 50], 2, 0.3, 32, scale_x_y=1.05)
    scores = scores.transpose([0, 2, 1])
    found = V.matrix_nms(boxes, scores, 0.1, 0.1, 10, 8, background_label=-1, return_index=True)
    inputs = {"BBoxes": boxes, "Scores": scores}
    settings = {"score_threshold": 0.1, "nms_top_k": 10, "keep_top_k": 6, "nms_threshold": 0.2}
    settings |= {"normalized": False, "nms_eta": 1.0, "background_label": -1}
    if VERSION == "3":
        return [
            boxes,
            scores,
            *found,
            *P._C_ops.multiclass_nms3(boxes, scores, None, *settings.values()),
        ]
    helper = P.base.layer_helper.LayerHelper("nms")
    kinds = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {k: helper.create_variable_for_type_inference(v) for k, v in kinds.items()}
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=settings)
    return [boxes, scores, *found, *outputs.values()]


@record(
    normal(2, 4, 6, 7),
    corners(5, scale=12),
    np.array([2, 3], "int32"),
    normal(2, 18, 4, 5),
    free=(),
)
def regions(x, boxes, counts, offset):
    priors, spread = V.prior_box(x[:, :, :2, :2], x, [2.0], [4.0], [2.0], flip=True, clip=True)
    deltas = x.flatten()[:128].reshape([2, 16, 4])
    found = [
        priors,
        V.box_coder(priors.reshape([-1, 4]), spread.reshape([-1, 4]), deltas, "decode_center_size"),
    ]
    found += [
        V.roi_align(x, boxes, counts, 2, 0.5),
        V.roi_align(x, boxes, counts, 3, 0.5, 2, False),
    ]
    found += [V.roi_pool(x, boxes, counts, 2, 0.5), V.nms(boxes, 0.1)]
    return [*found, V.deform_conv2d(x, offset, x[:, :, :3, :3], mask=offset[:, :9])]
