"""Exports small models from MXNet 1.9.1 with their outputs: `python record_mxnet.py FOLDER`.

It runs where MXNet is installed. `data/recorded.tar.xz` holds what it wrote. Run it again
with MXNET_MKLDNN_ENABLED=0 for `resizing`, which oneDNN cannot compute.
"""

import os
import sys
from pathlib import Path

import mxnet as mx
import numpy as np

S, C = mx.sym, mx.sym.contrib
rng = np.random.RandomState(0)


def normal(*shape):
    return rng.randn(*shape).astype("float32")


def uniform(*shape):
    return rng.rand(*shape).astype("float32")


def floats(*values):
    return np.array(values, "float32")


def corners(*shape, scale=1):
    low = uniform(*shape, 2) * 0.5
    return np.concatenate([low, low + 0.1 + uniform(*shape, 2) * 0.4], -1) * scale


def record(name, function, *arrays):
    if (name == "resizing") != (os.environ.get("MXNET_MKLDNN_ENABLED") == "0"):
        return
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    symbol = S.Group(function(*map(S.var, inputs)))
    run = symbol.simple_bind(mx.cpu(), "null", **{k: v.shape for k, v in inputs.items()})
    saved = {f"aux:{k}": v for k, v in run.aux_dict.items()}
    saved |= {f"arg:{k}": v for k, v in run.arg_dict.items() if k not in inputs}
    for key, array in saved.items():
        array[:] = uniform(*array.shape) + 0.5 if "aux:" in key else normal(*array.shape) * 0.4
    outputs = run.forward(False, **{k: mx.nd.array(v) for k, v in inputs.items()})
    folder = Path(sys.argv[1], f"mxnet_{name}")
    folder.mkdir(parents=True, exist_ok=True)
    symbol.save(str(folder / "model-symbol.json"))
    mx.nd.save(str(folder / "model-0000.params"), saved)
    order = [inputs[name] for name in symbol.list_inputs() if name in inputs]
    io = {f"in0_{i}": array for i, array in enumerate(order)}
    np.savez(folder / "io.npz", **io, **{f"out0_{i}": y.asnumpy() for i, y in enumerate(outputs)})


UNARY = """abs sign relu sigmoid exp expm1 erf sin cos tan sinh cosh tanh floor ceil trunc negative
fix round rint square cbrt softsign degrees radians logical_not zeros_like ones_like arctan arcsinh
hard_sigmoid BlockGrad identity softmin log_softmax shape_array size_array flatten transpose"""
POSITIVE = "sqrt rsqrt rcbrt log log1p log2 log10 reciprocal arcsin arccos arctanh"
BINARY = """add sub mul div mod maximum minimum hypot equal not_equal greater greater_equal lesser
lesser_equal logical_and logical_or logical_xor"""
halves = floats(-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.3).reshape(2, 4)
record("unary", lambda x: [getattr(S, name)(x) for name in UNARY.split()], halves)
record("positive", lambda x: [getattr(S, name)(x) for name in POSITIVE.split()], uniform(2, 3))
record(
    "binary",
    lambda x, y: (
        [getattr(S, f"broadcast_{name}")(x, y) for name in BINARY.split()]
        + [2 - x, 3 / (x + 9), x**2, S.pow(2, x), x % 2, x > 0, S.maximum(x, 1), S.add_n(x, x, x)]
        + [S.smooth_l1(x, scalar=2), S.cast(x, "int32"), S.where(S.max(x, 1) > 1, x, -x)]
    ),
    halves,
    floats(1.5, -2, 0.5, 3).reshape(1, 4),
)
record(
    "reductions",
    lambda x: (
        [f(x, axis=1, exclude=True) for f in (S.sum, S.mean, S.prod, S.max, S.min, S.nansum)]
        + [
            S.sum(x),
            S.norm(x),
            S.norm(x, 1, 2, keepdims=True),
            S.argmax(x, 1),
            S.argmin(x, 2, True),
        ]
        + [
            S.cumsum(x, axis=1),
            S.sort(x, 1),
            S.argsort(x, is_ascend=False),
            *S.topk(x, 1, 2, "both"),
        ]
        + [S.topk(x, k=2, ret_typ="mask"), S.dot(x, S.transpose(x))]
        + [
            S.batch_dot(x, x, transpose_b=True),
            S.linalg.gemm2(x, x, True, alpha=2),
            C.div_sqrt_dim(x),
        ]
    ),
    normal(2, 3, 4),
)
record(
    "shapes",
    lambda x: (
        [S.reshape(x, s) for s in [(0, -3, -2), (-4, 1, -1, -2), (0, 0, -1), (-3, -3)]]
        + [
            S.reshape(x, (-1, 0), reverse=True),
            S.tile(x, (2, 1, 2)),
            S.repeat(x, 2, 1),
            S.flip(x, 2),
        ]
        + [S.pad(x, m, (0, 0, 0, 0, 1, 2, 2, 1)) for m in ("constant", "edge", "reflect")]
        + [S.depth_to_space(x, 2), S.space_to_depth(x, 2), *S.split_v2(x, (1, 3), axis=1)]
        + [S.slice_like(x, S.slice_axis(x, 2, 1, -1), axes=(2,)), S.squeeze(S.expand_dims(x, 1), 1)]
        + [S.Crop(x, h_w=(2, 3), center_crop=True), S.Crop(x, h_w=(2, 3), offset=(1, 2))]
        + [S.broadcast_axis(S.max(x, 1, True), 1, 3), S.broadcast_like(S.max(x, 1, True), x)]
        + [C.arange_like(x, axis=3, start=2), S.arange(1, 7, 2, repeat=2), S.full((2,), 3)]
        + [S.reshape_like(S.flatten(x), x), S.broadcast_to(S.max(x, 1, True), (0, 2, 0, 0))]
    ),
    normal(1, 4, 4, 6),
)
record(
    "indices",
    lambda x, i: (
        [S.take(x, i * 3, 1, mode) for mode in ("clip", "wrap")]
        + [
            S.pick(x, i),
            S.one_hot(i, 3),
            S.gather_nd(x, S.stack(i, i)),
            S.batch_take(x, S.cast(i, "int32")),
        ]
        + [S.scatter_nd(x, S.stack(i), (4, 4)), S.Embedding(i * 3, input_dim=5, output_dim=2)]
    ),
    normal(3, 4),
    floats(2, 0, 1),
)
for rank, shape in ((1, (2, 4, 9)), (2, (1, 4, 7, 8)), (3, (1, 4, 5, 6, 5))):
    window = {"kernel": (3,) * rank, "stride": (2,) * rank, "pad": (1,) * rank}
    pools = [
        {"pool_type": kind, "pooling_convention": rule, "count_include_pad": counted, "p_value": 2}
        for kind, counted in (("max", 1), ("avg", 1), ("avg", 0), ("sum", 1), ("lp", 1))
        for rule in ("valid", "full")
    ]
    record(
        f"windows_{rank}d",
        lambda x, window=window, pools=pools, rank=rank: (
            [S.Pooling(x, **window, **p) for p in pools]
            + [S.Convolution(x, num_filter=4, num_group=2, dilate=(2,) * rank, **window)]
            + [S.Deconvolution(x, num_filter=4, num_group=2, adj=(1,) * rank, **window)][: 3 - rank]
        ),
        normal(*shape),
    )
record(
    "layers",
    lambda x: (
        [S.InstanceNorm(x), S.LayerNorm(x, axis=1), S.GroupNorm(x, num_groups=2)]
        + [S.BatchNorm(x), S.BatchNorm(x, axis=3, fix_gamma=False), S.LRN(x, nsize=3, alpha=0.5)]
        + [S.L2Normalization(x, mode=mode) for mode in ("instance", "channel", "spatial")]
        + [S.LeakyReLU(x, act_type=kind) for kind in ("leaky", "prelu", "elu", "selu", "gelu")]
        + [S.Activation(x, kind) for kind in ("softrelu", "softsign")]
        + [S.softmax(x, axis=1, temperature=2), S.SoftmaxActivation(x)]
    ),
    normal(2, 4, 3, 3),
)
record(
    "resizing",
    lambda x, theta: (
        [S.UpSampling(x, scale=3, sample_type="nearest")]
        + [
            S.UpSampling(x, S.var("w"), scale=n, sample_type="bilinear", num_filter=2, num_args=2)
            for n in [2]
        ]
        + [C.BilinearResize2D(x, height=7, width=3, align_corners=a) for a in (True, False)]
        + [
            C.BilinearResize2D(x, scale_height=1.5, scale_width=2),
            C.AdaptiveAvgPooling2D(x, (3, 2)),
        ]
        + [S.Deconvolution(x, kernel=(3, 3), stride=(2, 2), num_filter=1, target_shape=(8, 10))]
        + [S.SpatialTransformer(x, theta, (3, 4), "affine", "bilinear")]
        + [S.BilinearSampler(x, S.GridGenerator(x, "warp"))]
    ),
    normal(1, 2, 4, 5),
    normal(1, 6),
)
record(
    "deformable",
    lambda x, offset, mask: [
        C.DeformableConvolution(x, offset, kernel=(3, 3), num_filter=4, num_deformable_group=2),
        C.ModulatedDeformableConvolution(
            x, offset, mask, kernel=(3, 3), num_filter=4, num_group=2, num_deformable_group=2
        ),
    ],
    normal(1, 4, 8, 8),
    uniform(1, 36, 6, 6) * 0.9 * (np.indices((6, 6)).max(0) < 5).astype("float32"),
    uniform(1, 18, 6, 6),
)
for mode in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
    cell = mx.rnn.FusedRNNCell(3, 2, mode, bidirectional=True, get_next_state=True)

    def fused(x, cell=cell):
        y, states = cell.unroll(4, x, layout="TNC", merge_outputs=True)
        return [y, *states]

    record(mode, fused, normal(4, 2, 5))
record(
    "projected",
    lambda x: [mx.gluon.rnn.LSTM(4, 2, projection_size=3, input_size=5)(x)],
    normal(4, 2, 5),
)
record("unrolled", lambda x: mx.rnn.LSTMCell(3).unroll(3, x)[0], normal(2, 3, 4))
record(
    "sequences",
    lambda x, n: (
        [S.SequenceMask(x, n, True, -1), S.SequenceLast(x, n, True), S.SequenceLast(x)]
        + [S.SequenceReverse(x, n, True), S.SequenceMask(S.swapaxes(x, 0, 1), n, True, axis=1)]
        + [S.softmax(S.max(x, 2), S.cast(n, "int32"), 0, use_length=True)]
        + [
            C.interleaved_matmul_selfatt_valatt(
                x, C.interleaved_matmul_selfatt_qk(x, heads=2), heads=2
            )
        ]
        + [C.interleaved_matmul_encdec_qk(S.slice_axis(x, 2, 0, 6), x, heads=2)]
    ),
    normal(4, 2, 12),
    floats(2, 4),
)


def ssd(x, scores, deltas):
    anchors = C.MultiBoxPrior(x, sizes=(0.3, 0.6), ratios=(1, 2))
    found = [
        C.MultiBoxDetection(scores, deltas, anchors, threshold=0.5, force_suppress=f)
        for f in (0, 1)
    ]
    decoded = C.box_decode(S.reshape(deltas, (0, -1, 4)), anchors, 0.1, 0.2, format="corner")
    return [anchors, decoded, *found]


record("ssd", ssd, normal(2, 1, 3, 4), uniform(2, 3, 36), normal(2, 144))
record(
    "nms",
    lambda rows: [
        C.box_nms(rows, 0.2),
        C.box_nms(rows, 0.2, 0.3, 12, id_index=0, background_id=1),
        C.box_nms(rows, 0.3, in_format="center", out_format="center"),
        C.box_nms(rows, 0.3, out_format="center"),
        C.box_iou(*[S.slice_axis(rows, 2, 2, 6)] * 2),
    ],
    np.concatenate([np.floor(uniform(2, 20, 1) * 3), uniform(2, 20, 1), corners(2, 20)], -1),
)
record(
    "regions",
    lambda x, rois: (
        [S.ROIPooling(x, rois, (2, 3), 0.5), C.ROIAlign(x, rois, (2, 3), 0.5)]
        + [C.ROIAlign(x, rois, (2, 2), 0.5, 2, aligned=True)]
    ),
    normal(2, 2, 9, 10),
    np.concatenate([floats(0, 1, 1, 0)[:, None], corners(4, scale=24)], 1),
)
record(
    "proposal",
    lambda scores, deltas, info: [
        C.Proposal(scores, deltas, info, 30, 10, 0.5, 4, (1, 2), (0.5, 1), 8, True)
    ],
    uniform(1, 8, 4, 5),
    normal(1, 16, 4, 5) * 0.2,
    floats(32, 40, 1)[None],
)
