"""A static program against the same network under `to_static`: `python benchmarks/programs.py`."""

import runpy
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from timing import interleave

import hybridize as hz
from hybridize import optim, static

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "digits_three_ways.py"))


def training(style, images, labels):
    net = EXAMPLE["network"]()
    return partial(EXAMPLE[style](net, optim.SGD(net.parameters(), lr=1e-3)), images, labels)


def inference(images):
    net, main = EXAMPLE["network"]().eval(), static.Program()
    with static.program_guard(main):
        scores = net(static.data("images", [None, 1, 8, 8]))
    run = partial(static.Executor().run, main, {"images": images}, [scores])
    return {"hybridized": partial(net.hybridize(), images), "program": run}


def main():
    images, labels = hz.rand(64, 1, 8, 8), hz.tensor(np.arange(64) % 10)
    steps = {style: training(style, images, labels) for style in ("hybridized", "program")}
    for title, contenders in (("training step", steps), ("inference", inference(images))):
        for name, times in interleave(contenders).items():
            print(f"{title}, {name}: {statistics.median(times) * 1e6:.0f} us")


if __name__ == "__main__":
    main()
