"""How time and memory grow with the work, and what a busy core and a training step cost."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from timing import THREADS, interleave

import hybridize as hz

STEP_MEMORY = """
import networks, {module} as xp
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
start = peak()
net = networks.resnet(xp.nn, 18)
optimizer = xp.optim.Adam(net.parameters())
def step(x, y):
    optimizer.zero_grad()
    xp.nn.functional.cross_entropy(net(x), y).backward()
    optimizer.step()
step = getattr(xp, "to_static", lambda f: f)(step)
for _ in range(5):
    step(xp.randn(16, 3, 112, 112), xp.arange(16))
print(f"{{peak():.0f}} MB, of which {{start:.0f}} MB at import")
"""


def ones(*shape):
    return hz.tensor(np.ones(shape, np.float32))


def ratio(first, second):
    times = interleave({"first": first, "second": second}, rounds=5)
    return statistics.median(b / a for a, b in zip(*times.values(), strict=True))


def tenfold(title, small, large):
    scratch = [hz.explain(*call).scratch_bytes for call in (small, large)]
    print(
        f"{title}: {ratio(partial(*small), partial(*large)):.1f}x the time, "
        f"{scratch[1] / scratch[0]:.1f}x the scratch memory"
    )


def stack(layers):
    blocks = (
        hz.nn.Sequential(hz.nn.Linear(256, 256), hz.nn.LayerNorm(256), hz.nn.GELU())
        for _ in range(layers)
    )
    return hz.nn.Sequential(*blocks).eval().hybridize()


def first_call_seconds(net, x):
    with tempfile.TemporaryDirectory() as os.environ["HYBRIDIZE_CACHE"]:
        start = time.perf_counter()
        net(x)
        seconds = time.perf_counter() - start
    del os.environ["HYBRIDIZE_CACHE"]
    return seconds


def with_threads(count, call):
    hz.set_num_threads(count)
    call()


def main():
    resnet, image = hz.models.resnet50().eval().hybridize(), ones(1, 3, 224, 224)
    scratch = hz.explain(resnet, image).scratch_bytes
    print(f"ResNet-50, batch 1: {scratch / 1e6:.1f} MB of scratch memory")
    tenfold("ten times the batch", (resnet, image), (resnet, ones(10, 3, 224, 224)))
    lstm = hz.nn.LSTM(64, 256).eval().hybridize()
    tenfold("ten times the length", (lstm, ones(100, 8, 64)), (lstm, ones(1000, 8, 64)))
    x = ones(64, 256)
    first_call_seconds(stack(1), x)  # imports the compiler
    shallow, deep = (first_call_seconds(stack(layers), x) for layers in (20, 200))
    print(f"ten times the layers: {deep / shallow:.1f}x the time to compile")
    tenfold("ten times the layers", (stack(20), x), (stack(200), x))

    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        slowdown = ratio(*(partial(with_threads, n, partial(resnet, image)) for n in (1, THREADS)))
    finally:
        hog.kill()
    print(f"with one core busy, all threads take {slowdown:.2f}x the time of one")
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    print(f"an idle second uses {1e3 * (time.process_time() - before):.1f} ms of CPU")
    for module in ("hybridize", "torch"):
        command = [sys.executable, "-c", STEP_MEMORY.format(module=module)]
        peak = subprocess.check_output(command, cwd=os.path.dirname(__file__), text=True)
        print(f"peak memory of ResNet-18 steps, {module}: {peak.strip()}")


if __name__ == "__main__":
    main()
