"""By default a slice of the cases runs, in the interpreter.

`GPU_TESTS=all` runs every case there, `compile` also compiles each kernel, and `device` uses a GPU.
"""

import os
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import native
import numpy as np

import hybridize as hz
from hybridize import nn
from hybridize._ops.devices import moved_array
from hybridize._ops.dispatch import hooks
from hybridize._ops.replay import evaluate_graph

ON_A_REAL_GPU = os.environ.get("GPU_TESTS") == "device"
EVERY_CASE = bool(os.environ.get("GPU_TESTS"))
GPU = "cuda:0"


def sliced(cases, step):
    return list(cases)[:: 1 if EVERY_CASE else step]


def tensor(data, **options):
    return hz.tensor(data, device=GPU, **options)


def network():
    hz.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)
    return nn.Sequential(*layers).eval()


def run(executable, arrays):
    results = executable([moved_array(array, GPU) for array in arrays])
    assert all(result.device == GPU for result in results)
    return list(map(np.asarray, results))


def algorithms(executable):
    return [code.algorithm for code in executable.planner(device=GPU)().main.codes.values()]


def check(function, *cases, fixed=(), tolerance=1e-5):
    """Compile once, with free sizes, then compare with NumPy on each tuple of arrays."""
    executable = native.compiled(function, cases[0], fixed)
    for arrays in cases:
        expected = evaluate_graph(executable.graph, arrays)
        native.assert_same(run(executable, arrays), expected, tolerance)


def check_fixed_and_free(function, *arrays, fixed=(), tolerance=1e-5):
    for positions in (fixed, range(len(arrays))):
        check(function, arrays, fixed=positions, tolerance=tolerance)


@contextmanager
def counting():
    """Counts launches, copies on the device, and the times that the host has to wait for it."""
    device, counts = hooks.open_gpu(GPU), SimpleNamespace(launches=0, waits=0, copies=0, busy=False)
    launch, read, copy = device.launch, device._read, device._copy

    def launching(*arguments):
        counts.launches, counts.busy = counts.launches + 1, True
        launch(*arguments)

    def reading(*arguments):
        counts.waits, counts.busy = counts.waits + counts.busy, False
        read(*arguments)

    def copying(*arguments):
        counts.copies += 1
        copy(*arguments)

    with mock.patch.multiple(device, launch=launching, _read=reading, _copy=copying):
        yield counts
