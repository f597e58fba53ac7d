"""The sample programs through `to_static`, against finite differences on NumPy."""

from pathlib import Path

import numpy as np
import pytest
from programs import oracle

import hybridize as hz

PROGRAMS = oracle.load(Path(oracle.__file__).with_name("control_flow.py"))
PROGRAMS.xp = hz
CASES = [case for case in PROGRAMS.CASES if case.grad]


def total(results):
    results = results if isinstance(results, tuple) else (results,)
    return sum(hz.sum(r) for r in results if isinstance(r, hz.Tensor) and r.dtype.kind == "f")


@pytest.mark.parametrize("inside", [False, True], ids=["of a call", "inside the graph"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gradients_are_the_oracles(case, inside):
    called = case.fn if inside else hz.to_static(case.fn)

    def gradients(*tensors):
        return hz.grad(total(called(*tensors)), [tensors[position] for position in case.grad])

    function = hz.to_static(gradients) if inside else gradients
    for args in case.inputs:
        found = function(*(hz.tensor(a, requires_grad=i in case.grad) for i, a in enumerate(args)))
        expected = oracle.expected_gradients(PROGRAMS, case, args)
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, **oracle.GRADIENTS)
