"""Steps under interruption, threads and fork."""

import gc
import inspect
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn, optim
from hybridize._capture.driver import attempts
from hybridize._host import long_work, turns


def is_finaliser(frame):
    """Python reports and drops what `__del__` raises, or a generator while it is discarded."""
    return frame.f_code.co_name == "__del__" or frame.f_code.co_flags & inspect.CO_GENERATOR


class Interrupts:
    """Raises KeyboardInterrupt at one bytecode, and again at the `second` call or return after it."""

    def __init__(self, first, second=None):
        self.first, self.second = first, second

    def trace(self, frame, event, argument):
        if is_finaliser(frame):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            self.first -= 1
            if self.first < 0:
                sys.setprofile(None if self.second is None else self.profile)
                raise KeyboardInterrupt
        return self.trace

    def profile(self, frame, event, argument):
        self.second -= 1
        if self.second < 0 and frame.f_code.co_filename != __file__ and not is_finaliser(frame):
            raise KeyboardInterrupt

    def stop(self, function):
        """Whether the call was interrupted."""
        try:
            sys._getframe().f_trace_opcodes = True  # Python 3.12 looks when tracing starts
            sys.settrace(self.trace)
            function()
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
            sys.setprofile(None)
            hz.set_grad_enabled(True)
        return self.first < 0


class Training:
    """Each step adds 1 to everything that `counts` gives."""

    def __init__(self, report=None):
        self.weights = [nn.Parameter(hz.zeros(40)), nn.Parameter(hz.zeros(40))]
        self.optimizer = optim.SGD(self.weights, lr=1.0, momentum=1e-30)
        self.report = report or (lambda: None)
        self.calls = 0
        self.losses = None if report else []  # after a call to Python, its length would be guarded

    def step(self):
        self.optimizer.zero_grad()
        loss = -(self.weights[0] + self.weights[1]).sum()
        loss.backward()
        self.optimizer.step()
        self.calls += 1
        self.report()
        if self.losses is not None:
            self.losses.append(loss.detach())

    def tensor_counts(self):
        steps = [state["step"].item() for state in self.optimizer.state.values()]
        return {*steps, *(value for weight in self.weights for value in weight.tolist())}

    def counts(self):
        return {
            *self.tensor_counts(),
            self.calls,
            self.calls if self.losses is None else len(self.losses),
        }


def interrupt_everywhere(step, counts, second=None, stride=1):
    step()
    step()
    advances = set()
    for first in itertools.count(0, stride):
        step()  # so that each interrupted call would run the same bytecodes
        (before,) = counts()
        was_stopped = Interrupts(first, second).stop(step)
        assert counts() in ({before}, {before + 1}), f"at bytecode {first}"
        assert not turns._queue
        if not was_stopped:
            break
        advances.add(min(counts()) - before)
    assert 0 in advances
    return advances


@pytest.mark.parametrize(("second", "stride"), [(None, 3), (0, 11), (2, 13), (15, 17)])
def test_an_interrupted_step_is_made_whole_or_not_at_all(second, stride):
    training = Training()
    assert 1 in interrupt_everywhere(hz.to_static(training.step), training.counts, second, stride)


def test_an_interrupted_step_that_calls_python_is_whole():
    training = Training(hz.eager(lambda: None))
    interrupt_everywhere(hz.to_static(training.step), training.counts, stride=41)


@pytest.mark.parametrize("second", [None, 2])
def test_an_interrupted_imperative_update_is_whole(second):
    training = Training()
    training.step()
    assert 1 in interrupt_everywhere(training.optimizer.step, training.tensor_counts, second, 211)


def test_an_interrupted_program_is_whole():
    layer, program = nn.Linear(2, 1), hz.static.Program()
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    with hz.static.program_guard(program):
        loss = -layer(hz.static.data("x", [1, 2])).sum()
        optim.SGD(layer.parameters(), lr=1.0).minimize(loss)
    executor, feed = hz.static.Executor(), {"x": np.ones((1, 2), np.float32)}
    interrupt_everywhere(
        lambda: executor.run(program, feed),
        lambda: {*layer.weight.tolist()[0], *layer.bias.tolist()},
        stride=3,
    )


@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_step_updates_in_place_unless_a_snapshot_is_taken_while_it_runs(layout, monkeypatch):
    layer, snapshots = nn.Linear(4, 8), []
    optimizer = optim.Adam(layer.parameters())

    @hz.to_static
    def step(x):
        print("running")
        optimizer.zero_grad()
        layer(x).sum().backward()
        optimizer.step()

    x = hz.as_tensor(np.ones((4, 4, 4, 4), np.float32).transpose(layout))
    for _ in range(3):
        step(x)
    address = layer.weight.numpy().ctypes.data
    step(x)
    assert layer.weight.numpy().ctypes.data == address

    before = layer.weight.numpy().copy()
    monkeypatch.setattr(sys.stdout, "write", lambda text: snapshots.append(layer.weight.detach()))
    step(x)
    monkeypatch.undo()
    np.testing.assert_array_equal(snapshots[0], before)
    assert (layer.weight.numpy() != before).all()


class Counters(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("first", hz.zeros(()))
        self.register_buffer("second", hz.zeros(()))

    def forward(self, x):
        self.first += 1
        self.second += 1
        return x @ x


def test_a_loaded_model_writes_all_its_state_and_loses_none(tmp_path):
    hz.save(Counters(), tmp_path / "model.hz", [hz.InputSpec([100, 100])])
    model, x = hz.load(tmp_path / "model.hz"), hz.ones(100, 100)

    def counts():
        return {value.item() for value in model.state_dict().values()}

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model, [x] * 200))
    assert counts() == {200}
    assert 1 in interrupt_everywhere(lambda: model(x), counts, stride=7)


def test_threads_lose_no_step_and_share_no_draw():
    training, x = Training(), hz.ones(100, 100)
    step = hz.to_static(training.step)
    draw = hz.to_static(lambda x: (hz.rand((), dtype=hz.float64), x @ x))

    def work(_):
        step()
        return draw(x)[0].item(), hz.rand((), dtype=hz.float64).item()

    with ThreadPoolExecutor(4) as pool:
        draws = np.array(list(pool.map(work, range(200))))
    assert training.counts() == {200}
    assert len(np.unique(draws)) == 400


def test_a_turn_that_could_not_leave_holds_nobody_up(monkeypatch):
    abandoned = turns.Turn({1})
    monkeypatch.setattr(abandoned.__class__, "_insist", lambda self: None)
    with pytest.raises(ZeroDivisionError):
        abandoned.take(lambda _: 1 / 0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(turns.Turn({1}).take, id).result(5)
    assert not turns._queue


def test_calls_that_write_different_objects_run_together():
    barrier = threading.Barrier(1)
    meet = hz.eager(lambda: barrier.wait(5) * 0)
    trainings = [Training(meet), Training(meet)]
    steps = [hz.to_static(training.step) for training in trainings]
    for step in steps:
        step()
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda step: step(), steps))
    assert [training.counts() for training in trainings] == [{2}, {2}]


def test_a_graph_that_waits_for_a_writer_in_python_warns_and_does_not_hang(monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE", 0.01)
    with ThreadPoolExecutor(1) as pool, pytest.warns(RuntimeWarning, match="goes ahead"):
        turns.Turn({1}, calls_python=True).take(
            lambda _: pool.submit(turns.Turn({1}).take, id).result(5)
        )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_does_not_wait_for_threads_that_it_lacks():
    training, entered, leave = Training(), threading.Event(), threading.Event()
    step = hz.to_static(training.step)
    step()
    runner = step.entries[0].runner

    def hold(turn):
        with attempts.lock, long_work._without_collections(), runner.executable._lock:
            entered.set()
            leave.wait()

    thread = threading.Thread(target=turns.Turn({id(training)}).take, args=(hold,))
    thread.start()
    entered.wait()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            step()
            runner.executable.variant(monitored=True)
            works = hz.to_static(lambda x: x + 1)(hz.ones(1)).item() == 2 and gc.isenabled()
            os._exit(0 if works and training.counts() == {2} else 1)
        finally:
            os._exit(2)
    leave.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
