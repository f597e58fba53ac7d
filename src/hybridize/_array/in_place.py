"""PyTorch's methods that change a tensor, and `.data`."""

# mypy: disable-error-code="misc"
# (mypy objects to a base class whose `self` is a `Tensor`.)

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._array import random
from hybridize._array.elementwise import scaled
from hybridize._array.generator import Generator
from hybridize._errors import ArgumentError
from hybridize._marks import uses_gradients
from hybridize._ops import creation, movement, sharing
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor

_OPERATORS = (
    "add", "and", "floordiv", "lshift", "matmul", "mod", "mul", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip


def _store(x: Tensor, new: Tensor) -> Tensor:
    x._refuse_view()
    x._assign(new)
    return x


def _named_after(name: str, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    method.__name__ = method.__qualname__ = name + "_"
    method.__doc__ = f"`{name}`, stored in this tensor."
    return method


def _twin(name: str) -> Callable[..., Tensor]:
    """The method that stores the result of the one with this name."""

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return _store(self, getattr(self, name)(*args, **keywords))

    return _named_after(name, method)


def _reshaping_twin(name: str) -> Callable[..., Tensor]:
    """The same for a method that changes the shape, and no element."""

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        self._take_shape(getattr(self, name)(*args, **keywords), name)
        return self

    return _named_after(name, method)


class UpdatingMethods:
    """Those that compute the new value from the old one."""

    abs_ = _twin("abs")
    acos_ = _twin("acos")
    acosh_ = _twin("acosh")
    addcdiv_ = _twin("addcdiv")
    addcmul_ = _twin("addcmul")
    addmm_ = _twin("addmm")
    addmv_ = _twin("addmv")
    asin_ = _twin("asin")
    asinh_ = _twin("asinh")
    atan_ = _twin("atan")
    atan2_ = _twin("atan2")
    atanh_ = _twin("atanh")
    baddbmm_ = _twin("baddbmm")
    bitwise_and_ = _twin("bitwise_and")
    bitwise_left_shift_ = _twin("bitwise_left_shift")
    bitwise_or_ = _twin("bitwise_or")
    bitwise_right_shift_ = _twin("bitwise_right_shift")
    bitwise_xor_ = _twin("bitwise_xor")
    ceil_ = _twin("ceil")
    clamp_ = _twin("clamp")
    clamp_max_ = _twin("clamp_max")
    clamp_min_ = _twin("clamp_min")
    clip_ = _twin("clip")
    copysign_ = _twin("copysign")
    cos_ = _twin("cos")
    cosh_ = _twin("cosh")
    cumprod_ = _twin("cumprod")
    cumsum_ = _twin("cumsum")
    div_ = _twin("div")
    divide_ = _twin("divide")
    eq_ = _twin("eq")
    erf_ = _twin("erf")
    exp_ = _twin("exp")
    expm1_ = _twin("expm1")
    floor_ = _twin("floor")
    floor_divide_ = _twin("floor_divide")
    fmod_ = _twin("fmod")
    frac_ = _twin("frac")
    ge_ = _twin("ge")
    gt_ = _twin("gt")
    hypot_ = _twin("hypot")
    index_add_ = _twin("index_add")
    index_copy_ = _twin("index_copy")
    index_fill_ = _twin("index_fill")
    index_put_ = _twin("index_put")
    le_ = _twin("le")
    lerp_ = _twin("lerp")
    log_ = _twin("log")
    log10_ = _twin("log10")
    log1p_ = _twin("log1p")
    log2_ = _twin("log2")
    logical_and_ = _twin("logical_and")
    logical_not_ = _twin("logical_not")
    logical_or_ = _twin("logical_or")
    logical_xor_ = _twin("logical_xor")
    lt_ = _twin("lt")
    masked_fill_ = _twin("masked_fill")
    masked_scatter_ = _twin("masked_scatter")
    mul_ = _twin("mul")
    multiply_ = _twin("multiply")
    nan_to_num_ = _twin("nan_to_num")
    ne_ = _twin("ne")
    neg_ = _twin("neg")
    negative_ = _twin("negative")
    pow_ = _twin("pow")
    reciprocal_ = _twin("reciprocal")
    relu_ = _twin("relu")
    remainder_ = _twin("remainder")
    round_ = _twin("round")
    rsqrt_ = _twin("rsqrt")
    scatter_ = _twin("scatter")
    scatter_add_ = _twin("scatter_add")
    scatter_reduce_ = _twin("scatter_reduce")
    sigmoid_ = _twin("sigmoid")
    sign_ = _twin("sign")
    sin_ = _twin("sin")
    sinh_ = _twin("sinh")
    sqrt_ = _twin("sqrt")
    square_ = _twin("square")
    tan_ = _twin("tan")
    tanh_ = _twin("tanh")
    tril_ = _twin("tril")
    triu_ = _twin("triu")
    trunc_ = _twin("trunc")

    def add_(self: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
        return _store(self, self + scaled(other, alpha))

    def sub_(self: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
        return _store(self, self - scaled(other, alpha))


class InPlaceMethods(UpdatingMethods):
    @property
    def data(self: Tensor) -> Tensor:
        """The value without its history. Changing it in place changes this tensor."""
        data = _Data(self)
        data._owner = self
        data._is_view = self._is_view
        return sharing.link(data, self, sharing.How.DETACHED)

    @data.setter
    def data(self: Tensor, value: Any) -> None:
        with no_grad():
            self._assign(creation.as_tensor(value), quietly=True)

    def copy_(self: Tensor, source: Any) -> Tensor:
        """Take the value of `source`, broadcast and converted as needed."""
        return _store(
            self, movement.broadcast_to(creation.as_tensor(source, self.dtype), self.type.shape)
        )

    fill_ = copy_

    def zero_(self: Tensor) -> Tensor:
        return self.copy_(0)

    squeeze_ = _reshaping_twin("squeeze")
    swapaxes_ = _reshaping_twin("swapaxes")
    t_ = _reshaping_twin("t")
    transpose_ = _reshaping_twin("transpose")
    unsqueeze_ = _reshaping_twin("unsqueeze")

    @uses_gradients
    def detach_(self: Tensor) -> Tensor:
        """Forget the history."""
        self.requires_grad = False
        return self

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

    def _refuse_view(self) -> None:
        self._owner._refuse_view()

    def _take_shape(self, new: Tensor, method: str) -> None:
        raise ArgumentError(
            f"The shape of .data cannot change. Write x = x.detach().{method}(...)."
        )

    def _assign(self, new: Tensor, quietly: bool = False) -> None:
        with no_grad():
            self._owner._assign(new, quietly)
            super()._assign(new, quietly=True)

    def __setitem__(self, key: Any, value: Any) -> None:
        with no_grad():
            self._owner[key] = value
            super()._assign(self._owner, quietly=True)

    def __reduce__(self) -> Any:
        return self._without_history().__reduce__()


def _from_the_present(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a `.data` that was kept while its owner changed, whose write would undo that change."""

    @functools.wraps(method)
    def refreshed(self: _Data, /, *args: Any, **keywords: Any) -> Tensor:
        with no_grad():
            Tensor._assign(self, self._owner, quietly=True)
        return method(self, *args, **keywords)

    return refreshed


for _name in _OPERATORS:
    setattr(_Data, f"__i{_name}__", _from_the_present(getattr(Tensor, f"__i{_name}__")))
for _name, _method in vars(UpdatingMethods).items():
    if not _name.startswith("_"):
        setattr(_Data, _name, _from_the_present(_method))
