"""Taking in the arguments of a call, under the function's `InputSpec`s if it has any."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._capture.atoms import Held, Keywords, Positional
from hybridize._capture.guards import kinds
from hybridize._capture.guards.origins import THE_CALL, Origin, Root
from hybridize._capture.spec import InputSpec, type_of
from hybridize._capture.state import foreign
from hybridize._capture.state.stand_ins import number_kind
from hybridize._errors import ArgumentError, DTypeError, ShapeError
from hybridize._ir import Symbol
from hybridize._ops import creation
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, wrap
from hybridize._trees import is_dataclass_instance, replaced

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parameter_names(function: Callable[..., object]) -> list[str]:
    """The names that a function's arguments have by position."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]


def name_at(names: Sequence[str], position: int) -> str:
    return names[position] if position < len(names) else f"input_{position}"


def specs_by_name(names: Sequence[str], input_spec: object) -> dict[str, Any]:
    if input_spec is None or isinstance(input_spec, dict):
        return dict(input_spec or {})
    specs = [input_spec] if isinstance(input_spec, InputSpec) else input_spec
    if not isinstance(specs, list | tuple):
        raise ArgumentError(
            f"input_spec is a list with an InputSpec for each input, not {specs!r}."
        )
    skipped = int(names[:1] in (["self"], ["cls"]))
    return {name_at(names, position + skipped): spec for position, spec in enumerate(specs)}


class Arguments:
    def __init__(self, m: Machine, names: Sequence[str], specs: dict[str, Any]) -> None:
        self.m, self.names, self.specs = m, names, specs
        self.symbols: dict[str, Symbol] = {}
        self.sizes: dict[str, Any] = {}

    def take(self, args: Positional, kwargs: Keywords) -> tuple[list[Any], dict[str, Any]]:
        guards = self.m.outside.guards
        guards.add(kinds.HasLength(THE_CALL, f"has {len(args)} positional arguments", len(args)))
        test = f"list(kwargs) == {list(kwargs)}" if kwargs else "not kwargs"
        guards.add(kinds.Holds(THE_CALL, f"has the keywords {list(kwargs)}", test))
        labels = [name_at(self.names, position) for position in range(len(args))]
        positional = [self._argument(f"args[{i}]", labels[i], v) for i, v in enumerate(args)]
        return positional, {k: self._argument(f"kwargs[{k!r}]", k, v) for k, v in kwargs.items()}

    def _argument(self, expression: str, name: str, value: object) -> Held:
        origin = Origin(("argument", name), expression, name, Root.ARGUMENT)
        return self._take(origin, value, self.specs.get(name))

    def _take(self, origin: Origin, value: object, spec: object) -> Held:
        outside = self.m.outside
        if isinstance(value, InputSpec):
            origin = origin._replace(label=value.name or origin.label)
            return outside.add_input(origin, type_of(value, self.symbols), "", None)
        if isinstance(spec, InputSpec) and value is not None:
            return self._tensor(origin._replace(label=spec.name or origin.label), value, spec)
        if isinstance(value, tuple):
            outside.guard_layout(origin, value)
            origins = (outside.item_origin(origin, index) for index in range(len(value)))
            items = [self._take(at, value[i], _part(spec, i)) for i, at in enumerate(origins)]
            return outside.tuple_of(origin, value, items)
        is_container = type(value) in (list, dict) or is_dataclass_instance(value)
        if is_container and outside.may_vary(origin, value):
            return outside.mirror(origin, value, lambda at, k, v: self._take(at, v, _part(spec, k)))
        return outside.take(origin, value, changing=True)

    def _tensor(self, origin: Origin, value: object, spec: InputSpec) -> Held:
        outside = self.m.outside
        kind = number_kind(value)
        if kind is not None and not spec.shape and np.can_cast(kind, spec.dtype, "same_kind"):
            outside.guards.add(kinds.HasClass(origin, "is a number", type(value)))
            with eagerly():
                sample = creation.as_tensor(value, spec.dtype)
            fetch = f"as_tensor({origin.expression}, {outside.guards.name(spec.dtype)})"
            return outside.add_input(origin, sample.type, fetch, sample)
        self._require_match(origin.label, value, spec)
        if id(value) in self.m.policy.by_identity:
            return outside.take(origin, value)
        return outside.take_tensor(origin, value, type_of(spec, self.symbols))

    def _require_match(self, name: str, value: object, spec: InputSpec) -> None:
        foreign.notice(self.m, value)
        if self.m.foreign and self.m.foreign.is_tensor(value):
            value = self.m.foreign.front_end.lift(value)
        if not isinstance(value, Tensor | np.ndarray | np.generic):
            raise DTypeError(
                f"{name} must be a tensor, as {spec} says, not a {type(value).__name__}."
            )
        if value.dtype != spec.dtype:
            raise DTypeError(
                f"{name} must be {spec.dtype}, as {spec} says, not {value.dtype}. "
                "Convert it with astype."
            )
        shape = value.type.shape if isinstance(value, Tensor) else value.shape
        pairs = [
            (want, got)
            for want, got in zip(spec.shape, shape, strict=False)
            if isinstance(got, int)
        ]
        wanted = [self.sizes.setdefault(w, got) if isinstance(w, str) else w for w, got in pairs]
        if len(shape) != len(spec.shape) or any(
            w not in (None, p[1]) for w, p in zip(wanted, pairs, strict=True)
        ):
            named = ", ".join(
                f"{key} = {size}" for key, size in self.sizes.items() if key in spec.shape
            )
            raise ShapeError(
                f"{name} must have shape {spec.shape}{f', with {named}' if named else ''}, as its "
                f"InputSpec says, but has shape {shape}."
            )


def _part(spec: Held, key: Held) -> Held:
    if isinstance(spec, dict):
        return spec.get(key)
    if isinstance(spec, list | tuple):
        return spec[key] if isinstance(key, int) and key < len(spec) else None
    return getattr(spec, key, None) if is_dataclass_instance(spec) else None


def without_data(value: Any) -> Any:
    """Arguments of the same types that keep no buffer alive."""
    return replaced(value, Tensor | np.ndarray, _zeros_like)


def _zeros_like(value: Tensor | Array) -> Tensor | Array:
    if isinstance(value, Tensor) and value._trace is not None:
        return value
    if isinstance(value, Tensor):
        return wrap(np.broadcast_to(np.zeros((), value.dtype), value.shape))
    return np.zeros(value.shape, value.dtype)  # the function may write to it; until then it is free
