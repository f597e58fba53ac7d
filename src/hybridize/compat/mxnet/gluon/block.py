"""`Block`, `HybridBlock` and `SymbolBlock`."""

from __future__ import annotations

import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, CaptureError, DTypeError, UnsupportedError
from hybridize._ops import write_through
from hybridize._trees import leaves
from hybridize.compat._common import (
    listed,
    publish,
    unknown_argument,
)
from hybridize.compat.mxnet import autograd, context, ndarray, symbol
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet._recording import flags, gradient_mode, is_capturing, switched
from hybridize.compat.mxnet.gluon._exporting import BlockModule, call_types, write_symbol
from hybridize.compat.mxnet.gluon._naming import NameScope
from hybridize.compat.mxnet.gluon._summary import print_summary
from hybridize.compat.mxnet.gluon._tracing import Traced, trace
from hybridize.compat.mxnet.gluon.parameter import (
    Parameter,
    ParameterDict,
    _keeps_dtype,
    _load,
    _read,
)
from hybridize.compat.mxnet.symbol._symbol import has_symbols
from hybridize.nn._calls import RemovableHandle

# These tune MXNet's executor. Memory is always planned here.
_EXECUTOR_HINTS = (
    "static_alloc",
    "static_shape",
    "inline_limit",
    "forward_bulk_size",
    "backward_bulk_size",
)


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """The arrays in nested lists, and MXNet's code for the nesting. GluonTS counts them so."""
    if not isinstance(args, list | tuple):
        return [args], -1 if args is None else 0
    parts = [_flatten(item, inout_str) for item in args]
    return [array for arrays, _ in parts for array in arrays], [code for _, code in parts]


class _WhileRecording:
    """Capture asks each layer whether it is training. A subclass may use the name for its own."""

    def __get__(self, block: Any, kind: Any = None) -> bool:
        return flags().recording


class Block:
    """Runs its `forward` as Python on every call."""

    training = _WhileRecording()

    def __init__(self, prefix: str | None = None, params: Any = None, **unknown: Any) -> None:
        for name in unknown:
            known = [
                p for kind in type(self).__mro__[:-1] for p in inspect.signature(kind).parameters
            ]
            raise unknown_argument(
                type(self).__name__,
                name,
                dict.fromkeys(p for p in known if p not in ("kwargs", "unknown")),
            )
        self._scope = NameScope(self._alias(), prefix, params)
        self._params = self._scope.params
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: Any = {}
        self._forward_pre_hooks: Any = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (Block, Parameter)) and "_children" not in vars(self):
            raise ArgumentError(f"Call super().__init__() before setting {name}.")
        for kind in (Block, Parameter):
            if isinstance(vars(self).get(name), kind) and not isinstance(value, kind):
                self._unregister(name, value)
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        object.__setattr__(self, name, value)

    def _unregister(self, name: str, value: Any) -> None:
        if value is not None:
            raise DTypeError(
                f"{name} is a {type(vars(self)[name]).__name__}, and cannot become a "
                f"{type(value).__name__}. Use another name."
            )
        self._children.pop(name, None)
        self._reg_params.pop(name, None)

    def __repr__(self) -> str:
        lines = "".join(f"\n({name}): {child!r}" for name, child in self._children.items())
        shapes = ", ".join(f"{name}={p.shape}" for name, p in self._reg_params.items())
        return (
            f"{type(self).__name__}({shapes}"
            + lines.replace("\n", "\n  ")
            + ("\n)" if lines else ")")
        )

    @property
    def prefix(self) -> str:
        return self._scope.prefix

    @property
    def name(self) -> str:
        return self.prefix.removesuffix("_")

    _prefix, _name = prefix, name  # libraries read these

    @property
    def params(self) -> ParameterDict:
        return self._params

    def name_scope(self) -> NameScope:
        return self._scope

    def register_child(self, block: Block, name: str | None = None) -> None:
        self._children[str(len(self._children)) if name is None else name] = block

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> _Hook:
        return _Hook(self._forward_pre_hooks, hook, False, False)

    def register_forward_hook(self, hook: Callable[..., Any]) -> _Hook:
        return _Hook(self._forward_hooks, hook, False, False)

    def named_modules(self, path: str = "") -> Iterator[tuple[str, Block]]:
        """This block and all below it, with the dotted paths that errors and reports show."""
        yield path, self
        for name, child in self._children.items():
            yield from child.named_modules(f"{path}.{name}" if path else name)

    def apply(self, fn: Callable[[Block], Any]) -> Block:
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def collect_params(self, select: str | None = None) -> ParameterDict:
        found = ParameterDict(self.params.prefix)
        blocks = {id(block): block for _, block in self.named_modules()}
        for block in blocks.values():
            block._warn_of_strays(blocks)
            own = {**block.params, **{p.name: p for p in block._reg_params.values()}}
            found.update({name: p for name, p in own.items() if re.match(select or "", name)})
        return found

    def _warn_of_strays(self, registered: dict[int, Block]) -> None:
        for name, value in vars(self).items():
            is_container = isinstance(value, list | tuple | dict) and name != "_children"
            if is_container and any(id(block) not in registered for block in leaves(value, Block)):
                warnings.warn(
                    f"{type(self).__name__}.{name} holds blocks that are not registered, so their "
                    "parameters are left out. Use nn.Sequential, or register_child.",
                    stacklevel=3,
                )

    def _stored_name(self, attribute: str) -> str:
        return attribute

    def _collect_params_with_prefix(self, as_stored: bool = True) -> dict[str, Parameter]:
        return {
            f"{path}.{block._stored_name(name) if as_stored else name}".removeprefix("."): parameter
            for path, block in self.named_modules()
            for name, parameter in block._reg_params.items()
        }

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        context._device_of(ctx)
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def save_parameters(self, filename: Any, deduplicate: bool = False) -> None:
        named = self._collect_params_with_prefix()
        if deduplicate:
            named = {name: p for p, name in {p: name for name, p in named.items()}.items()}
        ndarray.save(filename, {name: parameter.data() for name, parameter in named.items()})

    def load_parameters(
        self,
        filename: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read a file whose names are attribute paths or, as in older files, prefixed names."""
        context._device_of(ctx)
        saved_dtype = _keeps_dtype(cast_dtype, dtype_source)
        saved, own = _read(filename), self._collect_params_with_prefix()
        renamed = dict(zip(self._collect_params_with_prefix(as_stored=False), own, strict=True))
        saved = {renamed.get(name, name): value for name, value in saved.items()}
        if not any("." in name or name in own for name in saved):
            own = self.collect_params()
            if not any(name in own for name in saved):
                saved = {self.prefix + name: value for name, value in saved.items()}
        _load(own, saved, filename, allow_missing, ignore_extra, saved_dtype)
        for parameter in own.values():
            parameter.reset_ctx(ctx)

    load_params = load_parameters

    def save_params(self, filename: Any) -> None:
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def summary(self, *inputs: Any) -> None:
        """Print each block's output shape and number of parameters."""
        with switched(finding_shapes=True):
            print_summary(self, inputs)

    def cast(self, dtype: Any) -> None:
        for parameter in self.collect_params().values():
            parameter.cast(dtype)

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """Run each `HybridBlock` as one graph. `precision` is that of `hz.to_static`."""
        for name in options.keys() - {"precision", *_EXECUTOR_HINTS}:
            raise unknown_argument("hybridize", name, ["active", "precision", *_EXECUTOR_HINTS])
        for child in self._children.values():
            child.hybridize(active, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook, _ in self._forward_pre_hooks.values():
            hook(self, args)
        result = self._dispatch(args, kwargs)
        for hook, _ in self._forward_hooks.values():
            hook(self, args, result)
        return result

    def _dispatch(self, args: Any, kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} has no forward method. Define one.")


class _Hook(RemovableHandle):
    detach = RemovableHandle.remove


class _Graphs:
    """What changes from call to call, kept apart so that it never disturbs a capture's guards."""

    def __init__(self, precision: str | None = None) -> None:
        self.precision = precision  # None while the block is imperative
        self.function: Any = None
        self.traced: Traced | None = None
        self.last_call: Any = None
        self.parameters: list[Parameter] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Graphs, (self.precision,)  # a copy of the block captures its own


class HybridBlock(Block):
    """Define `hybrid_forward(F, x, ..., **params)` or a plain `forward`."""

    def __init__(self, prefix: str | None = None, params: Any = None, **unknown: Any) -> None:
        super().__init__(prefix, params, **unknown)
        self._graphs = _Graphs()

    def hybridize(self, active: bool = True, **options: Any) -> None:
        super().hybridize(active, **options)
        self._graphs.precision = options.get("precision", "float32") if active else None
        self._clear_cached_op()

    def _clear_cached_op(self) -> None:
        """Libraries call this after they change a setting."""
        self._graphs.function = self._graphs.traced = None

    @property
    def captures(self) -> int:
        """How many graphs have been captured since `hybridize`."""
        return 0 if self._graphs.function is None else int(self._graphs.function.captures)

    def _dispatch(self, args: Any, kwargs: Any) -> Any:
        if is_capturing():
            return (self._graphs.traced or self.forward)(*args, **kwargs)
        on_symbols, state = has_symbols(args), flags()
        before, state.on_arrays = state.on_arrays, not on_symbols
        try:
            return self.forward(*args, **kwargs) if on_symbols else self._compute(args, kwargs)
        finally:
            state.on_arrays = before

    def _compute(self, args: Any, kwargs: Any) -> Any:
        graphs = self._graphs
        graphs.last_call = call_types(args, kwargs)
        if graphs.precision is None or flags().finding_shapes:
            return self.forward(*args, **kwargs)
        if graphs.function is None:
            graphs.function = hz.to_static(self.forward, precision=graphs.precision)
            graphs.parameters = list(self.collect_params().values())
            if any(p._pending is not None for p in graphs.parameters):
                # A capture would have to start again for each parameter that it created.
                with switched(finding_shapes=True):
                    return self.forward(*args, **kwargs)
        try:
            return self._run_graph(args, kwargs)
        except CaptureError as refusal:
            graphs.traced = trace(self, args, kwargs, refusal)
        graphs.function = hz.to_static(graphs.traced.__call__, precision=graphs.precision)
        return self._run_graph(args, kwargs)

    def _run_graph(self, args: Any, kwargs: Any) -> Any:
        graphs = self._graphs
        with gradient_mode():
            if not write_through.has_views():
                return graphs.function(*args, **kwargs)
            arrays = [*leaves((args, kwargs), NDArray), *(p._array for p in graphs.parameters)]
            return write_through.run_graph(
                lambda: graphs.function(*args, **kwargs),
                (x.tensor for x in arrays if x is not None),
            )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if has_symbols(args):
            variables = {name: parameter.var() for name, parameter in self._reg_params.items()}
            with self.name_scope():
                return self.hybrid_forward(symbol, *args, **kwargs, **variables)
        params = {name: parameter._operand() for name, parameter in self._reg_params.items()}
        return self.hybrid_forward(ndarray, *args, **kwargs, **params)

    def hybrid_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define hybrid_forward or forward.")

    def to_module(self) -> hz.nn.Module:
        """This block as a module over tensors, for `hz.save` and `hz.explain`."""
        if self._graphs.last_call is None:
            raise ArgumentError("The block's inputs are not known yet. Call it on one batch first.")
        return BlockModule(self, self._graphs.last_call)

    def export(self, path: Any, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write `PATH.hz` and, if the block runs on symbols, MXNet's own two files."""
        hz.save(self.to_module(), f"{path}.hz", assets={"epoch": str(epoch)})
        write_symbol(self, self._graphs.last_call, path, epoch)

    def infer_shape(self, *args: Any) -> None:
        """Give the parameters their shapes, by one imperative run that changes nothing else."""
        with switched(finding_shapes=True), autograd.pause():
            self._dispatch(args, {})


class SymbolBlock(HybridBlock):
    """A block that runs a symbol, as one graph."""

    def __init__(self, outputs: Any, inputs: Any, params: Any = None) -> None:
        super().__init__("", None)
        self._params = ParameterDict("", params)
        self._symbol = symbol.Group(listed(outputs))
        self._inputs = self._symbol._input_names(symbol.Group(listed(inputs)).list_outputs())
        statistics = self._symbol.list_auxiliary_states()
        for name in [*self._symbol.list_arguments(), *statistics]:
            if name not in self._inputs:
                self._reg_params[name] = self.params.get(
                    name, allow_deferred_init=True, differentiable=name not in statistics
                )
        self._common_prefix = os.path.commonprefix(list(self._reg_params))
        self.hybridize()

    def _stored_name(self, attribute: str) -> str:
        return attribute.removeprefix(self._common_prefix)

    def __repr__(self) -> str:
        counts = len(self._inputs), len(self._symbol.list_outputs())
        return f"{type(self).__name__}(\n  {self._symbol} : {counts[0]} -> {counts[1]}\n)"

    @staticmethod
    def imports(
        symbol_file: Any,
        input_names: Any,
        param_file: Any = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        graph = symbol.load(symbol_file)
        block = SymbolBlock(graph, [symbol.var(name) for name in listed(input_names)])
        if param_file is not None:
            saved = dict(graph._weights(param_file))
            block.params.load_dict(
                saved, ctx, allow_missing, ignore_extra, param_file, True, "saved"
            )
        return block

    def forward(self, *args: Any) -> Any:
        arrays = [item for part in args for item in listed(part)]
        if len(arrays) != len(self._inputs):
            raise ArgumentError(f"This block takes {self._inputs}, but got {len(arrays)} arrays.")
        if has_symbols(arrays):
            return self._symbol(**dict(zip(self._inputs, arrays, strict=True)))
        values = {name: p._operand() for name, p in self._reg_params.items()}
        values.update(zip(self._inputs, arrays, strict=True))
        outputs = self._symbol._call(values)
        return outputs[0] if len(outputs) == 1 else outputs


__getattr__, __dir__ = publish(globals())
