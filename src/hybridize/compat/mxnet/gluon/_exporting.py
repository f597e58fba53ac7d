"""A block as an `nn.Module`: tensors in, tensors out, and its parameters under Gluon's names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize._ir import TensorType
from hybridize.compat.mxnet._array import NDArray, unwrap
from hybridize.compat.mxnet._recording import flags
from hybridize.compat.mxnet.symbol import Symbol


def call_types(block: Any, args: Any, kwargs: Any) -> Any:
    """A call's arguments, with types in place of the arrays."""

    def describe(value: Any) -> Any:
        if isinstance(value, Symbol):
            raise UnsupportedError(
                f"{type(block).__name__} takes arrays, not symbols. For its graph, call it on an "
                "array and then export(); for inner values, slice it: net.features[:n]."
            )
        if isinstance(value, (list, tuple)):
            return [describe(item) for item in value]
        return value.tensor.type if isinstance(value, NDArray) else value

    return describe(args), {name: describe(value) for name, value in kwargs.items()}


def _flat(value: Any) -> list[TensorType]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in _flat(item)]
    return [value] if isinstance(value, TensorType) else []


class _Input:
    def __init__(self, position: int) -> None:
        self.position = position


def _numbered(value: Any, positions: Iterator[int]) -> Any:
    if isinstance(value, list):
        return [_numbered(item, positions) for item in value]
    return _Input(next(positions)) if isinstance(value, TensorType) else value


def _filled(value: Any, tensors: Any) -> Any:
    if isinstance(value, list):
        return [_filled(item, tensors) for item in value]
    return NDArray(tensors[value.position]) if isinstance(value, _Input) else value


class BlockModule(hz.nn.Module):
    """It takes the arrays of the block's last call, in order and without their nesting."""

    def __init__(self, block: Any, call: Any) -> None:
        args, kwargs = call
        arguments = [args, list(kwargs.values())]
        types = _flat(arguments)
        self._block, self._keywords = block, list(kwargs)
        self._arguments = _numbered(arguments, iter(range(len(types))))
        self._last_call = [tuple(types), {}]
        self.training = False
        for name, parameter in block.collect_params().items():
            if parameter._array is not None:
                setattr(self, name, parameter._array.tensor)
                self._buffer_names[name] = True

    def forward(self, *data: Any) -> Any:
        args, values = _filled(self._arguments, data)
        state = flags()
        before, state.training = state.training, self.training
        try:
            return unwrap(self._block(*args, **dict(zip(self._keywords, values, strict=True))))
        finally:
            state.training = before
