"""`NDArray`: a tensor with MXNet's methods, comparisons and indexing."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._errors import DTypeError
from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._marks import trusted
from hybridize._ops import Tensor, creation, movement, sharing, write_through
from hybridize._ops.scalar import Scalar
from hybridize.compat._common import check_arguments, listed, missing_name, only
from hybridize.compat.mxnet import _deferred, _operators, _recording
from hybridize.compat.mxnet._recording import flags, gradient_mode
from hybridize.compat.mxnet.context import _context_of, _placed


def unwrap(value: Any) -> Any:
    """`value` with tensors in place of its arrays."""
    if isinstance(value, NDArray):
        return value.tensor
    if isinstance(value, list):
        return [unwrap(item) for item in value]
    return tuple([unwrap(item) for item in value]) if isinstance(value, tuple) else value


def wrap(value: Any, kind: Any = None) -> Any:
    if isinstance(value, Tensor):
        return (kind or NDArray)(value)
    if isinstance(value, list):
        return [wrap(item, kind) for item in value]
    return tuple([wrap(item, kind) for item in value]) if isinstance(value, tuple) else value


def kind_of(values: Any) -> Any:
    """The class of a result: that of NumPy mode, if any of these values has it."""
    for value in values:
        if isinstance(value, NDArray) and value._is_numpy:
            return type(value)
    return NDArray


def invoke(op: str, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Run one of MXNet's operators."""
    named = {key: unwrap(value) for key, value in kwargs.items()}
    inputs, attributes = _operators.bind(op, unwrap(args), named, (Tensor, _deferred.Deferred))
    for position, item in enumerate(list(inputs)):
        if isinstance(item, _deferred.Deferred):
            _deferred.complete(op, position, inputs[0], attributes, item)
            inputs[position] = item.data().tensor
    state = flags()
    if op == "BatchNorm" and state.training and not (state.recording or state.is_module):
        # MXNet moves the statistics in the backward pass, and there will be none.
        inputs = inputs[:3] + [statistic.clone() for statistic in inputs[3:]]
    found = _operators.apply(op, inputs, attributes, state.training)
    return deliver(wrap(found, kind_of(args or kwargs.values())), out)


def deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result
    for target, value in zip(listed(out), listed(result), strict=True):
        target[...] = value
    return out


def function_for(op: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return invoke(op, *args, **kwargs)

    function.__name__ = function.__qualname__ = op
    return function


@trusted
def _binary(stem: str, lhs: Any, rhs: Any, recording: bool) -> Any:
    """`recording` is passed so that a capture guards it, where the gradient depends on it."""
    if not isinstance(lhs, Tensor):
        return _operators.apply(f"_r{stem}_scalar", [rhs], {"scalar": lhs}, False)
    if not isinstance(rhs, Tensor):
        return _operators.apply(f"_{stem}_scalar", [lhs], {"scalar": rhs}, False)
    return _operators.apply(f"broadcast_{stem}", [lhs, rhs], {}, False)


def binary(stem: str, lhs: Any, rhs: Any) -> NDArray:
    """An arithmetic operator or a comparison, of which one side may be a number."""
    for side in (lhs, rhs):
        if isinstance(side, _deferred.Deferred):
            side.data()  # raises, and says why
        if not isinstance(side, (NDArray, int, float, np.number)):
            raise DTypeError(
                f"An NDArray cannot be combined with a {type(side).__name__}. Use nd.array(x)."
            )
    recording = stem in ("maximum", "minimum") and flags().recording
    return kind_of((lhs, rhs))(_binary(stem, unwrap(lhs), unwrap(rhs), recording))


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(_key(part) for part in key)
    is_number = isinstance(key, Tensor) and key.dtype.kind != "b"
    return hz.astype(key, hz.int64) if is_number else key


def _is_single(part: Any) -> bool:
    if not isinstance(part, slice):
        return part is not ...
    start = 0 if part.start is None else part.start
    return type(start) is int and type(part.stop) is int and part.stop - start == 1


def _is_whole(part: Any) -> bool:
    return part is ... or (isinstance(part, slice) and part.start is part.stop is part.step is None)


def _is_one_run(key: Any) -> bool:
    """Whether the key picks adjacent elements whatever the sizes, of which MXNet makes a view."""
    parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
    for part in parts:
        if isinstance(part, slice):
            is_dense = part.step is None or (type(part.step) is int and part.step == 1)
            if not is_dense or isinstance(part.start, Tensor) or isinstance(part.stop, Tensor):
                return False
        elif part is not ... and not isinstance(part, (int, np.integer, Scalar)):
            return False
    ranges = list(itertools.dropwhile(_is_single, parts))
    return all(map(_is_whole, ranges[1:]))


@trusted
def _get_item(tensor: Tensor, key: Any, least_rank: int = 1) -> Tensor:
    with gradient_mode():
        found = tensor[_key(key)]
        if found.ndim < least_rank:
            found = movement.with_rank(found, least_rank)
        if _is_one_run(key):
            return write_through.share_item(found, tensor, key)
        sharing.disown(found)
        return found


@trusted
def _reshaped(result: Tensor, source: Tensor) -> Tensor:
    return write_through.share_reshaped(result, source)


@trusted
def _detached(tensor: Tensor) -> Tensor:
    return write_through.detached(tensor)


@trusted
def _set_item(tensor: Tensor, key: Any, value: Any) -> None:
    with gradient_mode():
        value = hz.astype(creation.as_tensor(value, tensor.dtype), tensor.dtype)
        write_through.set_item(tensor, _key(key), value[0] if value.type.shape == (1,) else value)


@trusted
def _store(tensor: Tensor, value: Tensor) -> None:
    with gradient_mode():
        write_through.assign(tensor, value)


def _operator(stem: str) -> Callable[[Any, Any], Any]:
    def method(self: NDArray, other: Any) -> Any:
        if other is None and stem.endswith("equal"):
            return NotImplemented
        return binary(stem, self, other)

    return method


def _arithmetic(stem: str) -> tuple[Any, Any, Any]:
    def reflected(self: NDArray, other: Any) -> NDArray:
        return binary(stem, other, self)

    def in_place(self: NDArray, other: Any) -> NDArray:
        _store(self.tensor, binary(stem, self, other).tensor)
        return self

    return _operator(stem), reflected, in_place


# A dataclass, so that a captured function can take and return it.
@dataclasses.dataclass(eq=False, repr=False)
class NDArray:
    """MXNet's array. `tensor` is the hybridize tensor that holds its value."""

    tensor: Tensor
    stype = "default"
    _is_numpy = False
    __array_priority__ = 1000.0

    @classmethod
    def __get_validators__(cls) -> Iterator[Callable[[Any], Any]]:
        """Without this, Pydantic 1 (in GluonTS) takes the class for a record and rewrites it."""

        def validate(value: Any) -> Any:
            if not isinstance(value, cls):
                raise DTypeError(f"An NDArray is needed, not a {type(value).__name__}.")
            return value

        yield validate

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.tensor.shape

    @property
    def size(self) -> Any:
        return self.tensor.size

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype.type

    @property
    def context(self) -> Any:
        return _context_of(self.tensor.device)

    ctx = context

    @property
    def T(self) -> Any:
        return invoke("transpose", self)

    def asnumpy(self) -> Any:
        return np.array(self.tensor.numpy())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.tensor.numpy(), dtype)

    def asscalar(self) -> Any:
        number = self.tensor.item()
        return number if _recording.is_capturing() else self.dtype(number)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if not copy and np.dtype(dtype) == self.tensor.dtype:
            return self
        return invoke("cast", self, dtype=dtype)

    def copy(self) -> Any:
        return invoke("identity", self)

    def copyto(self, other: Any) -> Any:
        return (
            deliver(self, other) if isinstance(other, NDArray) else self.as_in_context(other).copy()
        )

    def as_in_context(self, context: Any) -> NDArray:
        return _placed(self, context)

    as_in_ctx = as_in_context

    def wait_to_read(self) -> None:
        """Results are ready as soon as a call returns."""

    def reshape(self, *sizes: Any, **kwargs: Any) -> Any:
        if sizes:
            is_packed = len(sizes) == 1 and isinstance(sizes[0], (tuple, list))
            kwargs["shape"] = sizes[0] if is_packed else sizes
        return NDArray(_reshaped(invoke("reshape", self, **kwargs).tensor, self.tensor))

    def squeeze(self, axis: Any = None, inplace: bool = False) -> Any:
        return self._viewed(invoke("squeeze", self, axis=axis), inplace)

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        return self._viewed(invoke("expand_dims", self, axis=axis), inplace)

    def flatten(self, inplace: bool = False) -> Any:
        return self._viewed(invoke("flatten", self), inplace)

    def _viewed(self, result: NDArray, is_view: bool) -> NDArray:
        return NDArray(_reshaped(result.tensor, self.tensor)) if is_view else result

    def tostype(self, stype: str) -> Any:
        only("tostype", "stype", stype, "default")
        return self.copy()

    def broadcast_to(self, shape: Any) -> Any:
        return invoke("broadcast_to", self, shape=tuple(shape))

    def detach(self) -> NDArray:
        return type(self)(_detached(self.tensor))

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        only("attach_grad", "stype", stype, None, "default")
        _recording.attach(self.tensor, grad_req)

    @property
    def grad(self) -> NDArray | None:
        slot = _recording.slot_of(self.tensor)
        return None if slot is None else type(self)(slot.grad)

    def backward(
        self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        _recording.backward([self.tensor], [unwrap(out_grad)])

    def __getitem__(self, key: Any) -> NDArray:
        return NDArray(_get_item(self.tensor, unwrap(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        _set_item(self.tensor, unwrap(key), unwrap(value))

    def __len__(self) -> Any:
        return self.tensor.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        for index in range(self.tensor.shape[0]):
            yield self[index]

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor)

    def __neg__(self) -> Any:
        return invoke("negative", self)

    def __abs__(self) -> Any:
        return invoke("abs", self)

    def __repr__(self) -> str:
        if _recording.is_capturing():
            return f"{self.tensor}"
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @cpu(0)>"

    def __getattr__(self, name: str) -> Any:
        raise missing_name("NDArray", name, dir(NDArray))

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("div")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __lt__, __le__ = _operator("lesser"), _operator("lesser_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__


check_arguments({"NDArray": NDArray, "__name__": __name__})
for _name in OPERATORS:
    if _name.islower() and not _name.startswith("_") and _name not in vars(NDArray):
        setattr(NDArray, _name, function_for(_name))
