"""PyTorch's operators in a graph: a slice of its database, and what the samples there leave out."""

import math

import numpy as np
import pytest
import torch
from operator_database import check
from torch_agreement import agree, without_compiler

import hybridize as hz

SLICE = {
    "function": """add div.trunc_rounding pow __rsub__ clamp where sum any max.reduction_with_dim
        var_mean cummax linalg.vector_norm msort median bucketize arange full_like multinomial addmm
        einsum masked.mean __getitem__ nn.functional.layer_norm""",
    "method": "lerp std",
    "in_place": "addcmul",
    "gradient": "amax cumprod erfinv norm",
    "numbers": "sub tril",
}
EDGES = [
    -math.inf,
    -30.5,
    -2.25,
    -1,
    -0.5,
    -0.0,
    0,
    1e-20,
    0.3,
    0.5,
    1,
    3.5,
    25,
    math.inf,
    math.nan,
]


@pytest.mark.parametrize(
    ("variant", "name"), [(variant, name) for variant in SLICE for name in SLICE[variant].split()]
)
def test_the_database(variant, name):
    outcome = check(name, 2, variant)
    assert outcome.verdict == "right", outcome


def test_a_wrong_row_is_noticed(monkeypatch):
    monkeypatch.setattr("hybridize._torch.operators.arithmetic.scaled", lambda x, factor: 2 * x)
    assert check("sub", 2).verdict == "wrong"


def _pairs():
    torch.manual_seed(0)
    return [(torch.randn(shape), torch.randint(1, 5, shape)) for shape in ((3, 4), (5, 6))]


def test_python_operators_promote_as_in_pytorch():
    def function(x, i):
        total = 0
        total += x
        total *= i
        bits = i.clone()
        bits <<= 1
        bits ^= i
        narrow = i.to(torch.uint8)
        mixed = (narrow - 7, narrow + i.sum(), x * x.double().sum(), i * 0.5, i / i, 2**i, 7 % i)
        return total, bits, mixed, (x > 0) + (i > 2), 2 / x, x * x.shape[0], x == None  # noqa: E711

    agree(function, *_pairs())


def test_factories_take_free_sizes():
    def function(x, i):
        rows, columns = x.shape
        return (
            torch.arange(rows),
            torch.linspace(0, 1, columns),
            torch.tensor([rows, x.sum()]),
            torch.full((rows, 2), columns / 2),
            torch.hann_window(columns),
            i.new_ones(rows, 2),
            torch.LongTensor([1, rows]),
            torch.Tensor(2, rows).zero_(),
            torch.arange(0, 5, 1.5, dtype=torch.int64),
            torch.equal(x, x.sum(0, keepdim=True)),
        )

    agree(function, *_pairs())


@pytest.mark.parametrize(
    "name",
    "erfc erfcx erfinv ndtri log_ndtr gammaln digamma i0e i1e entr logit".split(),  # noqa: SIM905
)
def test_special_functions_at_their_edges(name):
    function = getattr(torch.special, name)
    agree(lambda x: function(x), (torch.tensor(EDGES, dtype=torch.float64),))


def test_a_long_running_sum_does_not_drift():
    agree(lambda x: x.cumsum(0), (torch.full((50_000,), 0.1),))


def test_compiled_code_agrees_too():
    def function(x, i):
        return x.cummax(1), i.unique(dim=0, return_counts=True), torch.gcd(i, i + 2), x.erfc()

    agree(function, *_pairs(), native=True)


@pytest.mark.parametrize(
    ("method", "arguments", "mean", "spread"),
    [
        ("uniform_", (2, 4), 3, 3**-0.5),
        ("normal_", (1, 2), 1, 2),
        ("exponential_", (2,), 0.5, 0.5),
        ("geometric_", (0.5,), 2, 2**0.5),
        ("bernoulli_", (0.2,), 0.2, 0.4),
        ("random_", (3, 5), 3.5, 0.5),
    ],
)
def test_draws_follow_their_distributions(method, arguments, mean, spread):
    torch.manual_seed(0)
    with without_compiler():
        drawn = hz.to_static(lambda x: getattr(x, method)(*arguments))(torch.zeros(40_000))
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((mean, spread), rel=0.04)


def _write_to_shared_array(x):
    array = np.zeros(2, np.float32)
    torch.from_numpy(array).add_(x)
    return torch.tensor(array)


def _change_shared_array(x):
    array = np.zeros(2, np.float32)
    shared = torch.from_numpy(array)
    array[0] = 1
    return shared + x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.long().topk(1), "equal elements"),
        (lambda x: x.bool().argsort(), "stable=True"),
        (lambda x: torch.linalg.matrix_norm(x[None], 2), "singular values"),
        (lambda x: torch.rand(2, generator=torch.default_generator), "(?i)generator"),
        (_write_to_shared_array, "NumPy array"),
        (_change_shared_array, "NumPy array"),
    ],
)
def test_what_cannot_be_exact_is_refused(function, message):
    with pytest.raises(hz.CaptureError, match=message):
        hz.to_static(function)(torch.ones(2))


def test_an_operand_may_not_overlap_what_is_written():
    def add(x, start):
        x[2:].add_(x[start : start + 2])
        return x

    agree(lambda x: add(x, 0), (torch.arange(4.0),))
    with without_compiler(), pytest.raises(hz.HybridizeError, match="clone"):
        hz.to_static(lambda x: add(x, 1))(torch.arange(4.0))
