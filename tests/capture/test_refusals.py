"""What cannot be captured is refused, with the line, the reason and a way out."""

import inspect
import logging
import random
import time
import traceback

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn

pytestmark = pytest.mark.usefixtures("evaluated")
ARRAY, NUMBERS = np.zeros(2), iter(range(9))


def recursion(x):
    return x if x.sum() > 9 else recursion(x * 2)  # here


def ranks(x):
    if x.sum() > 0:
        x = x.sum()
    return x + 1  # here


def rank_grows(x):
    while x.sum() < 9:
        x = hz.stack([x, x])  # here
    return x


def either_of_two(x):
    a, b = x * 1, x * 2
    chosen = a if x.sum() > 0 else b
    chosen += 1
    return a  # here


def maybe_the_argument(x):
    y = x if x.sum() > 0 else -x
    y[0] = 1  # here


def appended_then_changed(x):
    items, total = [], x * 0
    for item in x:
        total += item
        items.append(total)  # here
    return hz.stack(items)


def catches_a_run_time_error(x):
    try:
        return x[5]  # here
    except IndexError:
        return x[0]


def growing_string(x):
    text = ""
    for _ in x:  # here
        text += "."
    return text


def new_layer(x):
    return nn.Linear(2, 2)(x)  # here


def array_write(x):
    ARRAY[0] = 1  # here


CASES = [
    (recursion, "recursion.*loop"),
    (ranks, "'x' is float32 with 0 axes on one path and float32 with 1 axes.*reshape"),
    (rank_grows, "'x' is float32 with . axes.*in the loop"),
    (either_of_two, "'a' is, on some paths only.*copy"),
    (maybe_the_argument, "is an argument"),
    (appended_then_changed, "changed in place"),
    (catches_a_run_time_error, "IndexError.*with an if"),
    (growing_string, "text.*list"),
    (new_layer, "__init__"),
    (array_write, "NumPy array in place"),
    (lambda x: x + np.random.rand(), "np.random.*hz.random"),  # here
    (lambda x: x + np.random.default_rng().normal(), "hz.random"),  # here
    (lambda x: x + random.uniform(0, 1), "hz.random"),  # here
    (lambda x: x + time.time(), "time.time.*hz.eager"),  # here
    (lambda x: x + next(NUMBERS), "hz.eager"),  # here
    (lambda x: logging.disable(), "Set logging up outside"),  # here
    (lambda x: x.numpy(), "numpy.*hz.eager"),  # here
    (lambda x: np.sort(x), "hz.eager"),  # here
]


@pytest.mark.parametrize(("function", "reason"), CASES, ids=[reason for _, reason in CASES])
def test_refusal(function, reason):
    lines, first = inspect.getsourcelines(function)
    line = first + next(index for index, text in enumerate(lines) if "# here" in text)
    with pytest.raises(hz.CaptureError, match=f"test_refusals.py:{line}.*{reason}"):
        hz.to_static(function)(hz.ones(2))


def test_a_failed_capture_leaves_objects_alone_and_shows_the_users_frames():
    log, layer = [], nn.BatchNorm1d(2)

    def outer(x):
        log.append(1)
        with hz.no_grad():
            layer.note = layer(x)
            return recursion(x)

    with pytest.raises(hz.CaptureError) as caught:
        hz.to_static(outer)(hz.ones((3, 2)))
    assert not log and not hasattr(layer, "note") and not layer.running_mean.any()
    assert hz.is_grad_enabled()
    names = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert {"outer", "recursion"} <= set(names) and "run_block" not in names


def test_a_shape_error_names_the_layer_and_real_sizes():
    net = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 4, 3)).hybridize()
    for shape in [(2, 5, 8, 8), (8, 8)]:
        with pytest.raises(hz.ShapeError, match=r"test_refusals.py:\d+, in 1.*8, 8\)"):
            net(hz.ones(shape))
