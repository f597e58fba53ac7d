"""What surrounds a module's `forward`: hooks, NumPy inputs, and the layer's name in errors."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._errors import HybridizeError
from hybridize._ir import TensorType, dtypes
from hybridize._marks import Shortcut, shortcut, trusted
from hybridize._ops import creation, devices
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor, contents_of, wrap
from hybridize._trees import replaced

# By serial number: a hook, and whether it takes the keyword arguments too.
Hooks = dict[int, tuple[Callable[..., Any], bool]]
Call = tuple[tuple[Any, ...], dict[str, Any]]

_serials = itertools.count()


class RemovableHandle:
    """Removes a hook, when `remove` is called or at the end of a `with` block."""

    def __init__(self, hooks: Hooks, hook: Any, with_kwargs: bool, prepend: bool) -> None:
        self._hooks, self.id = hooks, next(_serials)
        later = list(hooks) if prepend else []
        hooks[self.id] = hook, with_kwargs
        for key in later:
            hooks[key] = hooks.pop(key)

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def run_pre_hooks(module: Any, args: Any, kwargs: Any) -> Call:
    for hook, with_kwargs in list(module._forward_pre_hooks.values()):
        changed = hook(module, args, kwargs) if with_kwargs else hook(module, args)
        if changed is None:
            continue
        if with_kwargs:
            args, kwargs = changed
        else:
            args = changed if isinstance(changed, tuple) else (changed,)
    return args, kwargs


def run_hooks(module: Any, args: Any, kwargs: Any, result: Any) -> Any:
    for hook, with_kwargs in list(module._forward_hooks.values()):
        changed = hook(module, args, kwargs, result) if with_kwargs else hook(module, args, result)
        if changed is not None:
            result = changed
    return result


def _as_tensor(value: Any) -> Any:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return creation.as_tensor(value) if is_numeric else value


def with_arrays_beside(module: Any, args: Any, kwargs: Any) -> Call:
    """NumPy's arrays name no device, so they go to that of the module's weights."""

    def placed(value: Any) -> Any:
        tensor = _as_tensor(value)
        if tensor is value:
            return value
        return devices.beside(tensor, next(module._tensors(), tensor))

    return tuple(map(placed, args)), {name: placed(value) for name, value in kwargs.items()}


@shortcut(Shortcut.BEGIN_CALL)
def begin_call(module: Any, args: Any, kwargs: Any) -> Call:
    """The arguments with arrays as tensors. Their types are noted, so that saving needs no spec."""
    if DeviceArray.in_use and mode.trace is None:
        args, kwargs = with_arrays_beside(module, args, kwargs)
    if not kwargs and len(args) == 1 and mode.trace is None:
        # The commonest call, whose model may take only microseconds.
        (x,) = args
        if type(x) is np.ndarray and dtypes.is_supported(x.dtype):
            x = wrap(x.copy("K"))
        if type(x) is Tensor and x._trace is None:
            kind = tuple.__new__(TensorType, (contents_of(x).dtype, contents_of(x).shape))
            object.__setattr__(module, "_last_call", ((kind,), kwargs))
            return (x,), {}
    args = tuple(map(_as_tensor, args))
    kwargs = {name: _as_tensor(value) for name, value in kwargs.items()}
    if mode.trace is None:
        # A dataclass may be one node of a large graph, which no call should have to walk.
        types = replaced((args, kwargs), Tensor, lambda tensor: tensor.type, in_dataclasses=False)
        object.__setattr__(module, "_last_call", types)
    return args, kwargs


def last_call(module: Any) -> Call | None:
    """Arguments like those of the module's last call, with zeros in the tensors."""

    def zeros(type: Any) -> Tensor:
        return wrap(np.broadcast_to(np.zeros((), type.dtype), type.shape))

    types = getattr(module, "_last_call", None)
    if types is None:
        return None
    return replaced(tuple(types), TensorType, zeros, in_dataclasses=False)


@trusted
def name_layer(error: HybridizeError, module: Any) -> None:
    """Each module that an error passes gives the innermost one's path, so the outermost wins."""
    if error.layer and "_module_id" not in vars(error):
        return
    culprit, kind = vars(error).setdefault("_module_id", (id(module), type(module).__name__))
    for path, inner in module.named_modules():
        if id(inner) == culprit:
            error.layer = f"{path} ({kind})" if path else kind
