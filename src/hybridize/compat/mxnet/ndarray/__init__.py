"""`mx.nd`, which is also the `F` of every `hybrid_forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet import _operators
from hybridize.compat.mxnet._array import NDArray, binary, deliver, function_for
from hybridize.compat.mxnet.ndarray import contrib, random
from hybridize.compat.mxnet.ndarray._creation import (
    arange,
    array,
    concatenate,
    empty,
    eye,
    full,
    linspace,
    moveaxis,
    ones,
    waitall,
    zeros,
)
from hybridize.compat.mxnet.ndarray._files import load, save
from hybridize.compat.mxnet.ndarray.random import normal, shuffle, uniform

random_normal, random_uniform = normal, uniform


def _binary_function(stem: str) -> Callable[[Any, Any], NDArray]:
    def function(lhs: Any, rhs: Any) -> NDArray:
        return binary(stem, lhs, rhs)

    return function


def _stack_list(items: Any, axis: int = 0, name: Any = None, out: Any = None) -> Any:
    return deliver(contrib._stacked(items, axis), out)


def _concat_list(items: Any, dim: int = 1, name: Any = None, out: Any = None) -> Any:
    return deliver(concatenate(items, dim), out)


_SAME = "add power maximum minimum hypot logical_and logical_or logical_xor"
_SAME += " equal not_equal greater greater_equal lesser lesser_equal"
_STEMS = {name: name for name in _SAME.split()}
_STEMS |= {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "modulo": "mod",
}
_GENERATED = _operators.exposed("", function_for)
_GENERATED |= {name: _binary_function(stem) for name, stem in _STEMS.items()}
globals().update(_GENERATED)
# Capture calls these for `stack(*items)`, so that the number of items may depend on the data.
_GENERATED["stack"]._of_list = _stack_list
_GENERATED["concat"]._of_list = _GENERATED["Concat"]._of_list = _concat_list

__all__ = [
    "NDArray",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "empty",
    "eye",
    "full",
    "linspace",
    "load",
    "moveaxis",
    "normal",
    "ones",
    "random",
    "random_normal",
    "random_uniform",
    "save",
    "shuffle",
    "uniform",
    "waitall",
    "zeros",
]
__all__ += list(_GENERATED)
__getattr__, __dir__ = module_hooks(__name__)
