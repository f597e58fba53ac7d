"""`Module`, the base of every layer and model.

Parameters, buffers and sub-modules are ordinary attributes, found by their type when asked for.
So reading one costs nothing extra, and capture guards it like any other attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from hybridize._array.advice import MissingNameError
from hybridize._array.methods import conversion
from hybridize._errors import ArgumentError, DTypeError, HybridizeError, UnsupportedError
from hybridize._ir import dtypes
from hybridize._marks import Shortcut, shortcut
from hybridize._ops import creation, sharing, variables
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor
from hybridize.nn import _calls
from hybridize.nn._calls import RemovableHandle
from hybridize.nn._parameter import Buffer, Parameter, clear_gradient, convert_in_place
from hybridize.nn._state import IncompatibleKeys, matched_values
from hybridize.nn._visits import unless_inside


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _unique(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in pairs:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item


class Module:
    """Subclass it, assign layers and parameters in `__init__`, and write `forward`."""

    # The last call is kept out of `__dict__`, so that a call never disturbs a capture's guards.
    __slots__ = ("__dict__", "__weakref__", "_last_call")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Set here, so that a subclass may assign members before it calls `super().__init__()`.
        self = super().__new__(cls)
        vars(self).update(
            training=True,
            _parameter_names=set(),
            _buffer_names={},  # each with whether the state dict holds it
            _forward_hooks={},
            _forward_pre_hooks={},
            _static=None,
            _static_options=None,
            _earlier_captures=0,
        )
        return self

    def __init__(self) -> None:
        pass

    if TYPE_CHECKING:
        training: bool
        _static: Any
        _static_options: dict[str, Any] | None
        _earlier_captures: int
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """The computation. Call the module itself, not this, so that hooks and graphs apply."""
            raise UnsupportedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        builder = variables.builder_of(args, kwargs)
        if builder is not None and not builder.is_calling(self):
            return builder.call_layer(self, args, kwargs)
        try:
            args, kwargs = _calls.begin_call(self, args, kwargs)
            if self._forward_pre_hooks:
                args, kwargs = _calls.run_pre_hooks(self, args, kwargs)
            forward = self.forward if self._static is None else self._static
            result = forward(*args, **kwargs)
            return _calls.run_hooks(self, args, kwargs, result) if self._forward_hooks else result
        except HybridizeError as error:
            _calls.name_layer(error, self)
            raise

    # Graphs.

    def hybridize(self, active: bool = True, **options: Any) -> Self:
        """Run `forward` as one native graph from now on. The options are those of `to_static`."""
        from hybridize import _capture

        static = _capture.to_static(self.forward, **options) if active else None
        self._earlier_captures = self.captures
        self._static, self._static_options = static, options if active else None
        return self

    @property
    def captures(self) -> int:
        """How many graphs have been captured so far. A new size is not a new capture."""
        return self._earlier_captures + (0 if self._static is None else int(self._static.captures))

    def __getstate__(self) -> dict[str, Any]:
        # A graph is bound to this module's tensors, so a copy captures its own.
        return {**vars(self), "_static": None, "_earlier_captures": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._static_options is not None:
            self.hybridize(**self._static_options)

    # Registering.

    def __setattr__(self, name: str, value: Any) -> None:
        # Names are looked at before the old value is, since a capture would have to guard that.
        if isinstance(value, Parameter):
            self._parameter_names.add(name)
        elif name in self._parameter_names:
            self._require_replaceable(name, value, Parameter)
        elif name in self._buffer_names:
            self._require_replaceable(name, value, Tensor)
        if isinstance(value, Buffer):
            self._buffer_names[name] = value.persistent
        super().__setattr__(name, value)

    def _require_replaceable(self, name: str, value: Any, kind: type) -> None:
        """Refuse a value that would take a weight out of training and the state dict unnoticed."""
        if value is None or isinstance(value, kind):
            return
        if isinstance(getattr(self, name, None), kind):
            raise DTypeError(
                f"{name} must stay a {kind.__name__}, or the module would lose it, but got a "
                f"{type(value).__name__}. Assign a {kind.__name__}, or call {name}.copy_(value) "
                "under hz.no_grad()."
            )

    def _register(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ArgumentError(f"{name!r} cannot name a member. Use a free name without dots.")
        if value is not None and not isinstance(value, kind):
            raise DTypeError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}.")
        setattr(self, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a tensor that is not trained. If `persistent`, the state dict holds it."""
        if tensor is not None:
            tensor = variables.made_real(creation.as_tensor(tensor))
            variables.note_created(tensor)
        self._register(name, tensor, Tensor)
        self._buffer_names[name] = persistent

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, Module)

    register_module = add_module

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return new arguments."""
        return RemovableHandle(self._forward_pre_hooks, hook, with_kwargs, prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. It may return a new result."""
        return RemovableHandle(self._forward_hooks, hook, with_kwargs, prepend)

    # Finding members.

    @shortcut(Shortcut.MEMBERS)
    def _members(self, kind: type) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [
            (name, tensor)
            for name, tensor in self._members(Tensor)
            if name in self._buffer_names and not isinstance(tensor, Parameter)
        ]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _unique(self._members(Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _walk(self, prefix: str, above: tuple[int, ...]) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        above = (*above, id(self))
        for name, child in self._members(Module):
            if id(child) not in above:  # a layer may refer back to its owner
                yield from child._walk(_joined(prefix, name), above)

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted paths."""
        found = self._walk(prefix, ())
        return _unique(found) if remove_duplicate else found

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        owners = self._walk(prefix, ()) if recurse else [(prefix, self)]
        found = ((_joined(at, name), p) for at, m in owners for name, p in m._members(Parameter))
        return _unique(found) if remove_duplicate else found

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        owners = self._walk(prefix, ()) if recurse else [(prefix, self)]
        found = ((_joined(at, name), b) for at, m in owners for name, b in m._own_buffers())
        return _unique(found) if remove_duplicate else found

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _find(self, path: str, kind: type) -> Any:
        found: Any = self
        for name in path.split(".") if path else ():
            found = getattr(found, name, None)
        if not isinstance(found, kind):
            raise MissingNameError(f"{type(self).__name__} has no {kind.__name__} {path!r}.")
        return found

    def get_submodule(self, target: str) -> Any:
        return self._find(target, Module)

    def get_parameter(self, target: str) -> Any:
        return self._find(target, Parameter)

    def get_buffer(self, target: str) -> Any:
        return self._find(target, Tensor)

    # Weights.

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The present values of parameters and persistent buffers. Training does not change them.

        With `keep_vars`, the live tensors themselves.
        """
        state = {}
        for path, module in self._walk("", ()):
            kept = [(name, b) for name, b in module._own_buffers() if module._buffer_names[name]]
            for name, tensor in module._members(Parameter) + kept:
                state[prefix + _joined(path, name)] = (
                    tensor if keep_vars else sharing.detached(tensor)
                )
        return state

    def _shapes_to_load(self, given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """The shapes that a lazy layer's tensors would take on from its entries in a state dict."""
        return {}

    def _prepare_to_load(self, given: Mapping[str, Any]) -> None:
        """Called with a layer's own entries, once the whole state dict is known to fit."""

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Take on saved tensors or NumPy arrays. If any does not fit, nothing changes."""
        if not isinstance(state_dict, Mapping):
            raise DTypeError(
                f"load_state_dict takes a dict, not a {type(state_dict).__name__}. "
                "Read a file with hz.load_weights(path)."
            )
        if variables.builder_of() is not None:
            return variables.setting_up(self.load_state_dict)(state_dict, strict)
        own, entries = self.state_dict(keep_vars=True), []
        shapes: dict[str, tuple[int, ...]] = {}
        for path, module in self._walk("", ()):
            keys = {name: _joined(path, name) for name, _ in module._members(Tensor)}
            given = {name: state_dict[key] for name, key in keys.items() if key in state_dict}
            shapes |= {keys[name]: shape for name, shape in module._shapes_to_load(given).items()}
            entries.append((module, given))
        values, incompatible = matched_values(own, state_dict, strict, shapes)
        for module, given in entries:
            module._prepare_to_load(given)
        with no_grad():
            for key, value in values.items():
                own[key]._assign(value, quietly=True)
        return incompatible

    def to(self, *targets: Any, dtype: Any = None, device: Any = None) -> Self:
        """Move the parameters and buffers, and convert the floating ones, in place."""
        dtype, device = conversion(targets, dtype, device)
        if dtype is not None and (dtype := dtypes.as_dtype(dtype)).kind != "f":
            raise DTypeError(f"A module's weights are float32 or float64, not {dtype}.")
        weights = dict.fromkeys((*self.parameters(), *self.buffers()), dtype)
        convert_in_place(dict.fromkeys(self._tensors()) | weights, device)
        return self

    def _tensors(self) -> Iterator[Tensor]:
        """All that `to` moves."""
        yield from self.parameters()
        yield from self.buffers()
        for module in self.modules():
            yield from module._constants()

    def _constants(self) -> Iterable[Tensor]:
        """Tensors of its own that are neither parameters nor buffers, but move with them."""
        return ()

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self.to(device="cuda" if device is None else device)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    # Training.

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, or off, here and in all sub-modules."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train takes True or False, not {mode!r}.")
        self.training = mode
        unless_inside(self, mode, lambda: [child.train(mode) for child in self.children()])
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad and parameter.dtype.kind == "f"
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            clear_gradient(parameter, set_to_none)

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every sub-module, and then on this one."""
        unless_inside(self, fn, lambda: ([child.apply(fn) for child in self.children()], fn(self)))
        return self

    # Showing.

    _shown: tuple[str, ...] = ()  # the attributes that `repr` lists

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        outline = unless_inside(self, repr, self._outline)
        return f"{type(self).__name__}(...)" if outline is None else outline

    def _outline(self) -> str:
        settings = self.extra_repr()
        children = [f"({name}): {child!r}" for name, child in self._members(Module)]
        if not children:
            return f"{type(self).__name__}({settings})"
        body = "\n".join([settings, *children] if settings else children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"
