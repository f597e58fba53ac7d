"""Batching, limits on time and load, reloading, tokens and stopping."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from serve.harness import TABLE, Server, request, wait_for

import hybridize as hz
from hybridize._serve.endpoints import GraphEndpoint
from hybridize._serve.limits import Limits, Refusal
from hybridize._serve.scheduler import Scheduler

ENDLESS, QUICK = np.array(-1, "float32"), np.array(0.375, "float32")
PENDING = 'hybridize_pending_requests{model="spin"}'


def test_neighbours_change_nothing_and_a_bad_request_fails_alone(server):
    def ask(seed):
        random = np.random.default_rng(seed)
        ids = random.integers(0, 10, random.integers(1, 3, 2))
        scale = np.array(random.integers(1, 3), "float32")
        if seed % 7 == 0:
            assert server.infer("lookup", ids=ids + 10, scale=scale)[0] == 400
        else:
            got = server.infer("lookup", ids=ids, scale=scale)[1]
            np.testing.assert_array_equal(got, TABLE[ids].sum(axis=1) * scale)
        x = random.standard_normal((2, 2), "float32")
        np.testing.assert_allclose(server.infer("tools.centre", x=x)[1], x - x.mean(0), atol=1e-6)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, range(300)))
    assert "lookup is batched" in server.log and "classifier is batched" in server.log
    assert "tools.centre is not batched: mean" in server.log
    assert "typed is not batched" in server.log and "branches on the batch" in server.log


def test_what_is_joined(folder):
    """With a wait of an hour, this ends only if lone requests and full batches do not wait."""
    limits = Limits(batch=4, wait=3600, queue=9, timeout=9, body=9, memory=1 << 20, pixels=9)
    (program,) = GraphEndpoint("", hz.load(folder / "lookup.hz").entry_point(), limits).programs
    batches, go = [], threading.Event()
    scheduler = Scheduler(limits, lambda count: (batches.append(count), go.wait()))
    requests = [[[0]], [[1], [2]], [[3, 4]], [[99]], [[5]]]

    async def main():
        tasks = []
        for ids in requests:
            arrays = [np.array(ids), np.array(1, "float32")]
            tasks.append(asyncio.create_task(scheduler.run(program, arrays, time.monotonic() + 99)))
            await asyncio.to_thread(wait_for, lambda: batches)
        go.set()
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)

    for ids, outcome in zip(requests, asyncio.run(main()), strict=True):
        if ids == [[99]]:
            assert isinstance(outcome, Refusal)
        else:
            np.testing.assert_array_equal(outcome[0], TABLE[ids].sum(axis=1))
    assert batches == [1, 3, 1, 2, 1, 1, 1]


def test_deadlines_cancel_native_loops(server):
    """There are more of them than workers, so the last request needs one to have stopped."""
    endless = request(x=ENDLESS) | {"parameters": {"timeout": 50_000}}
    for _ in range(6):
        assert server.send("/v2/models/spin/infer", endless)[0] == 504
    assert server.infer("spin", x=QUICK) == (200, 1.5)


def test_a_full_queue_and_draining(folder):
    options = ("--max-queue", "2", "--timeout", "3")
    with Server(folder / "spin.hz", *options) as server, ThreadPoolExecutor() as pool:
        first = pool.submit(server.infer, "spin", x=ENDLESS)
        wait_for(lambda: server.metric(PENDING) == 1)
        assert server.infer("spin", x=QUICK) == (200, 1.5) and not first.done()
        slow = server.connect()
        slow.putrequest("POST", "/predictions/spin")
        slow.putheader("Content-Length", "4")
        slow.endheaders(b"0.")
        wait_for(lambda: server.metric(PENDING) == 2)
        assert server.infer("spin", x=QUICK)[0] == 503
        assert server.send("/v2/health/ready")[0] == 200
        server.process.terminate()
        time.sleep(0.3)
        slow.send(b"75")
        assert slow.getresponse().read() == b"1.5"
        assert first.result()[0] == 504
        assert server.process.wait(60) == 0


def test_reloading_and_tokens(tmp_path):
    path, answers, stop = tmp_path / "scale.hz", [], threading.Event()
    hz.save(lambda x: x * 2, path, [hz.InputSpec([None])])
    with Server(path, env=os.environ | {"HYBRIDIZE_SERVE_TOKEN": "secret"}) as server:

        def ask(token="secret"):
            return server.send("/predictions/scale", [1], {"Authorization": f"Bearer {token}"})

        def keep_asking():
            while not stop.wait(0.005):
                answers.append(ask())

        assert ask("wrong")[0] == ask("é")[0] == server.send("/metrics")[0] == 401
        assert server.send("/ping")[0] == 200
        with ThreadPoolExecutor() as pool:
            asking = pool.submit(keep_asking)
            try:
                path.write_bytes(path.read_bytes()[:100])
                wait_for(lambda: "the old model stays" in server.log)
                assert ask() == (200, [2])
                hz.save(lambda x: x * 3, path, [hz.InputSpec([None])])
                wait_for(lambda: answers[-1] == (200, [3]))
            finally:
                stop.set()
            asking.result()
        assert all(answer in ((200, [2]), (200, [3])) for answer in answers)


def test_mistakes_at_the_start(server, folder):
    spin = str(folder / "spin.hz")
    for arguments, words in [
        ([spin, spin], "both be served as 'spin'"),
        ([spin, "--port", str(server.port)], "Choose another --host or --port"),
    ]:
        command = [sys.executable, "-m", "hybridize", "serve", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
