"""Generators under `to_static` and from files, beside the same generators run by Python."""

import itertools
import json
import threading
import zipfile

import pytest
from capture.agreement import VECTORS, assert_same

import hybridize as hz
from hybridize import nn

VECTOR = [hz.InputSpec([None])]


def halving(x):
    while abs(x).max() > 0.4:
        x = x / 2
        yield x


def mixed(x):
    yield "start", len(x)
    for index, value in enumerate(x):
        if value < -2:
            return index
        if value > 0:
            yield {"index": index, "value": value.item()}
    yield None


def delegating(x):
    yield from halving(x)
    yield from (value * 2 for value in x if value > 0)


def growing(x):
    seen = []
    for value in x:
        seen.append(value)
        yield hz.stack(seen)
        x[0] += 1  # which must not reach an item that has been given out


def expression(x):
    return (value.item() for value in x)


def failing(x):
    for value in x:
        assert value > -1.2, "too low"
        yield value.clone()


def drained(generator):
    items = []
    try:
        while True:
            items.append(next(generator))
    except StopIteration as stop:
        return items, stop.value
    except AssertionError as error:
        return items, str(error).splitlines()[0]


@pytest.mark.parametrize("function", [halving, mixed, delegating, growing, expression, failing])
def test_one_graph_yields_what_python_yields(function):
    static = hz.to_static(function)
    for values in VECTORS:
        assert_same(drained(static(hz.tensor(values))), drained(function(hz.tensor(values))))
    assert static.captures == 1


class Endless(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", hz.zeros(()))
        self.log = []

    def forward(self, x):
        try:
            while True:
                self.steps += 1
                yield x * self.steps
        finally:
            self.log.append("closed")


def test_nothing_runs_before_it_is_asked_for_and_closing_stops_the_loop():
    net, threads = Endless().hybridize(), set(threading.enumerate())
    stream = net(hz.ones(1))
    assert net.steps == 0
    for count in (1, 2, 3):
        assert (next(stream).item(), net.steps.item(), net.log) == (count, count, [])
    (producer,) = (t for t in set(threading.enumerate()) - threads if t.name == "hybridize stream")
    stream.close()
    producer.join(60)
    assert (producer.is_alive(), net.steps.item(), net.log) == (False, 3, ["closed"])
    assert next(net(hz.ones(1))).item() == 4  # and dropping it closes it too
    assert net.log == ["closed"] * 2


def test_streams_of_one_graph_take_turns():
    static, a, b = hz.to_static(halving), hz.tensor([9.0]), hz.tensor([5.0, -7.0])
    expected = list(zip(halving(a), halving(b), strict=True))
    assert_same(list(zip(static(a), static(b), strict=True)), expected)


def noisy(x):
    for value in x:
        yield value + hz.rand(())


def test_draws_between_items_are_those_of_python(tmp_path):
    def run(function):
        hz.manual_seed(5)
        return [(item, hz.rand(())) for item in function(hz.ones(3))]

    hz.save(noisy, tmp_path / "noisy.hz", VECTOR)
    assert_same(run(hz.to_static(noisy)), run(noisy))
    assert_same(run(hz.load(tmp_path / "noisy.hz")), run(noisy))


def test_a_weight_that_changes_during_a_pause_is_refused():
    layer = nn.Linear(1, 1)
    stream = hz.to_static(lambda x: (layer(row) for row in x))(hz.ones((3, 1)))
    item = next(stream)
    with pytest.raises(hz.HybridizeError, match="No gradient flows"):
        item.sum().backward()
    with hz.no_grad():
        layer.weight += 1
    with pytest.raises(hz.CaptureError, match="changed while this generator was paused"):
        next(stream)


def test_a_value_cannot_be_sent():
    stream = hz.to_static(halving)(hz.tensor([9.0]))
    next(stream)
    with pytest.raises(hz.HybridizeError, match="cannot be sent"):
        stream.send(1)


def counted(x, count):
    for index in range(count):
        x = x * 2
        yield index, {"x": x}


def test_a_saved_generator_is_a_generator(tmp_path):
    hz.save(counted, tmp_path / "counted.hz", [*VECTOR, 3])
    loaded, x = hz.load(tmp_path / "counted.hz"), hz.tensor([1.0, 3.0])
    for count in (0, 1, 5):
        assert_same(list(loaded(x, count)), list(counted(x, count)))
    assert_same(list(itertools.islice(loaded(x, 1 << 60), 2)), list(counted(x, 2)))
    assert json.loads(zipfile.ZipFile(tmp_path / "counted.hz").read("graph.json"))["version"] == 2


def test_what_a_file_cannot_yield_is_refused(tmp_path):
    with pytest.raises(hz.CaptureError, match="one structure"):
        hz.save(delegating, tmp_path / "a.hz", VECTOR)
    pytest.importorskip("onnx")
    with pytest.raises(hz.HybridizeError, match="cannot yield"):
        hz.save(halving, tmp_path / "a.onnx", VECTOR)


def test_the_tools_run_a_generator_to_its_end():
    x = hz.tensor([9.0, 1.0])
    assert hz.verify(halving, x)
    assert any("divide" in kernel.ops for kernel in hz.explain(halving, x).kernels)
