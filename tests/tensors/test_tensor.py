"""Value semantics, dtypes, and exchange with other libraries."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import hybridize as hz
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import Trace, trace_function


def test_default_and_promoted_dtypes():
    integers, floats = hz.tensor([1, 2]), hz.tensor([1.0, 2])
    assert (integers.dtype, floats.dtype, hz.tensor(True).dtype) == (hz.int64, hz.float32, hz.bool)
    assert (integers * 0.5).dtype == (integers / integers).dtype == (integers + floats).dtype
    assert (integers * 0.5).dtype == (np.float64(2) * floats).dtype == hz.float32
    assert (integers.to(hz.int8) + 1).dtype == hz.int8
    assert (floats.double() * floats).dtype == hz.tensor(np.zeros(1)).dtype == hz.float64
    assert hz.tensor(np.zeros(1, np.float16)).dtype == hz.float32


def test_a_write_reaches_every_name_and_no_other_tensor():
    t = alias = hz.arange(4.0)
    part, shaped, same, array = t[1:], t.reshape(2, 2), t.clone(), t.numpy()
    t[1] = 10
    t[2] += 1
    t *= 2
    assert alias.tolist() == [0, 20, 6, 6]
    assert same.tolist() == shaped.ravel().tolist() == array.tolist() == [0, 1, 2, 3]
    with pytest.warns(hz.HabitWarning):
        part += 1
    assert (part.tolist(), t.tolist()) == ([2, 3, 4], [0, 20, 6, 6])


@pytest.mark.parametrize(
    "view", [lambda t: t[0], lambda t: t.T, lambda t: t.view(-1), lambda t: t.chunk(2)[0]]
)
def test_writing_to_a_view_is_refused(view):
    base = hz.zeros(2, 2)
    u = view(base)
    with pytest.raises(hz.HybridizeError, match=r"\.clone\(\)"):
        u[0] = 1
    with pytest.raises(hz.HybridizeError, match=r"\.clone\(\)"):
        u.fill_(1)
    assert u.clone().fill_(1).all()


@pytest.mark.parametrize("make", [hz.tensor, hz.asarray, hz.from_dlpack, lambda a: a + hz.zeros(2)])
def test_arrays_are_copied_in(make):
    array = np.zeros(2, np.float32)
    t = make(array)
    array[0] = 1
    assert t.tolist() == [0, 0]


def test_what_is_handed_out_cannot_change_the_tensor():
    t = hz.tensor([1.0, 2.0], requires_grad=True)
    assert not t.numpy().flags.writeable
    assert not np.asarray(t).flags.writeable
    assert torch.from_dlpack(t.flip()).tolist() == [2, 1]
    torch.from_dlpack(t).zero_()
    assert t.tolist() == [1, 2]
    assert hz.from_dlpack(torch.arange(3)).tolist() == [0, 1, 2]


def test_data_writes_through_without_history():
    weight = hz.ones(2, requires_grad=True)
    before = weight.data
    weight.data -= 0.5
    weight.data.mul_(4).add_(1)
    weight.data[0] = 7
    assert (weight.tolist(), before.tolist()) == ([7, 3], [1, 1])
    assert weight.is_leaf and weight.requires_grad and not before.requires_grad


def test_an_update_keeps_shape_and_dtype():
    t = hz.zeros(2, dtype=hz.int64)
    with pytest.raises(TypeError, match="cannot be stored"):
        t += 0.5
    with pytest.raises(ValueError, match="cannot be stored"):
        t += hz.ones((2, 2), dtype=hz.int64)
    assert t.copy_(np.array([1.5, 2.5])).tolist() == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_copies_are_leaves_of_their_own(duplicate):
    t = hz.tensor([1.0, 2.0], requires_grad=True)
    other = duplicate(t)
    (other * other).sum().backward()
    assert (other.grad.tolist(), t.grad) == ([2, 4], None)


def test_numpy_functions_take_tensors():
    t = hz.tensor([0.0, 1.0], requires_grad=True)
    np.sum(np.ones(2, np.float32) * np.exp(t)).backward()
    np.testing.assert_allclose(t.grad, np.exp([0, 1]), rtol=1e-6)
    assert np.mean(t) == np.std(t) == 0.5
    assert np.fmod(t, 2).tolist() == [0, 1]


def test_a_float_saturates_as_an_integer():
    values = hz.tensor([-1e30, -1.9, 1.9, 1e30, hz.nan])
    assert values.int().tolist() == [-(2**31), -1, 1, 2**31 - 1, 0]


def test_a_copy_made_in_a_graph_reads_the_present_value():
    counter, trace = hz.tensor([1]), Trace()
    graph = trace_function(lambda: hz.tensor(counter), [], trace)
    assert list(trace.lifted) == [counter]
    assert evaluate_graph(graph, [np.array([5])])[0].tolist() == [5]


def test_importing_loads_nothing_heavy():
    code = "import sys, hybridize; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"llvmlite", "onnx", "PIL", "hybridize.nn", "hybridize._capture"}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_array_of_floats_saturates_as_a_tensor_does(dtype):
    array = np.array([-np.inf, -1.9, 300, np.inf, np.nan], dtype)
    assert hz.tensor(array, hz.uint8).tolist() == [0, 0, 255, 255, 0]
    assert hz.asarray(array, hz.int32).tolist() == [-(2**31), -1, 300, 2**31 - 1, 0]


def test_a_large_unsigned_item_does_not_wrap_in_a_graph():
    item = hz.to_static(lambda x: x.item())
    assert item(hz.tensor(2**63 - 1, hz.uint64)) == 2**63 - 1
    with pytest.raises(OverflowError, match="64 bits"):
        item(hz.tensor(2**63, hz.uint64))


def test_numpy_repeats_the_elements_of_a_tensor():
    assert np.repeat(hz.tensor([1, 2]), [2, 3]).tolist() == np.repeat([1, 2], [2, 3]).tolist()


def test_the_size_is_a_scalar_to_numpy():
    assert np.shape(hz.ones(2, 3).size) == ()


@pytest.mark.parametrize("module", [hz.linalg, hz.random])
def test_a_public_module_shows_only_its_interface(module):
    assert [name for name in dir(module) if not name.startswith("_")] == sorted(module.__all__)


def test_a_tensor_lists_only_the_methods_that_it_has():
    assert "sum" in dir(hz.ones(1)) and "svd" not in dir(hz.ones(1))
