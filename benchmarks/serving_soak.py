"""100,000 requests, a tenth of them bad: every answer, the server's memory, and its health."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from serving import CLIENTS, binary_request, exchange

import hybridize as hz

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from serve.harness import TABLE, Decoder, Server, classifier, save_models

HEALTH = b"GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n"
ALLOWED_GROWTH_MB = 2


def cases(random):
    """Good requests with their imperative results, and bad ones with their statuses."""
    net, decoder, good, bad = classifier(), Decoder(), [], []
    for _ in range(100):
        image = random.standard_normal((random.integers(1, 4), 3, 8, 8), "float32")
        state, x = 3 * random.standard_normal(5, "float32"), random.random((3, 2), "float32")
        ids, scale = random.integers(0, 10, random.integers(1, 3, 2)), np.array(2, "float32")
        good += [
            (binary_request("classifier", image=image), 200, net(hz.tensor(image)).numpy()),
            (binary_request("decoder", state=state), 200, decoder(hz.tensor(state)).numpy()),
            (binary_request("lookup", ids=ids, scale=scale), 200, TABLE[ids].sum(1) * scale),
            (binary_request("tools.centre", x=x), 200, x - x.mean(0)),
        ]
        bad += [
            (binary_request("lookup", ids=ids + 10, scale=scale), 400, None),
            (binary_request("classifier", picture=image), 400, None),
            (binary_request("classifier", image=image[..., 1:]), 400, None),
            (binary_request("decoder", state=state.astype("float64")), 400, None),
            (binary_request("decoder", state=state).replace(b'"inputs"', b"{inputs}"), 400, None),
            (binary_request("nothing", x=x), 404, None),
            (binary_request("tools.fill", n=np.array(1 << 40)), 413, None),
        ]
    return good, bad


def is_right(status, data, expected_status, expected):
    if status != expected_status or expected is None:
        return status == expected_status
    got = np.frombuffer(data, expected.dtype)
    return got.size == expected.size and np.abs(got - expected.ravel()).max() <= 1e-5


async def soak(server, total):
    random = np.random.default_rng(0)
    good, bad = cases(random)
    numbers, wrong, memory, checks = iter(range(1, total + 1)), [], [], []

    async def client():
        streams = await asyncio.open_connection("127.0.0.1", server.port)
        for number in numbers:
            pool = good if number % 10 else bad
            request, *expected = pool[random.integers(len(pool))]
            if not is_right(*await exchange(streams, request), *expected):
                wrong.append(number)
            if number % (total // 10) == 0:
                memory.append(server.metric("process_resident_memory_bytes") / 1e6)
        streams[1].close()

    clients = asyncio.gather(*(client() for _ in range(CLIENTS)))
    streams = await asyncio.open_connection("127.0.0.1", server.port)
    slowest = 0.0
    while not clients.done():
        start = time.perf_counter()
        checks.append((await asyncio.wait_for(exchange(streams, HEALTH), 10))[0])
        slowest = max(slowest, time.perf_counter() - start)
        await asyncio.sleep(0.1)
    streams[1].close()
    await clients
    print(f"{total} requests, {len(wrong)} wrong answers")
    print(f"{checks.count(200)} of {len(checks)} health checks answered, all in {slowest:.2f} s")
    print("resident MB after each tenth:", " ".join(f"{mb:.1f}" for mb in memory))
    return not wrong and set(checks) == {200} and memory[-1] - memory[0] < ALLOWED_GROWTH_MB


def main(total=100_000):
    with tempfile.TemporaryDirectory() as folder:
        save_models(Path(folder))
        with Server(*Path(folder).glob("*.hz"), "--no-access-log") as server:
            sys.exit(not asyncio.run(soak(server, total)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
