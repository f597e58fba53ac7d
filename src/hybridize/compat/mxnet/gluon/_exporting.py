"""A block as an `nn.Module`: tensors in, tensors out, and its parameters under Gluon's names."""

from __future__ import annotations

import itertools
from typing import Any

import hybridize as hz
from hybridize._ir import TensorType
from hybridize._trees import leaves, replaced
from hybridize.compat.mxnet._array import NDArray, unwrap
from hybridize.compat.mxnet._recording import flags
from hybridize.compat.mxnet.numpy._array import handed_out


def call_types(args: Any, kwargs: Any) -> Any:
    """A call's arguments, with types in place of the arrays."""
    return replaced((args, kwargs), NDArray, lambda array: array.tensor.type)


class _Input:
    def __init__(self, position: int) -> None:
        self.position = position


class BlockModule(hz.nn.Module):
    """It takes the arrays of the block's last call, in order and without their nesting."""

    def __init__(self, block: Any, call: Any) -> None:
        types = list(leaves(call, TensorType))
        positions = itertools.count()
        self._block = block
        self._arguments = replaced(call, TensorType, lambda _: _Input(next(positions)))
        self._last_call = [tuple(types), {}]
        self.training = False
        for name, parameter in block.collect_params().items():
            if parameter._array is not None:
                setattr(self, name, parameter._array.tensor)
                self._buffer_names[name] = True

    def forward(self, *data: Any) -> Any:
        args, kwargs = replaced(self._arguments, _Input, lambda at: handed_out(data[at.position]))
        state = flags()
        before = state.training, state.is_module
        state.training, state.is_module = self.training, True
        try:
            return unwrap(self._block(*args, **kwargs))
        finally:
            state.training, state.is_module = before
