"""A block as an `nn.Module` over tensors, and as MXNet's own files."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import hybridize as hz
from hybridize._ir import TensorType
from hybridize._trees import leaves, replaced
from hybridize.compat._common import PREFIX
from hybridize.compat.mxnet import autograd, model, symbol
from hybridize.compat.mxnet._array import NDArray, unwrap
from hybridize.compat.mxnet._recording import flags, switched
from hybridize.compat.mxnet.name import NameManager
from hybridize.compat.mxnet.numpy._array import handed_out, numpy_mode
from hybridize.compat.mxnet.symbol import _running
from hybridize.compat.mxnet.symbol._files import input_names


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


def _is_ours(block: Any) -> bool:
    return type(block).__module__.startswith(PREFIX) and type(block).__name__ != "HybridLambda"


def _as_symbol(block: Any, call: Any) -> symbol.Symbol | None:
    """None if the block needs arrays. What it notes on itself meanwhile is undone."""
    blocks = [part for _, part in block.named_modules()]
    if numpy_mode.is_on and not all(map(_is_ours, blocks)):
        return None  # a symbol's methods do not have NumPy's meanings
    types = list(leaves(call, TensorType))
    given = dict(zip(input_names(len(types)), types, strict=True))
    names = iter(given)
    args, kwargs = replaced(call, TensorType, lambda _: symbol.var(next(names)))
    before = [dict(vars(part)) for part in blocks]
    try:
        with switched(exporting=True), autograd.pause(), NameManager():
            found = symbol.Group(list(leaves(block(*args, **kwargs), symbol.Symbol | NDArray)))
        shapes = {name: type.shape for name, type in given.items()}
        _running.infer("", found._graph, shapes, {name: t.dtype for name, t in given.items()})
    except Exception:  # the user's code may stumble on a symbol in any way
        return None
    finally:
        for part, attributes in zip(blocks, before, strict=True):
            vars(part).clear()
            vars(part).update(attributes)
    is_whole = set(found.list_inputs()) - set(block.collect_params()) == set(given)
    return found if is_whole else None


def write_symbol(block: Any, call: Any, prefix: Any, epoch: int) -> None:
    found = _as_symbol(block, call)
    if found is None:
        for stale in (f"{prefix}-symbol.json", f"{prefix}-{epoch:04d}.params"):
            Path(stale).unlink(missing_ok=True)  # the loaders would prefer it to the new file
        return
    own = block.collect_params()
    weights, statistics = (
        {name: own[name].data() for name in names if name in own}
        for names in (found.list_arguments(), found.list_auxiliary_states())
    )
    model.save_checkpoint(prefix, epoch, found, weights, statistics)
