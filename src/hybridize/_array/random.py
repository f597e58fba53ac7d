"""The distributions of `hybridize.random`, as functions of the generator's bits."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array.calling import on_tensor, public
from hybridize._array.creation import chosen_dtype, finished, given_shape
from hybridize._array.generator import Generator, default_generator, mix, unit
from hybridize._array.sorting import argsort, search_rows, topk
from hybridize._errors import ArgumentError, DTypeError, ShapeError
from hybridize._ir import Dim, DType, Shape, dtypes, sizes
from hybridize._ops import (
    checks,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops.tensor import Tensor


def manual_seed(seed: int) -> Generator:
    """Restart the default generator from a seed, and return it."""
    return default_generator.manual_seed(seed)


def get_state() -> Tensor:
    """The default generator's state, as two uint64."""
    return default_generator.get_state()


def set_state(state: Any) -> None:
    """Take the default generator back to what `get_state` returned."""
    default_generator.set_state(state)


def _float_dtype(dtype: Any) -> DType:
    chosen = chosen_dtype(dtype)
    if chosen.kind != "f":
        raise DTypeError(f"This draws floats, not {chosen}. Use randint for integers.")
    return chosen


def _uniform(shape: Shape, dtype: DType, generator: Generator | None) -> Tensor:
    return (generator or default_generator)._draw(shape, lambda bits: unit(bits, dtype))


def _normal(shape: Shape, dtype: DType, generator: Generator | None) -> Tensor:
    def box_muller(bits: Tensor) -> Tensor:
        other = bits << 32 if dtype == dtypes.float32 else mix(bits)
        radius = elementwise.sqrt(-2 * elementwise.log(1 - unit(bits, dtype)))
        return radius * elementwise.cos(math.tau * unit(other, dtype))

    return (generator or default_generator)._draw(shape, box_muller)


@public
def rand(
    *size: Any,
    shape: Any = None,
    dtype: Any = None,
    generator: Generator | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Floats spread evenly from 0 up to but not including 1."""
    values = _uniform(given_shape(size, shape), _float_dtype(dtype), generator)
    return finished(values, device, requires_grad)


@public
def randn(
    *size: Any,
    shape: Any = None,
    dtype: Any = None,
    generator: Generator | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Floats from the standard normal distribution."""
    values = _normal(given_shape(size, shape), _float_dtype(dtype), generator)
    return finished(values, device, requires_grad)


@on_tensor
def rand_like(x: Tensor, /, *, dtype: Any = None, **options: Any) -> Tensor:
    """`rand`, with the shape and dtype of `x`."""
    return rand(x.type.shape, dtype=chosen_dtype(dtype, x.dtype), **options)


@on_tensor
def randn_like(x: Tensor, /, *, dtype: Any = None, **options: Any) -> Tensor:
    """`randn`, with the shape and dtype of `x`."""
    return randn(x.type.shape, dtype=chosen_dtype(dtype, x.dtype), **options)


def _parameters(
    values: tuple[Any, ...], shape: Any, size: Any, dtype: Any
) -> tuple[Shape, list[Tensor]]:
    """The shape to draw, and a distribution's parameters as floats that broadcast to it."""
    if any(isinstance(value, tuple) for value in values):
        raise ArgumentError(f"The parameters {values} hold a tuple. Pass a shape as shape=.")
    if dtype is None:
        tensors = elementwise.promoted(values, floats=True)
    else:
        tensors = [creation.as_tensor(value, _float_dtype(dtype)) for value in values]
    shape = size if shape is None else shape
    if shape is None:
        return movement.broadcast_shapes("A draw", [x.type.shape for x in tensors]), tensors
    dims = scalar.to_shape(shape)
    return dims, [movement.broadcast_to(x, dims) if x.ndim else x for x in tensors]


@public
def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    shape: Any = None,
    *,
    size: Any = None,
    dtype: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """Floats spread evenly between `low` and `high`."""
    dims, (start, stop) = _parameters((low, high), shape, size, dtype)
    return _uniform(dims, start.dtype, generator) * (stop - start) + start


@public
def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    shape: Any = None,
    *,
    size: Any = None,
    dtype: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """Floats from a normal distribution. Gradients flow to `mean` and `std`."""
    dims, (centre, spread) = _parameters((mean, std), shape, size, dtype)
    return _normal(dims, centre.dtype, generator) * spread + centre


@public
def bernoulli(
    p: Any = 0.5,
    shape: Any = None,
    *,
    size: Any = None,
    dtype: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """1 with probability `p`, else 0. The dtype is that of `p` unless given."""
    dims, (chance,) = _parameters((p,), shape, size, None)
    valid = reductions.all((chance >= 0) & (chance <= 1))
    checks.check(valid, ArgumentError, "A probability must lie between 0 and 1.")
    hits = _uniform(dims, chance.dtype, generator) < chance
    return elementwise.astype(hits, chosen_dtype(dtype, chance.dtype))


def _holding(dtype: Any, start: Dim, stop: Dim) -> DType:
    """The dtype for integers from `start` up to `stop`, which must not wrap around in it."""
    chosen = chosen_dtype(dtype, dtypes.int64)
    # A free size is an int64 already, and checking one against such limits would overflow.
    if chosen.kind != "f" and (chosen.itemsize < 8 or not sizes.symbols_in([start, stop])):
        least, greatest = (int(dtypes.extreme(chosen, highest)) for highest in (False, True))
        message = f"The integers from {{}} up to {{}} do not fit in {chosen}. Use a wider dtype."
        for room in (start - least, greatest + 1 - stop):
            checks.require_at_least(room, 0, message, start, stop, error=ArgumentError)
    return chosen


@public
def randint(
    low: Any,
    high: Any = None,
    shape: Any = None,
    *,
    size: Any = None,
    dtype: Any = dtypes.int64,
    generator: Generator | None = None,
    device: Any = None,
) -> Tensor:
    """Integers from `low` up to but not including `high`. With one bound, from 0 up to it."""
    if isinstance(high, tuple | list):  # PyTorch's randint(high, shape)
        high, shape = None, high
    start, stop = scalar.to_shape((0, low) if high is None else (low, high))
    message = "There are no integers from {} up to {}. Raise the upper bound."
    checks.require_at_least(stop, start + 1, message, start, stop, error=ArgumentError)
    dtype = _holding(dtype, start, stop)
    span, shape = creation.number(stop - start, dtypes.uint64), size if shape is None else shape

    def within(bits: Tensor) -> Tensor:
        offsets = dispatch.apply(elementwise.Elementwise("remainder"), bits, span)
        return elementwise.add(elementwise.astype(offsets, dtypes.int64), start)

    dims = () if shape is None else scalar.to_shape(shape)
    values = (generator or default_generator)._draw(dims, within)
    return finished(elementwise.astype(values, dtype), device, False)


@public
def randperm(
    n: Any, *, dtype: Any = dtypes.int64, generator: Generator | None = None, device: Any = None
) -> Tensor:
    """0, 1, ..., `n` - 1 in a random order."""
    count = scalar.to_dim(n)
    dtype = _holding(dtype, 0, count)
    order = argsort(_uniform((count,), dtypes.float64, generator))
    return finished(elementwise.astype(order, dtype), device, False)


@public
def permutation(x: Any, *, generator: Generator | None = None) -> Tensor:
    """A tensor shuffled along its first axis, or `randperm` of a number."""
    if not isinstance(x, list | tuple) and not getattr(x, "ndim", 0):
        return randperm(x, generator=generator)
    x = creation.as_tensor(x)
    return dispatch.apply(gathering.Take(0), x, randperm(x.type.shape[0], generator=generator))


def _exponential(shape: Shape, generator: Generator | None) -> Tensor:
    """Waiting times, all positive and finite. Divided by rates, the least wins in proportion."""
    return -elementwise.log(_uniform(shape, dtypes.float64, generator) + 2.0**-80)


@on_tensor
def categorical(logits: Tensor, /, axis: int = -1, *, generator: Generator | None = None) -> Tensor:
    """One index along an axis, with the probabilities `softmax(logits)`."""
    scores = elementwise.astype(logits.detach(), dtypes.float64)
    valid = reductions.all(reductions.max(scores, axis) > -math.inf)
    checks.check(valid, ArgumentError, "The logits hold NaN, or a row of nothing but -inf.")
    return reductions.argmax(
        scores - elementwise.log(_exponential(scores.type.shape, generator)), axis
    )


@on_tensor
def multinomial(
    weights: Tensor,
    /,
    num_samples: Any = 1,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """`num_samples` indices along the last axis, each as likely as its weight says."""
    if not weights.ndim:
        raise ShapeError("multinomial needs a vector of weights, or rows of them, not a scalar.")
    rates, count = elementwise.astype(weights.detach(), dtypes.float64), scalar.to_dim(num_samples)
    valid = reductions.all((rates >= 0) & (rates < math.inf))
    checks.check(valid, ArgumentError, "A weight is negative, infinite or NaN. Use softmax first.")
    enough = elementwise.greater_equal(reductions.sum(rates > 0, -1), 1 if replacement else count)
    checks.check(reductions.all(enough), ArgumentError, "Too few of the weights are above zero.")
    if not replacement:
        scores = rates / _exponential(rates.type.shape, generator)
        if count == 1:  # spares the sort
            return reductions.argmax(scores, -1, keepdims=True)
        return topk(scores, count).indices
    totals = dispatch.apply(reductions.Cumulative("sum", rates.ndim - 1), rates)
    points = _uniform((*rates.type.shape[:-1], count), dtypes.float64, generator)
    return search_rows(totals / totals[..., -1:], points, right=True)
