"""Sharing tensors between ranks, imperatively or inside a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._autodiff.grads import read_gradient, write_gradient
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ir import TensorType, dtypes
from hybridize._marks import trusted
from hybridize._ops import checks, creation, dispatch, elementwise, movement, scalar
from hybridize._ops.mode import no_grad
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, wrap
from hybridize.distributed import _world

# Large enough to hide a message's latency, and small enough to add little to peak memory.
BUCKET_BYTES = 25 << 20


@dataclass(frozen=True)
class AllReduce(Op):
    """The "sum", "max" or "min" over the ranks of each operand, sent as one message."""

    name = "all_reduce"
    has_effect = True
    runs_on_host = True
    kind: str

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        if len({operand.dtype for operand in operands}) != 1 or operands[0].dtype.kind == "b":
            raise DTypeError("all_reduce needs numbers of one dtype. Convert with astype.")
        return operands

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        buffer = np.concatenate(operands, axis=None)
        if world := _world.current():
            world.reduce(buffer, self.kind)
        parts = np.split(buffer, np.cumsum([operand.size for operand in operands[:-1]], dtype=int))
        return tuple(part.reshape(x.shape) for part, x in zip(parts, operands, strict=True))


@trusted
def all_reduce(x: Any, op: str = "sum") -> Tensor:
    """The "sum", "mean", "max" or "min" of a tensor or number over the ranks, as a new tensor.

    It has no gradient.
    """
    if op not in ("sum", "mean", "max", "min"):
        raise ArgumentError(f'op is "sum", "mean", "max" or "min", not {op!r}.')
    total = dispatch.apply(AllReduce("sum" if op == "mean" else op), creation.as_tensor(x).detach())
    return total / _world.world_size() if op == "mean" else total


def broadcast_parameters(model: Any, root: int = 0) -> None:
    """Give every rank the parameters and buffers of `root`. Takes a module or tensors."""
    if not 0 <= root < _world.world_size():
        raise ArgumentError(f"There is no rank {root} among {_world.world_size()}.")
    if hasattr(model, "named_buffers"):
        named = [*model.named_parameters(), *model.named_buffers()]
    else:
        named = [(f"tensor {n}", tensor) for n, tensor in enumerate(_parameters_of(model))]
    if world := _world.current():
        world.meet(f"the broadcast of {len(named)} tensors")
        with no_grad():
            for name, tensor in named:
                tensor._assign(wrap(world.broadcast(tensor.numpy(), root, name)))


def _parameters_of(model: Any) -> list[Tensor]:
    if isinstance(model, Tensor):
        return [model]
    return list(model.parameters() if hasattr(model, "parameters") else model)


def average_gradients(model: Any, weight: Any = 1, bucket_bytes: int = BUCKET_BYTES) -> None:
    """Replace each `.grad` by its mean over the ranks. Call it between `backward` and clipping.

    `model` is a module or its parameters. Where batches differ in size, `weight` is the count that
    this rank's loss is the mean of. A gradient that only some ranks have is zero on the others.
    """
    parameters = [parameter for parameter in _parameters_of(model) if parameter.requires_grad]
    if parameters and _world.world_size() > 1:
        _average(parameters, weight, bucket_bytes)


def _buckets(parameters: Sequence[Tensor], limit: int) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    filled = 0
    for parameter in parameters:
        size = scalar.fixed(parameter.type.size, "Averaging") * parameter.dtype.itemsize
        if bucket and (filled + size > limit or parameter.dtype != bucket[0].dtype):
            yield bucket
            bucket, filled = [], 0
        bucket.append(parameter)
        filled += size
    yield bucket


def _census(parameters: Sequence[Tensor], weight: Tensor) -> Tensor:
    """For each parameter, how many ranks have a gradient; and last, the sum of the weights."""
    flags = [False if (g := read_gradient(p)) is None else g.reached for p in parameters]
    counts = [creation.as_tensor(flag, dtypes.float64) for flag in flags]
    return dispatch.apply(AllReduce("sum"), movement.stack([*counts, weight]))


@trusted
def _average(parameters: Sequence[Tensor], weight: Any, bucket_bytes: int) -> None:
    with no_grad():
        weight = movement.reshape(creation.as_tensor(weight, dtypes.float64), ())
        census = _census(parameters, weight)
        message = "The ranks' weights add up to {0}. Each is a count, and one must be above zero."
        checks.check(census[-1] > 0, ArgumentError, message, census[-1])
        share = weight / census[-1]
        positions = {parameter: position for position, parameter in enumerate(parameters)}
        for bucket in _buckets(parameters, bucket_bytes):
            means = dispatch.apply_all(AllReduce("sum"), [_weighted(p, share) for p in bucket])
            for parameter, mean in zip(bucket, means, strict=True):
                _store(parameter, mean, census[positions[parameter]] > 0)


def _weighted(parameter: Tensor, share: Tensor) -> Tensor:
    grad = read_gradient(parameter)
    if grad is None:
        return creation.zeros(parameter.type)
    # The mean loss of an empty batch is NaN, which a weight of zero must leave out.
    return elementwise.where(share != 0, grad.value * elementwise.astype(share, parameter.dtype), 0)


def _store(parameter: Tensor, mean: Tensor, reached: Tensor) -> None:
    local = read_gradient(parameter)
    if local is not None and local.reached is True:
        write_gradient(parameter, mean)
    elif reached._trace is not None:
        write_gradient(parameter, mean, reached)
    elif reached:
        write_gradient(parameter, mean)
