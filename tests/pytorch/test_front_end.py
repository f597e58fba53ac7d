"""Weights, gradients, settings, refusals and files of captured PyTorch code."""

import copy
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch_agreement import agree, assert_same, without_compiler

import hybridize as hz


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, x):
        h = self.norm(self.first(x)).relu()
        while h.sum() > 4:
            h = h / 2
        return self.last(h)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Gated()


X = torch.randn(6, 4, generator=torch.Generator().manual_seed(1))


def fused_adam_step(model):
    model(X).sum().backward()
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


WRITES = {
    "data": lambda m: m.last.weight.data.mul_(2),
    "numpy": lambda m: m.last.weight.detach().numpy().fill(1),
    "new data": lambda m: setattr(m.last.weight, "data", torch.ones(2, 8)),
    "state dict": lambda m: m.load_state_dict(Gated().state_dict()),
    "buffer": lambda m: m.norm.running_mean.add_(1),
    "fused step": fused_adam_step,
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_weight_is_seen_by_the_next_call(model, write):
    static = hz.to_static(model.eval())
    for _ in range(2):
        before = static(X)
        WRITES[write](model)
        assert_same(static(X), model(X))
    assert static.captures == 1 and before.requires_grad


def test_memory_that_numpy_shares_is_read_on_each_call():
    array = np.ones(3, np.float32)
    shared = torch.from_numpy(array)
    static = hz.to_static(lambda x: x * shared)
    for value in (2, 3):
        array[:] = value
        assert_same(static(torch.ones(3)), torch.full((3,), float(value)))


def test_training_under_pytorchs_optimiser(model):
    twin = copy.deepcopy(model)
    static = hz.to_static(model)
    for module, call in ((model, static), (twin, twin)):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.05, momentum=0.9)
        for rows in (6, 5, 4):
            optimizer.zero_grad()
            call(X[:rows]).square().mean().backward()
            optimizer.step()
    assert_same(dict(model.state_dict()), dict(twin.state_dict()), rtol=1e-4, atol=1e-5)
    assert static.captures == 1 and model.unused.grad is None


def test_gradients_reach_the_inputs_and_are_of_the_values_at_the_call():
    static = hz.to_static(lambda x, y: (x * y).sum(1))
    x, y = X.clone().requires_grad_(), X + 1
    result = static(x * 2, y)
    y.zero_()
    result.sum().backward()
    assert_same(x.grad, 2 * (X + 1))
    with pytest.raises(RuntimeError, match="second time"):
        result.sum().backward()


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        ctx.save_for_backward(x)
        ctx.limit = limit
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad.masked_fill(x.abs() > ctx.limit, 0) * x.std(-1, keepdim=True), None


def test_a_custom_function_keeps_its_gradient():
    def function(x):
        with torch.no_grad():
            scale = x.max(1, keepdim=True).values
        return Clipped.apply(x * scale, 0.8).sum()

    leaves = [X.clone().requires_grad_() for _ in range(2)]
    with without_compiler():
        hz.to_static(function)(leaves[0]).backward()
    function(leaves[1]).backward()
    assert_same(leaves[0].grad, leaves[1].grad)


def test_hooks_and_parametrisations(model):
    nn.utils.parametrizations.weight_norm(model.first)
    static = hz.to_static(model.eval())
    with without_compiler():
        assert_same(static(X), model(X))
        handle = model.last.register_forward_hook(lambda module, inputs, output: output * 3)
        assert_same(static(X), model(X))
        handle.remove()
        with torch.inference_mode():
            assert_same(static(X.clone()), model(X))


def test_pytorchs_classes_come_back():
    def function(x):
        best = x.max(1)
        is_plain = isinstance(x, torch.FloatTensor) and not isinstance(x, nn.Parameter)
        return best, best.indices.dtype, x.shape[1:], x.device, type(x), is_plain

    agree(function, (X,), (X[:2],))


def test_random_draws_follow_pytorchs_seed():
    static = hz.to_static(lambda x: x + torch.rand_like(x))
    draws = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws += [static(X), static(X)]
    assert [torch.equal(draws[0], other) for other in draws] == [1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats(dtype):
    def function(x):
        narrow = x.to(dtype)
        return narrow.float(), narrow * 2 if x[0] > 0 else -narrow, (narrow + x).dtype

    edges = torch.tensor([1, 1e-6, 7e4, -3e38, float("inf"), float("nan")])
    agree(function, (torch.cat([edges, X.flatten()]),), (-X[0].abs(),), rtol=0, atol=0)
    layer = nn.Linear(4, 3).to(dtype)
    with pytest.warns(hz.HabitWarning, match=f"{dtype} weights"):
        agree(layer, (X.to(dtype),), rtol=torch.finfo(dtype).eps, atol=1e-6)


def test_the_warning_about_narrow_weights_comes_once_at_the_users_line():
    static = hz.to_static(nn.Linear(4, 3).bfloat16())
    with warnings.catch_warnings(record=True) as seen, without_compiler():
        warnings.simplefilter("default")
        for x in (X, X[0], X):
            static(x.bfloat16())
    assert [(w.category, w.filename) for w in seen] == [(hz.HabitWarning, __file__)]


@torch.library.custom_op("hybridize_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@pytest.mark.parametrize(
    ("function", "argument", "advice"),
    [
        (lambda x: x + 1, X.to_sparse(), "to_dense"),
        (lambda x: x + 1, X.to(torch.complex64), "real numbers"),
        (lambda x: x + 1, X.to("meta"), "Load the weights"),
        (lambda x: torch.linalg.svd(x), X, "linalg_svd"),
        (lambda x: twice(x), X, "twice"),
        (lambda x: x.sum().backward(), X, "backward"),
    ],
)
def test_refusals_name_the_line_and_a_way_out(function, argument, advice):
    with pytest.raises(hz.CaptureError, match=rf"(?s)test_front_end.py:\d+.*{advice}"):
        hz.to_static(function)(argument)


def test_a_refusal_leaves_the_model_as_it_was(model):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(hz.CaptureError):
        hz.to_static(lambda x: torch.linalg.svd(model(x)))(X)
    assert_same(model.state_dict(), before)


def test_autocast_is_refused_even_after_a_capture(model):
    static = hz.to_static(model.eval())
    with without_compiler():
        static(X)
        with torch.autocast("cpu"), pytest.raises(hz.CaptureError, match="autocast"):
            static(X)


def test_a_write_to_memory_that_two_inputs_share_is_refused():
    def function(a, b):
        a.add_(1)
        return b * 2

    base = torch.zeros(4)
    static = agree(function, (base[:2].clone(), base[2:].clone()))
    with pytest.raises(hz.CaptureError, match="shares its memory"):
        static(base[:3], base[1:])
    assert not base.any()


def test_explain_verify_and_profile(model):
    before = copy.deepcopy(model.state_dict())
    assert hz.verify(model, X, gradients=True)
    assert_same(model.state_dict(), before)
    assert model.first.weight.grad is None
    kernels = hz.explain(model.eval(), X).kernels
    assert {"linear", "batch_norm", "relu"} <= set(kernels[0].ops)
    assert kernels[0].module == "first" and kernels[0].location.file == __file__
    assert "last" in {row.module for row in hz.profile(model, X, repeat=1).kernels}


def test_a_saved_model_runs_without_pytorch(model, tmp_path):
    hz.save(model, tmp_path / "model.hz", [hz.InputSpec([None, 4])])
    assert model.training and set(hz.load_weights(tmp_path / "model.hz")) == set(model.state_dict())
    script = (
        "import sys; sys.modules['torch'] = None; import hybridize as hz;"
        f"print(*hz.load(sys.argv[1])(hz.tensor({X.tolist()})).flatten().tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.hz"])
    assert_same(torch.tensor([*map(float, printed.split())]), model.eval()(X).detach().flatten())


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.data.mul_(2),
        lambda w: w.t_(),
        lambda w: setattr(w, "data", torch._neg_view(w.data)),
        lambda w: setattr(w, "data", w.data.t()),
        lambda w: setattr(w, "data", torch.ones(2, 2)),
        lambda w: (w.data.mul_(2), torch._lazy_clone(w.data)),
    ],
)
def test_a_change_after_many_calls_is_seen(change):
    layer, x = torch.nn.Linear(2, 2), torch.tensor([1.0, 3.0])
    static = hz.to_static(layer)
    with torch.no_grad(), without_compiler():
        for _ in range(5):
            static(x)
        _kept = change(layer.weight)
        assert_same(static(x), layer(x))


def test_a_change_that_another_graph_saw_first_is_seen():
    layer, x = torch.nn.Linear(2, 2), torch.tensor([1.0, 3.0])
    first, second = hz.to_static(layer), hz.to_static(lambda x: layer(x) * 2)
    with torch.no_grad(), without_compiler():
        for _ in range(5):
            first(x), second(x)
        layer.weight.mul_(3)
        assert_same(first(x), layer(x))
        assert_same(second(x), layer(x) * 2)


def test_modules_are_made_in_a_graph_after_torch_compile_has_run():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    layers = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
    with torch.no_grad():
        agree(lambda x: layers[:2](x), (torch.ones(2),))


def test_torch_compile_finds_the_back_end(model):
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, backend="hybridize")
    with hz.profile() as profile:
        for call in (compiled, twin):
            call(X).sum().backward()
    assert profile.kernels
    assert_same(model.first.weight.grad, twin.first.weight.grad, rtol=1e-4, atol=1e-5)
    assert_same(model.norm.running_var, twin.norm.running_var)


def test_our_own_tensors_keep_their_meaning_beside_pytorch():
    def function(x):
        return x.max(axis=1) if not isinstance(x, torch.Tensor) else x.max(1).values + 1

    static = hz.to_static(function)
    for _ in range(2):
        assert_same(static(X), X.max(1).values + 1)
        assert_same(torch.tensor(static(hz.tensor(X.numpy())).numpy()), X.max(1).values)


def test_a_hooked_layer_may_check_its_sizes(model):
    model.first.register_forward_hook(lambda module, inputs, output: output * 2)
    agree(model.eval(), (X,), (X[:3],))


@pytest.mark.parametrize("holder", ["state_dict", "numpy", "shared"])
def test_other_holders_of_a_weights_memory_keep_it(model, holder, tmp_path):
    torch.save(model.eval().state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt"), assign=True)
    if holder == "shared":
        model.share_memory()
    bias = model.last.bias.detach().numpy() if holder == "numpy" else model.last.bias.data
    static = hz.to_static(model)
    with without_compiler():
        before = static(X)
        bias += 10
        assert_same(static(X), before + 10)


def test_gradients_that_a_graph_cannot_give_are_refused():
    static, x = hz.to_static(lambda x: x.sin()), X[0].clone().requires_grad_()
    with without_compiler():
        with pytest.raises(hz.HybridizeError, match="create_graph"):
            torch.autograd.grad(static(x).sum(), x, create_graph=True)
        with pytest.raises(hz.HybridizeError, match="vectorize"):
            torch.autograd.functional.jacobian(static, x, vectorize=True)
        with forward_ad.dual_level(), pytest.raises(hz.CaptureError, match="forward-mode"):
            static(forward_ad.make_dual(X[0], X[1]))


def test_each_result_has_its_own_backward_pass():
    a, b = X.clone().requires_grad_(), X.clone().requires_grad_()
    with without_compiler():
        for result in hz.to_static(lambda a, b: (a.exp(), b.sin()))(a, b):
            result.sum().backward()
    assert_same((a.grad, b.grad), (X.exp(), X.cos()))


def swaps_a_weight(layer, x):
    old = layer.weight.data
    layer.weight.data = old.sign()
    result = layer(x)
    layer.weight.data = old
    return result


def keeps_a_view(layer, x):
    layer.row = layer.weight.data[0]
    return layer(x)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (swaps_a_weight, "clone"),
        (keeps_a_view, "clone"),
        (lambda layer, x: layer.requires_grad_(False)(x), "before the call"),
        (lambda layer, x: layer(x.requires_grad_()), "before the call"),
    ],
)
def test_changes_that_would_not_reach_pytorch_are_refused(model, function, advice):
    with pytest.raises(hz.CaptureError, match=advice):
        hz.to_static(lambda x: function(model.first, x))(X.clone())


def test_a_write_to_an_array_that_two_tensors_borrow_is_refused():
    array = np.zeros(3, np.float32)
    with pytest.raises(hz.CaptureError, match="shares its memory"):
        hz.to_static(lambda a, b: a.add_(1) + b)(torch.from_numpy(array), torch.from_numpy(array))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_number_is_rounded_before_it_is_compared_with_narrow_floats(dtype):
    x = torch.tensor([0.1, 0.3, 0.7]).to(dtype)
    agree(lambda x: (x == 0.1, x > 0.1, x.le(0.3), x >= 2.1 / len(x), x.type()), (x,))


@pytest.mark.parametrize("validates", [False, True])
def test_everyday_wrappers_and_distributions(model, validates, monkeypatch):
    # Importing torch.compile switches the default off, so it depends on which tests came first.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", validates)

    def function(x):
        with torch.profiler.record_function("layers"):
            h = checkpoint(model.first, torch.autograd.Variable(x), use_reentrant=False)
        normal = torch.distributions.Normal(h, h.exp())
        return normal.log_prob(h * 2), torch.distributions.Categorical(logits=h).entropy()

    agree(function, (X,), (X[:2],))


def test_asking_the_wrapper_for_the_models_methods_gives_advice(model):
    with pytest.raises(AttributeError, match="Keep the model"):
        hz.to_static(model).eval()


def test_a_tensor_with_a_history_may_be_changed_in_place():
    def outcome(wrap):
        w, total = nn.Parameter(torch.tensor([1.0, -2.0])), torch.zeros(2)
        add, rectify = wrap(lambda x: total.add_(x * w).sum()), wrap(lambda h: h.relu_().sum())
        sums, h = [add(torch.full((2,), n)) for n in (1.0, 2.0, 3.0)], w * 5
        (sum(sums) + rectify(h) + h.square().sum()).backward()
        with pytest.raises((RuntimeError, hz.HybridizeError), match="in.place"):
            rectify(w)
        return total.tolist(), h.tolist(), w.tolist(), w.grad.tolist()

    assert outcome(hz.to_static) == outcome(lambda function: function)
