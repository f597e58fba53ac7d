"""The proof of row independence, against running each request alone with NumPy."""

import math

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn
from hybridize._formats.save import as_model
from hybridize._ops.replay import evaluate_graph
from hybridize._serve.rows import prove

F = nn.functional
hz.manual_seed(0)
LINEAR, TABLE, LSTM = nn.Linear(4, 4), nn.Embedding(9, 4), nn.LSTM(4, 3, batch_first=True)
ATTENTION = nn.MultiheadAttention(4, 2, batch_first=True)
CONVOLUTIONS = nn.Sequential(
    nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.ConvTranspose2d(2, 2, 2)
).eval()


def branches_on_data(x):
    return x * 2 if x.sum() > 0 else -x


def branches_on_count(x):
    return x * 2 if x.shape[0] > 2 else -x


def branches_on_width(x):
    return x * 2 if x.shape[1] > 2 else -x


def loops_on_data(x):
    while x.max() < 10:
        x = abs(x) * 2 + 1
    return x


def loops_on_count(x):
    for _ in range(x.shape[0]):
        x = x + 1
    return x


def rolls_in_a_loop(x):
    for _ in range(x.shape[1]):
        x = hz.roll(x, 1, axis=0)
    return x


def asserts_any(x):
    assert (x > 0).any()
    return x


def asserts_all(x):
    assert (x > -100).all()
    return x


def asserts_count(x):
    assert x.shape[0] > 1
    return x


def assigned(x, key, value=0):
    y = x.clone()
    y[key] = value
    return y


INDEPENDENT = {
    "first column set": lambda x: assigned(x, (slice(None), 0)),
    "linear": lambda x: F.gelu(LINEAR(x)).softmax(-1),
    "time major": lambda x: LINEAR(hz.permute_dims(x, (1, 0, 2)).reshape(-1, 4)).reshape(
        x.shape[1], x.shape[0], 4
    ),
    "flattened": lambda x: x.reshape(-1, 4),
    "embedding": lambda x: TABLE(hz.argmax(x, axis=-1)).mean(axis=1),
    "lstm": lambda x: LSTM(x)[0],
    "lstm state": lambda x: LSTM(x)[1][0],
    "attention": lambda x: ATTENTION(x, x, x)[0],
    "convolutions": lambda x: CONVOLUTIONS(x[:, None]),
    "norm": lambda x: F.layer_norm(x, (4,)),
    "pieces": lambda x: hz.concat([x[:, 1:], hz.cumulative_sum(x, axis=1)], axis=1),
    "width": branches_on_width,
    "all": asserts_all,
}
DEPENDENT = {
    "first row set": lambda x: assigned(x, 0),
    "corner set": lambda x: assigned(x, (0, 0, 0)),
    "leading row set": lambda x: assigned(x, slice(1)),
    "centred": lambda x: x - x.mean(axis=0),
    "softmax": lambda x: x.softmax(0),
    "gram": lambda x: x[:, 0] @ x[:, 0].T,
    "pairs": lambda x: (x[:, None] - x[None]).sum(axis=1),
    "running": lambda x: hz.cumulative_sum(x, axis=0),
    "reversed": lambda x: x[::-1],
    "sorted": lambda x: hz.sort(x, axis=0),
    "first": lambda x: x - x[0],
    "scaled": lambda x: x / x.shape[0],
    "position": lambda x: x + hz.arange(x.shape[0])[:, None, None],
    "stacked": lambda x: hz.concat([x, x + 1]),
    "regrouped": lambda x: x.reshape(4, x.shape[0], -1).sum(axis=0),
    "interleaved": lambda x: hz.permute_dims(x, (1, 0, 2)).reshape(-1, 4),
    "crossed": lambda x: x.reshape(-1, 4) + hz.permute_dims(x, (1, 0, 2)).reshape(-1, 4),
    "masked": lambda x: x[x > 0],
    "random": lambda x: x + hz.random.normal(size=()),
    "statistics": lambda x: F.batch_norm(x, None, None, training=True),
    **{
        f.__name__: f
        for f in (
            *(branches_on_data, branches_on_count, loops_on_data, loops_on_count),
            *(rolls_in_a_loop, asserts_any, asserts_count),
        )
    },
}


def captured(function):
    model = as_model(function, [hz.InputSpec([None, None, 4])])
    return model, model.entries["forward"].inference


def check_against_lone_runs(model, routine, proof, random):
    def run(x):
        return evaluate_graph(routine.graph, [x, *(model.tensors[n]._data for n in routine.state)])

    requests = [random.standard_normal((n, 4, 4)).astype("float32") for n in (1, 2, 1)]
    alone = zip(*map(run, requests), strict=True)
    for joined, parts, axis in zip(run(np.concatenate(requests)), alone, proof.split, strict=True):
        for expected in parts if axis is None else [np.concatenate(parts, axis)]:
            np.testing.assert_allclose(joined, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(name):
    model, routine = captured(INDEPENDENT[name])
    proof = prove(routine)
    assert not isinstance(proof, str), proof
    check_against_lone_runs(model, routine, proof, np.random.default_rng(0))


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_rows_are_refused(name):
    assert isinstance(prove(captured(DEPENDENT[name])[1]), str)


def random_step(x, random):
    axis = int(random.integers(x.ndim))
    order = tuple(int(a) for a in random.permutation(x.ndim))
    shuffled = [x.shape[a] for a in order]
    first = (*[slice(None)] * axis, slice(1))
    steps = [
        lambda: assigned(x, first),
        lambda: assigned(x, first, hz.tanh(x[first])),
        lambda: x[first],
        lambda: hz.take(x, hz.tensor([0, 0]), axis=axis),
        lambda: hz.permute_dims(x, order),
        lambda: x.reshape(*shuffled),
        lambda: x.reshape(math.prod(shuffled[:2]), 1, *shuffled[2:]),
        lambda: x - x.mean(axis=axis, keepdims=True),
        lambda: hz.cumulative_sum(x, axis=axis),
        lambda: hz.flip(x, axis=axis),
        lambda: hz.concat([x, hz.tanh(x)], axis=axis),
        lambda: hz.tanh(x @ x.mT / 8),
        lambda: x + x.reshape(*shuffled).reshape(*x.shape),
    ]
    return steps[random.integers(len(steps))]()


def test_every_proof_of_a_random_program_is_true():
    from hybridize._formats.making.from_function import build_model
    from hybridize._formats.model import Port
    from hybridize._ir import Symbol

    proved = 0
    for seed in range(400):

        def program(inputs, training, seed=seed):
            x, random = inputs["x"], np.random.default_rng(seed)
            for _ in range(3):
                x = random_step(x, random)
            return [x]

        model = build_model(program, [Port("x", None, (Symbol(), 4, 4))], ["y"], {}, source="")
        routine = model.entries["forward"].inference
        if not isinstance(proof := prove(routine), str):
            proved += 1
            check_against_lone_runs(model, routine, proof, np.random.default_rng(seed))
    assert 50 < proved < 350
