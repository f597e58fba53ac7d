"""The operators that ONNX Runtime adds: single nodes, and the files that its own tools write."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx_import.support import assert_close, exported, floats, load, runtime
from onnxruntime import quantization
from torch import nn

import hybridize as hz

RANDOM = np.random.default_rng(0)


def bytes_(*shape, dtype=np.uint8):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def narrow(*shape):
    """Signed weights that are small enough for the 16-bit sums of ONNX Runtime's AVX2 kernels."""
    return bytes_(*shape, dtype=np.int8) // 2


def ids(count, *shape):
    return RANDOM.integers(0, count, shape, np.int32)


def single_node(op_type, inputs, outputs=("y",), **attributes):
    """The first input is the model's, with a free first axis. The others are stored."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    domain = (
        "" if op_type in ("LayerNormalization", "SimplifiedLayerNormalization") else "com.microsoft"
    )
    node = onnx.helper.make_node(op_type, names, outputs, domain=domain, **attributes)
    first = np.asarray(inputs[0])
    code = onnx.helper.np_dtype_to_tensor_dtype(first.dtype)
    graph = onnx.helper.make_graph(
        [node],
        "g",
        [onnx.helper.make_tensor_value_info("x0", code, ["n", *first.shape[1:]][: first.ndim])],
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [
            onnx.numpy_helper.from_array(np.asarray(x), n)
            for x, n in zip(inputs[1:], names[1:], strict=True)
            if n
        ],
    )
    opsets = [onnx.helper.make_opsetid("", 14), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def case(op_type, *inputs, **options):
    return pytest.param(op_type, inputs, options, id=op_type)


S, Z = np.float32(0.05), np.uint8(120)
OUT = np.float32(0.07), np.uint8(100)
X, W, B, V = floats(2, 3, 8), floats(8, 24), floats(24), floats(8)
IMAGE, FILTERS = floats(2, 3, 5, 5), floats(4, 3, 3, 3)
FLAGS = np.int32([[1, 1, 0], [1, 1, 1]])
PAST = floats(2, 2, 2, 2, 4)
COLUMNS = abs(B) / 100
FOUR = ("y", "", "", "sum")
TABLES = floats(9, 8), floats(5, 8), floats(2, 8)
NODES = [
    case("QLinearAdd", bytes_(2, 9), S, Z, bytes_(9), *OUT, *OUT),
    case("QLinearAdd", narrow(2, 9), S, np.int8(3), narrow(9), S, np.int8(0), OUT[0], np.int8(-9)),
    case("QLinearMul", bytes_(2, 9), S, Z, bytes_(2, 1), S, Z, *OUT),
    case("QLinearSigmoid", bytes_(2, 9), S, Z, np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", bytes_(2, 9), S, Z, *OUT, alpha=0.2),
    case("QLinearConcat", *OUT, bytes_(2, 3), S, Z, bytes_(2, 2), *OUT, axis=-1),
    case("QLinearWhere", FLAGS > 0, bytes_(2, 3), S, Z, bytes_(3), *OUT, *OUT),
    case(
        "QLinearSoftmax", bytes_(2, 3, 4), S, Z, np.float32(1 / 256), np.uint8(0), axis=1, opset=11
    ),
    case(
        "QLinearSoftmax", bytes_(2, 3, 4), S, Z, np.float32(1 / 256), np.uint8(0), axis=1, opset=13
    ),
    case(
        "QLinearAveragePool", bytes_(2, 3, 5, 5), S, Z, *OUT, kernel_shape=[3, 2], pads=[1, 0, 1, 0]
    ),
    case("QLinearGlobalAveragePool", bytes_(2, 5, 5, 3), S, Z, *OUT, channels_last=1),
    case(
        "QLinearConv",
        bytes_(2, 5, 5, 3),
        S / 99,
        Z,
        bytes_(4, 3, 3, 3),
        S,
        Z,
        *OUT,
        channels_last=1,
    ),
    case("NhwcMaxPool", bytes_(2, 5, 5, 3), kernel_shape=[2, 2]),
    case(
        "QGemm",
        bytes_(2, 8),
        S,
        Z,
        narrow(24, 8),
        COLUMNS,
        np.zeros(24, np.int8),
        ids(999, 24),
        *OUT,
        transB=1,
    ),
    case("QGemm", bytes_(8, 2), S, Z, bytes_(8, 3), S, Z, ids(999, 3), transA=1, alpha=0.5),
    case("MatMulIntegerToFloat", bytes_(2, 3, 8), bytes_(8, 24), S, COLUMNS, Z, bytes_(24), B),
    case("DynamicQuantizeMatMul", X, narrow(8, 24), COLUMNS, None, B),
    case("DynamicQuantizeMatMul", X * 0, bytes_(8, 24), S, Z),
    case(
        "MatMulNBits", floats(2, 40), bytes_(5, 3, 8), floats(15), K=40, N=5, bits=4, block_size=16
    ),
    case(
        "MatMulNBits",
        floats(2, 40),
        bytes_(5, 3, 8),
        floats(5, 3),
        bytes_(5, 2),
        None,
        floats(5),
        K=40,
        N=5,
        bits=4,
        block_size=16,
    ),
    case("FusedConv", IMAGE, FILTERS, floats(4), floats(2, 4, 3, 3), activation="Relu"),
    case(
        "FusedConv", IMAGE, FILTERS, activation="Clip", activation_params=[-1.0, 2.0], pads=[1] * 4
    ),
    case("FusedConv", IMAGE, FILTERS, activation="HardSigmoid", activation_params=[0.1, 0.4]),
    case("FusedGemm", X[0], W, B, activation="LeakyRelu", activation_alpha=0.3, beta=2.0),
    case("FusedMatMul", X, floats(2, 5, 8), transB=1, alpha=0.5),
    case("FusedMatMul", floats(4, 2, 3), floats(4, 2, 5), transA=1, transBatchA=1, transBatchB=1),
    case("Gelu", X),
    case("BiasGelu", X, V),
    case("FastGelu", X, V),
    case("QuickGelu", X, alpha=1.0),
    case("LayerNormalization", X, V, -V),
    case("SimplifiedLayerNormalization", X, V, epsilon=0.1),
    case("SkipLayerNormalization", X, X[1], V, -V, V * V, outputs=FOUR),
    case("SkipSimplifiedLayerNormalization", X, X * X, V, -V, outputs=FOUR),
    case(
        "EmbedLayerNormalization",
        ids(9, 2, 3),
        ids(2, 2, 3),
        *TABLES,
        V,
        -V,
        FLAGS,
        outputs=("y", "n", "sum"),
    ),
    case(
        "EmbedLayerNormalization",
        ids(9, 2, 3),
        None,
        *TABLES[:2],
        None,
        V,
        V,
        None,
        ids(5, 1, 3),
        outputs=("y", "n"),
    ),
    case(
        "QEmbedLayerNormalization",
        ids(9, 2, 3),
        ids(2, 2, 3),
        *(bytes_(*t.shape) for t in (*TABLES, V, V)),
        FLAGS,
        *[S] * 5,
        *[Z] * 5,
        outputs=("y", "n"),
    ),
    case("Attention", X, W, B, FLAGS, num_heads=2),
    case("Attention", X, W, B, np.int32([2, 3]), None, floats(1, 2, 3, 3), num_heads=2, scale=0.1),
    case(
        "Attention",
        X,
        W,
        B,
        ids(2, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[6, 6, 12],
        mask_filter_value=-3.0,
    ),
    case("Attention", X, W, B, None, PAST, num_heads=2, unidirectional=1, outputs=("y", "present")),
    case("QAttention", bytes_(2, 3, 8), narrow(8, 24), B, S, COLUMNS, FLAGS, Z, num_heads=2),
    case("MultiHeadAttention", X, X * X, -X, B, FLAGS, floats(2, 1, 3, 3), num_heads=2),
    case("RotaryEmbedding", X, np.int64([2]), floats(9, 2), floats(9, 2, seed=1)),
    case(
        "RotaryEmbedding",
        PAST[0],
        np.int64([[4, 1], [0, 2]]),
        floats(9, 1),
        floats(9, 1, seed=1),
        interleaved=1,
        rotary_embedding_dim=2,
        num_heads=2,
    ),
    case("MultiHeadAttention", X, *PAST, B, num_heads=2),
    case(
        "MultiHeadAttention",
        X,
        X * X,
        -X,
        None,
        None,
        None,
        *PAST,
        num_heads=2,
        unidirectional=1,
        outputs=("y", "k", "v"),
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "options"), NODES)
def test_a_node_agrees_with_the_runtime(op_type, inputs, options, without_compiling):
    model = single_node(op_type, inputs, **options)
    found, expected = load(model)(np.asarray(inputs[0])), runtime(model)(inputs[0])
    if expected[0].dtype.itemsize > 1:
        assert_close(found, expected)
        return
    # A value that falls halfway between two steps may be rounded either way.
    assert (found.dtype, found.shape) == (expected[0].dtype, expected[0].shape)
    steps = abs(found.numpy().astype(int) - expected[0])
    assert steps.max() <= 1 and steps.mean() < 0.1


def test_attention_between_each_rows_start_and_end():
    model = single_node("Attention", (X, W, B, np.int32([3, 2, 1, 0])), num_heads=2)
    assert_close(load(model, input_spec=[hz.InputSpec(X.shape)])(X), runtime(model)(X))


@pytest.mark.parametrize("options", [{"do_rotary": 1}, {"novelty": 1}])
def test_an_option_that_is_not_implemented_is_named(options):
    with pytest.raises(hz.FormatError, match=next(iter(options))):
        load(single_node("Attention", (X, W, B), num_heads=2, **options))


class Vision(nn.Module):
    shape = (3, 8, 8)

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.head = nn.Sequential(nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 5))

    def forward(self, x):
        x = self.first(x).relu()
        y = nn.functional.leaky_relu(self.second(x) + x)
        both = nn.functional.avg_pool2d(torch.cat([x, y * y.sigmoid()], 1), 2)
        return self.head(nn.functional.adaptive_avg_pool2d(both, 1).flatten(1))


class Encoder(nn.Module):
    shape = (5, 32)

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(5))
        self.norm = nn.LayerNorm(32)

    def forward(self, x):
        q, k, v = (layer(x) for layer in self.layers[:3])
        x = self.norm(x + (q @ k.transpose(1, 2) / 4).softmax(-1) @ v)
        return self.layers[4](nn.functional.gelu(self.layers[3](x)))


class Recurrent(nn.Module):
    shape = (4, 6)

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = [{"x0": x}]

    def get_next(self):
        return self.left.pop() if self.left else None


def optimise(path, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options)


def operators(path, x):
    form = quantization.QuantFormat.QOperator
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        path, path, Samples(x), form, activation_type=unsigned, weight_type=unsigned
    )


def pairs(path, x):
    quantization.quantize_static(
        path,
        path,
        Samples(x),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def dynamic(path, x):
    quantization.quantize_dynamic(path, path, reduce_range=True)


def by_channel(path, x):
    quantization.quantize_dynamic(path, path, per_channel=True, reduce_range=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("network", "tools", "written", "tolerance"),
    [
        (Vision, [optimise], {"FusedConv", "FusedGemm", "QuickGelu"}, 1e-5),
        (Encoder, [optimise], {"FusedMatMul", "BiasGelu"}, 1e-5),
        # A rounding that goes the other way moves a result by one step in 255.
        (Vision, [operators], {"QLinearAdd", "QLinearConcat", "QGemm"}, 0.01),
        (Vision, [pairs, optimise], {"QLinearConv"}, 0.01),
        (Encoder, [operators], {"QLinearSoftmax"}, 0.02),
        (Encoder, [dynamic, optimise], {"DynamicQuantizeMatMul"}, 0.01),
        (Recurrent, [dynamic], {"DynamicQuantizeLSTM"}, 1e-3),
        (Recurrent, [by_channel], {"DynamicQuantizeLSTM"}, 1e-3),
    ],
)
def test_files_that_the_runtime_writes(network, tools, written, tolerance, tmp_path):
    torch.manual_seed(0)
    path, x = tmp_path / "m.onnx", floats(3, *network.shape)
    onnx.save(exported(network(), [x], [{0: "n"}], opset=14), path)
    for tool in tools:
        tool(path, x)
    assert written <= {node.op_type for node in onnx.load(path).graph.node}
    model = hz.load(path)
    for batch in (x, x[:1]):
        (expected,) = runtime(path)(batch)
        np.testing.assert_allclose(model(batch), expected, 0, tolerance * abs(expected).max())
