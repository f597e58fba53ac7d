"""`HabitWarning` comes exactly where PyTorch, run on the same program, does something else."""

import itertools
import operator
import pickle
import random
import warnings

import numpy as np
import pytest

import hybridize as hz

torch = pytest.importorskip("torch")

DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7 - 2
MODES = {"imperative": lambda function: function, "captured": hz.to_static}


def rows(xp, x):
    for row in x:
        row /= 2


def chunk(xp, x):
    left, _ = x.chunk(2, dim=2)
    left *= 3


def listed_row(xp, x):
    parts = [x[0], x[1]]
    parts[0] += 1


def slice_of_data(xp, x):
    part = x.data[0]
    part += 1


def own_base(xp, x):
    y = x * 2
    flat = y.view(-1)
    flat += 1
    return y


def base_in_a_dict(xp, x):
    kept = {"y": [x * 2]}
    part = kept["y"][0][0][1]
    part += 1
    return kept["y"][0]


def through_contiguous(xp, x):
    x[0].contiguous()[0] = 9


def through_flatten(xp, x):
    x.flatten()[0] = 9


def through_detach(xp, x):
    x.detach()[0] += 9


def mask(xp):
    return xp.tensor([1, 0], dtype=xp.uint8)


def mixed_write(xp, x):
    x[0, :, xp.tensor([0, 1, 2])] = x[1, :, :3] * 1


DIFFERENT = {
    **{
        case.__name__: case
        for case in (
            rows, chunk, listed_row, slice_of_data, own_base, base_in_a_dict, through_contiguous,
            through_flatten, through_detach, mixed_write,
        )
    },
    "detach": lambda xp, x: x.detach().mul_(2),
    "relu": lambda xp, x: xp.nn.functional.relu(x[:, :1], inplace=True),
    "init": lambda xp, x: xp.nn.init.zeros_(x.detach()),
    "max": lambda xp, x: x.max(1),
    "min": lambda xp, x: xp.min(x, axis=1, keepdim=True),
    "std": lambda xp, x: x.std(-1),
    "var": lambda xp, x: x.var(),
    "sort": lambda xp, x: x.sort(descending=True),
    "split": lambda xp, x: xp.split(x, 1, 1),
    "split by lengths": lambda xp, x: xp.split(x, [1, 3], 2),
    "repeat": lambda xp, x: x[0, 0].repeat(2),
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 0]),
    "nonzero": lambda xp, x: x.nonzero(),
    "equal": lambda xp, x: x.equal(x),
    "diagonal": lambda xp, x: x.diagonal(),
    "Tensor": lambda xp, x: xp.Tensor([1, 2]),
    "uint8 mask": lambda xp, x: x[mask(xp)],
    "uint8 sum": lambda xp, x: mask(xp).cumsum(dim=0) - 2,
    "mixed": lambda xp, x: x[0, :, xp.tensor([0, 1])],
}  # fmt: skip


def updated_item(xp, x):
    x[0] += 1
    x[:, 1:] *= 2
    x.data[1] -= 3
    x.data += 1


def temporary(xp, x):
    y = xp.cat([x, x], dim=2).permute(0, 2, 1)
    y[..., :2] = y[..., :2] * 8
    y += 1
    return y.mul_(2)


def rebound(xp, x):
    y = x * 2
    y = y.view(-1, 2)
    y[:, 0] = 1
    return y


def made_by_a_helper(xp, x):
    def heads(x):
        y = x + 1
        return y.view(2, -1)

    y = heads(x)
    y[0] = 1
    return y


def copied_there_too(xp, x):
    merged = x.transpose(1, 2).reshape(2, -1)
    merged += 1
    column = x[:, 0].contiguous()
    column[0] = 5
    return (
        merged,
        column,
        x.flip(0).add_(1),
        x[0].diag().add_(1),
        x.detach().clone().add_(1),
        (x * 2).detach().add_(1),
    )


def cloned_without_gradients(xp, x):
    with xp.no_grad():
        return x.clone().add_(1)


SAME = {
    **{
        case.__name__: case
        for case in (
            updated_item, temporary, rebound, made_by_a_helper, copied_there_too,
            cloned_without_gradients,
        )
    },
    "reductions": lambda xp, x: (x.max(), *x.max(dim=1), x.amax(1), xp.max(x, -x), x.sum(1)),
    "spreads": lambda xp, x: (x.std(dim=1), x.var(1, correction=0), x.std(unbiased=True)),
    "pieces": lambda xp, x: (*x.split(1, 1), *xp.split(x, 1, dim=1), *x.sort(dim=0)),
    "repeats": lambda xp, x: (x.repeat(2, 1, 1), x[0, 0].repeat(1), x[0].diagonal()),
    "indices": lambda xp, x: (x[:, 0, [0, 1]], x[[0, 1], :, 0], x[[0, 1], :, [0, 1]]),
    "uint8": lambda xp, x: (x[mask(xp).bool()], mask(xp).sum(dtype=xp.int64)),
}  # fmt: skip


def outcome(xp, case):
    """The results and the argument afterwards, with the warnings on the way."""
    x = xp.tensor(DATA)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = case(xp, x)
    results = results if isinstance(results, tuple | list) else [results]
    arrays = [np.asarray(y) for y in (*results, x) if y is not None]
    return arrays, [w for w in caught if w.category is hz.HabitWarning]


def agree(ours, theirs):
    return len(ours) == len(theirs) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b)
        for a, b in zip(ours, theirs, strict=True)
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_warns_at_the_users_line(name, mode):
    case = DIFFERENT[name]
    ours, caught = outcome(hz, MODES[mode](case))
    assert not agree(ours, outcome(torch, case)[0])
    (place,) = {(w.filename, w.lineno) for w in caught}
    assert place in {(__file__, line) for _, _, line in case.__code__.co_lines()}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SAME)
def test_agreement_is_quiet(name, mode):
    ours, caught = outcome(hz, MODES[mode](SAME[name]))
    assert agree(ours, outcome(torch, SAME[name])[0])
    assert [str(w.message) for w in caught] == []


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.movedim(0, -1),
    lambda x: x.reshape(-1, x.shape[-1]),
    lambda x: x.reshape(x.shape[0], -1),
    lambda x: x.flatten(),
    lambda x: x.unsqueeze(1),
    lambda x: x.contiguous(),
    lambda x: x.detach(),
    lambda x: x[None, -1],
    lambda x: x[..., 0, None],
    lambda x: x[..., :2],
    lambda x: x[:2],
    lambda x: x[..., ::2],
    lambda x: x.chunk(2, dim=-1)[0],
]


def test_a_write_after_any_views_warns_just_if_pytorch_carries_it():
    chance = random.Random(0)
    chains = [
        *itertools.product(VIEWS, repeat=2),
        *(chance.choices(VIEWS, k=4) for _ in range(400)),
    ]
    for chain in chains:

        def case(xp, x, chain=chain):
            for step in chain:
                x = step(x)
            x += 1

        (ours, caught), (theirs, _) = outcome(hz, case), outcome(torch, case)
        assert bool(caught) != agree(ours, theirs), [VIEWS.index(step) for step in chain]


def test_a_mixed_index_warns_just_if_pytorch_orders_the_axes_otherwise():
    for key in itertools.product([0, slice(None), None, [0, 1, 0, 1, 0]], repeat=4):

        def case(xp, x, key=key):
            return xp.stack([x] * 6)[key]

        (ours, caught), (theirs, _) = outcome(hz, case), outcome(torch, case)
        assert bool(caught) != agree(ours, theirs), key


def test_our_own_code_never_warns():
    ours = {"__name__": "hybridize.compat.sample"}
    exec("def run(x):\n    x.detach().add_(1)\n    return x.max(1)", ours)
    assert outcome(hz, lambda xp, x: ours["run"](x))[1] == []


@pytest.mark.parametrize("mode", MODES)
def test_a_write_to_a_state_dict_warns_and_leaves_the_model(mode):
    net = hz.nn.Linear(2, 2)
    before = net.weight.tolist()

    def load(value):
        net.state_dict()["weight"].copy_(value)

    def average(value):
        state = net.state_dict()
        state["weight"] *= value

    for write in (load, average):
        with pytest.warns(hz.HabitWarning, match="load_state_dict"):
            MODES[mode](write)(hz.ones(2, 2) * 2)
    assert net.weight.tolist() == before
    hz.nn.Linear(2, 2).state_dict()["weight"].zero_()  # that model is gone


def test_the_suite_takes_the_warning_for_an_error_before_anything_is_written():
    x = hz.ones(2)
    kept = x.detach()
    with pytest.raises(hz.HabitWarning):
        kept += 1
    assert kept.tolist() == [1, 1]


def test_numpys_spellings_are_quiet():
    x = hz.tensor(DATA)
    assert agree([x.max(axis=1).numpy(), np.std(x).numpy()], [DATA.max(1), DATA.std()])
    assert agree(hz.split(x, 2, axis=2), np.split(DATA, 2, 2))
    assert hz.arange(9)[hz.tensor([8, 1], hz.uint8)].tolist() == [8, 1]  # too short for a mask


def test_a_view_stays_refused_while_any_base_is_in_use():
    x = part = hz.zeros(40, 2)
    for _ in range(30):
        part = part[1:]
    for view in (part, x[0][None], x.data[0], hz.zeros(2).expand(3, 2)):
        with pytest.raises(ValueError, match="clone"):
            view[0] = 1


def test_long_chains_of_views_keep_a_short_record():
    part = hz.zeros(200)
    for _ in range(199):
        part = part[1:]
    assert len(part._steps) < 20
    assert operator.setitem(part, 0, 1) is None and part.tolist() == [1]


@pytest.mark.parametrize("mode", MODES)
def test_type_converts_and_still_describes(mode):
    x = hz.tensor([1.5], requires_grad=True)
    wide = MODES[mode](lambda x: (x * 2).type(hz.float64))(x)
    assert (wide.dtype, hz.grad(wide.sum(), x).tolist()) == (hz.float64, [2])
    assert x.type == pickle.loads(pickle.dumps(x.type)) == (hz.float32, (1,))
    assert (str(x.type), x.type.rank) == ("float32[1]", 1)
