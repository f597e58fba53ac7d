"""Paddle's `Tensor`: one of ours with Paddle's attributes, and the conversions between the two."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._errors import CaptureError
from hybridize._marks import trusted
from hybridize._ops import sharing, variables, write_through
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import mode
from hybridize._trees import ATOMS, leaves, replaced
from hybridize.compat._common import missing_name, unknown_argument
from hybridize.compat.paddle import _views
from hybridize.compat.paddle._devices import _call_placed, _place_of, _placed
from hybridize.static import Variable

# The arguments of `np.array2string` that `set_printoptions` has chosen.
PRINTING: dict[str, Any] = {}


class Tensor(hz.Tensor):
    """Its methods are Paddle's functions, which `_methods` adds."""

    __slots__ = ()
    __hash__ = hz.Tensor.__hash__
    _result_class: type

    @property
    @trusted
    def shape(self) -> Any:
        if isinstance(self._trace, variables.Builder):
            return [dim if isinstance(dim, int) else -1 for dim in self.type.shape]
        return list(super().shape)

    @property
    def stop_gradient(self) -> bool:
        return not self.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.requires_grad = not stop and self.dtype.kind == "f"

    @property
    @trusted
    def grad(self) -> Any:
        return adopted(super().grad)

    @grad.setter
    @trusted
    def grad(self, grad: Any) -> None:
        hz.Tensor.grad.fset(self, plain(grad))  # type: ignore[attr-defined]

    @property
    def name(self) -> str:
        trace: Any = self._trace
        is_variable = isinstance(trace, variables.Builder)
        return str(trace.name_of(self)) if is_variable else f"generated_tensor_{id(self)}"

    @property
    def place(self) -> Any:
        return _place_of(self.device)

    @property
    def T(self) -> Any:
        return _reversed_axes(self)

    @property
    def mT(self) -> Any:
        return _swapped_axes(self)

    @property
    @trusted
    def data(self) -> Any:
        return adopted(_views.detached(self))

    @data.setter
    @trusted
    def data(self, value: Any) -> None:
        with hz.no_grad():
            self._assign(hz.as_tensor(plain(value)))

    def _assign(self, new: hz.Tensor, quietly: bool = False) -> None:
        """Every write goes through, also that of an initialiser or of a graph."""
        super()._assign(new, quietly=True)
        if not quietly or mode.trace is None:
            _views.passing_on(write_through.pass_on, self)

    def _refuse_view(self) -> None:
        if self not in getattr(mode.trace, "views", {}):
            super()._refuse_view()

    @trusted
    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:  # type: ignore[override]
        output = plain(self)
        if output.requires_grad:
            output.backward(hz.ones_like(output) if grad_tensor is None else plain(grad_tensor))

    def value(self) -> Any:
        return self

    def gradient(self) -> Any:
        return None if self.grad is None else self.grad.numpy()

    @trusted
    def clear_gradient(self, set_to_zero: bool = True) -> None:
        has_one = set_to_zero and self.grad is not None
        self.grad = hz.zeros_like(plain(self)) if has_one else None

    clear_grad = clear_gradient

    @trusted
    @variables.setting_up
    def set_value(self, value: Any) -> None:
        with hz.no_grad():
            self._assign(hz.as_tensor(plain(value), self.dtype))

    @trusted
    def numpy(self) -> Any:
        """A copy that may be changed, as in Paddle.

        Where a capture has no value yet, one of our own tensors stands in: they follow NumPy.
        """
        try:
            return np.array(super().numpy(), order="C")
        except CaptureError:
            if mode.trace is None or isinstance(self._trace, variables.Builder):
                raise
            return self._without_history()

    @property
    def _is_index(self) -> bool:
        """Any integer tensor of one element is an index."""
        return self.dtype.kind in "iu" and all(
            n == 1 for n in self.type.shape if isinstance(n, int)
        )

    _is_true_if_negative = False

    def __bool__(self) -> bool:
        return bool(self._number("A truth test") > 0)

    def __dir__(self) -> list[str]:
        return [name for name in dir(type(self)) if hasattr(type(self), name)]

    def __getattr__(self, name: str) -> Any:
        known = (other for other in dir(Tensor) if hasattr(Tensor, other))
        raise missing_name("paddle.Tensor", name, known)

    def __repr__(self) -> str:
        if self._trace is not None:
            return f"var {self.name} : shape={self.shape}, dtype={self.dtype}"
        values = np.array2string(self.numpy(), separator=", ", prefix=" " * 7, **PRINTING)
        return (
            f"Tensor(shape={self.shape}, dtype={self.dtype}, place={self.place}, "
            f"stop_gradient={self.stop_gradient},\n       {values})"
        )


# Tells capture which class a tensor has after a branch or a loop.
Tensor._result_class = Tensor


@trusted
def plain(value: Any) -> Any:
    """`value` with tensors of our own class, which our functions expect. Gradients still flow."""
    if isinstance(value, hz.Tensor):
        return hz.Tensor._snapshot(value)
    if type(value) is tuple:
        return tuple([plain(item) for item in value])
    return value if _has_no_tensor(value) else replaced(value, hz.Tensor, hz.Tensor._snapshot)


def _has_no_tensor(value: Any) -> bool:
    """A quick test for the usual attributes of an operation. False if it cannot tell."""
    if type(value) is list:
        return ATOMS.issuperset(map(type, value))
    if type(value) is dict:
        return ATOMS.issuperset(map(type, value.values()))
    return type(value) in ATOMS


def _is_imperative(args: Any, kwargs: Any) -> bool:
    """A quick test that no argument belongs to a program. False if it cannot tell."""
    for value in (*args, kwargs):
        if isinstance(value, hz.Tensor):
            if value._trace is not None:
                return False
        elif not (_is_imperative(value, None) if type(value) is tuple else _has_no_tensor(value)):
            return False
    return True


@trusted
def adopted(value: Any) -> Any:
    """`value` itself, once the new tensors in it have become Paddle's."""
    for tensor in _tensors_in(value):
        _adopt(tensor)
    return value


def _tensors_in(value: Any) -> Iterable[hz.Tensor]:
    return (value,) if isinstance(value, hz.Tensor) else leaves(value, hz.Tensor)


def _adopt(tensor: hz.Tensor) -> None:
    if type(tensor) in (hz.Tensor, Variable):
        tensor.__class__ = Tensor


def as_argument(value: Any) -> Any:
    """An argument for Paddle code. The caller's own tensor keeps its class."""
    if isinstance(value, np.ndarray):
        return adopted(_placed(hz.tensor(value)))
    if isinstance(value, hz.Tensor) and not isinstance(value, Tensor):
        return _as_paddle(value)
    return value


@trusted
def _as_paddle(tensor: hz.Tensor) -> Any:
    is_stand_in = type(tensor) is hz.Tensor and tensor._trace is not None
    return adopted(tensor if is_stand_in else tensor._snapshot())


# Paddle 3 also takes PyTorch's keywords, but refuses them where the results would differ.
_SPELLINGS = {"input": "x", "other": "y", "dim": "axis"}
_NO_SPELLINGS = ("gather", "max", "median", "min", "sort", "split", "unique")
# These also take its `device` and `requires_grad`.
_CREATING = """arange eye full full_like linspace ones ones_like rand rand_like randn randn_like
randperm zeros zeros_like""".split()  # noqa: SIM905


def _created(
    make: Any, *args: Any, device: Any = None, requires_grad: bool = False, **kwargs: Any
) -> Any:
    made = make(*args, **kwargs)
    made = made if device is None else adopted(_placed(made, device))
    return made.requires_grad_(requires_grad)


def op(function: Callable[..., Any], name: str = "", keeps: int = 0) -> Callable[..., Any]:
    """Make a function of our tensors one operation on Paddle's, which also takes `name=`.

    Its first `keeps` arguments stay the caller's own tensors, so that it can write to them.
    """
    name = name or function.__name__
    parameters = inspect.signature(function).parameters
    is_open = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    first = next(iter(parameters), "")
    most = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())
    has_rest = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
    spellings = {
        theirs: ours
        for theirs, ours in _SPELLINGS.items()
        if ours in parameters and theirs not in parameters and name not in _NO_SPELLINGS
    }

    def run(*args: Any, **kwargs: Any) -> Any:
        if name in _views.OPERATIONS and not keeps:
            base, others = (args[0], args[1:]) if args else (kwargs.pop(first, None), ())
            if isinstance(base, hz.Tensor):
                return adopted(_views.made_by(name, function, base, plain(others), plain(kwargs)))
            args = args or (base,)
        result = function(*args[:keeps], *plain(args[keeps:]), **plain(kwargs))
        for tensor in _tensors_in(result):
            if not isinstance(tensor, Tensor):  # where NumPy would make a view, Paddle copies
                sharing.disown(tensor)
                _adopt(tensor)
        return result

    @functools.wraps(function)
    @trusted
    def call(*args: Any, **kwargs: Any) -> Any:
        label = kwargs.pop("name", None)
        if len(args) == most + 1 and args[-1] is None and not has_rest:  # `name`, by position
            args = args[:-1]
        for key in list(kwargs):
            if key in spellings and spellings[key] not in kwargs:
                kwargs[spellings[key]] = kwargs.pop(key)
            elif key in ("device", "requires_grad") and name in _CREATING:
                return _created(call, *args, name=label, **kwargs)
            elif not is_open and key not in parameters:
                raise unknown_argument(name, key, parameters)
        if mode.trace is None and _is_imperative(args, kwargs):
            return _call_placed(run, args, kwargs) if DeviceArray.in_use else run(*args, **kwargs)
        if builder := variables.builder_of(args, kwargs):
            result = builder.call(run, args, kwargs, name)
            if label and isinstance(result, Tensor) and result._trace is not None:
                builder.set_name(result, builder.free_name(label))
            return result
        if mode.trace is None:
            return _call_placed(run, args, kwargs) if DeviceArray.in_use else run(*args, **kwargs)
        with mode.trace.operation(name):
            return run(*args, **kwargs)

    call.__name__ = name
    return call


_reversed_axes = op(lambda x: hz.permute_dims(x, tuple(reversed(range(x.ndim)))), "T")
_swapped_axes = op(lambda x: x.mT, "mT")
