"""`Tensor`: a mutable cell that holds an immutable value, which is an array or a graph value."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._errors import PACKAGE_FOLDER, DTypeError, GradientError, ShapeError
from hybridize._ir import DType, Size, TensorType, Value, dtypes
from hybridize._ops import callers, sharing
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import eagerly, mode
from hybridize._ops.op import Array

if TYPE_CHECKING:
    # The one import that points up. Most methods are public functions, which are made of ops, which
    # need this class. So type checkers see `Methods` as its base, and at run time the package root
    # has `complete_tensor` copy the members of that same class here.
    from hybridize._array.methods import Methods
    from hybridize._ops.trace import Trace
else:
    Methods = object

Operator = Callable[["Tensor", Any], "Tensor"]


def _is_operand(other: Any) -> bool:
    kinds = (Tensor, int, float, np.ndarray, np.generic, scalar.Scalar, Size, list, tuple)
    return isinstance(other, kinds)


def _operator(name: str, reflected: bool = False) -> Operator:
    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) is not Tensor and not _is_operand(other):
            return NotImplemented
        function = products.matmul if name == "matmul" else getattr(elementwise, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Operator, Operator, Operator]:
    """The plain, reflected and in-place forms of an operator."""
    plain = _operator(name)

    def in_place(self: Tensor, other: Any) -> Tensor:
        result = plain(self, other)
        if result is NotImplemented:
            return result
        is_written_back = False
        if self._steps is not None:
            references = sys.getrefcount(self)
            is_written_back = sharing.is_written_back(self, references, sys._getframe(1))
        self._assign(result, quietly=is_written_back)
        return self

    return plain, _operator(name, reflected=True), in_place


class Count(int):
    """`x.size`: the Array API's number of elements, which PyTorch's users call for the sizes."""

    _shape: tuple[Any, ...]  # under the name `shape`, NumPy would take this for an array

    def __call__(self, dim: int | None = None) -> Any:
        return _sizes(self._shape, dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        # NumPy lets only a plain int take the dtype of the array beside it.
        plain = (int(x) if type(x) is Count else x for x in inputs)
        return getattr(ufunc, method)(*plain, **keywords)


class _Converter(TensorType):
    """`x.type` as users get it, which PyTorch's users call to convert `x`."""

    tensor: Tensor

    def __call__(self, dtype: Any, non_blocking: bool = False) -> Tensor:
        return self.tensor._converted(dtype)

    def __repr__(self) -> str:
        return repr(TensorType(*self))

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, tuple(self)


_new_tuple = tuple.__new__  # twice as quick as a named tuple's own


def _sizes(shape: tuple[Any, ...], dim: int | None) -> Any:
    return shape if dim is None else shape[checks.normal_axis(dim, len(shape))]


class Tensor(Methods):
    """An array with value semantics: changing one tensor never changes another.

    Most functions, such as `sum` and `reshape`, are also its methods.
    """

    __slots__ = ("__weakref__", "_data", "_edge", "_grad", "_is_view", "_steps", "_trace")

    _data: Array | Value  # nobody writes to the array; it is a `Value` just if there is a `_trace`
    _edge: tape.Edge | None
    _grad: Tensor | Callable[[], Tensor] | None  # `_gradient` gives its value
    _is_view: bool  # NumPy would have made a view here, so a write would be expected to go through
    _steps: tuple[sharing.Step, ...] | None  # from what, if that is known
    _trace: Trace | None

    def __init__(self, data: Any, dtype: Any = None, requires_grad: bool = False) -> None:
        made = creation.as_tensor(data, dtype)
        made = made._without_history() if made is data or made.dtype.kind == "f" else made
        self._data = made._data
        self._trace = made._trace
        self._edge = self._grad = self._steps = None
        self._is_view = False
        self.requires_grad = requires_grad
        if dtype is not None or isinstance(data, Tensor) or self._data.dtype == dtypes.float32:
            return
        is_ours = sys._getframe(1).f_code.co_filename.startswith(PACKAGE_FOLDER)
        if type(self) is Tensor and (mode.trace or not is_ours):
            callers.warn_of_habit(
                f"Tensor(data) is {self.dtype} here. PyTorch makes float32, and takes an integer for "
                "a size. Write hz.tensor(data), with a dtype if it is to be another."
            )

    @property
    def type(self) -> TensorType:
        """The dtype and shape, with free sizes as `Size` expressions. `type(dtype)` converts."""
        if self._trace is None:
            data = self._data
            found = _new_tuple(TensorType, (data.dtype, data.shape))
        else:
            found = self._trace.refine_type(value_of(self).type)
        # Our own code keeps types for long, and must not keep the tensor with them.
        if sys._getframe(1).f_code.co_filename.startswith(PACKAGE_FOLDER):
            return found
        converter = _Converter(*found)
        converter.tensor = self
        return converter

    def _converted(self, dtype: Any, non_blocking: bool = False) -> Tensor:
        return self.to(dtype=dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The sizes. In a graph, a free size is a `Scalar`, which acts as a Python int."""
        if self._trace is None:
            return self._data.shape
        return tuple(scalar.from_dim(dim, self._trace) for dim in self.type.shape)

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> Any:
        """The number of elements. `size()` is the shape, and `size(dim)` one of its sizes."""
        number = scalar.from_dim(self.type.size, self._trace)
        if mode.trace is not None or type(number) is not int:
            return number  # capture turns a call of it into one of `_sizes`
        count = Count(number)
        count._shape = self.shape
        return count

    def _sizes(self, dim: int | None = None) -> Any:
        return _sizes(self.shape, dim)

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        return self._edge is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype.kind != "f":
            raise DTypeError(f"Only floats have gradients, not {self.dtype}. Convert with astype.")
        if bool(wanted) == self.requires_grad:
            return
        if trace := mode.trace or self._trace:
            trace.set_requires_grad(self, bool(wanted))
        else:
            self._edge = (tape.Leaf(self), 0) if wanted else None

    @property
    def is_leaf(self) -> bool:
        return self._edge is None or isinstance(self._edge[0], tape.Leaf)

    def _gradient(self) -> Tensor | None:
        """A training step may have left only the means to make it."""
        grad = self._grad
        if grad is not None and not isinstance(grad, Tensor):
            grad = self._grad = grad()
        return grad

    @property
    def grad(self) -> Tensor | None:
        return self._gradient() if mode.trace is None else mode.trace.read_grad(self)

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            grad = self._fitted(creation.as_tensor(grad), "gradient")
        if mode.trace is None:
            self._grad = grad
        else:
            mode.trace.write_grad(self, grad)

    def backward(
        self, grad: Any = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Accumulate gradients into the leaves. The tape is always kept while its results live."""
        tape.backward(self, grad, create_graph)

    def detach(self) -> Tensor:
        """The value without its history, as a separate tensor."""
        if mode.trace is None and self._trace is None:
            is_ours = sys._getframe(1).f_code.co_filename.startswith(PACKAGE_FOLDER)
        else:
            is_ours = callers.calling_user() is None
        result = self._without_history()
        return result if is_ours else sharing.link(result, self, sharing.How.DETACHED)

    def _without_history(self) -> Tensor:
        if mode.trace is None and self._trace is None:
            return wrap(self._data)
        return elementwise.stop_gradient(self)

    def clone(self) -> Tensor:
        """A tensor of its own with the same value. Gradients flow through it."""
        if not mode.grad_enabled:
            return self._without_history()
        if not self.requires_grad:
            return self._snapshot()
        return dispatch.apply(elementwise.Elementwise("identity"), self)

    # The cell.

    def _snapshot(self) -> Tensor:
        """Another cell with the present value and history."""
        if mode.trace is not None:
            return mode.trace.wrap(mode.trace.read(self), self._edge is not None)
        copy = wrap(self._data)
        copy._edge = self._edge
        copy._trace = self._trace
        return copy

    def _is_sole_holder(self) -> bool:
        """Whether nothing else refers to the array, not even a view of it or a cache."""
        return sys.getrefcount(self._data) == 2 and not weakref.getweakrefcount(self._data)

    def _fitted(self, new: Tensor, what: str) -> Tensor:
        """`new` with this tensor's dtype and device, once it is known to have its shape."""
        if new.dtype != self.dtype:
            if not np.can_cast(new.dtype, self.dtype, "same_kind"):
                raise DTypeError(
                    f"A {new.dtype} {what} cannot be stored in a tensor of {self.dtype}. "
                    "Write x = x + y for x += y, or convert with astype."
                )
            new = elementwise.astype(new, self.dtype)
        if DeviceArray.in_use:
            new = devices.beside(new, self)
        mine, theirs = self.type.shape, new.type.shape
        if mine == theirs:
            return new
        message = f"A {what} of shape {{}} cannot be stored in a tensor of shape {{}}."
        checks.require_same_shape(theirs, mine, message + " Bind it to a new name.", theirs, mine)
        return movement.reshape_unchecked(new, self.type.shape)

    def _require_changeable(self) -> None:
        if mode.grad_enabled and self.requires_grad and self.is_leaf:
            raise GradientError(
                "A tensor that requires a gradient cannot be changed in place while gradients are "
                "on. Do it under hz.no_grad(), or change a .clone()."
            )

    def _take_shape(self, new: Tensor, method: str) -> None:
        """Become `new`, which `method` has made of the same elements."""
        self._require_changeable()
        self._steps = self._steps and new._steps
        if trace := mode.trace or self._trace:
            trace.reshape_cell(self, new, method)
            return
        self._data = new._data
        self._grad = None  # it has the old shape
        if mode.grad_enabled or not self.is_leaf:
            self._edge = new._edge

    def _refuse_view(self) -> None:
        sharing.refuse_view(self)

    def _assign(self, new: Tensor, quietly: bool = False) -> None:
        """Change the value under every name for this tensor. Its shape and dtype stay."""
        if self._steps is not None and not quietly:
            sharing.warn_of_write(self)
        if self._edge is not None:
            self._require_changeable()
        new = self._fitted(new, "result")
        if trace := mode.trace or self._trace or new._trace:
            trace.assign(self, new)
            return
        self._data = new._data
        if mode.grad_enabled:
            self._edge = new._edge

    # Leaving the framework.

    def _array(self, use: str) -> Array:
        if trace := mode.trace or self._trace:
            return trace.present_value(self, use)
        return self._data  # type: ignore[return-value]  # no trace, and `array_of` costs a call

    def numpy(self) -> Array:
        """The value as a read-only array. From a GPU it is a copy."""
        view = np.asarray(self._array("numpy()")).view()
        view.flags.writeable = False
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def tolist(self) -> Any:
        return np.asarray(self._array("tolist()")).tolist()

    def _number(self, use: str) -> Any:
        array = self._array(use)
        if array.size != 1:
            raise ShapeError(
                f"{use} needs one element, but the tensor has shape {array.shape}. "
                "Reduce it first, say with any(), all() or sum()."
            )
        return array.item()

    def item(self) -> Any:
        """The only element as a Python number, without a gradient."""
        if mode.trace is not None or self._trace is not None:
            return scalar.item(self)
        return self._number("item()")

    # In Paddle, a negative number is false.
    _is_true_if_negative = True

    def __bool__(self) -> bool:
        return bool(self._number("A truth test"))

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    @property
    def _is_index(self) -> bool:
        return self.dtype.kind in "iu" and not self.ndim

    def __index__(self) -> int:
        if not self._is_index:
            raise DTypeError(f"Only an integer scalar is an index, not {self.type}. Use int().")
        return int(self._number("An index"))

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("A 0-d tensor has no length and cannot be iterated. Use item().")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.asarray((self == item)._array("'in'")).any())

    def __repr__(self) -> str:
        if isinstance(self._data, Value):
            return f"tensor(<{self.type}>)"
        text = np.array2string(np.asarray(self._data), separator=", ", prefix="tensor(")
        extras = "" if self._data.size else f", shape={self.shape}"
        extras += f", device={self._data.device!r}" if isinstance(self._data, DeviceArray) else ""
        extras += "" if self.dtype in dtypes.DEFAULTS.values() else f", dtype={self.dtype}"
        return f"tensor({text}{extras}{', requires_grad=True' if self.requires_grad else ''})"

    def __format__(self, spec: str) -> str:
        return format(self._number("Formatting"), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        wanted = self.requires_grad and self.is_leaf
        state = (self._array("Copying or pickling"), wanted, self._gradient())
        return _restore, (type(self), *state), getattr(self, "__dict__", None) or None

    # Operators.

    def __getitem__(self, key: Any) -> Tensor:
        if DeviceArray.in_use and (gpu := devices.gpu_of([self, key], strict=False)):
            return devices.indexing_on(gpu, indexing.get_item, self, key)
        return indexing.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if DeviceArray.in_use and (gpu := devices.gpu_of([self, key, value], strict=False)):
            devices.indexing_on(gpu, indexing.set_item, self, key, value)
        else:
            indexing.set_item(self, key, value)

    def __neg__(self) -> Tensor:
        return elementwise.negative(self)

    def __pos__(self) -> Tensor:
        return self.clone()

    def __abs__(self) -> Tensor:
        return elementwise.abs(self)

    def __invert__(self) -> Tensor:
        return elementwise.bitwise_invert(self)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


def wrap(data: Array | Value) -> Tensor:
    """A tensor that takes over an array, which nobody may write to afterwards."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    tensor._edge = tensor._grad = tensor._steps = tensor._trace = None
    tensor._is_view = False
    return tensor


def array_of(tensor: Tensor) -> Array:
    """The array of a tensor that is not in a graph. Nobody may write to it."""
    contents = tensor._data
    assert not isinstance(contents, Value)
    return contents


def value_of(tensor: Tensor) -> Value:
    """The graph value of a tensor that a trace has made."""
    contents = tensor._data
    assert isinstance(contents, Value)
    return contents


def contents_of(tensor: Tensor) -> Array | Value:
    """What the cell holds now. Its identity is the tensor's version."""
    return tensor._data


def set_array(tensor: Tensor, array: Array) -> None:
    """Put another array in the cell, of any shape and dtype, unseen by any trace or tape."""
    tensor._data = array


def trace_of(tensors: Iterable[Tensor]) -> Trace | None:
    """The trace that work on these tensors goes to, or None if it is done now."""
    return mode.trace or next((tensor._trace for tensor in tensors if tensor._trace), None)


def as_view(tensor: Tensor) -> Tensor:
    """Mark a new tensor as a view of an unknown base, so that item assignment is refused."""
    tensor._steps = None
    tensor._is_view = True
    return tensor


def _restore(kind: type[Tensor], array: Array, requires_grad: bool, grad: Tensor | None) -> Tensor:
    tensor = object.__new__(kind)
    with eagerly():
        Tensor.__init__(tensor, wrap(array), requires_grad=requires_grad)
    tensor._grad = grad
    return tensor


# Last, because the ops import `Tensor` by name, while it needs them only when it is called.
from hybridize._ops import (  # noqa: E402
    checks,
    creation,
    devices,
    dispatch,
    elementwise,
    indexing,
    movement,
    products,
    scalar,
    tape,
)
