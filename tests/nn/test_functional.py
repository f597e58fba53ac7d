"""What the comparison of layers does not reach: edge values, randomness, clipping, init."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hybridize as hz
from hybridize import nn
from hybridize.nn import functional as F

TF = torch.nn.functional


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling_sizes_and_counts(ceil_mode):
    for length, kernel, stride, padding in np.ndindex(7, 4, 4, 3):
        if min(kernel, stride) < 1 or 2 * padding > kernel or length < kernel:
            continue
        x, window = normal(1, 2, length), (kernel, stride, padding)
        for name, more in [
            ("max", (1, ceil_mode)),
            *(("avg", (ceil_mode, b)) for b in (True, False)),
        ]:
            found = getattr(F, f"{name}_pool1d")(x, *window, *more)
            expected = getattr(TF, f"{name}_pool1d")(torch.tensor(x), *window, *more)
            assert_allclose(found, expected.numpy(), atol=1e-6, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_interpolation_at_many_sizes(mode):
    for length in (1, 3, 5, 14):
        x = normal(1, 1, 70, length)
        options = [{"size": (140, size)} for size in (1, 5, 6, 23, 46)]
        for option in options + [{"scale_factor": (2, scale)} for scale in (1.1, 2, 2.2, 3.7)]:
            expected = TF.interpolate(torch.tensor(x), mode=mode, **option).numpy()
            found = F.interpolate(x, mode=mode, **option)
            assert_allclose(found, expected, atol=1e-5, err_msg=f"{length} {option}", strict=True)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("scale", [1.05, 2.05, (2.05, 1.0), (0.7, 1.05)])
def test_nearest_on_both_sides_of_pytorchs_limit_for_small_images(mode, scale):
    def resized(x):
        return F.interpolate(x, scale_factor=scale, mode=mode)

    static = hz.to_static(resized)
    for width in (2, 10, 52, 53, 54, 108, 109, 113, 114, 116, 117):
        x = normal(1, 2, 10, width)
        expected = TF.interpolate(torch.tensor(x), scale_factor=scale, mode=mode).numpy()
        assert_array_equal(resized(x), expected, strict=True)
        assert_array_equal(static(x), expected, strict=True)
    assert static.captures == 1


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("aligned", [False, True])
def test_antialiased_interpolation(mode, aligned):
    options = [{"size": size} for size in [(3, 4), (1, 9), (12, 2), (7, 30)]]
    options += [{"scale_factor": scale} for scale in [0.3, (1.05, 0.55), (2, 0.5)]]

    def resized(f, x, option):
        return f.interpolate(x, mode=mode, align_corners=aligned, antialias=True, **option)

    static = hz.to_static(lambda x: resized(F, x, options[0]))
    for shape in [(7, 9), (4, 23)]:
        x = normal(1, 2, *shape)
        for option in options:
            expected = resized(TF, torch.tensor(x), option).numpy()
            assert_allclose(resized(F, x, option), expected, atol=1e-5, err_msg=f"{option}")
        ours, theirs = hz.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
        (static(ours) ** 2).sum().backward()
        (resized(TF, theirs, options[0]) ** 2).sum().backward()
        assert_allclose(ours.grad, theirs.grad.numpy(), atol=1e-5)
    assert static.captures == 1


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_that_also_crops(mode):
    x = normal(1, 2, 6)
    for widths in itertools.product(range(-2, 4), repeat=2):
        assert_array_equal(F.pad(x, widths, mode), TF.pad(torch.tensor(x), widths, mode).numpy())


@pytest.mark.parametrize(
    "pool",
    [
        lambda f, x: f.avg_pool2d(x, x.size()[2:]),
        lambda f, x: f.max_pool2d(x, (x.shape[2], 1)),
        lambda f, x: f.avg_pool2d(x, x.size(2)),
        lambda f, x: f.max_pool1d(x[0], x.size(3)),
        lambda f, x: f.max_pool3d(x, x.shape[1:]),
        lambda f, x: f.max_pool2d(x, math.ceil(x.size(2) / 2), x.size(2) // 2, 1),
        lambda f, x: f.avg_pool2d(x, (x.size(2) // 2, 3), None, 1, True, False),
    ],
)
def test_windows_sized_from_the_input_are_saved_with_free_sizes(pool, tmp_path):
    static = hz.to_static(lambda x: pool(F, x))
    hz.save(static, tmp_path / "m.hz", [hz.InputSpec((None, 2, None, None))])
    loaded = hz.load(tmp_path / "m.hz")
    for shape in [(5, 7), (4, 9)]:
        x = normal(2, 2, *shape).round()  # with ties
        ours, theirs = hz.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
        expected = pool(TF, theirs)
        assert_allclose(loaded(x), expected.detach().numpy(), atol=1e-6, strict=True)
        expected.sum().backward()
        static(ours).sum().backward()
        assert_allclose(ours.grad, theirs.grad.numpy(), atol=1e-6)


@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
def test_a_normalised_weight_is_copied_saved_and_removed(norm, tmp_path):
    layer, x = getattr(nn.utils, norm)(nn.Linear(3, 2)).eval(), normal(4, 3)
    expected = layer(x)
    hz.save(layer, tmp_path / "m.hz")
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), hz.load(tmp_path / "m.hz")
    for other in copies:
        assert set(other.state_dict()) == set(layer.state_dict())
        assert_allclose(other(x), expected, rtol=1e-4)
    plain = getattr(nn.utils, f"remove_{norm}")(copies[0]).train()
    assert type(plain) is nn.Linear and set(plain.state_dict()) == {"weight", "bias"}
    assert_allclose(plain(x), expected, rtol=1e-4)
    with pytest.raises(ValueError, match="no parameter 'weight'"):
        nn.utils.weight_norm(layer)


def test_reversed_bounds_of_hardtanh_are_refused():
    def clamped(x):
        return F.hardtanh(x, float(x[0]), 1.0)

    for function in (clamped, hz.to_static(clamped)):
        assert function(hz.tensor([1.0, 5.0])).tolist() == [1, 1]
        with pytest.raises(ValueError, match="min_val cannot be greater"):
            function(hz.tensor([2.0, 5.0]))
    for bounds in ((2, 1), (1, 1)):
        with pytest.raises(ValueError, match="min_val < max_val"):
            nn.Hardtanh(*bounds)


def test_the_first_of_equal_maxima_takes_the_gradient():
    x = hz.ones((1, 1, 3, 3), requires_grad=True)
    (F.adaptive_max_pool2d(x, 1) + F.max_pool2d(x, 3)).sum().backward()
    assert x.grad.reshape(-1).tolist() == [2] + [0] * 8


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"scale": 0.3},
        {"enable_gqa": True},
        {"attn_mask": np.tri(3, 5, -1) > 0},
    ],
    ids=lambda options: "".join(options),
)
def test_attention(options):
    heads = 2 if "enable_gqa" in options else 4
    arrays = normal(2, 4, 3, 6), normal(2, heads, 5, 6, seed=1), normal(2, heads, 5, 2, seed=2)

    def run(library, attend):
        inputs = [library.tensor(array, requires_grad=True) for array in arrays]
        given = {k: library.tensor(v) if k == "attn_mask" else v for k, v in options.items()}
        y = attend(*inputs, **given)
        (y * y).sum().backward()
        return [t.detach().numpy() for t in (y, *(x.grad for x in inputs))]

    expected = run(torch, TF.scaled_dot_product_attention)
    for attend in (F.scaled_dot_product_attention, hz.to_static(F.scaled_dot_product_attention)):
        for a, b in zip(run(hz, attend), expected, strict=True):
            assert_allclose(a, b, 1e-4, 1e-5)


def test_losses_at_the_extremes():
    scores = hz.tensor([-200.0, 200.0, 200.0], requires_grad=True)
    loss = F.binary_cross_entropy(F.sigmoid(scores), hz.tensor([1.0, 0.0, 1.0]), reduction="none")
    loss.sum().backward()
    assert loss.tolist() == [100, 100, 0]
    assert np.isfinite(scores.grad.numpy()).all()
    masked = hz.tensor([[0.0, -math.inf], [-math.inf, 0.0]])
    assert F.cross_entropy(masked, hz.tensor([0, -100])).item() == 0
    assert F.kl_div(hz.zeros((2,)), hz.tensor([0.0, 1.0]), reduction="sum").item() == 0


def test_normalize_and_one_hot():
    x = hz.tensor([[3.0, 4.0], [0.0, 0.0]], requires_grad=True)
    F.normalize(x).sum().backward()
    assert_allclose(F.normalize(x), [[0.6, 0.8], [0, 0]])
    assert np.isfinite(x.grad.numpy()).all()
    assert F.one_hot(hz.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_dropout_scales_what_it_keeps():
    hz.manual_seed(0)
    x = hz.ones((40, 50, 2, 2), requires_grad=True)
    y = F.dropout(x, 0.2)
    y.sum().backward()
    assert np.unique(y.numpy()).tolist() == [0, 1.25]
    assert (y.numpy() == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert_array_equal(x.grad, y)
    assert set(F.dropout2d(x).sum(axis=(2, 3)).reshape(-1).tolist()) == {0, 8}
    assert not F.dropout(x, 1.0).numpy().any()


def test_dropout_draws_the_same_when_hybridized():
    layer, x, runs = nn.Dropout(0.4), hz.ones((5, 9)), []
    for active in (False, True):
        layer.hybridize(active)
        hz.manual_seed(3)
        runs.append([layer(x).numpy(), layer(x).numpy()])
    assert_allclose(*runs, rtol=1e-6)
    assert (runs[0][0] != runs[0][1]).any()


def test_settings_that_keep_changing_take_effect_when_hybridized():
    def make():
        return nn.Sequential(nn.BatchNorm1d(3), nn.LayerNorm(3), nn.Dropout())

    plain, static = make(), make().hybridize()
    for value in (0.1, 0.2, 0.3):
        results = []
        for net in (plain, static):
            net[0].eps = net[0].momentum = net[1].eps = net[2].p = value
            hz.manual_seed(0)
            results.append(net(normal(6, 3)).numpy())
        assert_allclose(*results, atol=1e-5)
    assert_allclose(static[0].running_var, plain[0].running_var, rtol=1e-5)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    "clip",
    [
        lambda utils, parameters: utils.clip_grad_norm_(parameters, 0.5),
        lambda utils, parameters: utils.clip_grad_norm_(parameters, 99.0, math.inf),
        lambda utils, parameters: utils.clip_grad_value_(parameters, 0.5),
    ],
)
def test_clipping(clip, static):
    theirs, ours, x = torch.nn.Linear(3, 2), nn.Linear(3, 2), normal(4, 3)
    ours.unused = nn.Parameter([1.0])
    theirs(torch.tensor(x)).sum().backward()
    expected = clip(torch.nn.utils, theirs.parameters())

    def step(x):
        ours(x).sum().backward()
        return clip(nn.utils, ours.parameters())

    found = (hz.to_static(step) if static else step)(hz.tensor(x))
    assert found is None if expected is None else found.item() == pytest.approx(expected.item())
    assert_allclose(ours.weight.grad, theirs.weight.grad.numpy(), rtol=1e-5)
    assert ours.unused.grad is None


@pytest.mark.parametrize(
    "call",
    [
        "uniform_(t, -1, 3)",
        "normal_(t, 1, 2)",
        "trunc_normal_(t, 0, 1.5)",
        "trunc_normal_(t, 0, 1, 1, 3)",
        "xavier_uniform_(t, calculate_gain('tanh'))",
        "xavier_normal_(t)",
        "kaiming_uniform_(t, 2)",
        "kaiming_normal_(t, mode='fan_out', nonlinearity='relu')",
        "orthogonal_(t, 2)",
        "dirac_(t, 2)",
        "constant_(t, 3)",
    ],
)
def test_init_draws_from_the_distribution_that_pytorch_does(call):
    hz.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = nn.Parameter(hz.zeros((80, 50, 3))), torch.zeros(80, 50, 3)
    assert eval(call, {**vars(nn.init), "t": ours}) is ours
    eval(call, {**vars(torch.nn.init), "t": theirs})
    found, expected = (
        np.quantile(t.numpy(), [0.05, 0.3, 0.5, 0.95, 0.999]) for t in (ours, theirs)
    )
    assert_allclose(found, expected, rtol=0.08, atol=0.06 * theirs.std().item())
    assert ours.requires_grad and ours.is_leaf


def test_init_of_matrices():
    q = nn.init.orthogonal_(hz.zeros((3, 7))).numpy()
    assert_allclose(q @ q.T, np.eye(3), atol=1e-6)
    assert_array_equal(nn.init.eye_(hz.ones((2, 3))), np.eye(2, 3))


def test_init_refuses_a_slice_that_it_could_not_write_through():
    layer = nn.Linear(2, 4)
    with pytest.raises(hz.HybridizeError):
        nn.init.ones_(layer.bias[:2])


@pytest.mark.parametrize("p", [0, 0.5, 1, 1.5, 2, 3, math.inf, -math.inf])
def test_norms_of_every_order(p):
    def run(xp):
        x = xp.tensor([[0.0, 2, -3], [1, 4, -2]], requires_grad=True)
        y = xp.nn.functional.pairwise_distance(x, xp.zeros((2, 3)), p, eps=0.0)
        (y.sum() + x.sum()).backward()
        return y.tolist(), x.grad.tolist()

    for ours, theirs in zip(run(hz), run(torch), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, row, column: f.margin_ranking_loss(column, row, row),
        lambda f, row, column: f.triplet_margin_loss(column[:, None], column, column),
        lambda f, row, column: f.binary_cross_entropy(row, row, column),
        lambda f, row, column: f.binary_cross_entropy_with_logits(column, column, row),
        lambda f, row, column: f.binary_cross_entropy_with_logits(column, column, pos_weight=row),
        lambda f, row, column: f.rms_norm(column * row, [2], column),
        lambda f, row, column: f.pad(row[None], (1, 1), "reflect", 3.0),
    ],
)
def test_mistakes_that_pytorch_refuses(call):
    with pytest.raises(RuntimeError):
        call(TF, torch.ones(2), torch.ones(2, 1))
    with pytest.raises(hz.HybridizeError):
        call(F, hz.ones(2), hz.ones((2, 1)))


def test_loss_weights_broadcast_over_a_free_batch():
    def loss(f, x, rows, classes):
        return f.binary_cross_entropy_with_logits(x, x.sigmoid(), rows, pos_weight=classes)

    static = hz.to_static(lambda *inputs: loss(F, *inputs))
    for batch, rows in ((2, 2), (5, 5), (4, 1)):
        inputs = normal(batch, 3), normal(rows, 1, seed=1), normal(3, seed=2)
        assert_allclose(static(*inputs), loss(TF, *map(torch.tensor, inputs)), rtol=1e-5)


@pytest.mark.parametrize("name", sorted(set(nn.init.__all__) - {"calculate_gain", "constant_"}))
def test_a_program_initialises_once_and_not_on_each_run(name):
    weight = nn.Parameter(hz.full((2, 2, 1) if name == "dirac_" else (2, 2), 7.0))
    with hz.static.program_guard(program := hz.static.Program()):
        getattr(nn.init, name)(weight)
        total = (weight * hz.static.data("x", [])).sum()
    assert (weight.numpy() != 7).all()
    nn.init.constant_(weight, 7)
    assert hz.static.Executor().run(program, {"x": np.float32(1)}, [total])[0] == 28
