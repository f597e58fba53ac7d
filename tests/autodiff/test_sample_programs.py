"""The sample programs through `to_static`, against finite differences on NumPy."""

from pathlib import Path

import numpy as np
import pytest
from capture.random_programs import without_compiler
from programs import oracle

import hybridize as hz

PROGRAMS = oracle.load(Path(oracle.__file__).with_name("control_flow.py"))
PROGRAMS.xp = hz
CASES = [case for case in PROGRAMS.CASES if case.grad]


def total(results):
    results = results if isinstance(results, tuple) else (results,)
    return sum(hz.sum(r) for r in results if isinstance(r, hz.Tensor) and r.dtype.kind == "f")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gradients_are_the_oracles(case):
    def gradients(function, *tensors):
        return hz.grad(total(function(*tensors)), [tensors[position] for position in case.grad])

    static, whole = hz.to_static(case.fn), hz.to_static(gradients)
    for args in case.inputs:
        tensors = [hz.tensor(a, requires_grad=i in case.grad) for i, a in enumerate(args)]
        of_a_call = gradients(static, *tensors)
        with without_compiler():
            inside = whole(case.fn, *tensors)
        expected = oracle.expected_gradients(PROGRAMS, case, args)
        for actual, wanted in zip([*of_a_call, *inside], expected * 2, strict=True):
            np.testing.assert_allclose(actual, wanted, **oracle.GRADIENTS)
