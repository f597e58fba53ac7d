"""The passes that leave products with fewer rows."""

import pytest
from native import assert_same, normal

import hybridize as hz
from hybridize import nn
from hybridize.nn import functional as F


def share_of_work(model, name, *shapes, free=True):
    """The operations at the first shape, as a share of those without the pass."""
    inputs, flops = [hz.tensor(normal(*shape)) for shape in shapes], []
    spec = None if free else [hz.InputSpec(shapes[0])]
    for disabled in ([], [name]):
        with hz.no_grad(), hz.compile_options(disable=disabled):
            static = hz.to_static(model, input_spec=spec)
            for x in inputs if free else inputs[:1]:
                assert_same([static(x).numpy()], [model(x).numpy()])
            flops.append(sum(kernel.flops for kernel in hz.explain(static, inputs[0]).kernels))
    return flops[0] / flops[1]


@pytest.mark.parametrize("free", [True, False])
@pytest.mark.parametrize(
    "read", [lambda y: y[:, 0], lambda y: y[:, -1], lambda y: y[:, :1, 2:], lambda y: y[:, -1:]]
)
def test_one_token_of_the_last_layer_is_computed(read, free):
    layer = nn.TransformerEncoderLayer(16, 2, 64, batch_first=True).eval()
    shapes = (2, 19, 16), (1, 1, 16), (0, 3, 16)
    assert share_of_work(lambda x: read(layer(x)), "trim_rows", *shapes, free=free) < 0.4


@pytest.mark.parametrize(
    "read",
    [
        lambda y: y[:, 0] + y[:, -1],
        lambda y: y[:, 0] + y.mean(1),
        lambda y: F.softmax(y, 1)[:, 0],
        lambda y: y.reshape(y.shape[0], 8, -1)[:, 0],
        lambda y: (y.mT @ y)[:, 0] + (y.mT @ y)[:, 1],
        lambda y: F.scaled_dot_product_attention(y, y, y, is_causal=True)[:, -1],
    ],
)
def test_rows_that_something_needs_are_kept(read):
    layer = nn.Linear(4, 8)
    assert share_of_work(lambda x: read(layer(x)), "trim_rows", (2, 5, 4), (1, 1, 4)) > 0.7


def _loop(x, layer):
    total = x[0] * 0
    while total.abs().sum() < 20:
        x = hz.tanh(layer(x))
        total = total + x[-1].abs() + 1
    return x, total


def _branch(x, layer):
    row = x[0]
    if x.sum() > 0:
        x = layer(x)
        row = x[0]
    return x, row


@pytest.mark.parametrize("function", [_loop, _branch])
def test_what_a_loop_or_branch_gives_stays_whole(function):
    layer, static = nn.Linear(4, 4), hz.to_static(function)
    with hz.no_grad():
        for rows in (3, 1, 70):
            x = hz.tensor(normal(rows, 4)).abs()
            assert_same(*([y.numpy() for y in f(x, layer)] for f in (static, function)))


def test_a_missing_row_is_the_usual_error():
    layer = nn.Linear(4, 8)
    static = hz.to_static(lambda x: layer(x)[:, -1])
    with hz.no_grad():
        static(normal(2, 3, 4))
        with pytest.raises(IndexError, match="out of range"):
            static(normal(2, 0, 4))


RESIZINGS = {
    "nearest": {"scale_factor": 2},
    "uneven": {"scale_factor": 2.5},
    "bilinear": {"scale_factor": 3, "mode": "bilinear"},
    "corners": {"scale_factor": 2, "mode": "bilinear", "align_corners": True},
    "bicubic": {"scale_factor": 2, "mode": "bicubic"},
}


@pytest.mark.parametrize("free", [True, False])
@pytest.mark.parametrize("name", RESIZINGS)
def test_channels_are_mixed_before_an_image_is_enlarged(name, free):
    first, conv = nn.Conv2d(2, 64, 1), nn.Conv2d(69, 21, 1)

    def model(x):
        large = F.interpolate(first(x), **RESIZINGS[name])
        plain = hz.ones((x.shape[0], 1, *large.shape[2:])) * hz.arange(large.shape[3])
        return F.relu(conv(hz.cat([plain, plain + 1, large, -plain, plain * 2, plain], 1)))

    shapes = (2, 2, 5, 3), (1, 2, 1, 1)
    assert share_of_work(model, "mix_before_enlarging", *shapes, free=free) < 0.6


@pytest.mark.parametrize(
    "between",
    [
        F.relu,
        lambda y: y + 1,
        lambda y: y * hz.arange(16.0)[:, None, None],
        lambda y: y * y,
        lambda y: y * 1e-30,
        lambda y: y[:, :, hz.arange(8) // 2] * y[:, :1].exp(),
        lambda y: y.flip(1),
        lambda y: y.reshape(y.shape[0], -1, y.shape[3], 16).permute(0, 3, 1, 2),
        lambda y: y + F.interpolate(y[:, :, ::2, ::2] ** 2, scale_factor=2),
    ],
)
def test_what_does_not_commute_stays_in_its_order(between):
    conv = nn.Conv2d(16, 16, 1)

    def model(x):
        return conv(between(F.interpolate(x, scale_factor=2, mode="bilinear")))

    assert share_of_work(model, "mix_before_enlarging", (2, 16, 4, 4), free=False) == 1
