"""What keeps the first call of a deep model short, and tells the user of a long one."""

import io
import random
import time

import pytest

import hybridize as hz
from hybridize import nn
from hybridize._capture.export import capture
from hybridize._capture.state.heap import Heap
from hybridize._host import long_work


def test_heaps_differ_where_dicts_would():
    draw, heaps = random.Random(0), [Heap(), Heap()]
    for _ in range(2000):
        heap, other, slot = draw.choice(heaps), draw.choice(heaps), (draw.randrange(30), "x")
        match draw.randrange(8):
            case 0:
                heaps.append(Heap(heap))
            case 1:
                heap.pop(slot, None)
            case 2:
                heap.setdefault(slot, 7)
            case _:
                heap[slot] = draw.randrange(3)
        assert set(heap.differences(other)) == {slot for slot, _ in heap.items() ^ other.items()}


def test_no_grad_cuts_only_where_a_gradient_could_enter():
    layer = nn.Linear(3, 3)

    def loss(x):
        with hz.no_grad():
            y = x
            for _ in range(5):
                y = (y * 2).tanh()
            y = y * layer.bias
        return (layer(x) * y).sum()

    x = hz.tensor([[0.1, -0.2, 0.3]], requires_grad=True)
    ops = [getattr(node.op, "function", None) for node in capture(loss, [x]).graph.walk()]
    assert ops.count("stop_gradient") == 2
    wanted, found = (hz.grad(f(x), [x, layer.bias]) for f in (loss, hz.to_static(loss)))
    assert all(hz.allclose(a, b) for a, b in zip(wanted, found, strict=True))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_alone_is_shown_progress(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(long_work, "_QUIET_SECONDS", 0)
    with long_work.long_work(lambda: "compiling"):
        end = time.monotonic() + (30 if is_terminal else 0.1)
        while not stream.getvalue() and time.monotonic() < end:
            time.sleep(0.01)
    text = stream.getvalue()
    assert text.startswith("\rhybridize: compiling, ") and text.endswith(" \r") or not is_terminal
    assert bool(text) == is_terminal
