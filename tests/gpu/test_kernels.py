"""Each kind of kernel against NumPy, on sizes that fill no tile."""

import itertools

import numpy as np
import pytest
import random_graphs
from compiler import test_attention as attending
from compiler import test_narrow_weights as narrowing
from gpu.support import (
    EVERY_CASE,
    GPU,
    ON_A_REAL_GPU,
    algorithms,
    check,
    check_fixed_and_free,
    run,
    sliced,
    tensor,
)
from native import assert_same, compiled, normal

import hybridize as hz
from hybridize._ir import dtypes
from hybridize._ops import dispatch
from hybridize._ops.attention import Attention
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.elementwise_table import TABLE
from hybridize._ops.gathering import Scatter
from hybridize._ops.narrow import BITS
from hybridize._ops.reductions import ArgSort, Cumulative, Reduce
from hybridize._ops.replay import evaluate_graph
from hybridize._runtime.executable import Executable
from hybridize.nn import functional as F


def awkward(dtype):
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        values = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, 1e10, -3e19, tiny, np.inf, -np.inf, np.nan]
    elif dtype.kind == "b":
        values = [False, True]
    else:
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 8, 64, limits.max, limits.min, *[-1, -2, -7] * (dtype.kind == "i")]
    return np.array(values, dtype)


def every_row(x, y):
    rows = [(name, row) for name, row in TABLE.items() if x.dtype.kind in row.kinds]
    results = [dispatch.apply(Elementwise(n), *(x, y)[: len(r.derivatives)]) for n, r in rows]
    return results + [hz.astype(x, dtype) for dtype in dtypes.ALL]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_elementwise_row_and_cast(dtype):
    arrays = [awkward(dtype)[:, None], awkward(dtype)[None]]
    executable = compiled(every_row, arrays, fixed=(1,))
    pairs = zip(run(executable, arrays), evaluate_graph(executable.graph, arrays), strict=True)
    for value, (found, expected) in zip(executable.graph.results, pairs, strict=True):
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected, repr(value), strict=True)
            continue
        np.testing.assert_allclose(found, expected, 2e-6, 1e-44, err_msg=repr(value), strict=True)
        if not any(name in repr(value) for name in ("maximum", "minimum", "relu")):
            zeros = expected == 0
            assert (np.signbit(found) == np.signbit(expected))[zeros].all(), value


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_scalar_reaches_a_kernel_from_the_host_or_the_device(dtype):
    choose = hz.to_static(lambda mask, x: hz.where(mask, x, x))
    for value, device in itertools.product(awkward(dtype)[[1, -2, -1]], ("cpu", GPU)):
        found = choose(tensor([True]), hz.tensor(value, device=device))
        assert found.numpy().tobytes() == value.tobytes()


SHAPES = [((5, 37), (1,)), ((37, 70), (0,)), ((3, 1100), (1,)), ((4200, 2), (0,)), ((0, 4), (0,))]
SHAPES += [((3, 5, 7), (0, 2)), ((17001,), (0,))]


@pytest.mark.parametrize(("shape", "axes"), SHAPES, ids=str)
def test_reductions(shape, axes):
    def reductions(x):
        whole = hz.astype(x * 3, "int16")
        pairs = [("sum", x), ("max", x), ("min", whole), ("sum", whole), ("max", x > 2)]
        return [dispatch.apply(Reduce(kind, axes), operand) for kind, operand in pairs]

    x = normal(*shape)
    x.flat[1:2] = np.nan if len(shape) > 1 else 0
    check_fixed_and_free(reductions, x)


def test_products_of_elements():
    check(lambda x: hz.prod(x, axis=1), (normal(3, 7),), fixed=(0,))


@pytest.mark.parametrize("length", [1, 13, 1100])
def test_rows(length):
    def function(x, gain):
        centred = x - x.mean(axis=-1, keepdims=True)
        scaled = centred / hz.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1) * gain
        return hz.softmax(scaled, axis=-1), hz.argmax(x, axis=-1), F.log_softmax(x, -1)

    check_fixed_and_free(function, normal(2, 3, length), normal(length))


PRODUCTS = [((67, 45), (45, 70)), ((1, 5), (5, 3)), ((2, 3, 17, 9), (9, 4)), ((4, 0), (0, 3))]
PRODUCTS += [((2, 1, 5, 33), (3, 33, 2)), ((5, 7), (2, 7, 6)), ((6, 9), (9, 1))]


@pytest.mark.parametrize(("left", "right"), PRODUCTS, ids=str)
@pytest.mark.parametrize("dtype", sliced(["float32", "float64"], 2))
def test_products(left, right, dtype):
    a, b = ((normal(*shape) * 3).astype(dtype) for shape in (left, right))
    check_fixed_and_free(lambda a, b: [hz.relu(a @ b - 1), (b.mT[..., ::-1, :] @ a.mT)], a, b)


def test_products_of_integers():
    check(hz.matmul, [(normal(*shape) * 9).astype("int32") for shape in ((2, 3, 9), (9, 4))])


def test_bfloat16_rounds_the_operands_of_products_to_nearest():
    a, b = normal(20, 40), normal(40, 9)
    found = hz.to_static(hz.matmul, precision="bfloat16")(tensor(a), tensor(b)).numpy()
    rounded = [np.ldexp(np.rint(m * 256) / 256, e) for m, e in map(np.frexp, (a, b))]
    np.testing.assert_allclose(found, rounded[0] @ rounded[1], atol=1e-4)
    assert np.abs(found - a @ b).max() > 1e-3


WINDOWS = {
    "plain": (lambda x, w: F.conv2d(x, w, padding=1), (2, 32, 5, 6), (70, 32, 3, 3)),
    "stem": (lambda x, w: F.conv2d(x, w, None, 2, 3), (1, 3, 13, 11), (5, 3, 7, 7)),
    "pointwise": (lambda x, w: F.conv2d(x, w, None, 2), (2, 5, 5, 4), (3, 5, 1, 1)),
    "grouped": (lambda x, w: F.conv2d(x, w, None, 1, 2, 2, 3), (2, 6, 7, 5), (9, 2, 3, 2)),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 3), (2, 3, 7, 5), (6, 1, 3, 3)),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), (1, 4, 3, 5), (4, 3, 3, 3)),
    "many pixels": (lambda x, w: F.conv2d(x, w), (1, 2, 35, 33), (2, 2, 2, 2)),
    "max": (lambda x, w: F.max_pool2d(hz.round(x) * w, 3, 2, 1), (2, 3, 8, 7), (3, 1, 1)),
    "average": (lambda x, w: F.avg_pool2d(x * w, (2, 3), (1, 2), 1), (2, 3, 6, 7), (3, 1, 1)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_and_their_gradients(name):
    window, *shapes = WINDOWS[name]

    def observe(function, device):
        x, w = (hz.tensor(normal(*shape), requires_grad=True, device=device) for shape in shapes)
        y = function(x, w)
        return [y, *hz.grad((y * y).sum(), [x, w])]

    static = hz.to_static(lambda x, w: hz.relu(window(x, w) + 1))
    for found, expected in zip(observe(static, GPU), observe(static.function, "cpu"), strict=True):
        scale = np.abs(expected.numpy()).max()
        np.testing.assert_allclose(found, expected, atol=1e-5 * scale, strict=True)


ATTENTION = [
    (Attention(), (5, 67), True),
    (Attention(causal=True, groups=2), (70, 16), False),
    (Attention(causal=True, replaces=True, zeroes_blind=False), (16, 3), True),
]


@pytest.mark.parametrize(("op", "depths", "masked"), sliced(ATTENTION[::-1], 2))
def test_attention_and_its_gradient(op, depths, masked):
    lengths = [(3, 5), (1, 1), (33, 35), (5, 0), (0, 5)]
    cases = [attending.operands(*n, depths, op.groups) for n in lengths]
    cases = [[x[:1] for x in arrays] for arrays in cases]
    for arrays, n in zip(cases, lengths, strict=True):
        arrays += [attending.window(*n)] * masked
    for poisoned, poison in enumerate((np.nan, np.inf, np.inf)):
        cases.append([x.copy() for x in cases[0]])
        cases[-1][poisoned][0, 0, -2, 1] = poison
    executable = attending.with_free_lengths(attending.both_ways(op), cases[0])
    for arrays in cases:
        assert_same(run(executable, arrays), evaluate_graph(executable.graph, arrays))
    assert sum(name.startswith("attention") for name in algorithms(executable)) == 2


def test_attention_whose_sizes_are_all_free():
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k.mT, v, mask, enable_gqa=True)

    q, k, v = attending.operands(2, 9, (7, 3), 2)
    check(attend, (q, k.mT.copy(), v, normal(2, 1, 1, 9)))
    check(F.scaled_dot_product_attention, (q[0, 0], k[0, 0], v[0, 0]))


@pytest.mark.parametrize("format", sliced(BITS, 3))
def test_narrow_weights(format):
    graph, stored = narrowing.layers(format)
    executable = Executable(graph, (3, 4))
    arrays = [normal(2, 75), normal(1, 40, 2, 3), np.array([0, 133]), *stored]
    assert_same(run(executable, arrays), evaluate_graph(graph, arrays))
    assert sum(name.endswith(f"{format} weights") for name in algorithms(executable)) == 3


@pytest.mark.parametrize("shape", [(3, 5), (2, 300), (1, 64), (4, 0)], ids=str)
@pytest.mark.parametrize("dtype", sliced(["float32", "uint64", "int8", "bool", "float64"], 2))
def test_sorting_is_stable(shape, dtype):
    x = np.random.default_rng(0).choice(awkward(np.dtype(dtype)), shape)
    check(lambda x: [dispatch.apply(ArgSort(down), x) for down in (False, True)], (x,))


def test_top_few():
    check_fixed_and_free(lambda x: list(hz.topk(x, 3)), normal(2, 150))


@pytest.mark.parametrize(("shape", "axis"), [((1100,), 0), ((3, 20, 5), 1), ((5, 3), 1)], ids=str)
def test_running_totals(shape, axis):
    def totals(x):
        pairs = [("sum", x), ("prod", x * 0.01 + 1), ("sum", hz.astype(x * 50, "int8"))]
        return [dispatch.apply(Cumulative(kind, axis), operand) for kind, operand in pairs]

    check_fixed_and_free(totals, normal(*shape))


@pytest.mark.parametrize("accumulate", [False, True])
def test_scatter_with_repeated_indices(accumulate):
    def scatter(*operands):
        return dispatch.apply(Scatter(1, accumulate), *operands)

    indices = np.random.default_rng(0).integers(0, 30, (2, 45))
    check(scatter, (normal(2, 31, 3), indices, normal(2, 2, 45, 3)))
    check(scatter, (normal(2, 31), np.array(4), normal(2)))


def test_nonzero():
    check(lambda x: x[x > 1], (normal(5000),), (normal(0),), (-np.ones(3, np.float32),))


def test_random_numbers_are_the_cpus():
    def draw(device):
        hz.manual_seed(3)
        dropped = hz.to_static(F.dropout)(hz.ones(50, device=device))
        return dropped, hz.randn(7, device=device), hz.rand_like(dropped), hz.rand(2)

    for found, expected in zip(draw(GPU), draw("cpu"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert [x.device for x in draw(GPU)] == [GPU, GPU, GPU, "cpu"]


# A few of the later ones would take the interpreter minutes.
@pytest.mark.parametrize("seed", range(2000 if ON_A_REAL_GPU else 150 if EVERY_CASE else 7))
def test_random_graphs(seed):
    random_graphs.check(seed, GPU)
