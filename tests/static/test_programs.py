import numpy as np
import pytest
import torch

import hybridize as hz
from hybridize import nn, optim, static
from hybridize.nn import functional as F

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 4)).astype("float32")
LABELS = RNG.integers(0, 3, 6)


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-5)


def run(program, feed=None, fetch_list=None):
    return static.Executor().run(program, feed, fetch_list)


@pytest.fixture
def main():
    return static.Program()


def network():
    hz.manual_seed(0)
    layers = (nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3))
    return nn.Sequential(*layers)


def classifier(main, startup=None, make=lambda p: optim.Adam(p, lr=0.01)):
    with static.program_guard(main, startup or static.Program()):
        net = network()
        labels, x = static.data("labels", [None], "int64"), static.data("x", [None, 4])
        scores = net(x)
        loss = F.cross_entropy(scores, labels)
        shares = F.softmax(scores, 1)
        optimizer = make(net.parameters())
        optimizer.minimize(loss)
    return net, optimizer, loss, shares


def test_feeds_and_fetches_any_variable_by_object_or_name(main):
    with static.program_guard(main):
        x = static.data("x", [None, 4])
        hidden = hz.tanh(x) * 2
        total = hidden.sum(axis=1) + x.shape[1]
        total.name = "total"
    got = run(main, {x: X}, [hidden.name, "total", x])
    for array, want in zip(got, [np.tanh(X) * 2, np.tanh(X).sum(1) * 2 + 4, X], strict=True):
        close(array, want)
    close(run(main, {hidden: X}, [total])[0], X.sum(1) + 4)


def test_runs_only_what_a_fetch_needs_and_compiles_it_once(main):
    with static.program_guard(main):
        x, rows = static.data("x", [None, 4]), static.data("rows", [None], "int64")
        picked, doubled = x[rows], x * 2
    executor = static.Executor()
    for batch in (X, X[:1], X[:0]):
        close(executor.run(main, {"x": batch}, [doubled])[0], batch * 2)
    executor.run(main, {"x": X, "rows": [99]}, [doubled])
    assert len(main._compiled) == 1
    with pytest.raises(IndexError):
        executor.run(main, {"x": X, "rows": [99]}, [picked])
    assert executor.run(main) == []


def test_variables_build_their_program_without_a_guard(main):
    net = network().eval()
    with static.program_guard(main):
        x = static.data("x", [None, 4])
    y = F.softmax(net(x), 1)[:, :2].mean() + (net[0].weight ** 2).sum()
    for _ in range(2):
        want = F.softmax(net(X), 1)[:, :2].mean() + (net[0].weight ** 2).sum()
        close(run(main, {"x": X}, [y])[0], want.numpy())
        nn.init.normal_(net[0].weight)


def test_free_sizes_are_numbers_without_a_guard(main):
    with static.program_guard(main):
        x = static.data("x", [None, 4])
    y = x.sum() / (0.5 * x.shape[0]) + hz.arange(x.shape[0] + 1)
    close(run(main, {"x": X}, [y])[0], X.sum() / 3 + np.arange(7))


def test_a_training_loop_may_stay_under_the_guard(main):
    with static.program_guard(main):
        layer = nn.Linear(4, 1)
        loss = layer(static.data("x", [None, 4])).square().mean()
        optim.SGD(layer.parameters(), lr=0.1).minimize(loss)
        for (rows,) in hz.data.DataLoader(hz.data.TensorDataset(X), 3, shuffle=True):
            (weight,) = run(main, {"x": rows}, [layer.weight])
            np.testing.assert_array_equal(layer.weight.detach().numpy(), weight)


def test_needs_no_data_variable(main):
    with static.program_guard(main):
        y, _ = nn.LSTM(64, 32)(hz.ones((2, 32, 64)))
        noise = hz.randn(3)
    assert run(main, {}, [y])[0].shape == (2, 32, 32)
    assert not np.array_equal(*(run(main, {}, [noise])[0] for _ in range(2)))


def test_cond_and_while_loop(main):
    with static.program_guard(main):
        x = static.data("x", [])
        y = static.cond(x > 0, lambda: x * 2, lambda: 1 - x)
        count, z = static.while_loop(lambda n, z: z < 50, lambda n, z: (n + 1, z * 3), (0, y))
    assert run(main, {"x": 1}, [count, z]) == [3, 54]
    assert run(main, {"x": -9}, [count, z]) == [2, 90]


def test_training_equals_the_imperative_loop_with_a_schedule(main):
    net, optimizer, loss, _ = classifier(main)
    schedule, got = optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=8), []
    for _ in range(6):
        got += run(main, {"x": X, "labels": LABELS}, [loss])
        schedule.step()
    twin, want = network(), []
    optimizer = optim.Adam(twin.parameters(), lr=0.01)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=8)
    for _ in range(6):
        value = F.cross_entropy(twin(X), LABELS)
        optimizer.minimize(value)
        schedule.step()
        want.append(value.item())
    close(got, want)
    close(net[1].running_var, twin[1].running_var)
    assert net[1].num_batches_tracked.item() == 6


def test_minimize_equals_pytorch(main):
    with static.program_guard(main):
        weight = nn.Parameter(hz.ones((4, 2)) * 0.5)
        loss = hz.tanh(static.data("x", [None, 4]) @ weight).square().mean()
        optim.SGD([weight], lr=0.1, momentum=0.9).minimize(loss)
    theirs = torch.full((4, 2), 0.5, requires_grad=True)
    optimizer = torch.optim.SGD([theirs], lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        torch.tanh(torch.tensor(X) @ theirs).square().mean().backward()
        optimizer.step()
        close(run(main, {"x": X}, [weight])[0], theirs.detach())


def test_a_test_clone_infers_and_changes_nothing(main):
    net, _, loss, shares = classifier(main)
    run(main, {"x": X, "labels": LABELS}, [loss])
    test, before, state = main.clone(for_test=True), net.state_dict(), hz.random.get_state()
    close(run(test, {"x": X[:1]}, [shares])[0], F.softmax(net.eval()(X[:1]), 1))
    close(run(test, {"x": X, "labels": LABELS}, [loss])[0], F.cross_entropy(net(X), LABELS))
    for key, value in net.state_dict().items():
        np.testing.assert_array_equal(value, before[key])
    np.testing.assert_array_equal(hz.random.get_state(), state)


def test_a_clone_is_extended_separately(main):
    with static.program_guard(main):
        layer = nn.Linear(4, 1)
        loss = layer(static.data("x", [None, 4])).square().mean()
    twin = main.clone()
    with static.program_guard(twin):
        optim.SGD(layer.parameters(), lr=0.1).minimize(loss)
    first, again, _, last = (run(p, {"x": X}, [loss])[0] for p in (main, main, twin, main))
    assert last < first == again


def test_startup_resets_what_was_made_under_it_and_nothing_else(main):
    outsider, startup = nn.Linear(2, 2), static.Program()
    net, _, loss, _ = classifier(main, startup)
    first = net.state_dict()

    def losses():
        hz.manual_seed(1)
        return [run(main, {"x": X, "labels": LABELS}, [loss])[0] for _ in range(3)]

    before = losses()
    nn.init.ones_(outsider.weight)
    run(static.Program())
    assert not np.array_equal(net[0].weight, first["0.weight"])
    run(startup)
    for key, value in net.state_dict().items():
        np.testing.assert_array_equal(value, first[key])
    assert losses() == before  # so the optimiser's state was reset too
    assert (outsider.weight == 1).all()


def test_initialisers_run_once_and_for_real(main):
    with static.program_guard(main):
        layer, scale = nn.Linear(4, 2), nn.Parameter(hz.randn(2))
        y = layer(static.data("x", [None, 4])) * scale
        nn.init.constant_(layer.weight, 2)
        layer.load_state_dict({"bias": hz.zeros(2)}, strict=False)
    close(run(main, {"x": X}, [y])[0], 2 * X.sum(1, keepdims=True) * scale.numpy())
    nn.init.constant_(layer.weight, 3)
    close(run(main, {"x": X}, [y])[0], 3 * X.sum(1, keepdims=True) * scale.numpy())


def test_the_program_of_a_static_function():
    net = network().eval()

    def function(x):
        return net(x) if x.sum() > 0 else -net(x)

    program = hz.to_static(function, [hz.InputSpec((None, 4))]).program
    for x in (np.abs(X), -np.abs(X[:2])):
        close(run(program, {"x": x}, program.outputs)[0], function(hz.tensor(x)))


def test_a_hybridized_module_is_part_of_a_program_and_of_its_test_clone(main):
    net = network().hybridize()
    with static.program_guard(main):
        y = net(static.data("x", [None, 4]))
    close(run(main.clone(for_test=True), {"x": X}, [y])[0], net.eval()(X))


def test_saves_for_inference(main, tmp_path):
    net, _, loss, shares = classifier(main)
    run(main, {"x": X, "labels": LABELS}, [loss])
    hz.save(main.with_outputs(shares), tmp_path / "model.hz")
    loaded = hz.load(tmp_path / "model.hz")
    close(loaded(x=X[:1]), F.softmax(net.eval()(X[:1]), 1))
    assert "0.weight" in loaded.state_dict()
    hz.save(main, tmp_path / "whole.hz")
    assert len(hz.load(tmp_path / "whole.hz")(LABELS, X)) == 2


def test_prints_its_operations(main):
    classifier(main)
    assert all(word in str(main) for word in ("'x'", "'0.weight'", "matmul", "adam_update"))
    assert "adam_update" not in str(main.clone(for_test=True))


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({}, "lacks 'x'"),
        ({"x": X, "z": X}, "'z' is unknown"),
        ({"x": X.T}, r"'x' has shape \(4, 6\)"),
        ({"x": X[0]}, r"'x' has shape \(4,\)"),
        ({"x": X, "labels": X[:, 0]}, "'labels' is float32"),
    ],
)
def test_a_bad_feed_is_named_with_what_is_expected(main, feed, words):
    net, _, loss, _ = classifier(main)
    before = net[0].weight.numpy()
    with pytest.raises(hz.HybridizeError, match=words + r".*'x', float32 of shape \(None, 4\)"):
        run(main, {"labels": LABELS, **feed}, [loss])
    np.testing.assert_array_equal(net[0].weight, before)


def test_other_mistakes(main):
    with static.program_guard(main):
        x = static.data("x", [None])
        with pytest.raises(hz.CaptureError, match="cond.*to_static"):
            bool(x.sum() > 0)
    with pytest.raises(hz.CaptureError, match="cond.*to_static"):
        bool(x.sum() > 0)
    with pytest.raises(hz.HybridizeError, match="another program"):
        run(static.Program(), {}, [x])
    with pytest.raises(hz.HybridizeError, match="no variable named 'xs'.*'x'"):
        run(main, {}, ["xs"])
    with pytest.raises(hz.HybridizeError, match="no device 'gpu'"):
        static.Executor("gpu")
