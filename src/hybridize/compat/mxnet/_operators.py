"""Calls the operators that the importer of MXNet's files defines, as MXNet's Python API does."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, DTypeError, user_location
from hybridize._formats.mxnet.interpreter import label
from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._formats.mxnet.symbol import SymbolNode
from hybridize._ir import Source
from hybridize._marks import trusted
from hybridize._ops import Tensor, devices, sharing, write_through
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import mode
from hybridize.compat._common import unknown_argument
from hybridize.compat.mxnet._gradients import RECORDED, make_loss
from hybridize.compat.mxnet._recording import flags, gradient_mode

# These name a node or tune a device.
_HINTS = ("name", "attr", "workspace", "cudnn_off", "cudnn_tune")
# The importer ignores their attributes, which bear only on the gradient.
_LOSSES = ("MakeLoss", "make_loss")
_RECORDED_NAMES = frozenset(RECORDED)
# Other capitalised operators list their attributes in another order than MXNet does.
_IN_ORDER = """
Activation BatchNorm Cast Dropout Embedding FullyConnected GridGenerator GroupNorm InstanceNorm
L2Normalization LayerNorm LeakyReLU MakeLoss Pad ROIPooling Reshape SequenceLast SequenceMask
SequenceReverse SliceChannel SoftmaxActivation SwapAxis AdaptiveAvgPooling2D BilinearResize2D
MultiBoxDetection MultiBoxPrior MultiProposal Proposal ROIAlign
""".split()  # noqa: SIM905


@functools.cache
def _signature(name: str) -> tuple[list[str], list[str], inspect.Signature]:
    signature = inspect.signature(make_loss if name in _LOSSES else OPERATORS[name].function)
    listed = signature.parameters.values()
    inputs = [p.name for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    attributes = [p.name for p in listed if p.kind is p.KEYWORD_ONLY and p.name != "training"]
    return inputs, attributes, signature


@trusted
def bind(name: str, args: Any, kwargs: Any, kinds: Any) -> tuple[list[Any], dict[str, Any]]:
    """A call's inputs, which are instances of `kinds` or None, and its attributes."""
    inputs, attributes = sort_arguments(name, args, kwargs, kinds)
    require_complete(name, inputs, attributes)
    return inputs, attributes


def sort_arguments(
    name: str, args: Any, kwargs: Any, kinds: Any
) -> tuple[list[Any], dict[str, Any]]:
    input_names, attribute_names, _ = _signature(name)
    is_input = [
        isinstance(x, kinds) or (x is None and i < len(input_names)) for i, x in enumerate(args)
    ]
    count = is_input.index(False) if False in is_input else len(args)
    inputs, rest = list(args[:count]), args[count:]
    if rest and (not inputs or isinstance(rest[0], np.ndarray | Tensor)):
        raise DTypeError(f"{name} takes NDArrays, not a {type(rest[0]).__name__}. Use nd.array(x).")
    is_ordered = name.islower() or name.removeprefix("_contrib_") in _IN_ORDER
    if len(rest) > (len(attribute_names) if is_ordered else 0):
        raise ArgumentError(f"Give the attributes of {name} by keyword: {attribute_names}.")
    attributes = dict(zip(attribute_names, rest, strict=False))
    places = {key: place for place, key in enumerate(input_names)}
    places |= {"state": 2, "state_cell": 3} if name == "RNN" else {}
    places.setdefault("data", 0)
    for key, value in kwargs.items():
        if key in attribute_names:
            attributes[key] = value
        elif key in places:
            inputs += [None] * (places[key] + 1 - len(inputs))
            inputs[places[key]] = value
        elif key not in _HINTS and key not in OPERATORS[name].ignored:
            raise unknown_argument(name, key, [*input_names, *attribute_names])
    while inputs and inputs[-1] is None:
        inputs.pop()
    for key, value in attributes.items():
        if key.endswith("dtype") and value is not None:
            attributes[key] = np.dtype(value).name
    return inputs, attributes


def require_complete(name: str, inputs: list[Any], attributes: dict[str, Any]) -> None:
    input_names, attribute_names, signature = _signature(name)
    try:
        signature.bind(*inputs, **attributes)
    except TypeError as error:
        raise ArgumentError(f"{name}{(*input_names, *attribute_names)}: {error}.") from None


def named(name: str) -> Any:
    trace = mode.trace
    if trace is None:
        return contextlib.nullcontext()
    return trace.attributed_to(Source(name, user_location(), trace.module))


def own(result: Tensor, inputs: list[Any]) -> Tensor:
    if any(result is x for x in inputs):
        return result.clone()
    sharing.disown(result)
    return result


def call(function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """What an operator makes as it goes is on the device of its inputs."""
    if DeviceArray.in_use and mode.trace is None:
        return devices.call_beside(function, args, keywords)
    return function(*args, **keywords)


def apply(name: str, inputs: list[Any], attributes: dict[str, Any], training: bool) -> Any:
    """One result comes back bare, and several as a list."""
    as_recorded = name in _RECORDED_NAMES and flags().recording
    return _apply(name, inputs, attributes, training, as_recorded)


@trusted
def _apply(
    name: str, inputs: list[Any], attributes: dict[str, Any], training: bool, as_recorded: bool
) -> Any:
    if name in _LOSSES and not as_recorded:
        attributes = {}
    operator = OPERATORS[name]
    extra = {"training": training} if operator.trains else {}
    with gradient_mode(), named(label(SymbolNode(name, name, attributes=attributes))):
        function = RECORDED[name] if as_recorded else operator.function
        found = call(function, inputs, attributes | extra)
        results = [own(x, inputs) for x in ([found] if isinstance(found, Tensor) else found)]
        if operator.trains and mode.trace is None:  # it may have updated its statistics
            for tensor in inputs[1:]:
                write_through.pass_on(tensor)
    return results[0] if len(results) == 1 else results


def exposed(prefix: str, make: Callable[[str], Any]) -> dict[str, Any]:
    """A function for each operator whose name is `prefix` and then a public name."""
    names = {name.removeprefix(prefix): name for name in OPERATORS if name.startswith(prefix)}
    return {short: make(name) for short, name in names.items() if not short.startswith("_")}
