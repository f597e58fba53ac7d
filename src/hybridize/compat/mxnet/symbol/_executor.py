"""`Executor`: a symbol bound to arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize.compat._common import listed, only
from hybridize.compat.mxnet import autograd
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.context import _device_of
from hybridize.compat.mxnet.symbol import _running


def _by_name(what: str, given: Any, names: Sequence[str], whole: bool = True) -> dict[str, Any]:
    if isinstance(given, str):
        return dict.fromkeys(names, given)
    if not isinstance(given, Mapping):
        if given and len(given) != len(names):
            raise ArgumentError(f"{what} has {len(given)} items for {names}.")
        given = dict(zip(names, given or (), strict=False))
    if whole and (missing := [name for name in names if name not in given]):
        raise ArgumentError(f"{what} needs an array for each of {missing}.")
    return {name: given[name] for name in names if given.get(name) is not None}


class Executor:
    """The first run goes node by node, since many are run once. Later ones are one graph."""

    def __init__(self, symbol: Any, args: Any, grads: Any, requests: Any, states: Any) -> None:
        self._symbol, names = symbol, symbol.list_arguments()
        self.arg_dict = _by_name("args", args, names)
        self.aux_dict = _by_name("aux_states", states, symbol.list_auxiliary_states())
        self._requests = _by_name("grad_req", requests, names, whole=False)
        for request in self._requests.values():
            only("bind", "grad_req", request, "write", "add", "null")
        grads = _by_name("args_grad", grads, names, whole=False)
        self.grad_dict = {k: x for k, x in grads.items() if self._requests.get(k, "null") != "null"}
        self.arg_arrays, self.aux_arrays = [*self.arg_dict.values()], [*self.aux_dict.values()]
        self.grad_arrays = [self.grad_dict.get(name) for name in names]
        self._function: Any = None
        self._tape: tuple[dict[str, NDArray], list[NDArray]] | None = None

    @functools.cached_property
    def outputs(self) -> list[NDArray]:
        """Zeros until the first run, for scripts that read the shapes."""
        arrays = self.arg_dict | self.aux_dict
        shapes, kinds = ({k: getattr(x, a) for k, x in arrays.items()} for a in ("shape", "dtype"))
        _, types = _running.infer(self._symbol._path, self._symbol._graph, shapes, kinds)
        return [nd.zeros(type.shape, dtype=type.dtype) for type in types]

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _compute(self, is_train: bool, records: bool) -> list[NDArray]:
        """The variables are copies, so that the caller's arrays keep their own gradients."""
        values = {name: NDArray(x.tensor.detach()) for name, x in self.arg_dict.items()}
        wanted = [name for name in self.grad_dict if values[name].tensor.dtype.kind == "f"]
        variables = {name: values[name] for name in wanted} if records else {}
        for variable in variables.values():
            variable.attach_grad()
        function = self._function or self._symbol._call
        with autograd.record(is_train) if records else autograd.pause(is_train):
            results = function(values | self.aux_dict)
        self._function = self._function or hz.to_static(self._symbol._call)
        self._tape = (variables, results) if records else None
        return results

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        self.copy_params_from(kwargs)
        results = self._compute(is_train, is_train and bool(self.grad_dict))
        self.outputs = [NDArray(x.tensor.detach()) for x in results]
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        if losses := [node.op for node in self._symbol._graph.nodes if node.is_loss]:
            raise UnsupportedError(
                f"The adapter has no gradient for {losses[0]}. Compute the loss with other "
                "operators, and pass it to MakeLoss."
            )
        if self._tape is None:
            self._compute(False, True)
        assert self._tape is not None
        variables, results = self._tape
        if any(x.tensor.requires_grad for x in results):
            autograd.backward(results, None if out_grads is None else listed(out_grads))
        for name, variable in variables.items():
            grad = self.grad_dict[name]
            grad[:] = grad + variable.grad if self._requests[name] == "add" else variable.grad

    def copy_params_from(
        self, arg_params: Any, aux_params: Any = None, allow_extra_params: bool = False
    ) -> None:
        own = self.arg_dict | self.aux_dict
        given = {**arg_params, **(aux_params or {})}
        extra = [name for name in given if name not in own and not name.endswith("label")]
        if extra and not allow_extra_params:
            raise ArgumentError(f"The symbol has no {extra[:3]}. Its first are {list(own)[:4]}.")
        for name in given.keys() & own.keys():
            own[name][:] = given[name]


def bind(
    self: Any,
    ctx: Any,
    args: Any,
    args_grad: Any = None,
    grad_req: Any = "write",
    aux_states: Any = None,
) -> Executor:
    _device_of(ctx)
    return Executor(self, args, args_grad, grad_req, aux_states)


def simple_bind(
    self: Any, ctx: Any, grad_req: Any = "write", type_dict: Any = None, **shapes: Any
) -> Executor:
    """`bind`, with arrays of zeros whose shapes are inferred."""
    types, _ = _running.infer(self._path, self._graph, shapes, type_dict or {})
    arrays, grads = (
        {name: nd.zeros(type.shape, ctx, type.dtype) for name, type in types.items()}
        for _ in range(2)
    )
    return bind(self, ctx, arrays, grads, grad_req, arrays)
