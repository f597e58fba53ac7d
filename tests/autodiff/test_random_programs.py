"""Capture's random Python programs, on floats, with their gradients compared too."""

import contextlib
import io

import numpy as np
import pytest
from capture.random_programs import Writer, load, without_compiler

import hybridize as hz
from hybridize._errors import GradientError


def tensors_in(value):
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, hz.Tensor) else []


def gradients(function, names, x, y):
    """Of the results and of the arguments, which a program may change in place."""
    names["state"].value, names["log"][:] = 0, []
    leaves = [hz.tensor(array, requires_grad=True) for array in (x, y)]
    arguments = [leaf * 1 for leaf in leaves]
    with contextlib.redirect_stdout(io.StringIO()):
        results = tensors_in([function(*arguments), arguments])
    return hz.grad(sum(hz.sum(hz.sin(result)) for result in results), leaves)


def compare(seed):
    """How many calls had their gradients compared."""
    source = Writer(seed).program().replace(":3d}", ":3.0f}")
    source = source.rstrip() + ", t, u, v, w, ts\n"
    names, rng, compared = (
        load(source, f"<random gradients {seed}>"),
        np.random.default_rng(seed),
        0,
    )
    static = hz.to_static(names["program"])
    for size in (3, 1, 4, 2):
        x, y = rng.integers(0, 6, size) * 1.0, np.array(rng.integers(0, 6) * 1.0)
        try:
            expected = gradients(names["program"], names, x, y)
        except (AssertionError, ArithmeticError, LookupError, NameError, ValueError):
            continue
        try:
            found = gradients(static, names, x, y)
        except hz.CaptureError:
            break
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-9, err_msg=source)
        compared += 1
    return compared


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_gradients_are_those_of_imperative_runs(first):
    with without_compiler():
        assert sum(map(compare, range(first, first + 10))) >= 10


class TrainingWriter(Writer):
    """Also takes gradients and steps at random places."""

    def simple(self):
        if self.random.random() < 0.6:
            return super().simple()
        return self.pick(
            "hz.sin($T * first).backward()", "hz.sin($v * second).sum().backward()",
            "$t = ($t * first) % 7", "$v = ($v + second) % 7", "$t = $t.detach()",
            "first.grad = None", "optimizer.zero_grad()", "optimizer.step()",
            "seen += hz.grad(hz.sin($t * second), first)",
        )  # fmt: skip


def after_training(source, seed, wrap):
    names, rng = load(source, f"<random training {seed}>"), np.random.default_rng(seed)
    weights = [hz.tensor(np.array(value), requires_grad=True) for value in (2.0, 3.0)]
    # So small a rate that the weights, and with them every decision, stay exactly as they are.
    optimizer = hz.optim.SGD(weights, lr=1e-30, momentum=0.5)
    names.update(first=weights[0], second=weights[1], optimizer=optimizer)
    names["total"] = hz.zeros((), dtype=hz.float64)
    function = wrap(names["program"])
    for size in (3, 1, 4, 2):
        with contextlib.redirect_stdout(io.StringIO()):
            function(hz.tensor(rng.integers(0, 6, size) * 1.0), hz.tensor(np.array(size * 1.0)))
        speeds = [optimizer.state.get(w, {}).get("momentum_buffer", 0) for w in weights]
        yield [np.nan if w.grad is None else float(w.grad) for w in weights]
        yield [*map(float, speeds), float(names["total"])]


def compare_training(seed):
    """Whether the program ran to its end, and was not refused."""
    source = TrainingWriter(seed).program().replace(":3d}", ":3.0f}")
    source = source.replace("    a, b, c =", "    seen = total\n    a, b, c =")
    try:
        expected = list(after_training(source, seed, lambda function: function))
    except (AssertionError, ArithmeticError, LookupError, NameError, ValueError):
        return False
    try:
        found = list(after_training(source, seed, hz.to_static))
    except (hz.CaptureError, GradientError):
        return False
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-9, err_msg=source)
    return True


@pytest.mark.parametrize("first", range(0, 40, 20))
def test_gradients_taken_inside_are_those_of_imperative_runs(first):
    with without_compiler():
        assert sum(map(compare_training, range(first, first + 20))) >= 5
