"""Throughput of `hybridize serve` with 32 clients, which share the machine's cores with it."""

import asyncio
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hybridize as hz
from hybridize import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from serve.harness import DATATYPES, Server

CLIENTS = 32


def binary_request(model, **arrays):
    """The bytes of a whole HTTP request, made once so that the clients cost little."""
    inputs = [
        {
            "name": name,
            "datatype": DATATYPES[array.dtype.name],
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in arrays.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([text, *(array.tobytes() for array in arrays.values())])
    return (
        f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n"
        f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


async def exchange(streams, request):
    """The reply's status, and the bytes of its tensors."""
    reader, writer = streams
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"\ncontent-length: (\d+)", head)[1]))
    text = re.search(rb"header-content-length: (\d+)", head)
    return int(head[9:12]), body[int(text[1]) :] if text else b""


async def served_rate(server, request, expected, seconds):
    """Replies a second, from the first request to the last reply. Each reply is checked."""

    async def client():
        streams, count = await asyncio.open_connection("127.0.0.1", server.port), 0
        while time.perf_counter() < start + seconds:
            status, data = await exchange(streams, request)
            if status != 200:
                raise SystemExit(f"the server answered {status}")
            error = np.abs(np.frombuffer(data, "float32") - expected).max()
            if not error <= tolerance:
                raise SystemExit(f"a reply differs from the in-process result by {error:.2g}")
            count += 1
        streams[1].close()
        return count

    tolerance, start = 1e-3 * np.abs(expected).max(), time.perf_counter()
    counts = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return sum(counts) / (time.perf_counter() - start)


def served(path, x, seconds, *options):
    request, expected = binary_request(path.stem, x=x), hz.load(path)(x).numpy().ravel()
    with Server(path, *options) as server:
        asyncio.run(served_rate(server, request, expected, seconds / 8))
        return asyncio.run(served_rate(server, request, expected, seconds))


def in_process(model, x, seconds):
    model(x)
    start, calls = time.perf_counter(), 0
    while time.perf_counter() < start + seconds:
        model(x)
        calls += 1
    return calls * len(x) / (time.perf_counter() - start)


def resnet(folder, random, seconds):
    path = folder / "resnet50.hz"
    hz.save(hz.models.resnet50().eval(), path, [hz.InputSpec(["N", 3, 224, 224], name="x")])
    x, model = random.standard_normal((1, 3, 224, 224), "float32"), hz.load(path)
    rates = {n: in_process(model, x.repeat(n, 0), seconds / 4) for n in (1, 8, 32)}
    rate = served(path, x, seconds)
    print("ResNet-50 in process:", ", ".join(f"{r:.1f}/s at batch {n}" for n, r in rates.items()))
    print(f"ResNet-50 served: {rate:.1f}/s, {rate / max(rates.values()):.0%} of the best of those")


def weight_bound(folder, random, seconds):
    path = folder / "mlp.hz"
    hidden = [layer for _ in range(3) for layer in (nn.Linear(2048, 2048), nn.ReLU())]
    net = nn.Sequential(*hidden, nn.Linear(2048, 10)).eval()
    hz.save(net, path, [hz.InputSpec(["N", 2048], name="x")])
    x = random.standard_normal((1, 2048), "float32")
    alone, joined = served(path, x, seconds, "--max-batch", "1"), served(path, x, seconds)
    print(f"MLP of 50 MB: {alone:.0f}/s unbatched, {joined:.0f}/s batched, {joined / alone:.2f}x")


def main(scale=1.0):
    print(f"{CLIENTS} clients, {hz.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder, hz.no_grad():
        resnet(Path(folder), np.random.default_rng(0), 8 * scale)
        weight_bound(Path(folder), np.random.default_rng(0), 3 * scale)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
