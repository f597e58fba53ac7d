"""PyTorch's methods that change a tensor, and `.data`."""

from __future__ import annotations

import functools
from typing import Any

from hybridize._array import random
from hybridize._array.methods import copy_members
from hybridize._ops import creation, indexing, movement
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor

# Each of these methods has a twin, named with an underscore, that stores its result.
_TWINNED = (
    "abs", "clamp", "clip", "div", "exp", "index_add", "lerp", "log", "masked_fill", "mul", "neg",
    "pow", "reciprocal", "relu", "round", "scatter", "scatter_add", "sigmoid", "sqrt", "tanh",
    "tril", "triu",
)  # fmt: skip
_OPERATORS = (
    "add", "and", "floordiv", "lshift", "matmul", "mod", "mul", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip


def _store(x: Tensor, new: Tensor) -> Tensor:
    indexing.refuse_view(x)
    x._assign(new)
    return x


def _twin(name: str) -> Any:
    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return _store(self, getattr(self, name)(*args, **keywords))

    method.__name__ = method.__qualname__ = name + "_"
    method.__doc__ = f"`{name}`, stored in this tensor."
    return method


def _scaled(value: Any, factor: Any) -> Any:
    return value if type(factor) is int and factor == 1 else value * factor


class _Data(Tensor):
    """What `.data` gives: a tensor without history, whose changes are passed on to its owner."""

    __slots__ = ("_owner",)
    _owner: Tensor

    def _assign(self, new: Tensor) -> None:
        with no_grad():
            self._owner._assign(new)
            super()._assign(new)

    def __setitem__(self, key: Any, value: Any) -> None:
        with no_grad():
            self._owner[key] = value
            super()._assign(self._owner)

    def __reduce__(self) -> Any:
        return self.detach().__reduce__()


def _from_the_present(method: Any) -> Any:
    """For a `.data` that was kept while its owner changed, whose write would undo that change."""

    @functools.wraps(method)
    def refreshed(self: _Data, /, *args: Any, **keywords: Any) -> Any:
        with no_grad():
            Tensor._assign(self, self._owner)
        return method(self, *args, **keywords)

    return refreshed


class _Methods:
    @property
    def data(self: Any) -> Tensor:
        """The value without its history. Changing it in place changes this tensor."""
        data = _Data(self.detach())
        data._owner, data._is_view = self, self._is_view
        return data

    @data.setter
    def data(self: Any, value: Any) -> None:
        with no_grad():
            self._assign(creation.as_tensor(value))

    def copy_(self: Any, source: Any) -> Tensor:
        """Take the value of `source`, broadcast and converted as needed."""
        return _store(
            self, movement.broadcast_to(creation.as_tensor(source, self.dtype), self.type.shape)
        )

    fill_ = copy_

    def zero_(self: Any) -> Tensor:
        return self.copy_(0)

    def add_(self: Any, other: Any, *, alpha: Any = 1) -> Tensor:
        return _store(self, self + _scaled(other, alpha))

    def sub_(self: Any, other: Any, *, alpha: Any = 1) -> Tensor:
        return _store(self, self - _scaled(other, alpha))

    def addcmul_(self: Any, first: Any, second: Any, *, value: Any = 1) -> Tensor:
        return self.add_(first * second, alpha=value)

    def addcdiv_(self: Any, first: Any, second: Any, *, value: Any = 1) -> Tensor:
        return self.add_(first / second, alpha=value)

    def uniform_(self: Any, low: Any = 0.0, high: Any = 1.0, *, generator: Any = None) -> Tensor:
        shape = self.type.shape
        return _store(self, random.uniform(low, high, shape, dtype=self.dtype, generator=generator))

    def normal_(self: Any, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> Tensor:
        shape = self.type.shape
        return _store(self, random.normal(mean, std, shape, dtype=self.dtype, generator=generator))

    def bernoulli_(self: Any, p: Any = 0.5, *, generator: Any = None) -> Tensor:
        return self.copy_(random.bernoulli(p, self.type.shape, generator=generator))

    bernoulli, multinomial = random.bernoulli, random.multinomial


def install() -> None:
    for name in _TWINNED:
        setattr(Tensor, name + "_", _twin(name))
    copy_members(_Methods)
    operators = [f"__i{name}__" for name in _OPERATORS]
    for name in (*operators, *(f"{name}_" for name in (*_TWINNED, "add", "sub"))):
        setattr(_Data, name, _from_the_present(getattr(Tensor, name)))
