"""Each optimiser against PyTorch: values, defaults and state dicts."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import hybridize as hz

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"lr": 0.1, "maximize": True, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.7, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
]
each_case = pytest.mark.parametrize(("name", "options"), CASES, ids=str)


def build(xp, name, options, dtype="float64", shapes=((3, 4), (4,), ())):
    rng = np.random.default_rng(0)
    params = [xp.tensor(rng.normal(size=s).astype(dtype), requires_grad=True) for s in shapes]
    groups = [{"params": params[:-1]}, {"params": params[-1], "lr": 0.05}]
    return params, getattr(xp.optim, name)(groups, **options)


def train(params, optimizer, steps):
    """The second parameter gets a gradient only on odd steps."""
    for step in steps:
        optimizer.zero_grad()
        used = params if step % 2 else [params[0], params[-1]]
        sum(((p - step) ** 2).sum() for p in used).backward()
        optimizer.step()


def assert_close(ours, theirs, tolerance=1e-10):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=tolerance, atol=tolerance)


@each_case
def test_values_and_state_match_pytorch(name, options):
    (ours, optimizer), (theirs, reference) = build(hz, name, options), build(torch, name, options)
    train(ours, optimizer, range(9))
    train(theirs, reference, range(9))
    assert_close(ours, theirs)
    mine, expected = optimizer.state_dict(), reference.state_dict()
    assert mine["state"].keys() == expected["state"].keys()
    for number, state in expected["state"].items():
        assert mine["state"][number].keys() == state.keys()
        assert_close([mine["state"][number][key] for key in state], state.values())
    for group, other in zip(mine["param_groups"], expected["param_groups"], strict=True):
        assert group.items() <= other.items()


@pytest.mark.parametrize(("name", "options"), [CASES[n] for n in (1, 4, 6, 9, 11)], ids=str)
def test_large_float32_parameters_match_pytorch(name, options):
    large = ("float32", ((130, 131), (4,), ()))
    ours, optimizer = build(hz, name, options, *large)
    theirs, reference = build(torch, name, options, *large)
    train(ours, optimizer, range(3))
    train(theirs, reference, range(3))
    assert all(p.dtype == hz.float32 for p in ours)
    assert_close(ours, theirs, 1e-5)


@each_case
def test_a_pytorch_state_dict_carries_on(name, options):
    (ours, optimizer), (theirs, reference) = build(hz, name, options), build(torch, name, options)
    train(theirs, reference, range(3))
    optimizer.load_state_dict(reference.state_dict())
    with hz.no_grad():
        for mine, other in zip(ours, theirs, strict=True):
            mine[...] = other.detach().numpy()
    train(ours, optimizer, range(3, 6))
    train(theirs, reference, range(3, 6))
    assert_close(ours, theirs)


@each_case
def test_a_captured_step_equals_an_imperative_one(name, options):
    def stepper():
        params, optimizer = build(hz, name, options)

        def step(x):
            optimizer.zero_grad()
            loss = ((params[0] - x) ** 2).sum() + params[2] * x
            if x > 2:
                loss = loss + (params[1] ** 2).sum()
            loss.backward()
            optimizer.step()

        return params, optimizer, step

    (ours, optimizer, step), (theirs, reference, plain) = stepper(), stepper()
    static = hz.to_static(step)
    for x in (1.0, 0.5, 3.0, 1.5, 4.0):
        static(hz.tensor(x, dtype=hz.float64))
        plain(hz.tensor(x, dtype=hz.float64))
        assert_close(ours, theirs)
        assert optimizer.state_dict()["state"].keys() == reference.state_dict()["state"].keys()
    assert static.captures == 1


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_signatures_match_pytorch(name):
    ours, theirs = (inspect.signature(getattr(xp.optim, name)).parameters for xp in (hz, torch))
    assert all(ours[key].default == theirs[key].default for key in ours)
    positional = [key for key, p in ours.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: len(positional)]


def test_closure_minimize_and_zeroed_gradients():
    p = hz.tensor([1.0, 2.0], requires_grad=True)
    optimizer = hz.optim.SGD([p], lr=0.25)

    def closure():
        loss = (p * p).sum()
        loss.backward()
        return loss

    with hz.no_grad():
        assert optimizer.step(closure).item() == 5
    assert p.tolist() == [0.5, 1.0]
    optimizer.minimize(p.sum())
    assert p.tolist() == [0.25, 0.75]
    optimizer.zero_grad(set_to_none=False)
    assert p.grad.tolist() == [0, 0]


def test_a_state_dict_does_not_change_later():
    params, optimizer = build(hz, "Adam", {})
    train(params, optimizer, range(2))
    saved = optimizer.state_dict()
    train(params, optimizer, range(2))
    assert saved["state"][0]["step"].item() == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_its_own_parameters(duplicate):
    params, optimizer = build(hz, "Adam", {})
    train(params, optimizer, range(2))
    copies, other = duplicate((params, optimizer))
    train(params, optimizer, range(2))
    train(copies, other, range(2))
    assert_close(params, copies, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: hz.optim.SGD([]), "no parameters"),
        (lambda p: hz.optim.SGD(p), "not one Tensor"),
        (lambda p: hz.optim.SGD({p}), "no order"),
        (lambda p: hz.optim.SGD([p, p]), "twice"),
        (lambda p: hz.optim.SGD([p * 2]), "computed from others"),
        (lambda p: hz.optim.SGD([np.ones(2)]), "not a ndarray"),
        (lambda p: hz.optim.SGD([p], lr=-1), "lr must be zero or more"),
        (lambda p: hz.optim.SGD([{"params": [p], "lr": float("nan")}]), "lr must be"),
        (lambda p: hz.optim.SGD([p], nesterov=True), "needs a momentum"),
        (lambda p: hz.optim.Adam([p], betas=(0.9, 1)), "betas"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(hz.HybridizeError, match=message):
        make(hz.tensor([1.0, 2.0], requires_grad=True))


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("SGD", ((3, 4), (4,), ()), "not come from Adam"),
        ("Adam", ((3, 4), ()), "groups of"),
        ("Adam", ((3, 4), (5,), ()), "shape"),
        ("Adam", ((3, 4), (1,), ()), "shape"),
        ("Adam", ((3, 4), (), ()), "shape"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(name, shapes, message):
    others, source = build(hz, name, {"lr": 0.5}, shapes=shapes)
    train(others, source, range(2))
    _, optimizer = build(hz, "Adam", {})
    before = optimizer.state_dict()
    with pytest.raises(hz.HybridizeError, match=message):
        optimizer.load_state_dict(source.state_dict())
    assert optimizer.state_dict() == before


def test_adamw_stays_decoupled_with_the_state_of_an_adam():
    def stepped(xp):
        weight = xp.tensor([2.0], requires_grad=True)
        optimizer = xp.optim.AdamW([weight])
        optimizer.load_state_dict(xp.optim.Adam([weight], 0.1, weight_decay=0.5).state_dict())
        weight.sum().backward()
        optimizer.step()
        return weight.item()

    assert stepped(hz) == pytest.approx(stepped(torch))
