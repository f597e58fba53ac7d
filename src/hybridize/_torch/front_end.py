"""PyTorch as a `FrontEnd`."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hybridize._capture import atoms
from hybridize._capture.atoms import UNSET
from hybridize._capture.front_ends import Model
from hybridize._capture.interpreter import attributes, call_rules, native_calls, raising
from hybridize._capture.state.machine import Machine
from hybridize._errors import CaptureError, add_library
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor, contents_of
from hybridize._torch import autograd, halves, operators, stand_ins, table, tensors, twins  # noqa: F401
from hybridize._torch.models import MODELS, is_bookkeeping

add_library(torch.__path__[0])
atoms.add_atoms(torch.dtype, torch.device, torch.layout, torch.memory_format)
atoms.add_atoms(torch.finfo, torch.iinfo)
_NATIVE = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_OPERATOR_CLASSES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_REFLECTIONS = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def _row(name: str) -> table.Row:
    """The row of one of a tensor's methods."""
    found = table.ROWS.get(id(getattr(torch.Tensor, name, None)))
    if found is None:
        raise table.refusal(f"Tensor.{name}")
    return found[1]


def _apply(row: table.Row, /, *args: object, **keywords: object) -> Any:
    return halves.call(row.name, row, args, keywords)


def _call_row(row: table.Row, m: Machine, /, *args: object, **keywords: object) -> Any:
    m.trace.has_asked_layout |= row.name in ("is_contiguous", "stride")
    return native_calls.call_trusted(m, functools.partial(_apply, row), args, keywords, row.name)


def _refuse(function: Any, m: Machine, /, *args: object, **keywords: object) -> Any:
    owner = "Tensor" if hasattr(function, "__objclass__") else "torch"
    is_custom = isinstance(function, _OPERATOR_CLASSES)
    raise table.refusal(f"torch.ops.{function}" if is_custom else f"{owner}.{function.__name__}")


def _require_sole_owner(m: Machine, tensor: Tensor) -> None:
    """Setting `data` gives a tensor other memory, which equals a write only if nothing shares it."""
    trace = m.trace
    views = (view for view in trace.views if trace.root(view) is tensor)
    if tensor in trace.views or any(map(trace.is_in_use, views)):
        raise CaptureError(
            "Setting 'data' of a tensor that shares its memory with another cannot be captured. "
            "Keep a .clone() of the old value instead."
        )


table.add_row("Tensor.half Tensor.bfloat16", _row("float").function, table.Memory.OWN)


class TorchFrontEnd:
    name = "PyTorch"
    tensor_class = torch.Tensor

    twin = staticmethod(twins.twin_of)
    handed_back = staticmethod(tensors.handed_back)
    lift = staticmethod(tensors.lift)
    require_plain = staticmethod(tensors.require_plain)
    share_memory = staticmethod(tensors.share_memory)
    run = staticmethod(autograd.run)
    is_grad_enabled = staticmethod(torch.is_grad_enabled)

    def weights(self) -> twins.Weights:
        if backends := sys.modules.get("einops._backends"):
            # einops finds its back end on first use, which in a graph would be a change of state.
            for sample in (torch.empty(0), torch.nn.Parameter(torch.empty(0))):
                backends.get_backend(sample)
        return twins.Weights()

    def source_of(self, tensor: Tensor) -> torch.Tensor | None:
        return tensor.source() if type(tensor) is tensors.Lifted else None

    def narrowing(self, tensor: Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        dtype = halves.shown_dtype(tensor)
        return lambda result: result if dtype is None else result.to(dtype)

    def warn_of_differences(self, weights: Sequence[Tensor]) -> None:
        if dtype := next(filter(None, map(halves.shown_dtype, weights)), None):
            halves.warn_of_rounding(dtype)

    def store(self, target: torch.Tensor, new: torch.Tensor, with_grad: bool) -> None:
        with torch.set_grad_enabled(with_grad and torch.is_grad_enabled()):
            torch.as_tensor(target).copy_(new)  # an argument may be a NumPy array

    def unusual_setting(self) -> str | None:
        if torch.is_autocast_enabled("cpu"):
            return "under autocast. Use to_static(..., precision='bfloat16') instead"
        if torch.get_default_dtype() is not torch.float32:
            return "while the default dtype is not float32. Name the dtypes instead"
        if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
            return "under a mode that changes its operators, or a default device"
        if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():
            return "while PyTorch itself is tracing or transforming it"
        if torch.autograd.forward_ad._current_level >= 0:
            return "under forward-mode differentiation"
        return None

    def draw_seed(self) -> int:
        return int(torch.randint(1 << 62, ()))

    def keep(self, tensor: torch.Tensor) -> Callable[[], None]:
        old = twins.twin_of(tensor)._snapshot()
        grad = tensor.grad if tensor.is_leaf else None
        old_grad = None if grad is None else grad.clone()

        def undo() -> None:
            if contents_of(twins.twin_of(tensor)) is not contents_of(old):
                tensor.data.copy_(tensors.handed_back(old))
            if tensor.is_leaf:
                tensor.grad = grad
            if grad is not None and old_grad is not None:
                grad.data.copy_(old_grad)

        return undo

    def is_module(self, value: object) -> bool:
        return isinstance(value, torch.nn.Module)

    def model(self, function: object) -> Model | None:
        if found := MODELS.get(id(function)):
            return found[1]
        if is_bookkeeping(function):
            return lambda m, *args: None
        if row := table.ROWS.get(id(function)):
            return functools.partial(_call_row, row[1])
        is_native = isinstance(function, _NATIVE) and call_rules.module_of(function).startswith(
            "torch"
        )
        if is_native or isinstance(function, _OPERATOR_CLASSES):
            return functools.partial(_refuse, function)
        return None

    def operator(self, function: Any) -> Callable[..., Any]:
        name = function.__name__.rstrip("_")

        def apply(first: object, *others: object) -> Any:
            if isinstance(first, Tensor):
                has_own = function is not operator.imatmul
                return _apply(_row(f"__{name}__" if has_own else "__matmul__"), first, *others)
            return _apply(_row(f"__{_REFLECTIONS.get(name, 'r' + name)}__"), others[0], first)

        return apply

    def _real(self, m: Machine, tensor: Tensor) -> torch.Tensor | None:
        """The tensor that this one is on every call, if it is always the same."""
        return self.source_of(tensor) if tensor._trace is None else None

    def class_of(self, m: Machine, value: object) -> type | None:
        if not isinstance(value, Tensor):
            return stand_ins.THEIRS.get(type(value))
        given = m.outside.fetched[id(value)][1] if id(value) in m.outside.fetched else None
        real = given if isinstance(given, torch.Tensor) else self._real(m, value)
        return torch.Tensor if real is None else type(real)

    def is_instance(self, m: Machine, tensor: Tensor, kinds: Any) -> bool:
        """PyTorch's classes of tensors also go by a dtype, or by a flag on the instance."""
        kind: Any = self.class_of(m, tensor)
        if raising.native(m, issubclass, kind, kinds):
            return True
        sample = torch.empty(0, dtype=halves.dtype_of(tensor))
        listed = kinds if isinstance(kinds, tuple) else getattr(kinds, "__args__", (kinds,))
        for flag, flagged in (("_is_param", torch.nn.Parameter), ("_is_buffer", torch.nn.Buffer)):
            if flagged in listed and self._own_attribute(m, tensor, flag) is True:
                return True
        return isinstance(sample, kinds)

    def attribute(self, m: Machine, tensor: Tensor, name: str) -> Any:
        kind: Any = self.class_of(m, tensor)
        if name == "__class__":
            return kind
        found = attributes.find_in_class(m, kind, name)
        if name in table.ATTRIBUTES and found is attributes.find_in_class(m, torch.Tensor, name):
            if name in ("requires_grad", "is_leaf"):
                m.note_gradient_use()
            return _call_row(table.ATTRIBUTES[name], m, tensor)
        if isinstance(found, types.GetSetDescriptorType):
            raise table.refusal(f"Tensor.{name}")
        own = self._own_attribute(m, tensor, name)
        if own is not UNSET:
            return own
        if found is UNSET:
            raising.throw_new(
                m, AttributeError, f"{kind.__name__!r} object has no attribute {name!r}"
            )
        return attributes.bind(m, found, tensor, kind)

    def _own_attribute(self, m: Machine, tensor: Tensor, name: str) -> Any:
        if any(
            name in m.memory.keys.get(other, ()) for other in m.memory.aliases.get(id(tensor), ())
        ):
            raise CaptureError(
                f"Which tensor this is depends on the data, so its {name!r} is not known. "
                "Keep that in a variable."
            )
        given = m.outside.fetched.get(id(tensor))
        if given is not None and not isinstance(given[1], torch.Tensor):
            return UNSET
        real = self._real(m, tensor)
        if given is None and real is None and name not in m.memory.keys.get(id(tensor), ()):
            return UNSET  # made in the call, or from a spec
        return m.memory.load(tensor if real is None else real, name)

    def set_attribute(self, m: Machine, tensor: Tensor, name: str, value: object) -> None:
        value = m.decided(value)
        if name == "requires_grad":
            m.note_gradient_use()
            _call_row(_row("requires_grad_"), m, tensor, value)
        elif name == "data" and isinstance(value, Tensor) and value.type == tensor.type:
            _require_sole_owner(m, tensor)
            with no_grad():
                _call_row(_row("copy_"), m, tensor, value)
            m.trace.add_possible_view(value, tensor)
        elif hasattr(torch.Tensor, name):
            raise CaptureError(f"Setting {name!r} of a tensor cannot be captured. Use a variable.")
        else:
            real = self._real(m, tensor)
            m.memory.store(tensor if real is None else real, name, value)

    def tuple_class(self, kind: type) -> type | None:
        return stand_ins.for_class(kind)

    def maker(self, kind: type) -> Callable[[Sequence[Any]], Any] | None:
        return stand_ins.THEIRS.get(kind)


FRONT_END = TorchFrontEnd()
