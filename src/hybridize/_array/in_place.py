"""PyTorch's methods that change a tensor, and `.data`."""

# mypy: disable-error-code="misc"
# (mypy objects to a base class whose `self` is a `Tensor`.)

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._array import random
from hybridize._array.generator import Generator
from hybridize._ops import creation, indexing, movement
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor

_OPERATORS = (
    "add", "and", "floordiv", "lshift", "matmul", "mod", "mul", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip


def _store(x: Tensor, new: Tensor) -> Tensor:
    indexing.refuse_view(x)
    x._assign(new)
    return x


def _twin(name: str) -> Callable[..., Tensor]:
    """The method that stores the result of the one with this name."""

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return _store(self, getattr(self, name)(*args, **keywords))

    method.__name__ = method.__qualname__ = name + "_"
    method.__doc__ = f"`{name}`, stored in this tensor."
    return method


def _scaled(value: Any, factor: Any) -> Any:
    return value if type(factor) is int and factor == 1 else value * factor


class UpdatingMethods:
    """Those that compute the new value from the old one."""

    abs_ = _twin("abs")
    clamp_ = _twin("clamp")
    clip_ = _twin("clip")
    div_ = _twin("div")
    exp_ = _twin("exp")
    index_add_ = _twin("index_add")
    lerp_ = _twin("lerp")
    log_ = _twin("log")
    masked_fill_ = _twin("masked_fill")
    mul_ = _twin("mul")
    neg_ = _twin("neg")
    pow_ = _twin("pow")
    reciprocal_ = _twin("reciprocal")
    relu_ = _twin("relu")
    round_ = _twin("round")
    scatter_ = _twin("scatter")
    scatter_add_ = _twin("scatter_add")
    sigmoid_ = _twin("sigmoid")
    sqrt_ = _twin("sqrt")
    tanh_ = _twin("tanh")
    tril_ = _twin("tril")
    triu_ = _twin("triu")

    def add_(self: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
        return _store(self, self + _scaled(other, alpha))

    def sub_(self: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
        return _store(self, self - _scaled(other, alpha))


class InPlaceMethods(UpdatingMethods):
    @property
    def data(self: Tensor) -> Tensor:
        """The value without its history. Changing it in place changes this tensor."""
        data = _Data(self.detach())
        data._owner = self
        data._is_view = self._is_view
        return data

    @data.setter
    def data(self: Tensor, value: Any) -> None:
        with no_grad():
            self._assign(creation.as_tensor(value))

    def copy_(self: Tensor, source: Any) -> Tensor:
        """Take the value of `source`, broadcast and converted as needed."""
        return _store(
            self, movement.broadcast_to(creation.as_tensor(source, self.dtype), self.type.shape)
        )

    fill_ = copy_

    def zero_(self: Tensor) -> Tensor:
        return self.copy_(0)

    def addcmul_(self: Tensor, first: Any, second: Any, *, value: Any = 1) -> Tensor:
        return self.add_(first * second, alpha=value)

    def addcdiv_(self: Tensor, first: Any, second: Any, *, value: Any = 1) -> Tensor:
        return self.add_(first / second, alpha=value)

    def uniform_(
        self: Tensor, low: Any = 0.0, high: Any = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        shape = self.type.shape
        return _store(self, random.uniform(low, high, shape, dtype=self.dtype, generator=generator))

    def normal_(
        self: Tensor, mean: Any = 0.0, std: Any = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        shape = self.type.shape
        return _store(self, random.normal(mean, std, shape, dtype=self.dtype, generator=generator))

    def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
        return self.copy_(random.bernoulli(p, self.type.shape, generator=generator))


_Methods = InPlaceMethods  # the name in older pickles of its methods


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


def _from_the_present(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a `.data` that was kept while its owner changed, whose write would undo that change."""

    @functools.wraps(method)
    def refreshed(self: _Data, /, *args: Any, **keywords: Any) -> Tensor:
        with no_grad():
            Tensor._assign(self, self._owner)
        return method(self, *args, **keywords)

    return refreshed


for _name in _OPERATORS:
    setattr(_Data, f"__i{_name}__", _from_the_present(getattr(Tensor, f"__i{_name}__")))
for _name, _method in vars(UpdatingMethods).items():
    if not _name.startswith("_"):
        setattr(_Data, _name, _from_the_present(_method))
