"""The sample programs, run imperatively with `xp = hz`."""

from pathlib import Path

import numpy as np
import pytest
from programs import oracle

import hybridize as hz

MODULE = oracle.load(Path(oracle.__file__).with_name("control_flow.py"))
MODULE.xp = hz


@pytest.mark.parametrize("case", MODULE.CASES, ids=lambda case: case.name)
def test_values_and_gradients(case):
    for arrays in case.inputs:
        tensors = [hz.tensor(a, requires_grad=i in case.grad) for i, a in enumerate(arrays)]
        result = case.fn(*tensors)
        outputs = [hz.asarray(out) for out in (result if isinstance(result, tuple) else (result,))]
        for ours, theirs in zip(outputs, oracle.expected(MODULE, case, arrays), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, strict=True, **oracle.VALUES)
        totals = [out.sum() for out in outputs if out.dtype.kind == "f"]
        grads = hz.grad(totals, [tensors[position] for position in case.grad])
        for ours, theirs in zip(
            grads, oracle.expected_gradients(MODULE, case, arrays), strict=True
        ):
            np.testing.assert_allclose(ours.numpy(), theirs, **oracle.GRADIENTS)
