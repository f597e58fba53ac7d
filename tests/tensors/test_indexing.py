"""Reading and assigning with NumPy's indexing, in every mode."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensors.modes import assert_same, check_every_mode, runners

import hybridize as hz

QUICK = settings(max_examples=250, derandomize=True, deadline=None, database=None)
# These keys include those that PyTorch reads otherwise.
AS_IN_NUMPY = pytest.mark.filterwarnings("ignore::hybridize.HabitWarning")
BOUNDS = st.none() | st.integers(-6, 6)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, 3, -1, -2]))


@st.composite
def arrays_and_keys(draw):
    shape = draw(st.lists(st.sampled_from([2, 3, 4, 1, 0]), max_size=4))
    rng, key, left = np.random.default_rng(draw(st.integers(0, 99))), [], list(shape)
    kinds = ["slice", "int", "array", "mask", "scalar", "new", "flag", "ellipsis"]
    for kind in draw(st.lists(st.sampled_from(kinds), max_size=4)):
        if kind in ("new", "flag"):
            key.append(None if kind == "new" else draw(st.booleans()))
        elif kind == "ellipsis":
            key.append(...)
            left = left[draw(st.integers(0, 2)) :]
        elif kind == "mask":
            rank = draw(st.integers(1, 2))
            key.append(np.asarray(rng.random(left[:rank]) < 0.6))
            left = left[rank:]
        elif left:
            size = max(left.pop(0), 1)
            if kind == "array":
                key.append(rng.integers(-size, size, draw(st.sampled_from([(2,), (1,), (3, 1)]))))
            elif kind == "scalar":
                key.append(np.array(rng.integers(-size, size)))
            else:
                key.append(draw(SLICES if kind == "slice" else st.integers(-size, size)))
    return rng.random(shape), tuple(key)


def split_key(key):
    """The arrays in a key, and a function that puts tensors in their places."""

    def rebuilt(tensors):
        tensors = iter(tensors)
        return tuple(next(tensors) if isinstance(item, np.ndarray) else item for item in key)

    return [item for item in key if isinstance(item, np.ndarray)], rebuilt


def is_unchecked(x, key):
    """NumPy lets a bad index pass when the index arrays broadcast to nothing. We raise."""
    try:
        hz.tensor(x)[key]
    except IndexError as error:
        return x[key].size == 0 and "out of range" in str(error)
    return False


@AS_IN_NUMPY
@QUICK
@given(arrays_and_keys())
def test_reading(case):
    x, key = case
    arrays, rebuilt = split_key(key)

    def read(x, *indices):
        return x[rebuilt(indices)]

    try:
        expected = x[key]
    except IndexError:
        for run in runners(read, [x, *arrays]):
            with pytest.raises((IndexError, hz.ShapeError)):
                run()
        return
    if not is_unchecked(x, key):
        check_every_mode(read, [x, *arrays], expected)


@AS_IN_NUMPY
@QUICK
@given(arrays_and_keys(), st.integers(0, 3))
def test_assigning(case, dropped):
    x, key = case
    arrays, rebuilt = split_key(key)
    try:
        shape = x[key].shape[dropped:]
    except IndexError:
        return
    if is_unchecked(x, key):
        return
    value, expected = np.asarray(-np.arange(np.prod(shape)).reshape(shape), float), x.copy()
    expected[key] = value

    def write(x, value, *indices):
        changed = x.clone()
        changed[rebuilt(indices)] = value
        return changed, x

    check_every_mode(write, [x, value, *arrays], [expected, x])


@settings(QUICK, max_examples=60)
@given(st.integers(0, 5), st.integers(-7, 7), st.integers(-7, 7), st.sampled_from([1, 2, -1, -3]))
def test_slice_bounds_that_are_data(size, start, stop, step):
    x = np.arange(float(size))
    expected = [x[start:stop:step], x[start:], x[:stop:step]]
    arrays = [x, *map(np.array, (start, stop, step))]
    check_every_mode(lambda x, a, b, c: (x[a:b:c], x[a:], x[:b:c]), arrays, expected)


@pytest.mark.parametrize(
    "key", [1, (slice(None), slice(1, None, 2)), [2, 0], ([0, 2], [1, 1]), np.eye(3, 4) > 0]
)
def test_gradients_through_assignment(key):
    found = []
    for xp in (hz, torch):
        x = xp.tensor(np.arange(12.0).reshape(3, 4), requires_grad=True)
        y = x * 2
        y[key] = x[key] * x[key] + y[key]
        y[key] += 1
        (y * y).sum().backward()
        found.append(x.grad.numpy())
    assert_same(*found)


def test_the_last_of_equal_indices_gets_the_gradient():
    values, x = hz.tensor([1.0, 2.0, 3.0], requires_grad=True), hz.zeros(2)
    x[[0, 1, 0]] = values
    x.sum().backward()
    assert x.tolist() == [3, 2]
    assert values.grad.tolist() == [0, 1, 1]
