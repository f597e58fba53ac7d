"""Parameters, and dictionaries that name and share them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, FormatError, GradientError, HybridizeError, ShapeError
from hybridize._formats.mxnet.params import bare
from hybridize._ops import write_through
from hybridize._ops.devices import moved_array
from hybridize._ops.mode import eagerly, no_grad
from hybridize._ops.tensor import array_of, wrap
from hybridize.compat._common import listed, only, publish
from hybridize.compat.mxnet import _recording, autograd, context, initializer, symbol
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet._deferred import Deferred, merged_shape
from hybridize.compat.mxnet.numpy._array import handed_out, numpy_mode
from hybridize.nn._parameter import convert_in_place


class DeferredInitializationError(HybridizeError, RuntimeError):
    """A parameter has no value yet."""


class Parameter(Deferred):
    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        only("Parameter", "stype", stype, "default")
        only("Parameter", "grad_stype", grad_stype, "default")
        self.name, self.dtype, self.init = name, dtype, init
        self.lr_mult, self.wd_mult = lr_mult, wd_mult
        self._shape = None if shape is None else merged_shape(name, None, shape)
        self._may_defer, self._differentiable = allow_deferred_init, differentiable
        self._array: NDArray | None = None
        self._pending: Any = None  # the initialiser that waits for the shape
        self._contexts = [context.cpu()]
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __deepcopy__(self, memo: Any) -> Parameter:
        twin = memo[id(self)] = copy.copy(self)
        if self._array is not None:
            twin._adopt(NDArray(self._array.tensor.detach()))
        return twin

    @property
    def shape(self) -> Any:
        if numpy_mode.is_on and self._shape is not None:
            return tuple(size or -1 for size in self._shape)
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._shape = merged_shape(self.name, self._shape, shape)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        only("Parameter", "grad_req", request, "write", "add", "null")
        self._grad_req = request if self._differentiable else "null"
        if self._array is not None:
            self._array.attach_grad(self._grad_req)
            self.reset_ctx(None)

    def _is_sized(self) -> bool:
        return self._shape is not None and min(self._shape) > 0

    def _adopt(self, array: NDArray) -> None:
        self._array, self._pending = handed_out(array), None
        array.attach_grad(self._grad_req if array.tensor.dtype.kind == "f" else "null")
        self.reset_ctx(None)

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        default_init: Any = None,
        force_reinit: bool = False,
    ) -> None:
        """Without `force_reinit`, a parameter that has a value keeps it."""
        context._device_of(ctx)
        if self._array is not None and not force_reinit:
            return
        self.reset_ctx(ctx or context.current_context())
        choices = (init, self.init, default_init, "uniform")
        self._pending = initializer.create(next(item for item in choices if item is not None))
        if self._is_sized():
            self._complete(self.shape)
        elif not self._may_defer:
            raise ShapeError(
                f"Parameter {self.name!r} has the incomplete shape {self.shape}. Give every size, "
                "or pass allow_deferred_init=True."
            )

    def _complete(self, shape: tuple[int, ...]) -> None:
        if self._pending is None:
            return
        self.shape = shape
        if self._is_sized():
            with eagerly(), autograd.pause():
                array = handed_out(nd.zeros(self.shape, dtype=self.dtype))
                self._pending._init_weight(self.name, array)
                self.set_data(array)

    def set_data(self, data: Any) -> None:
        self.shape = data.shape
        value = NDArray(nd.array(data, dtype=self.dtype).tensor.detach())
        if self._array is None:
            self._adopt(value)
        else:
            device = array_of(self._array.tensor).device
            self._array.tensor._data = moved_array(array_of(value.tensor), device)
            self._pending = None
            with no_grad():
                write_through.pass_on(self._array.tensor)

    def data(self, ctx: Any = None) -> NDArray:
        if self._array is not None:
            return self._array
        if self._pending is not None:
            raise DeferredInitializationError(
                f"Parameter {self.name!r} has no value yet, as its shape {self.shape} is "
                "incomplete. Pass one batch through the network first, or give in_units or "
                "in_channels."
            )
        raise DeferredInitializationError(
            f"Parameter {self.name!r} has not been initialized. Call net.initialize() or "
            "net.load_parameters(file) first."
        )

    def _operand(self) -> Any:
        """Its array or, for the first operator that reads it to give it a shape, itself."""
        return self if self._array is None and self._pending is not None else self.data()

    def grad(self, ctx: Any = None) -> NDArray:
        grad = self.data().grad
        if grad is None:
            raise GradientError(f"Parameter {self.name!r} has no gradient: its grad_req is 'null'.")
        return grad

    def var(self) -> symbol.Symbol:
        return symbol.var(self.name, shape=self._shape, dtype=self.dtype, init=self.init)

    @property
    def _grad(self) -> list[NDArray] | None:
        """Libraries ask this, and `_data`, whether there is one."""
        return None if self._array is None or self.grad_req == "null" else self.list_grad()

    @property
    def _data(self) -> list[NDArray] | None:
        return None if self._array is None else self.list_data()

    def list_data(self) -> list[NDArray]:
        return [self.data()]

    def list_grad(self) -> list[NDArray]:
        return [self.grad()]

    def list_ctx(self) -> list[context.Context]:
        return list(self._contexts)

    def reset_ctx(self, ctx: Any) -> None:
        device = context._device_of(ctx or self._contexts)
        tensor = None if self._array is None else self._array.tensor
        slot = None if tensor is None else _recording.slot_of(tensor)
        if tensor is not None and array_of(tensor).device != device:
            convert_in_place(dict.fromkeys([tensor, slot.grad] if slot else [tensor]), device)
        self._contexts = list(dict.fromkeys(listed(ctx or self._contexts)))
        if slot:
            slot.copies = len(self._contexts)

    def zero_grad(self) -> None:
        if self._array is not None and (slot := _recording.slot_of(self._array.tensor)):
            write_through.assign(slot.grad, wrap(np.zeros(self.shape, self.dtype)))

    def cast(self, dtype: Any) -> None:
        if self._array is not None:
            self._adopt(NDArray(self._array.astype(dtype).tensor.detach()))
        self.dtype = dtype


class Constant(Parameter):
    def __init__(self, name: str, value: Any) -> None:
        self.value = nd.array(value)
        super().__init__(
            name,
            "null",
            self.value.shape,
            self.value.dtype,
            init=initializer.Constant(self.value),
            differentiable=False,
        )


def _load(
    parameters: Mapping[str, Parameter],
    saved: Mapping[str, NDArray],
    source: Any,
    allow_missing: bool,
    ignore_extra: bool,
    saved_dtype: bool = False,
) -> None:
    """Give parameters their saved values. If any does not fit, nothing changes."""
    found = {id(parameters[name]) for name in saved if name in parameters}
    missing = [name for name, parameter in parameters.items() if id(parameter) not in found]
    extra = [name for name in saved if name not in parameters]
    if missing and not allow_missing:
        raise FormatError(
            f"{source} lacks {len(missing)} parameters, such as {missing[:3]}; it has "
            f"{list(saved)[:3]}. Pass allow_missing=True to load the others."
        )
    if extra and not ignore_extra:
        raise FormatError(
            f"{source} has {len(extra)} parameters that the block lacks, such as {extra[:3]}. Pass "
            "ignore_extra=True to skip them."
        )
    pairs = [(parameters[name], value) for name, value in saved.items() if name in parameters]
    for parameter, value in pairs:
        merged_shape(parameter.name, parameter.shape, value.shape)
    for parameter, value in pairs:
        if saved_dtype:
            parameter.cast(value.dtype)
        parameter.set_data(value)


def _keeps_dtype(cast_dtype: bool, dtype_source: str) -> bool:
    only("load_parameters", "dtype_source", dtype_source, "current", "saved")
    return cast_dtype and dtype_source == "saved"


def _read(filename: Any) -> dict[str, NDArray]:
    saved = nd.load(filename)
    if isinstance(saved, list) and saved:
        raise FormatError(f"{filename} holds arrays without names. Read it with nd.load.")
    return {bare(name): value for name, value in dict(saved).items()}


class ParameterDict(dict[str, Parameter]):
    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self.prefix, self._shared = prefix, shared

    def __repr__(self) -> str:
        return f"{self.prefix} (\n" + "".join(f"  {item}\n" for item in self.values()) + ")"

    def _find(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self[name] = self._shared[name]
        return dict.get(self, name)

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter `prefix + name`: this dictionary's, the shared one's, or a new one."""
        found = self._find(self.prefix + name)
        if found is None:
            found = self[self.prefix + name] = Parameter(self.prefix + name, **kwargs)
        elif kwargs.get("shape") is not None:
            found.shape = kwargs["shape"]
        return found

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        if self._find(self.prefix + name) is None:
            if value is None:
                raise ArgumentError(f"There is no constant {name!r} yet. Give its value.")
            self[self.prefix + name] = Constant(self.prefix + name, value)
        return self[self.prefix + name]

    def update(self, other: Any) -> None:  # type: ignore[override]
        for name, parameter in other.items():
            if self.setdefault(name, parameter) is not parameter:
                raise ArgumentError(
                    f"Two parameters are named {name!r}. Give their blocks different prefixes."
                )

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[context.Context]:
        found = [ctx for parameter in self.values() for ctx in parameter.list_ctx()]
        return list(dict.fromkeys(found or [context.cpu()]))

    def setattr(self, name: str, value: Any) -> None:
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: Any, strip_prefix: str = "") -> None:
        nd.save(filename, {name.removeprefix(strip_prefix): p.data() for name, p in self.items()})

    def load(
        self,
        filename: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        saved = {restore_prefix + name: value for name, value in _read(filename).items()}
        self.load_dict(saved, ctx, allow_missing, ignore_extra, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        filename: Any = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        context._device_of(ctx)
        saved = {bare(name): value for name, value in param_dict.items()}
        saved_dtype = _keeps_dtype(cast_dtype, dtype_source)
        _load(self, saved, filename or "The dictionary", allow_missing, ignore_extra, saved_dtype)
        self.reset_ctx(ctx)


__getattr__, __dir__ = publish(globals())
