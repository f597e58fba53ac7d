"""Every layer and loss against PyTorch, and against itself when hybridized."""

import copy
import inspect
import re

import numpy as np
import pytest
import torch
from nn.cases import CASES

import hybridize as hz
from hybridize import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*weight_norm:FutureWarning")


def converted(library, value, leaves):
    if isinstance(value, tuple):
        return tuple(converted(library, item, leaves) for item in value)
    if isinstance(value, dict):
        return {key: converted(library, item, leaves) for key, item in value.items()}
    if not isinstance(value, np.ndarray | np.generic):
        return value
    tensor = library.tensor(value, requires_grad=value.dtype.kind == "f")
    leaves.append(tensor)
    return tensor


def flat(result):
    if isinstance(result, tuple):
        return [leaf for item in result for leaf in flat(item)]
    return [] if result is None else [result]


def observe(library, layer, arguments):
    """The results, every gradient, and the state after the call."""
    leaves = []
    args, kwargs = converted(library, arguments, leaves)
    layer.zero_grad()
    results = flat(layer(*args, **kwargs))
    rng = np.random.default_rng(0)
    seeds = [library.tensor(rng.standard_normal(tuple(y.shape), np.float32)) for y in results]
    sum(
        (y * seed).sum() for y, seed in zip(results, seeds, strict=True) if y.requires_grad
    ).backward()
    seen = {f"result {index}": y for index, y in enumerate(results)} | layer.state_dict()
    for name, leaf in [*enumerate(leaves), *layer.named_parameters()]:
        if leaf.requires_grad:
            seen[f"gradient of {name}"] = leaf.grad
    return {name: np.array(value.detach().numpy()) for name, value in seen.items()}


def assert_alike(found, expected):
    assert list(found) == list(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 1e-4, 2e-5, err_msg=name, strict=True)


def twins(case):
    """Our layer and PyTorch's, with the same random state: default values would hide mistakes."""
    torch.manual_seed(0)
    theirs, ours = case.build(torch.nn, torch.tensor), case.build(nn, hz.tensor)
    for name, tensor in theirs.state_dict().items():
        if tensor.is_floating_point() and "Loss" not in case.layer:
            tensor.uniform_(0.5 if "running_var" in name else -0.8, 0.8)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_pytorch(case):
    ours, theirs = twins(case)
    for n in (2, 3):
        arguments = case.arguments(n)
        assert_alike(observe(hz, ours, arguments), observe(torch, theirs, arguments))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_equals_itself_when_hybridized(case):
    layer, _ = twins(case)
    static = copy.deepcopy(layer).hybridize()
    for n in (2, 3):
        arguments = case.arguments(n)
        assert_alike(observe(hz, static, arguments), observe(hz, layer, arguments))
    assert static.captures == 1


def test_every_layer_has_a_case():
    used = set(re.findall(r"\w+", " ".join(case.layer for case in CASES)))
    used |= {"TransformerEncoder", "TransformerDecoder"}  # the parts of Transformer
    layers = {name for name in nn.__all__ if hasattr(getattr(nn, name), "forward")}
    elsewhere = ("Lazy", "Module", "Parameter")
    assert {name for name in layers - used if not name.startswith(elsewhere)} == set()


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("ours", [nn, nn.functional, nn.init], ids=lambda module: module.__name__)
def test_positional_arguments_mean_what_they_do_in_pytorch(ours):
    theirs = {nn: torch.nn, nn.functional: torch.nn.functional, nn.init: torch.nn.init}[ours]
    different = {}
    for name in set(ours.__all__) & set(dir(theirs)) - {"Parameter", "Buffer"}:
        try:
            a, b = positional(getattr(ours, name)), positional(getattr(theirs, name))
        except (TypeError, ValueError):  # modules, and functions written in C++
            continue
        b = [(key, "relu" if value is torch.nn.functional.relu else value) for key, value in b]
        if a[: len(b)] != b[: len(a)]:
            different[name] = a, b
    assert different == {}


@pytest.mark.parametrize(
    "layer",
    ["Linear(90, 70)", "Conv2d(32, 24, 3, groups=2)", "ConvTranspose2d(32, 24, 3)", "LSTM(40, 64)"]
    + ["Embedding(90, 70, 3)", "MultiheadAttention(64, 2)", "BatchNorm1d(9)", "PReLU(3)"],
)
def test_first_weights_are_spread_as_in_pytorch(layer):
    hz.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (eval(layer, dict(inspect.getmembers(m))).state_dict() for m in (nn, torch.nn))
    for name, tensor in theirs.items():
        found, expected = (np.sqrt(np.mean(t.numpy() ** 2)) for t in (ours[name], tensor))
        assert found == pytest.approx(expected, rel=3 / np.sqrt(tensor.numel())), name
