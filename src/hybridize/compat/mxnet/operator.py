"""Operators that a script writes in Python, and `nd.Custom`, which calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize.compat._common import MissingNameError, lacks, only, publish
from hybridize.compat.mxnet import autograd
from hybridize.compat.mxnet._array import NDArray, deliver
from hybridize.compat.mxnet.context import cpu

_REGISTERED: dict[str, Any] = {}


class CustomOp:
    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define forward.")

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        """Unless this is defined, the gradients are zero."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        only("CustomOp.assign", "req", req, "write", "inplace", "add", "null")
        if req != "null":
            dst[:] = dst + src if req == "add" else src


class CustomOpProp:
    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Any) -> Any:
        return in_type, [in_type[0]] * len(self.list_outputs()), []

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[Any], Any]:
    def add(kind: Any) -> Any:
        _REGISTERED[reg_name] = kind
        return kind

    return add


class _Call(autograd.Function):
    def __init__(self, prop: CustomOpProp, states: list[NDArray]) -> None:
        self.prop, self.states = prop, states

    def forward(self, *inputs: NDArray) -> Any:
        shapes, kinds = [list(x.shape) for x in inputs], [x.dtype for x in inputs]
        self.op = self.prop.create_operator(cpu(), shapes, kinds)
        made = zip(self.prop.infer_shape(shapes)[1], self.prop.infer_type(kinds)[1], strict=True)
        self.inputs = list(inputs)
        self.outputs = [NDArray(hz.zeros(tuple(shape), dtype=kind)) for shape, kind in made]
        requests = ["write"] * len(self.outputs)
        self.op.forward(autograd.is_training(), requests, self.inputs, self.outputs, self.states)
        return [x.copy() for x in self.outputs]

    def backward(self, *output_grads: NDArray) -> Any:
        grads = [x.zeros_like() for x in self.inputs]
        requests = ["write"] * len(grads)
        self.op.backward(
            requests, list(output_grads), self.inputs, self.outputs, grads, self.states
        )
        return grads


def _custom(*args: Any, op_type: str, name: Any = None, out: Any = None, **kwargs: Any) -> Any:
    """As in MXNet, the arguments that are not arrays reach the class as text."""
    if op_type not in _REGISTERED:
        raise MissingNameError(lacks("mxnet.operator", op_type, _REGISTERED))
    settings = {key: str(value) for key, value in kwargs.items() if not isinstance(value, NDArray)}
    prop = _REGISTERED[op_type](**settings)
    names = [*prop.list_arguments(), *prop.list_auxiliary_states()]
    arrays: list[Any] = [*args, *[kwargs.get(key) for key in names[len(args) :]]]
    if len(arrays) != len(names) or not all(isinstance(x, NDArray) for x in arrays):
        raise UnsupportedError(f"{op_type} needs an NDArray for each of {names}.")
    count = len(prop.list_arguments())
    found = _Call(prop, arrays[count:])(*arrays[:count])
    return deliver(found[0] if len(found) == 1 else list(found), out)


__getattr__, __dir__ = publish(globals())
