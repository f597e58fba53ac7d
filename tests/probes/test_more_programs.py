"""Further programs through every route: captured, differentiated, saved and exported."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from programs import oracle

import hybridize as hz

PROGRAMS = oracle.load(Path(oracle.__file__).with_name("more_control_flow.py"))


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(found, expected, tolerances=oracle.VALUES):
    for value, wanted in zip(found, expected, strict=True):
        value = np.asarray(value)
        assert (value.shape, value.dtype.kind) == (wanted.shape, wanted.dtype.kind)
        np.testing.assert_allclose(value, wanted, **tolerances)


def assert_agrees(case, run):
    for args in case.inputs:
        assert_close(as_tuple(run(*args)), oracle.expected(PROGRAMS, case, args))


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def _on_tensors(monkeypatch):
    monkeypatch.setattr(PROGRAMS, "xp", hz)


@over(PROGRAMS.CASES)
def test_one_capture_gives_numpy_values(case):
    static = hz.to_static(case.fn)
    assert_agrees(case, static)
    assert static.captures == 1


@over([case for case in PROGRAMS.CASES if case.grad][::2])
def test_gradients_match_finite_differences(case):
    static = hz.to_static(case.fn)
    for args in case.inputs:
        tensors = [hz.tensor(a, requires_grad=i in case.grad) for i, a in enumerate(args)]
        outputs = [out for out in as_tuple(static(*tensors)) if isinstance(out, hz.Tensor)]
        total = sum((hz.sum(out) for out in outputs if out.dtype == hz.float32), hz.zeros(()))
        total = total + 0.0 * hz.sum(tensors[case.grad[0]])  # some programs return only integers
        found = hz.grad(total, [tensors[i] for i in case.grad])
        assert_close(found, oracle.expected_gradients(PROGRAMS, case, args), oracle.GRADIENTS)


@over([case for i, case in enumerate(PROGRAMS.CASES) if i % 3 == 0])
def test_files_give_numpy_values(case, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    static = hz.to_static(case.fn)
    static(*case.inputs[0])
    hz.save(static, tmp_path / "model.hz")
    assert_agrees(case, hz.load(tmp_path / "model.hz"))
    hz.save(static, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [entry.name for entry in session.get_inputs()]
    assert_agrees(case, lambda *a: tuple(session.run(None, dict(zip(names, a, strict=True)))))


def test_a_tuple_of_run_time_length_indexes_axes_and_not_rows():
    def pick(x):
        return hz.sum(x[tuple(i % 2 for i in range(len(x) // 2))])

    x = hz.tensor(np.arange(64, dtype=np.float32).reshape(4, 4, 4))
    with pytest.raises(hz.CaptureError, match="An index"):
        hz.to_static(pick)(x)


def test_a_saved_result_of_two_possible_ranks_keeps_the_higher(tmp_path):
    def column_sums(xs):
        total = hz.zeros(())
        for x in xs:
            total = total + x
        return total

    hz.save(column_sums, tmp_path / "model.hz", [hz.InputSpec((None, 2))])
    loaded = hz.load(tmp_path / "model.hz")
    assert loaded(hz.ones((3, 2))).tolist() == [3.0, 3.0]
    with pytest.raises(hz.HybridizeError, match="too few axes"):
        loaded(hz.ones((0, 2)))


@pytest.mark.parametrize(("first", "gradient"), [(3.0, [1.0, 1.0]), (-3.0, [-5.0, 5.0])])
def test_data_may_choose_the_gradient_mode(first, gradient):
    def partly_frozen(x):
        with hz.no_grad() if x[0] > 0 else contextlib.nullcontext():
            square = x * x
        return hz.sum(x + square)

    x = hz.tensor([first, 2.0], requires_grad=True)
    hz.to_static(partly_frozen)(x).backward()
    assert x.grad.tolist() == gradient


def test_paths_in_different_gradient_modes_are_not_merged():
    def leaves_mode_open(x):
        manager = hz.no_grad() if x[0] > 0 else hz.enable_grad()
        manager.__enter__()
        square = x * x
        manager.__exit__(None, None, None)
        return square

    with pytest.raises(hz.CaptureError, match="gradients are on"):
        hz.to_static(leaves_mode_open)(hz.tensor([1.0], requires_grad=True))


def test_unbinding_a_free_axis_is_one_capture():
    columns = hz.to_static(lambda x: x.unbind(dim=1))
    for width in (3, 1, 4):
        x = np.arange(2.0 * width, dtype=np.float32).reshape(2, width)
        assert [column.tolist() for column in columns(x)] == x.T.tolist()
    assert columns.captures == 1
