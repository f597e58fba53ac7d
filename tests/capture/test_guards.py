"""Outside state: changes are seen, and writes happen once on each call."""

import copy
import dataclasses
import pickle
import threading
import types
from typing import NamedTuple

import numpy as np
import pytest
from capture.agreement import assert_same

import hybridize as hz
from hybridize import nn

pytestmark = pytest.mark.usefixtures("evaluated")
OFFSET = 1.0
calls = 0


def test_globals_cells_attributes_and_items_are_seen(monkeypatch):
    factor, settings, table = 2, types.SimpleNamespace(mode="add", sizes=[1]), {"k": (1, 2.0)}

    def function(x):
        x = x * factor + OFFSET + table["k"][1] + table.get("late", 0) + sum(settings.sizes)
        return x if settings.mode == "add" else -x

    static, x = hz.to_static(function), hz.ones(2)
    changes = [
        lambda: monkeypatch.setitem(globals(), "OFFSET", 5.0),
        lambda: setattr(settings, "mode", "negate"),
        lambda: settings.sizes.append(4),
        lambda: table.update(k=(1, 7.0)),
        lambda: table.update(late=3),
    ]
    for change in changes:
        static(x)
        change()
        assert_same(static(x), function(x))
    factor = 9
    assert_same(static(x), function(x))


def test_methods_and_class_attributes_are_seen(monkeypatch):
    class Scaler:
        factor = 2

        def apply(self, x):
            return x * self.factor

    scaler = Scaler()
    static, x = hz.to_static(lambda x: scaler.apply(x)), hz.ones(())
    assert static(x) == 2
    Scaler.factor = 3
    assert static(x) == 3
    scaler.factor = 4
    assert static(x) == 4
    Scaler.apply = lambda self, x: -x
    assert static(x) == -1


def test_weights_arrays_and_floats_are_inputs():
    layer, mask, rate = nn.Linear(2, 2), np.ones(2, np.float32), [0.5]
    function = lambda x: layer(x) * mask * rate[0]  # noqa: E731
    static, x = hz.to_static(function), hz.ones((1, 2))
    static(x)
    layer.load_state_dict({"weight": np.eye(2, dtype="f"), "bias": np.zeros(2, "f")})
    mask[0], rate[0] = 3, 0.25
    assert_same(static(x), function(x))
    assert static.captures == 1
    for _ in range(5):
        layer.weight = nn.Parameter(hz.random.randn(2, 2))
        assert_same(static(x), function(x))
    assert static.captures <= 3


def test_numbers_that_keep_changing_stop_causing_captures():
    def function(x, count, scale):
        for _ in range(count):
            x = x * scale if scale > 1 else x + scale
        return x, count + 1

    static = hz.to_static(function)
    for step in range(12):
        arguments = hz.ones(2), step, 0.3 * step
        assert_same(static(*arguments), function(*arguments))
    assert static.captures <= 3


def test_a_number_that_must_be_known_is_specialised():
    static = hz.to_static(lambda x, axis: x.sum(axis=axis))
    for axis in (0, 1, 0, 1):
        assert static(hz.ones((2, 3)), axis).shape == (3 - axis,)
    assert static.captures == 2
    columns = hz.to_static(lambda x: hz.meshgrid(*x.T, indexing="xy"))
    assert [len(columns(hz.ones(shape))) for shape in [(2, 3), (5, 3), (2, 4)]] == [3, 3, 4]
    assert columns.captures == 2


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.history, self.last = 0, [], {}
        self.register_buffer("mean", hz.zeros(2))
        self.cache = (hz.zeros((0, 2)), 0.0)

    def forward(self, x):
        global calls
        calls += 1
        self.steps += 1
        if x.sum() > 0:
            self.mean += x
            self.history.append(float(x[0]))
        self.last["x"] = x * 2
        self.cache = (hz.concat([self.cache[0], x[None]]), self.cache[1] + 0.5)
        return self.cache[0].sum() * self.steps


def test_writes_to_outside_state_happen_once_on_each_call():
    plain, static, before = Stateful(), Stateful().hybridize(), calls
    for value in (1.0, -2.0, 3.0, 4.0):
        assert_same(static(hz.full((2,), value)), plain(hz.full((2,), value)))
        for name in ("steps", "history", "last", "mean", "cache"):
            assert_same(getattr(static, name), getattr(plain, name))
    assert calls == before + 8
    assert static.captures == 1


def test_a_write_after_an_inner_loop_reaches_outside_state():
    total = hz.zeros(())

    @hz.to_static
    def function(x):
        for _ in x:
            count = 0
            for item in x:
                count += int(item)
            total.add_(count)

    function(hz.ones(3))
    assert total.item() == 9


def test_a_call_that_raises_changes_nothing():
    state = types.SimpleNamespace(count=0, total=hz.zeros(()))

    @hz.to_static
    def function(x):
        state.count += 1
        state.total += x
        assert x > 0

    function(hz.tensor(2.0))
    with pytest.raises(AssertionError):
        function(hz.tensor(-1.0))
    assert (state.count, state.total.item()) == (1, 2.0)


def test_arguments_that_are_changed_or_are_one_object():
    def function(a, b, log):
        a += 1
        log.append(len(log))
        return a, b * 1

    static = hz.to_static(function)
    a, b, log = hz.zeros(2), hz.zeros(2), []
    first, second = static(a, b, log)
    assert first is a and a.tolist() == [1, 1] and second.tolist() == [0, 0] and log == [0]
    assert static(a, a, [])[1].tolist() == [2, 2]
    assert static(a, b, [])[1].tolist() == [0, 0]


def test_an_argument_that_is_also_outside_state():
    total = hz.zeros(())

    @hz.to_static
    def function(x):
        total.add_(1)
        return x * 1

    assert [function(x).item() for x in (hz.zeros(()), total, hz.zeros(()))] == [0, 2, 0]


class Batch(NamedTuple):
    x: object
    name: str


@dataclasses.dataclass
class Options:
    shift: object
    flip: bool = False


def test_nested_arguments_and_results():
    def function(batch, extras, *, options):
        y = batch.x + extras["terms"][0] + options.shift
        return {"y": Batch(-y if options.flip else y, batch.name), "n": [len(y), None]}

    static = hz.to_static(function)
    for size in (2, 5):
        args = Batch(hz.ones(size), "a"), {"terms": [hz.ones(size)]}
        options = Options(hz.tensor(1.0 * size))
        assert_same(static(*args, options=options), function(*args, options=options))
    assert static.captures == 1


def test_numpy_inputs_of_any_layout():
    static = hz.to_static(lambda x: x @ x.T)
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    for x in (base, base.T, base[::2, ::-1], np.broadcast_to(base[0], (3, 6))):
        np.testing.assert_array_equal(static(x), x @ x.T)
    assert static.captures == 1


def test_input_spec():
    spec = [hz.InputSpec(("n", 3)), hz.InputSpec(("n",), name="weights")]
    static = hz.to_static(lambda x, w: x * w[:, None], input_spec=spec)
    assert [static(hz.ones((n, 3)), hz.ones(n)).shape for n in (1, 4)] == [(1, 3), (4, 3)]
    with pytest.raises(hz.ShapeError, match="weights must have shape"):
        static(hz.ones((2, 3)), hz.ones(1))
    with pytest.raises(TypeError, match="float32"):
        static(np.ones((2, 3)), hz.ones(2))
    assert static.captures == 1


def test_repeated_captures_warn_and_the_cache_is_bounded():
    static = hz.to_static(lambda x, label: x + len(label))
    with pytest.warns(UserWarning, match="label is 'xxxxxx'"):
        for length in range(40):
            static(hz.ones(()), "x" * length)
    assert len(static.entries) == 32


def test_first_calls_from_many_threads_capture_once():
    static, results = hz.to_static(lambda x: x * 2 if x.sum() > 0 else x), {}

    def call(value):
        results[value] = static(hz.tensor(float(value))).item()

    threads = [threading.Thread(target=call, args=(value,)) for value in range(-3, 4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == {value: max(value, 2 * value) for value in range(-3, 4)}
    assert static.captures == 1


def test_disabling(monkeypatch):
    monkeypatch.setenv("HYBRIDIZE_DISABLE", "1")
    static = hz.to_static(lambda x: x.numpy().sum())
    assert static(np.ones(3, np.float32)) == 3 and static.captures == 0


@hz.to_static
def decorated(x):
    return x + 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copies_have_their_own_weights(duplicate):
    net, x = nn.Linear(2, 1, bias=False).hybridize(), hz.ones((1, 2))
    expected = net(x)
    for twin in (duplicate(net), duplicate(hz.to_static(net))):
        assert_same(twin(x), expected)
        getattr(twin, "function", twin).load_state_dict({"weight": np.zeros((1, 2), "f")})
        assert twin(x).item() == 0 and twin.captures == 1
    assert_same(net(x), expected)
    assert duplicate(decorated) is decorated
