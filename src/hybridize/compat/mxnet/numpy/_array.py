"""`mx.np.ndarray`, and the switch that makes Gluon hand out such arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._errors import DTypeError
from hybridize._marks import trusted
from hybridize._ops import Tensor
from hybridize._ops.mode import mode
from hybridize._trees import leaves, replaced
from hybridize.compat._common import checked, listed, missing_name
from hybridize.compat.mxnet import _deferred, _operators, _recording
from hybridize.compat.mxnet._array import NDArray, _get_item, _store, deliver, unwrap, wrap
from hybridize.compat.mxnet.context import _placed
from hybridize.compat.mxnet.numpy._functions import ELEMENTWISE, FUNCTIONS, INNER, METHODS

_ROWS = {name: checked(row) for name, row in (FUNCTIONS | INNER).items()}


@trusted
def _run(name: str, args: Any, kwargs: Any) -> Any:
    given = list(leaves((args, kwargs), Tensor))
    if not given:
        if name in ELEMENTWISE and mode.trace is None and all(map(np.isscalar, args)):
            return getattr(np, name)(*args, **kwargs)
        for parameter in leaves(args, _deferred.Deferred):
            parameter.data()  # raises, and says why
        if name not in ELEMENTWISE or mode.trace is None:
            raise DTypeError(f"np.{name} takes MXNet's arrays. Use mx.np.array(x).")
        return getattr(np, name)(*map(float, args))
    with _recording.gradient_mode(), _operators.named(name):
        found = _operators.call(_ROWS[name], args, kwargs)
        return replaced(found, Tensor, lambda result: _operators.own(result, given))


def function_for(name: str) -> Callable[..., Any]:
    def function(*args: Any, out: Any = None, ctx: Any = None, **kwargs: Any) -> Any:
        named = {key: unwrap(value) for key, value in kwargs.items()}
        result = wrap(_run(name, unwrap(args), named), ndarray)
        return deliver(result if ctx is None else _placed(result, ctx), out)

    function.__name__ = function.__qualname__ = name
    return function


def _operator(name: str) -> Callable[[Any, Any], Any]:
    def method(self: ndarray, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return ndarray(_run(name, (self.tensor, unwrap(other)), {}))

    return method


def _arithmetic(name: str) -> tuple[Any, Any, Any]:
    def reflected(self: ndarray, other: Any) -> ndarray:
        return ndarray(_run(name, (unwrap(other), self.tensor), {}))

    def in_place(self: ndarray, other: Any) -> ndarray:
        _store(self.tensor, _run(name, (self.tensor, unwrap(other)), {}))
        return self

    return _operator(name), reflected, in_place


def _packed(sizes: Any) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes


@dataclasses.dataclass(eq=False, repr=False)
class ndarray(NDArray):
    """An array with NumPy's shapes, comparisons and methods."""

    _is_numpy = True

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    @property
    def T(self) -> Any:
        return self.transpose()

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        return ndarray(_run("astype", (self.tensor, dtype), {}))

    def reshape(self, *sizes: Any) -> Any:
        """A copy, as in MXNet."""
        return ndarray(_run("reshape", (self.tensor, _packed(sizes)), {}))

    def transpose(self, *axes: Any) -> Any:
        order = None if not axes or axes[0] is None else _packed(axes)
        return ndarray(_run("transpose", (self.tensor, order), {}))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return ndarray(_run("clip", unwrap((self, min, max)), {}))

    def item(self, *index: Any) -> Any:
        return self.asnumpy().item(*index) if index else self.tensor.item()

    def asscalar(self) -> Any:
        return self.item()

    def tolist(self) -> Any:
        return self.tensor.tolist()

    def __getitem__(self, key: Any) -> ndarray:
        return ndarray(_get_item(self.tensor, unwrap(key), 0))

    def __index__(self) -> int:
        return self.tensor.__index__()

    def __repr__(self) -> str:
        if _recording.is_capturing():
            return f"{self.tensor}"
        text = np.array2string(self.asnumpy(), separator=", ", prefix="array(")
        is_plain = self.dtype.name in ("float32", "bool")
        return f"array({text})" if is_plain else f"array({text}, dtype={self.dtype})"

    def __str__(self) -> str:
        return f"{self.tensor}" if _recording.is_capturing() else str(self.asnumpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __getattr__(self, name: str) -> Any:
        raise missing_name("mxnet.numpy.ndarray", name, dir(ndarray))

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __invert__, flatten = function_for("invert"), function_for("ravel")
    __hash__ = object.__hash__


for _name in METHODS:
    setattr(ndarray, _name, function_for(_name))


class _Switch:
    is_on = False


numpy_mode = _Switch()


def handed_out(value: Any) -> Any:
    """Arrays that the adapter has made, as the kind that the script works with."""
    return wrap(unwrap(value), ndarray if numpy_mode.is_on else NDArray)


def sizes_of(shape: Any) -> tuple[Any, ...]:
    return () if shape is None else tuple(listed(shape))


NDArray.as_np_ndarray = lambda self: ndarray(self.tensor)  # type: ignore[attr-defined]
NDArray.as_nd_ndarray = lambda self: NDArray(self.tensor)  # type: ignore[attr-defined]
