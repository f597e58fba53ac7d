"""The sample programs: one graph each, with NumPy's values."""

import numpy as np
import pytest
from capture import random_programs
from programs import control_flow, oracle, side_effects

import hybridize as hz


@pytest.mark.parametrize("case", control_flow.CASES, ids=lambda case: case.name)
def test_control_flow(case, monkeypatch):
    monkeypatch.setattr(control_flow, "xp", hz)
    static = hz.to_static(case.fn)
    for args in case.inputs:
        found = static(*map(hz.tensor, args))
        expected = oracle.expected(control_flow, case, args)
        for a, b in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
            assert np.shape(a) == b.shape
            np.testing.assert_allclose(np.asarray(a), b, **oracle.VALUES)
    assert static.captures == 1


@pytest.mark.parametrize("function", side_effects.CASES, ids=lambda function: function.__name__)
def test_side_effects(function):
    static = hz.to_static(function)
    for value in side_effects.INPUTS:
        np.testing.assert_allclose(static(hz.tensor(value)), function(np.float32(value)), rtol=1e-6)
    assert static.captures == 1


def test_random_programs(evaluated):
    outcomes = [random_programs.compare(seed) for seed in range(80)]
    assert outcomes.count("equal") > 70


def test_random_programs_as_native_code():
    outcomes = [random_programs.compare(seed) for seed in range(150, 156)]
    assert outcomes.count("equal") > 3


def test_a_loop_whose_length_is_known_only_after_its_first_trip(evaluated):
    assert random_programs.compare(4490, outside_share=0) == "equal"
