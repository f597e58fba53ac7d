"""A C program linked with the built library, against the same model called from Python."""

import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from inference import Decoder, normal
from timing import THREADS, interleave, one_round

import hybridize as hz
from hybridize._c_library import build_library
from hybridize._formats.save import as_model

SOURCE = """
#include <stdio.h>
#include <time.h>
#include "net.h"
static float data[%(size)d];
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}
int main(void) {
    net_model *model;
    hz_tensor input = {data, HZ_FLOAT32, %(rank)d, {%(shape)s}}, output;
    if (!fread(data, sizeof data, 1, stdin) || net_open("net.weights", %(threads)d, &model)) return 1;
    for (double end = now() + 0.4, start; (start = now()) < end; printf("%%.9f\\n", now() - start)) {
        if (net_run(model, &input, &output)) return 1;
        net_release(&output);
    }
}
"""


def compare(name, net, x):
    with tempfile.TemporaryDirectory() as folder:
        build_library(as_model(net, [hz.InputSpec([None] * x.ndim)]), Path(folder), "net")
        fields = {"size": x.size, "rank": x.ndim, "shape": str(x.shape)[1:-1], "threads": THREADS}
        Path(folder, "main.c").write_text(SOURCE % fields)
        subprocess.run(["cc", "main.c", "-L.", "-lnet", "-Wl,-rpath,."], cwd=folder, check=True)

        def from_c():
            times = subprocess.check_output("./a.out", cwd=folder, input=x.tobytes()).split()
            return statistics.median(map(float, times))

        net.hybridize()(x)
        times = interleave(
            {"C": from_c, "Python": partial(one_round, partial(net, x))}, lambda f: f()
        )
    ratios = sorted(p / c for p, c in zip(times["Python"], times["C"], strict=True))
    print(
        f"{name}: C runs at {statistics.median(ratios):.2f} "
        f"({ratios[0]:.2f} to {ratios[-1]:.2f}) of Python's speed"
    )


if __name__ == "__main__":
    compare("ResNet-50", hz.models.resnet50(pretrained=True).eval(), normal(1, 3, 224, 224))
    compare("greedy decoding", Decoder().eval(), normal(1, 200))
