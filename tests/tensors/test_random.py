"""Random numbers: their distributions, and that graphs draw the same ones."""

import numpy as np
import pytest
from scipy import stats
from tensors.modes import free_types

import hybridize as hz
from hybridize import random
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import Trace, trace_function

COUNT = 40_000
WEIGHTS = np.array([0.1, 0, 0.6, 0.3])


@pytest.fixture(autouse=True)
def seeded():
    hz.manual_seed(0)


def splitmix64(state, count):
    """The published generator, on Python's integers."""
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_a_draw_is_a_splitmix64_stream():
    assert next(splitmix64(0, 1)) == 0xE220A8397B1DCDAF
    for draw in range(2):
        (key,) = splitmix64(0, 1)
        (stream,) = splitmix64(key + draw - 0x9E3779B97F4A7C15, 1)
        expected = [(bits >> 11) / 2**53 for bits in splitmix64(stream, COUNT)]
        assert hz.rand(COUNT, dtype=hz.float64).tolist() == expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype):
    uniform = random.uniform(-1, 3, (COUNT,), dtype=dtype).numpy()
    normal = random.normal(2, 0.5, (COUNT,), dtype=dtype).numpy()
    assert uniform.dtype == normal.dtype == dtype
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.kstest(normal, stats.norm(2, 0.5).cdf).pvalue > 1e-3
    for pair in ((uniform, normal), (normal[1:], normal[:-1])):
        assert stats.pearsonr(*pair).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda: hz.randint(-2, 3, (COUNT,)) + 2, [0.2] * 5),
        (lambda: random.bernoulli(0.3, (COUNT,), dtype=hz.int64), [0.7, 0.3]),
        (lambda: hz.multinomial(WEIGHTS * 5, COUNT, replacement=True), WEIGHTS),
        (lambda: hz.multinomial(hz.tile(WEIGHTS, (200, 1)), 200, replacement=True), WEIGHTS),
        (lambda: hz.multinomial(hz.tile(WEIGHTS, (COUNT, 1)), 1), WEIGHTS),
        (lambda: hz.multinomial(hz.tile(WEIGHTS, (COUNT, 1)), 2)[:, 0], WEIGHTS),
        (lambda: random.categorical(hz.log(hz.tile(WEIGHTS, (COUNT, 1)))), WEIGHTS),
    ],
)
def test_discrete_distributions(draw, chances):
    counts, chances = np.bincount(draw().numpy().ravel()), np.array(chances)
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], COUNT * chances[chances > 0]).pvalue > 1e-3


def test_a_permutation_has_each_element_once():
    order = hz.randperm(50).tolist()
    assert sorted(order) == list(range(50)) != order


def test_a_state_can_be_restored():
    hz.rand(3)
    state = random.get_state()
    first, second = hz.randn(4).tolist(), hz.randn(4).tolist()
    random.set_state(state.numpy())
    assert hz.randn(4).tolist() == first != second


def test_a_generator_has_its_own_stream():
    own = hz.rand(3, generator=hz.Generator().manual_seed(0))
    assert own.tolist() == hz.rand(3).tolist()
    assert own.tolist() != hz.rand(3, generator=hz.Generator(1)).tolist()


@pytest.mark.parametrize("rows", [3, COUNT])
def test_a_graph_draws_the_same_numbers(rows):
    def draws(x):
        shape = x.shape
        whole = [hz.randint(shape[0], shape), hz.randperm(shape[0]), hz.multinomial(x, 3, True)]
        return [hz.rand(shape), hz.randn_like(x), hz.bernoulli(x), *whole, random.get_state()]

    x, trace = np.full((rows, 2), 0.5, np.float32), Trace()
    graph = trace_function(draws, free_types([x]), trace)
    results = evaluate_graph(graph, [x, *(tensor.numpy() for tensor in trace.lifted)])
    for ours, eager in zip(results, draws(hz.tensor(x)), strict=True):
        np.testing.assert_array_equal(ours, eager.numpy(), strict=True)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: hz.rand(-1),
        lambda: hz.rand(2, dtype=hz.int64),
        lambda: hz.randint(3, 3),
        lambda: hz.bernoulli(hz.tensor([1.5])),
        lambda: hz.multinomial(hz.tensor([1.0, -1.0]), 1),
        lambda: hz.multinomial(hz.tensor([1.0, 0.0]), 2),
        lambda: random.normal((2, 3)),
        lambda: random.categorical(hz.tensor([0.0, hz.nan])),
        lambda: random.set_state([1, 2, 3]),
    ],
)
def test_bad_arguments_raise(draw):
    with pytest.raises(hz.HybridizeError):
        draw()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: hz.randint(0, 257, (9,), dtype=hz.uint8),
        lambda: hz.randint(-1, 5, (9,), dtype=hz.uint64),
        lambda: hz.randint(0, 2**63 + 1, (9,)),
        lambda: hz.randperm(129, dtype=hz.int8),
    ],
)
def test_integers_must_fit_their_dtype(draw):
    with pytest.raises(hz.HybridizeError, match="do not fit"):
        draw()


def test_integers_may_fill_their_dtype():
    assert set(hz.randint(-128, 128, (9999,), dtype=hz.int8).tolist()) == set(range(-128, 128))
