"""Values and gradients of two orders against PyTorch, in PyTorch's spelling."""

import numpy as np
import pytest
import torch
from tensors.modes import as_list, assert_same, check_every_mode, free_types

import hybridize as hz
from hybridize._autodiff import plans
from hybridize._ops.elementwise_table import TABLE
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function

UNARY = [n for n, row in TABLE.items() if len(row.derivatives) == 1 and hasattr(torch, n)]
BINARY = ["add", "subtract", "multiply", "divide", "remainder", "pow", "maximum", "minimum"]
BINARY += ["atan2", "hypot", "copysign", "logaddexp"]
INDEX = [[2, 0, 0], [1, 1, 3], [0, 2, 1]]

# Each takes the namespace and floats of shapes (3, 4) and (4,), all between 0.1 and 0.9.
CASES = {
    **{
        name: lambda xp, x, y, name=name: getattr(xp, name)(x + (name == "acosh"))
        for name in {*UNARY, "rsqrt", "reciprocal", "square"} - {"signbit"}
    },
    **{name: lambda xp, x, y, name=name: getattr(xp, name)(x, y) for name in BINARY},
    "kinks": lambda xp, x, y: (x * 0 + (x - x.detach())).relu() + (x - x.detach()).abs(),
    "ties": lambda xp, x, y: xp.maximum(x, x.detach()) + xp.logaddexp(x, x.detach()),
    "tied max": lambda xp, x, y: xp.cat([x, x.detach()]).amax(dim=0),
    "powers": lambda xp, x, y: x**2 + x**3 + x**0.5 + 2**y + (x - x.detach()) ** 0,
    "where": lambda xp, x, y: xp.where(x > 0.5, x * x, y),
    "clamp": lambda xp, x, y: x.clamp(0.3, 0.6) * x.clamp(min=y) + x.clamp(max=x.detach()),
    "masked_fill": lambda xp, x, y: x.masked_fill(y > 0.5, -np.inf).softmax(dim=-1),
    "lerp": lambda xp, x, y: x.lerp(y, 0.25),
    "sum": lambda xp, x, y: x.sum(dim=0, keepdim=True) * x.mean() + y.sum(),
    "prod": lambda xp, x, y: x.prod(dim=1),
    "prod with zeros": lambda xp, x, y: (x - x.detach().tril(-1)).prod(dim=1),
    "cumsum": lambda xp, x, y: x.cumsum(dim=0).cumprod(dim=1),
    "cumprod with zeros": lambda xp, x, y: (x - x.detach().triu(2)).cumprod(dim=1),
    "max": lambda xp, x, y: (*x.max(dim=1), *x.min(dim=0, keepdim=True), x.max()),
    "spread": lambda xp, x, y: (x.var(dim=1), x.std(dim=0), x.var(dim=0, unbiased=False)),
    "logsumexp": lambda xp, x, y: (x.logsumexp(dim=1), x.log_softmax(dim=0)),
    "norm": lambda xp, x, y: (x.norm(), x.norm(1, dim=0), x.norm(3, dim=1, keepdim=True)),
    "sort": lambda xp, x, y: (*x.sort(dim=0, descending=True), *x.topk(2, largest=False)),
    "matmul": lambda xp, x, y: (x @ y, y @ x.T, y @ y, xp.stack([x, x * x]) @ x.t()),
    "batched": lambda xp, x, y: x[None] @ xp.stack([x, x * y]).mT,
    "einsum": lambda xp, x, y: xp.einsum("ij,j,kj->ik", x, y, x),
    "views": lambda xp, x, y: x.view(2, -1, 2).permute(2, 0, 1).transpose(0, 1).flatten(1),
    "expand": lambda xp, x, y: y.unsqueeze(0).expand(3, -1) * x.unflatten(1, (2, 2)).view_as(x),
    "repeat": lambda xp, x, y: (x.repeat(2, 1, 2), x.repeat_interleave(2, dim=1), x.roll(1, 1)),
    "split": lambda xp, x, y: (*x.split([1, 3], dim=1), *x.chunk(2), *x.chunk(2, dim=1)),
    "keywords": lambda xp, x, y: xp.permute(x, dims=(1, 0)).roll(shifts=1, dims=0),
    "narrow": lambda xp, x, y: x.narrow(1, -3, 2).flip([0]),
    "gather": lambda xp, x, y: x.gather(1, xp.tensor(INDEX)[:2]),
    "index_select": lambda xp, x, y: x.index_select(1, xp.tensor([3, 3, 0])),
    "scatter_add": lambda xp, x, y: x.scatter_add(1, xp.tensor(INDEX), (x * y)[:, :3]),
    "scatter": lambda xp, x, y: x.scatter(0, xp.tensor([[2, 0, 1, 1]]), y[None] ** 2),
    "index_add": lambda xp, x, y: x.index_add(0, xp.tensor([1, 1, 0]), x * y),
    "diagonals": lambda xp, x, y: (x.diagonal(offset=1), y.diag(), x.tril(diagonal=1)),
    "in place": lambda xp, x, y: (x * 2).add_(y, alpha=3).mul_(y).clamp_(max=2.0),
}


def inputs():
    rng = np.random.default_rng(0)
    return [rng.uniform(0.1, 0.9, (3, 4)), rng.uniform(0.1, 0.9, 4)]


def torch_grad(total, leaves, create_graph):
    return torch.autograd.grad(total, leaves, create_graph=create_graph, materialize_grads=True)


def derivatives(xp, grad, function):
    leaves = [xp.tensor(array, requires_grad=True) for array in inputs()]
    found = level = as_list(function(xp, *leaves))
    for _ in range(2):
        total = sum((t.double() * 1.3 + 0.2).sin().sum() for t in [*level, *leaves])
        level = grad(total, leaves, True)
        found = [*found, *level]
    return [tensor.detach().numpy() for tensor in found]


@pytest.mark.parametrize("name", sorted(CASES))
def test_against_pytorch(name):
    function = CASES[name]
    expected = derivatives(torch, torch_grad, function)
    assert_same(derivatives(hz, hz.grad, function), expected)
    check_every_mode(lambda *tensors: function(hz, *tensors), inputs(), expected[:-4])


@pytest.mark.parametrize("name", sorted(CASES))
def test_gradient_rules_take_free_sizes(name):
    arrays = inputs()
    graph = trace_function(lambda *tensors: CASES[name](hz, *tensors), free_types(arrays))
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    outputs = as_list(CASES[name](torch, *leaves))
    seeded = plans.smooth_results(graph, [True, True])
    total = sum((outputs[position] ** 2).sum() / 2 for position in seeded) + 0 * leaves[0].sum()
    expected = [grad.numpy() for grad in torch_grad(total, leaves, False)]
    backward = plans.recomputing(graph, [True, True], seeded)
    given = [arrays[i] for i in backward.inputs] + [outputs[i].detach().numpy() for i in seeded]
    found = dict(zip(backward.reached, evaluate_graph(backward.graph, given), strict=False))
    assert_same([found.get(i, 0 * array) for i, array in enumerate(arrays)], expected)


def test_backward_accumulates_and_leaves_unused_gradients_alone():
    x, unused = (hz.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    (x * x).sum().backward()
    (x * 3).backward(hz.tensor([1.0, 10.0]))
    assert x.grad.tolist() == [5, 34]
    assert unused.grad is None
    assert hz.grad(x.sum(), unused).tolist() == [0, 0]


def test_a_later_write_does_not_reach_the_tape():
    x, factor = hz.tensor(2.0, requires_grad=True), hz.tensor([3.0])
    y = x * factor
    factor[0] = 100
    y.backward()
    assert x.grad.item() == 3


def test_gradients_are_cut():
    x = hz.tensor(2.0, requires_grad=True)
    with hz.no_grad():
        frozen = x * x
    (x * frozen * x.detach() * x.item()).backward()
    assert x.grad.item() == 16


def test_a_long_tape():
    x = y = hz.tensor(1.0, requires_grad=True)
    for _ in range(5000):
        y = y + x
    y.backward()
    assert x.grad.item() == 5001


def test_a_norm_of_zero_has_a_finite_gradient():
    x = hz.zeros(3, requires_grad=True)
    assert hz.grad(x.norm() + x.std(correction=0), x).tolist() == [0, 0, 0]


def test_misuse_is_explained():
    x = hz.ones(2, requires_grad=True)
    with pytest.raises(hz.HybridizeError, match="no single gradient"):
        (x * 2).backward()
    with pytest.raises(hz.HybridizeError, match="no_grad"):
        x += 1
    with pytest.raises(hz.HybridizeError, match="Only floats"):
        hz.tensor([1], requires_grad=True)
