import numpy as np
import pytest
from native import assert_same, check, compiled, normal

import hybridize as hz
from hybridize._ir import dtypes
from hybridize._ops import dispatch, gathering, movement, reductions
from hybridize._ops.convolution import Conv2d, ConvTranspose2d, ConvWeightGrad
from hybridize._ops.elementwise import Cast, Elementwise
from hybridize._ops.elementwise_table import TABLE
from hybridize._ops.pooling import Pool2d, PoolGrad

pytestmark = pytest.mark.usefixtures("every_cpu")


def edge_values(dtype):
    if dtype.kind == "f":
        values = [
            0,
            -0.0,
            1,
            -1,
            0.5,
            -0.3,
            2.5,
            -7.25,
            3,
            30,
            -200,
            1e-30,
            1e30,
            np.inf,
            -np.inf,
            np.nan,
        ]
    elif dtype.kind == "b":
        values = [True, False]
    else:
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 64, 100, limits.max, limits.min] + [-1, -2, -7] * (limits.min < 0)
    return np.array(values, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "uint32", "bool"])
def test_every_elementwise_row(dtype):
    values = edge_values(np.dtype(dtype))
    pairs = tuple(grid.ravel() for grid in np.meshgrid(values, values))
    rows = {name: row for name, row in TABLE.items() if values.dtype.kind in row.kinds}

    def everything(*operands):
        results = [
            dispatch.apply(Elementwise(n), *operands[: len(r.derivatives)]) for n, r in rows.items()
        ]
        return results + [dispatch.apply(Cast(other), operands[0]) for other in dtypes.ALL]

    results = compiled(everything, pairs, fixed=(0, 1))(pairs)
    expected = everything(*map(hz.tensor, pairs))
    for name, got, want in zip([*rows, *dtypes.ALL], results, expected, strict=True):
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, want.numpy(), rtol=1e-6, err_msg=str(name))
        else:
            np.testing.assert_array_equal(got, want.numpy(), err_msg=str(name))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "cos", "sigmoid"])
def test_vector_math_is_within_four_ulp_over_the_whole_range(name):
    x = np.arange(0, 1 << 32, 20011, dtype=np.uint32).view(np.float32)
    x = np.concatenate([x[np.isfinite(x)], np.linspace(-105, 105, 50001, dtype=np.float32)])
    (got,) = compiled(lambda t: dispatch.apply(Elementwise(name), t), [x])([x])
    with np.errstate(all="ignore"):
        exact = TABLE[name].evaluate(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 4


def test_free_sizes_broadcast_at_run_time():
    shapes = [
        ((3, 37), (3, 37)),
        ((3, 1), (1, 37)),
        ((1, 1), (5, 2)),
        ((0, 4), (1, 4)),
        ((300, 401), (300, 1)),
    ]
    check(lambda a, b: a * b + a, *[(normal(*a), normal(*b)) for a, b in shapes])


def test_views_and_windows():
    def function(x):
        y = x.clone()
        y[1::2, :, ::-1] = x[1::2] * 2
        joined = movement.concat([x, y[:, ::-1]], 1)
        return (
            movement.transpose(joined, (2, 0, 1))[1:] + 1,
            movement.pad(x, (0, 1, 2), (1, 0, 3), 7),
            x[0, 0],
        )

    check(function, (normal(3, 5, 7),), (normal(1, 1, 1),), (normal(40, 33, 70),))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1), (0, 1, 2)])
def test_reductions(axes):
    def function(x):
        folds = [
            dispatch.apply(reductions.Reduce(kind, axes), x * 0.5) for kind in ("sum", "max", "min")
        ]
        return *folds, reductions.sum(x > 0, axes), reductions.any(x > 2, axes)

    with_nan = normal(3, 5, 19)
    with_nan[1, 2, 17] = np.nan
    cases = [normal(3, 5, 7), normal(1, 1, 1), normal(2, 0, 3), normal(31, 17, 2111), with_nan]
    check(function, *[(x,) for x in cases])
    check(function, (normal(700, 3, 64),), fixed=(0,))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_matrix_products(dtype):
    def draw(*shape):
        return (normal(*shape) * 3).astype(dtype)

    sizes = [
        (1, 1, 1),
        (7, 13, 5),
        (0, 3, 4),
        (3, 0, 4),
        (131, 67, 259),
        (1, 300, 1000),
        (5000, 3, 70),
    ]
    check(lambda a, b: a @ b + 1, *[(draw(m, k), draw(k, n)) for m, k, n in sizes])
    batched = [((2, 3, 5, 7), (3, 9, 7)), ((2, 1, 5, 7), (4, 1, 7)), ((1, 2, 50, 64), (1, 50, 64))]
    check(lambda a, b: a @ b.mT, *[(draw(*a), draw(*b)) for a, b in batched])
    check(
        lambda a, b: (a.mT @ b, a[0, :, 0] @ b, b[:, 0] @ a),
        (draw(2, 33, 9), draw(33, 48)),
        fixed=(1,),
    )


@pytest.mark.parametrize("columns", [8, 24, 40, 67, 112, 200])
def test_few_rows_meet_any_number_of_panels(columns):
    def function(a, b):
        return a @ b, hz.tanh(a @ (b * 2)), hz.sum(a @ (b * 3), axis=0)

    b = normal(19, columns) / 4
    check(function, *[(normal(rows, 19), b) for rows in (2, 1, 3, 4, 7, 8)], fixed=(1,))


def test_a_product_adds_the_row_that_a_scalar_picks():
    def function(a, b, table, at):
        return a @ b + table[at]

    a, b, table = normal(13, 9), normal(9, 43), normal(3, 13, 43)
    check(function, *[(a, b, table, np.array(at)) for at in (0, 2, -2)], fixed=(1,))


def test_saturating_functions_reach_their_limits():
    x = np.array([-np.inf, -1e30, -105, 105, 1e30, np.inf], np.float32)
    erf, tanh, sigmoid = compiled(lambda t: (hz.erf(t), hz.tanh(t), hz.sigmoid(t)), [x])([x])
    assert erf.tolist() == tanh.tolist() == [-1, -1, -1, 1, 1, 1]
    assert sigmoid.tolist() == [0, 0, 0, 1, 1, 1]


CONVOLUTIONS = [
    ((64, 3, 7, 7), (2, 2), (3, 3, 3, 3), (1, 1), 1),
    ((32, 32, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 1),
    ((144, 128, 3, 3), (1, 1), (0, 1, 2, 0), (1, 1), 1),
    ((19, 11, 3, 2), (2, 3), (1, 0, 2, 1), (2, 1), 1),
    ((12, 5, 3, 3), (1, 2), (2, 2, 2, 2), (2, 2), 3),
    ((37, 1, 3, 3), (2, 2), (1, 1, 1, 1), (1, 1), 37),
    ((48, 1, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 48),
    ((32, 1, 7, 7), (2, 2), (3, 3, 3, 3), (1, 1), 16),
    ((48, 4, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 12),
    ((1040, 3, 1, 2), (1, 2), (0, 1, 0, 1), (1, 2), 520),
    ((16, 2, 1, 27), (1, 1), (0, 13, 0, 13), (1, 1), 16),
    ((24, 8, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 1),
    ((72, 32, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 1),
    ((6, 1, 6, 5), (1, 1), (3, 3, 3, 3), (1, 1), 6),
    ((40, 24, 1, 1), (2, 2), (0, 0, 0, 0), (1, 1), 1),
    ((1, 9, 1, 1), (1, 1), (1, 0, 0, 1), (1, 1), 1),
]


@pytest.mark.parametrize(("filters", "stride", "padding", "dilation", "groups"), CONVOLUTIONS)
def test_convolution_and_its_gradients(filters, stride, padding, dilation, groups):
    geometry = (stride, padding, dilation, groups)

    def function(x, weight):
        y = dispatch.apply(Conv2d(*geometry), x, weight)
        backwards = dispatch.apply(ConvTranspose2d(*geometry, x.type.shape[2:]), y, weight)
        return (
            hz.relu(y + 1),
            backwards,
            dispatch.apply(ConvWeightGrad(*geometry, filters[2:]), x, y),
        )

    weight, channels = normal(*filters), filters[1] * groups
    images = [(2, 9, 13), (1, 5, 3), (0, 8, 8), (3, 31, 29)]
    cases = [(normal(n, channels, h, w), weight) for n, h, w in images]
    check(function, *cases, fixed=(1,), tolerance=3e-5)


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize(
    "window", [((3, 3), (2, 2), (1, 1, 1, 1), (1, 1)), ((6, 5), (1, 3), (2, 0, 3, 4), (1, 2))]
)
def test_pooling_and_its_gradient(kind, window):
    def function(x):
        y = dispatch.apply(Pool2d(kind, *window), x)
        return y, dispatch.apply(PoolGrad(kind, *window), x, y, y + 1)

    with_nan = normal(1, 2, 7, 7)
    with_nan[0, 1, 3, 3] = np.nan
    cases = [-np.abs(normal(2, 3, 9, 11)), normal(1, 70, 33, 21).round(), with_nan]
    check(function, *[(x,) for x in cases])


def test_gathering_scattering_and_sorting():
    def function(x, indices):
        taken = [gathering.take(x, indices, axis) for axis in (0, 1)]
        valid = gathering.valid_indices(indices, x.type.shape[0])
        written = [
            dispatch.apply(gathering.Scatter(0, add), x, valid, taken[0] + 1)
            for add in (False, True)
        ]
        orders = [dispatch.apply(reductions.ArgSort(down), x) for down in (False, True)]
        totals = [dispatch.apply(reductions.Cumulative("sum", axis), x) for axis in (0, 1)]
        return *taken, *written, *orders, *totals, x[x > 0], reductions.argmax(x, 1)

    with_nan = normal(4, 5).round()
    with_nan[1, 1:3] = np.nan
    indices = np.array([[0, -1, 2], [2, 2, 1]])
    check(function, (with_nan, indices), (normal(300, 531), indices), (normal(1, 1), indices[:0]))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_the_greatest_are_selected_in_the_order_of_a_stable_sort(dtype):
    def function(x):
        rows, columns = x.type.shape
        return (
            *hz.topk(x, (rows + 1) // 2, 0),
            *hz.topk(x, columns // 9, largest=False),
            *hz.topk(x, columns - 1),
        )

    with_ties = (normal(37, 531) * 3).round().clip(0).astype(dtype)
    if dtype is np.float32:
        with_ties[::2, ::50] = np.nan
    check(function, (with_ties,), (with_ties[:1, :1],), (np.sort(with_ties[:4, :20]),))
    report = hz.explain(lambda x: hz.topk(x, 3, 0), hz.tensor(with_ties))
    assert "heap selection" in str(report) and "merge sort" not in str(report)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "uint32", "bool"])
def test_long_rows_are_sorted_as_numpy_sorts_them(dtype):
    def function(x):
        return [dispatch.apply(reductions.ArgSort(down), x) for down in (False, True)]

    def values(*shape):
        x = (normal(*shape) * 9).clip(0 if dtype == "uint32" else -99).astype(dtype)
        x[..., ::3] = np.random.default_rng(0).choice(edge_values(x.dtype), x[..., ::3].shape)
        return (np.where(normal(*shape) > 0, x, -x) if x.dtype.kind == "f" else x,)

    check(function, values(2, 95), values(3, 97), values(2, 2051), (np.ones((2, 200), dtype),))


def test_imperative_sorts_and_selections_of_many_elements():
    x = normal(3, 20_001).round(2)
    order = np.argsort(-x, kind="stable")
    np.testing.assert_array_equal(hz.argsort(hz.tensor(x), descending=True), order)
    np.testing.assert_array_equal(hz.topk(hz.tensor(x.T), 7, 0).indices, order[:, :7].T)


@pytest.mark.parametrize("planes", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_a_few_planes_become_the_last_axis(planes, dtype):
    def function(x):
        moved = hz.permute_dims(
            movement.reshape_unchecked(x, (planes, *x.type.shape[1:])), (1, 2, 0)
        )
        return moved + moved, moved > 1

    sizes = ((1, 1), (3, 17), (2, 64), (70, 101), (0, 5))
    check(
        function, *[((normal(planes, *size) * 3).astype(np.int8).astype(dtype),) for size in sizes]
    )


def test_strided_and_channels_last_inputs():
    x, weight = normal(2, 6, 7, 5), normal(4, 6, 3, 3)
    executable = compiled(lambda x, w: dispatch.apply(Conv2d(), x, w), (x, weight), fixed=(1,))
    last = np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    for variant in (last, np.asfortranarray(x), np.repeat(x, 2, 3)[..., ::2]):
        assert_same(executable((variant, np.asfortranarray(weight))), executable((x, weight)))


def test_softmax_and_layer_norm_are_one_kernel_each():
    def softmax(x):
        return hz.nn.functional.softmax(x, -1)

    def layer_norm(x, weight):
        return hz.nn.functional.layer_norm(x + 1, (37,), weight, weight)

    cases = [(normal(*shape),) for shape in ((2, 3, 5), (1, 1, 1), (0, 2, 3), (9, 11, 2500))]
    assert len(check(softmax, *cases).plan.main.codes) == 1
    plan = check(layer_norm, (normal(3, 70, 37), normal(37)), fixed=(1,)).plan
    assert [kernel.kind for kernel in plan.main.codes][-1:] == ["rows"]
    assert len(plan.main.codes) <= 2


def test_erf_beside_a_one_is_close_and_saturates():
    x = np.float32([*np.linspace(-6, 6, 200001), 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan])
    (got,) = compiled(lambda t: 1 + hz.erf(t), [x])([x])
    exact = 1 + TABLE["erf"].evaluate(x.astype(np.float64))
    np.testing.assert_allclose(got, exact, rtol=0, atol=4.2e-7)
    np.testing.assert_array_equal(got[np.abs(x) >= 4], 1 + np.sign(x[np.abs(x) >= 4]))
    assert np.nanmin(got) == 0


@pytest.mark.parametrize("bound", [0.0, -0.0, 6.0, -np.inf, np.nan])
@pytest.mark.parametrize("function", [hz.maximum, hz.minimum])
def test_a_constant_bound_acts_as_one_in_a_tensor(function, bound):
    x = np.float32([0.0, -0.0, 6, 7, -1, np.inf, -np.inf, np.nan])
    bounds = np.full_like(x, bound)
    (got,) = compiled(lambda t: function(t, bound), [x])([x])
    (wanted,) = compiled(function, [x, bounds])([x, bounds])
    assert list(map(repr, got)) == list(map(repr, wanted))
