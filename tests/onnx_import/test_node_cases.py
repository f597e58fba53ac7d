import random

import pytest
from onnx_import.node_cases import all_cases, refusal


def count_passes(cases):
    passed, wrong = 0, {}
    for case in cases:
        try:
            passed += refusal(case) is None
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
    assert not wrong
    return passed


def test_each_case_passes_or_is_refused(without_compiling):
    assert count_passes(all_cases()) >= max(1300, 0.8 * len(all_cases()))


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_passes_as_native_code(seed):
    assert count_passes(random.Random(seed).sample(all_cases(), 20)) >= 10
