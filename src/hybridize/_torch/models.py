"""What capture does in place of those of PyTorch's functions and classes that are no operators."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

import torch
import torch.utils.checkpoint
from torch.distributions.utils import _lazy_property_and_property, lazy_property

from hybridize._capture.atoms import UNSET
from hybridize._capture.front_ends import Model
from hybridize._capture.interpreter import call_rules, calls, iteration, mappings, native_calls
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.stand_ins import Choice
from hybridize._errors import CaptureError
from hybridize._ops import mode
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import set_grad_enabled
from hybridize._torch import functions
from hybridize._torch.stand_ins import Size

# By the id of PyTorch's function, which the first of each pair keeps in use.
MODELS: dict[int, tuple[object, Model]] = {}


def is_bookkeeping(function: object) -> bool:
    """Once `torch.compile` has run, it tags each new module. Its package is too slow to import."""
    return inspect.isfunction(function) and (function.__module__, function.__qualname__) == (
        "torch._dynamo.mutation_guard",
        "GenerationTracker.tag",
    )


def _add(model: Model, *functions: object) -> None:
    MODELS.update({id(function): (function, model) for function in functions})


def _constant(value: object) -> Model:
    return lambda m, *args, **keywords: value


def _pure(function: Any) -> None:
    _add(lambda m, *args, **keywords: native_calls.call_pure(m, function, args, keywords), function)


def _guarded(function: Any) -> None:
    """A setting, which is asked again before each run."""
    _add(
        lambda m, *args, **keywords: call_rules.call_guarded(m, function, args, keywords), function
    )


def _gradients(m: Machine, enabled: object, function: object = None) -> Any:
    """A switch of ours. `torch.no_grad` is a decorator without parentheses too."""
    kind = mode.enable_grad if native_calls.Exporter(m, False).value(enabled) else mode.no_grad
    switch = calls.call(m, kind, (), {})
    return switch if function is None else calls.call(m, switch, [function], {})


def _inference_mode(m: Machine, mode: Any = True) -> Any:
    return _gradients(m, False, mode) if callable(mode) else _gradients(m, not mode)


def _autocast(
    m: Machine, device_type: str, dtype: object = None, enabled: bool = True, **_: Any
) -> Any:
    if enabled and (device_type == "cpu" or (device_type == "cuda" and DeviceArray.in_use)):
        raise CaptureError("autocast cannot be captured. Use to_static(..., precision='bfloat16').")
    return _without_effect(m)


def _size(m: Machine, sizes: object = ()) -> Size:
    return Size(
        calls.call(m, int, [size], {}) for size in iteration.fixed_items(m, sizes, "A size")
    )


def _switch_gradients(m: Machine, enabled: object) -> None:
    """As the code that `torch.compile` hands over does it, which must switch them back."""
    m.note_gradient_use()
    mode.mode.grad_enabled = bool(native_calls.Exporter(m, False).value(enabled))
    switches: Any = m.trace.lasting_switches
    switches[_switch_gradients] = m.location()
    if mode.mode.grad_enabled == m.caller_grad_mode:
        del switches[_switch_gradients]


def _apply(m: Machine, function: Any, *args: object, **keywords: object) -> Any:
    if keywords:
        raise CaptureError("In a graph, pass the arguments of a Function's apply by position.")
    code = function.forward.__code__
    has_context = function.setup_context is torch.autograd.Function.setup_context
    missing = code.co_argcount - has_context - len(args)
    defaults = (function.forward.__defaults__ or ())[-missing:] if missing > 0 else ()
    return calls.call(m, functions.apply, [function, *args, *(() if has_context else defaults)], {})


def _member(m: Machine, module: object, name: str) -> Any:
    """`Module.__getattr__`, which runs for every weight and layer, and is slow to interpret."""
    for kind in ("_parameters", "_buffers", "_modules"):
        members = m.memory.load(module, kind)
        found = mappings.lookup(m, members, name) if type(members) is dict else None
        if found is None or type(found) is Choice:
            break
        if found is not UNSET:
            return found
    return calls.interpret(m, torch.nn.Module.__getattr__, [module, name], {})


def _refuse_backward(m: Machine, *args: object, **keywords: object) -> None:
    raise CaptureError(
        "PyTorch's backward() and autograd.grad cannot be captured. Return the loss and call "
        "backward() on it outside: the backward pass is then one graph too."
    )


def _checkpoint(m: Machine, function: object, *args: object, **keywords: object) -> Any:
    """A plain call, which has the same values and gradients, but keeps what the backward needs."""
    settings = inspect.signature(torch.utils.checkpoint.checkpoint).parameters
    own = {key: x for key, x in keywords.items() if key not in (*settings, "preserve_rng_state")}
    return calls.call(m, function, args, own)


def _variable(m: Machine, data: object, requires_grad: object = False) -> Any:
    detached = calls.call(m, torch.Tensor.detach, [data], {})
    return calls.call(m, torch.Tensor.requires_grad_, [detached, requires_grad], {})


def _lazy_property(m: Machine, wrapped: object) -> Any:
    """The subclass, which no graph can create, is only there for documentation tools."""
    made = m.memory.add_record(lazy_property)
    m.memory.store(made, "wrapped", wrapped)
    return made


def _without_effect(m: Machine, *args: object, **keywords: object) -> Any:
    return calls.call(m, contextlib.nullcontext, (), {})


_C = torch._C
_add(_checkpoint, torch.utils.checkpoint.checkpoint)
_add(_lazy_property, _lazy_property_and_property)
_add(_variable, torch.autograd.Variable)
_add(_without_effect, torch.profiler.record_function)
_add(distributes(_member), torch.nn.Module.__getattr__)
_add(_refuse_backward, torch.autograd.backward, torch.autograd.grad)
_add(_switch_gradients, _C._set_grad_enabled)
_add(_apply, vars(torch.autograd.Function)["apply"].__func__)
_add(lambda m, function=None: _gradients(m, False, function), torch.no_grad)
_add(lambda m, function=None: _gradients(m, True, function), torch.enable_grad)
_add(lambda m, mode: calls.call(m, set_grad_enabled, [mode], {}), torch.set_grad_enabled)
_add(_inference_mode, torch.inference_mode)
_add(lambda m: call_rules.read_mode(m, "grad_enabled"), torch.is_grad_enabled)
_add(_autocast, torch.autocast)
_add(_size, torch.Size)
_add(lambda m, x: calls.call(m, py_builtins.tolist, [x], {}), torch.Tensor.tolist)
_add(iteration.length, torch.Tensor.__len__)
_add(iteration.make_iterator, torch.Tensor.__iter__)
# `unusual_setting` and `require_plain` have made sure of these.
_add(
    _constant(False),
    *(_C._has_torch_function, _C._has_torch_function_unary, _C._has_torch_function_variadic),
    *(_C._is_tracing, _C._are_functorch_transforms_active, _C._is_torch_function_mode_enabled),
    *(torch.jit.is_tracing, torch.jit.is_scripting),
)
_add(_constant(None), _C._get_tracing_state, _C._log_api_usage_once)
_add(_constant(torch.float32), torch.get_default_dtype)
_add(_constant(torch.device("cpu")), torch.get_default_device)
_function: Any
for _function in (torch.device, torch.finfo, torch.iinfo, torch.promote_types, torch.can_cast):
    _pure(_function)
for _function in (
    *(torch.is_autocast_enabled, torch.get_autocast_dtype, torch.is_inference_mode_enabled),
    *(torch.are_deterministic_algorithms_enabled, torch.cuda.is_available),
):
    _guarded(_function)
