import numpy as np
import pytest

import hybridize as hz
from hybridize import nn
from hybridize._compiler import batch_norm, fusion
from hybridize._cpu.codegen import arithmetic
from hybridize._inspect.comparing import Tolerance
from hybridize._inspect.preserving import Snapshot
from hybridize._ops.elementwise import Elementwise


@pytest.fixture(autouse=True)
def own_cache_for_a_broken_compiler(request, tmp_path):
    """A cached plan would hide the fault, and one with the fault would reach other tests."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("HYBRIDIZE_CACHE", str(tmp_path / "cache"))


def test_a_sound_model_passes(net, x):
    result = hz.verify(net, x)
    assert result and result.pass_name is None and result.compared == 1
    assert net.captures == 0


def test_a_step_is_compared_in_all_that_it_writes_and_changes_nothing(net, step, x, state_of):
    before, random = state_of(net), hz.random.get_state().numpy().tolist()
    result = hz.verify(step, x)
    assert result, result
    assert result.compared == 1 + len(before) + len(list(net.parameters()))
    assert state_of(net) == before and hz.random.get_state().numpy().tolist() == random
    assert all(p.grad is None for p in net.parameters())


def test_gradients_dropout_and_python_state(x):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.calls = nn.Sequential(nn.Linear(6, 6), nn.Dropout()), 0

        def forward(self, x):
            self.calls += 1
            return {"y": self.layers(x) * self.calls, "calls": self.calls}

    model = Counting().hybridize()
    result = hz.verify(model, x, gradients=True)
    assert result, result
    assert result.compared == 5  # two results, two gradients and the random state
    assert model.calls == 0


def adam_step():
    """The gradient of the keys' bias is zero, but for rounding."""
    hz.manual_seed(0)
    model = nn.MultiheadAttention(16, 1)
    optimizer, target = hz.optim.Adam(model.parameters(), lr=0.1), hz.randn(5, 2, 16)

    def step(x):
        optimizer.zero_grad()
        (model(x, x, x)[0] * target).mean().backward()
        optimizer.step()

    return step, hz.randn(5, 2, 16)


def test_noise_that_adam_amplifies_is_not_a_fault():
    result = hz.verify(*adam_step())
    assert result, result
    assert result.unstable == ("model.in_proj_bias",)


def test_a_fault_that_shows_only_in_the_weights_is_found(monkeypatch):
    apply = arithmetic.apply
    swapped = {Elementwise("sqrt"): Elementwise("abs")}
    monkeypatch.setattr(arithmetic, "apply", lambda op, *rest: apply(swapped.get(op, op), *rest))
    result = hz.verify(*adam_step())
    assert any(line.startswith("model.in_proj_weight is") for line in result.differences)


def test_class_attributes_slots_and_lists_are_put_back():
    class Tally:
        __slots__ = ("total",)
        calls = 0

    tally, seen = Tally(), []
    tally.total = hz.zeros(())

    def run(x):
        Tally.calls += 1
        tally.total = tally.total + x.sum()
        seen.append(x)
        return tally.total * Tally.calls

    with Snapshot({"run": run}):
        assert run(hz.ones((2,))).item() == 2
    assert (Tally.calls, tally.total.item(), seen) == (0, 0, [])


@pytest.mark.parametrize("loaded", [False, True])
def test_a_fault_in_a_pass_is_found(net, x, monkeypatch, tmp_path, loaded):
    fold = batch_norm.FoldBatchNorm._fold

    def faulty(self, norm, *rest):
        return fold(self, norm, *rest) * (1.05 if norm.source.module == "1.norm" else 1.0)

    monkeypatch.setattr(batch_norm.FoldBatchNorm, "_fold", faulty)
    if loaded:
        hz.save(net, tmp_path / "net.hz", [hz.InputSpec((None, 8, 6, 6))])
    result = hz.verify(hz.load(tmp_path / "net.hz") if loaded else net, x)
    assert not result
    assert (result.pass_name, result.kernel.module) == ("fold_batch_norm", "1.conv")
    assert "fold_batch_norm" in str(result) and "1.conv" in str(result)


def test_a_fault_in_fusion_is_found(monkeypatch):
    build = fusion._Scheduler._loop

    def faulty(self, roots):
        nodes = build(self, roots).nodes
        for node in nodes if len(nodes) > 1 else ():
            node.op = Elementwise("cos") if node.op.name == "sin" else node.op
        return build(self, roots)

    monkeypatch.setattr(fusion._Scheduler, "_loop", faulty)
    assert hz.verify(lambda x: hz.sin(x) + x, hz.ones((5,))).pass_name == "fuse"


def test_a_fault_in_the_code_of_a_loop_is_found(monkeypatch):
    apply = arithmetic.apply
    swapped = {Elementwise("sin"): Elementwise("cos")}
    monkeypatch.setattr(arithmetic, "apply", lambda op, *rest: apply(swapped.get(op, op), *rest))

    def run(x, weight, trips):
        for _ in range(trips):
            x = hz.sin(hz.tanh(x @ weight) @ weight)
        return x @ weight

    result = hz.verify(run, hz.ones((2, 3)), hz.eye(3), hz.tensor(3))
    assert result.pass_name == "code_generation"
    assert result.kernel.ops == ("matmul", "sin")


def test_nan_equals_nan_but_not_a_number():
    nan, one = np.float32([np.nan]), np.float32([1])
    assert Tolerance().agree([nan, one], [nan, one])
    assert not Tolerance().agree([nan], [one]) and not Tolerance().agree([one], [nan])


def test_an_infinity_keeps_its_sign_and_huge_values_are_compared():
    infinity, huge = np.float32([np.inf]), np.full(4, 1e308)
    assert Tolerance().agree([infinity], [infinity])
    assert not Tolerance().agree([-infinity], [infinity])
    assert not Tolerance().agree([huge / 2], [huge / 1.9])
