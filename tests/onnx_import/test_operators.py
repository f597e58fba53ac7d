"""Attribute combinations that the node cases lack, with every size free, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_import.support import assert_matches_runtime, floats, load, parse

import hybridize as hz

pytestmark = pytest.mark.usefixtures("without_compiling")


def check(op_type, calls, constants=(), *, outputs=1, opset=19, **attributes):
    """One node, whose first inputs come from `calls` and whose others are `constants` or None."""
    inputs = [
        helper.make_tensor_value_info(
            f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for i, x in enumerate(calls[0])
    ]
    stored = {f"c{i}": c for i, c in enumerate(constants)}
    names = [value.name for value in inputs] + ["" if c is None else n for n, c in stored.items()]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        "test",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in results],
        [onnx.numpy_helper.from_array(np.array(c), n) for n, c in stored.items() if c is not None],
    )
    opsets = [helper.make_opsetid("", opset)]
    assert_matches_runtime(helper.make_model(graph, ir_version=10, opset_imports=opsets), *calls)


def images(rank):
    return [[floats(2, 4, *(7, 8, 9)[:rank])], [floats(1, 4, *(10, 7, 6)[:rank])]]


def paddings(rank):
    modes = [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
    return [{}, {"pads": [1, 0, 2][:rank] + [2, 1, 0][:rank]}, *modes]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_convolutions(op_type, rank):
    weight, bias = floats(4, 2, *(3, 4, 3)[:rank]), floats(4)
    for padding, stride in itertools.product(paddings(rank), (1, 2, 3)):
        extra = {} if "auto_pad" in padding else {"dilations": [2, 1, 1][:rank]}
        if op_type == "ConvTranspose" and "pads" in padding:
            extra["output_padding"] = [stride - 1] * rank
        options = {"group": 2, "strides": [stride] * rank, **padding, **extra}
        check(op_type, images(rank), [weight, bias], **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pooling(op_type, options, rank):
    for padding, (stride, ceil_mode) in itertools.product(paddings(rank), [(1, 0), (2, 1), (3, 0)]):
        window = {"kernel_shape": [3] * rank, "strides": [stride] * rank, "ceil_mode": ceil_mode}
        check(op_type, images(rank), **window, **padding, **options)


COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("coordinates", [*COORDINATES, "half_pixel_symmetric"])
@pytest.mark.parametrize(
    "options",
    [
        *(
            {"nearest_mode": m}
            for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        ),
        {"mode": "linear"},
        {"mode": "cubic", "exclude_outside": 1},
    ],
    ids=str,
)
def test_resize(options, coordinates):
    options = {"coordinate_transformation_mode": coordinates, **options}
    for scales in ([2, 3], [0.7, 1.5]):
        check("Resize", images(2), [None, np.float32([1, 1, *scales])], **options)
    check("Resize", images(2), [None, None, [13, 5]], axes=[2, 3], **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_before_opset_11(mode):
    check("Upsample", images(2), [np.float32([1, 1, 2, 1.5])], opset=9, mode=mode)
    check("Resize", images(2), [np.float32([1, 1, 0.6, 2.5])], opset=10, mode=mode)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "options"),
    [
        ("RNN", 1, {"clip": 0.5}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.8}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.8}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_with_lengths(op_type, gates, options, direction):
    ways, is_lstm = 1 + (direction == "bidirectional"), op_type == "LSTM"
    constants = [floats(ways, 5 * gates, 4), floats(ways, 5 * gates, 5), floats(ways, 10 * gates)]
    constants += [np.int32([4, 1, 3]), floats(ways, 3, 5)]
    constants += [floats(ways, 3, 5, seed=1), floats(ways, 15)] if is_lstm else []
    options = {"outputs": 2 + is_lstm, "hidden_size": 5, "direction": direction, **options}
    check(op_type, [[floats(4, 3, 4)], [floats(6, 3, 4)]], constants, **options)


def test_slices_with_bounds_from_the_data():
    bounds = [-(2**63), -9, -5, -1, 0, 2, 5, 9]
    rows = itertools.product(bounds, bounds, [-2, -1, 1, 3])
    text = """g (float[n] x, int64[1] a, int64[1] b, int64[1] step) => (float[m] y) {
        axes = Constant<value_ints = [0]>()
        y = Slice(x, a, b, axes, step)
    }"""
    assert_matches_runtime(parse(text), *([floats(5), [a], [b], [step]] for a, b, step in rows))


def test_reshape_with_a_shape_from_the_data():
    model = parse(
        "g (float[a, b, c] x, int64[2] shape) => (float[p, q] y) { y = Reshape(x, shape) }"
    )
    shapes = ([0, -1], [-1, 0], [6, 4], [-1, 1], [24, -1])
    assert_matches_runtime(model, *([floats(2, 3, 4), shape] for shape in shapes))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_and_cropping(mode):
    check("Pad", images(2), [[0, 0, 3, -1, 0, 0, -2, 2]], mode=mode)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_flattens_before_opset_13(op_type):
    check(op_type, images(2), opset=11, axis=2)
    check(op_type, images(2), opset=13, axis=2)


def test_integers_divide_towards_zero():
    a, b = np.meshgrid(np.arange(-7, 8), [-3, -1, 2, 7])
    check("Div", [[a, b]])
    check("Mod", [[a, b]])
    check("Mod", [[a, b]], fmod=1)


@pytest.mark.parametrize("center_point_box", [0, 1])
def test_non_max_suppression(center_point_box):
    calls = [[abs(floats(n, count, 4)), floats(n, 3, count)] for n, count in [(2, 30), (1, 1)]]
    limits = [[7], np.float32([0.2]), np.float32([-0.5])]
    check("NonMaxSuppression", calls, limits, center_point_box=center_point_box)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "sampling_ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(mode, opset, sampling_ratio):
    corners = floats(6, 2) * 6 + 4
    boxes = np.concatenate([corners, corners + abs(floats(6, 2, seed=1)) * 9], 1)
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    calls = [[floats(2, 3, 7, 8), boxes, np.arange(6) % 2]]
    check("RoiAlign", calls, opset=opset, sampling_ratio=sampling_ratio, **options)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding_mode):
    for align in (0, 1):
        calls = [[floats(2, 3, 5, 6), floats(2, 4, 7, 2)]]
        check("GridSample", calls, mode=mode, padding_mode=padding_mode, align_corners=align)


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_rows(is_sorted):
    calls = [[floats(n, 2).round() + 0] for n in (30, 1)]
    check("Unique", calls, outputs=4, axis=0, sorted=is_sorted)


def test_determinant():
    check("Det", [[floats(3, 5, 5)], [floats(2, 1, 1)], [np.float32([[[0, 1], [1, 0]]])]])


@pytest.mark.parametrize("node", ["LeakyRelu<alpha=0.25>(x)", "PRelu(x, slope)"])
def test_the_gradient_of_a_leaky_relu_at_zero_is_its_slope(node):
    text = f"g (float[3] x) => (float[3] y) {{ y = {node} }}"
    x = hz.tensor([-1.0, 0.0, 1.0], requires_grad=True)
    load(parse(text, slope=np.float32([0.25])))(x).sum().backward()
    assert x.grad.tolist() == [0.25, 0.25, 1]
