"""Threads, processes, the code cache, memory and failures in native code."""

import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import assert_same, compiled, normal

import hybridize as hz
from hybridize._host import deadlines, threads

PRELUDE = """
import gc, os, sys, time, numpy as np, hybridize as hz
def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
f = hz.to_static(lambda a: hz.relu(a @ a).sum())
a = np.ones((300, 300), np.float32)
def check():
    assert f(a).item() == 300**3
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def script(tmp_path):
    def start(code, **variables):
        path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        path.write_text(PRELUDE + textwrap.dedent(code))
        return subprocess.Popen([sys.executable, path], env=os.environ | variables)

    return start


def test_eight_threads_make_the_first_call_together():
    net = hz.nn.Sequential(hz.nn.Conv2d(8, 32, 3), hz.nn.ReLU(), hz.nn.Conv2d(32, 32, 3)).eval()
    inputs = [normal(1 + n % 2, 8, 20 + n, 30) for n in range(8)]
    expected, barrier = [net(hz.tensor(x)).numpy() for x in inputs], threading.Barrier(8)
    net.hybridize()

    def work(x):
        barrier.wait()
        return [net(x).numpy() for _ in range(40)]

    with ThreadPoolExecutor(8) as pool:
        for results, want in zip(pool.map(work, inputs), expected, strict=True):
            assert_same(results[:1], [want])
            assert all(np.array_equal(result, results[0]) for result in results)
    assert net.captures == 1


def test_a_thread_with_a_small_stack_trains_and_predicts(script):
    code = """
        import threading
        layers = [hz.nn.Conv2d(64, 64, 3), hz.nn.ReLU(), hz.nn.Conv2d(64, 128, 1)]
        net = hz.nn.Sequential(*layers, hz.nn.Conv2d(128, 1, 45))
        x, found = hz.randn(1, 64, 50, 50), []
        def work():
            net.zero_grad()
            net.train()(x).sum().backward()
            with hz.no_grad():
                found.append((net.eval()(x).tolist(), net[0].weight.grad.tolist()))
        net.hybridize()
        work()
        threading.stack_size(64 << 10)
        (thread := threading.Thread(target=work)).start()
        thread.join()
        assert found[0] == found[1]
    """
    assert script(code, HYBRIDIZE_THREADS="1").wait(60) == 0


@linux_only
def test_fork_after_the_pool_has_started(script):
    code = """
        check()
        if (child := os.fork()) == 0:
            check()
            assert len(os.listdir("/proc/self/task")) >= 3
            os._exit(0)
        check()
        assert os.waitpid(child, 0)[1] == 0
    """
    assert script(code, HYBRIDIZE_THREADS="3").wait(60) == 0


@linux_only
def test_one_allowed_core(script):
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert hz.get_num_threads() == 1
        hz.set_num_threads(5)
        check()
    """
    assert script(code, HYBRIDIZE_THREADS="").wait(60) == 0


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, float("inf")),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
    ],
)
def test_cgroup_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._quota(tmp_path) == cores


@linux_only
def test_idle_workers_sleep(script):
    code = """
        before = set(os.listdir("/proc/self/task"))
        check()
        time.sleep(0.5)
        workers = set(os.listdir("/proc/self/task")) - before
        assert {open(f"/proc/self/task/{w}/stat").read().split()[2] for w in workers} == {"S"}
    """
    assert script(code, HYBRIDIZE_THREADS="3").wait(60) == 0


def test_a_cache_that_is_shared_damaged_foreign_or_unwritable(script, tmp_path):
    cache = tmp_path / "cache"
    together = [script("check()", HYBRIDIZE_CACHE=str(cache)) for _ in range(3)]
    assert [process.wait(60) for process in together] == [0, 0, 0]
    first, second, third, *_ = files = sorted(cache.iterdir())
    whole = [path.read_bytes() for path in files]
    first.write_bytes(whole[1])
    second.write_bytes(whole[1][:-40])
    third.write_bytes(whole[2][:200] + bytes(64) + whole[2][264:] + b"x")
    assert script("check()", HYBRIDIZE_CACHE=str(cache)).wait(60) == 0
    assert [path.read_bytes() for path in files] == whole
    assert script("check()", HYBRIDIZE_CACHE=str(cache), HYBRIDIZE_CPU="generic").wait(60) == 0
    assert script("check()", HYBRIDIZE_CACHE=str(first / "inside a file")).wait(60) == 0


@linux_only
def test_memory_is_flat_over_calls_sizes_failures_and_models(script):
    code = """
        def grow(x, i):
            rows = [x[i]]
            while len(rows) < 3:
                rows.append(x[x > 0].sum() * x[i])
            return hz.stack(rows) @ x.T, x * 2
        g, small, at = hz.to_static(grow), hz.ones((4, 40)), hz.tensor(1)
        def calls(count):
            for _ in range(count):
                g(small, at)
        def sizes(count):
            for n in np.random.default_rng(0).permutation(2000)[:count]:
                g(hz.ones((int(n) + 2, 40)), at)
        def failures(count):
            for _ in range(count):
                try:
                    g(hz.ones((1, 4000)), at)
                except IndexError:
                    pass
        def models(count):
            for n in range(count):
                hz.nn.Linear(256, 256).eval().hybridize()(np.ones((2, 256), np.float32))
                n % 10 or gc.collect()
        for work, count in ((calls, 100_000), (sizes, 2000), (failures, 2000), (models, 500)):
            work(count // 10)
            before = resident()
            work(count)
            assert resident() - before < 8, (work, resident() - before)
    """
    assert script(code).wait(300) == 0


def test_impossible_sizes_raise():
    fill = hz.to_static(lambda n: hz.ones((int(n), int(n))))
    for size, error in ((1 << 24, MemoryError), (1 << 40, MemoryError), (-1, ValueError)):
        with pytest.raises(error):
            fill(hz.tensor(size))
    assert fill(hz.tensor(2)).tolist() == [[1, 1], [1, 1]]


def test_bad_indices_and_divisors_raise():
    pick, divide = hz.to_static(lambda x, i: x[i]), hz.to_static(lambda x, y: x // y)
    for index in (3, -4, [0, 1 << 62], -(1 << 63)):
        with pytest.raises(IndexError, match="out of range"):
            pick(hz.ones((3, 2)), hz.tensor(index))
    with pytest.raises(ZeroDivisionError):
        divide(hz.tensor([1, 2]), hz.tensor([1, 0]))
    assert divide(hz.tensor([-(1 << 63)]), hz.tensor([-1])).shape == (1,)


def test_more_than_two_to_the_31_elements():
    x = np.zeros((1 << 16, (1 << 15) + 1), np.int8)  # untouched pages take no memory
    x[-1, -1] = 5
    executable = compiled(lambda x: (hz.max(x * 2), x[-1, -3:] + 1, hz.max(x, axis=1)[-1]), [x])
    assert [r.tolist() for r in executable([x])] == [10, [1, 1, 6], 5]


def test_a_deadline_stops_an_endless_loop():
    def spin(x):
        while x > 0:
            x = x * 1
        return x

    static = hz.to_static(spin)
    with (
        deadlines.deadline(time.monotonic() + 0.05),
        pytest.raises(hz.HybridizeError, match="deadline"),
    ):
        static(hz.tensor(1.0))
    assert static(hz.tensor(-1.0)).item() == -1


def test_a_backward_pass_never_sees_another_ones_half_made_operands():
    layer = hz.nn.Linear(2, 2).hybridize()
    output, found = layer(hz.ones((1, 2))), []
    loss, entry = output.sum(), output._edge[0]
    edges = entry.edges

    class Interrupted(list):
        """Does what a second thread might, while the first is making the call's operands."""

        def __getitem__(self, position):
            entry.edges = edges
            found.append(hz.grad(loss, layer.bias).tolist())
            return edges[position]

    entry.edges = Interrupted()
    assert [hz.grad(loss, layer.bias).tolist(), *found] == [[1, 1], [1, 1]]
