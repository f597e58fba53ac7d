"""`Block`, `HybridBlock` and `SymbolBlock`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._ops import write_through
from hybridize._trees import leaves
from hybridize.compat._common import (
    listed,
    only,
    publish,
    unknown_argument,
)
from hybridize.compat.mxnet import context, ndarray, symbol
from hybridize.compat.mxnet._array import NDArray, kind_of, unwrap, wrap
from hybridize.compat.mxnet._recording import flags, gradient_mode, is_capturing
from hybridize.compat.mxnet.gluon._exporting import BlockModule, call_types
from hybridize.compat.mxnet.gluon._naming import NameScope
from hybridize.compat.mxnet.gluon.parameter import Parameter, ParameterDict, _load, _read
from hybridize.nn._calls import RemovableHandle

# These tune MXNet's executor. Memory is always planned here.
_EXECUTOR_HINTS = (
    "static_alloc",
    "static_shape",
    "inline_limit",
    "forward_bulk_size",
    "backward_bulk_size",
)


def _has_symbols(args: Any) -> bool:
    first = args[0] if args else None
    if isinstance(first, (list, tuple)) and not is_capturing():
        return _has_symbols(first)
    return isinstance(first, symbol.Symbol)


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
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        object.__setattr__(self, name, value)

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
        for _, block in self.named_modules():
            own = {**block.params, **{p.name: p for p in block._reg_params.values()}}
            found.update({name: p for name, p in own.items() if re.match(select or "", name)})
        return found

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
        context._require_cpu(ctx)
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
        context._require_cpu(ctx)
        only("load_parameters", "dtype_source", dtype_source, "current", "saved")
        saved, own = _read(filename), self._collect_params_with_prefix()
        renamed = dict(zip(self._collect_params_with_prefix(as_stored=False), own, strict=True))
        saved = {renamed.get(name, name): value for name, value in saved.items()}
        if not any("." in name or name in own for name in saved):
            own = self.collect_params()
            if not any(name in own for name in saved):
                saved = {self.prefix + name: value for name, value in saved.items()}
        saved_dtype = cast_dtype and dtype_source == "saved"
        _load(own, saved, filename, allow_missing, ignore_extra, saved_dtype)

    load_params = load_parameters

    def save_params(self, filename: Any) -> None:
        self.collect_params().save(filename, strip_prefix=self.prefix)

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
        self._graphs.function = None

    @property
    def captures(self) -> int:
        """How many graphs have been captured since `hybridize`."""
        return 0 if self._graphs.function is None else int(self._graphs.function.captures)

    def _dispatch(self, args: Any, kwargs: Any) -> Any:
        if is_capturing():
            return self.forward(*args, **kwargs)
        graphs, state = self._graphs, flags()
        if _has_symbols(args):
            return self.forward(*args, **kwargs)
        graphs.last_call = call_types(args, kwargs)
        if graphs.precision is None or state.finding_shapes:
            return self.forward(*args, **kwargs)
        if graphs.function is None:
            graphs.function = hz.to_static(self.forward, precision=graphs.precision)
            graphs.parameters = list(self.collect_params().values())
            if any(p._pending is not None for p in graphs.parameters):
                # A capture would have to start again for each parameter that it created.
                state.finding_shapes = True
                try:
                    return self.forward(*args, **kwargs)
                finally:
                    state.finding_shapes = False
        with gradient_mode():
            if not write_through.has_views():
                return graphs.function(*args, **kwargs)
            arrays = [*leaves((args, kwargs), NDArray), *(p._array for p in graphs.parameters)]
            return write_through.run_graph(
                lambda: graphs.function(*args, **kwargs),
                (x.tensor for x in arrays if x is not None),
            )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if _has_symbols(args):
            variables = {name: parameter.var() for name, parameter in self._reg_params.items()}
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
        """Write `PATH.hz`, which the loaders open in place of `PATH-symbol.json`."""
        symbol._export(self.to_module(), path, epoch)


class SymbolBlock(HybridBlock):
    """A block that runs a symbol, as one graph."""

    def __init__(self, outputs: Any, inputs: Any, params: Any = None) -> None:
        super().__init__("", None)
        self._params = ParameterDict("", params)
        self._symbol = symbol.Group(listed(outputs))
        self._inputs = self._symbol._input_names([item.name for item in listed(inputs)])
        statistics = self._symbol.list_auxiliary_states()
        for name in self._symbol._needed():
            if name not in self._inputs:
                self._reg_params[name] = self.params.get(
                    name, allow_deferred_init=True, differentiable=name not in statistics
                )
        self.hybridize()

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
            saved = graph._weights(param_file)
            block.params.load_dict(saved, ctx, allow_missing, ignore_extra, param_file)
        return block

    def forward(self, *args: Any) -> Any:
        arrays = [item for part in args for item in listed(part)]
        if len(arrays) != len(self._inputs):
            raise ArgumentError(f"This block takes {self._inputs}, but got {len(arrays)} arrays.")
        if _has_symbols(arrays):
            return self._symbol(**dict(zip(self._inputs, arrays, strict=True)))
        values = {name: p._operand() for name, p in self._reg_params.items()}
        values.update(zip(self._inputs, arrays, strict=True))
        if is_capturing():
            tensors = {name: unwrap(value) for name, value in values.items()}
            outputs = wrap(self._symbol._run(tensors, flags().training), kind_of(arrays))
        else:
            outputs = self._symbol._step_through(values)
        return outputs[0] if len(outputs) == 1 else outputs


__getattr__, __dir__ = publish(globals())
