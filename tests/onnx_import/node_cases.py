"""The node cases that the onnx package generates. Run this file to print the table of results."""

import functools
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from hybridize import FormatError, onnx_backend


@functools.cache
def all_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def _plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _compare(actual, expected, case):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
    elif expected is None:
        assert actual is None
    else:
        expected = np.asarray(_plain(expected))
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def refusal(case):
    """Why a case is refused, or None if it passes. A wrong result raises."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            _compare(list(prepared.run([_plain(x) for x in inputs])), list(expected), case)
    except FormatError as error:
        if not isinstance(error, NotImplementedError):
            raise
        return error.message
    return None


def _reason(message):
    if "element type" in message:
        return "an element type that hybridize lacks"
    if "random" in message or "seed" in message:
        return "random numbers"
    return message.split(": ", 1)[1].split("): ")[-1].removeprefix("it needs what is ")


if __name__ == "__main__":
    reasons = Counter(_reason(why) if (why := refusal(case)) else "pass" for case in all_cases())
    for reason, count in reasons.most_common():
        print(f"| {count} | {reason} |")
