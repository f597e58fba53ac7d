"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from hybridize._errors import ArgumentError, DTypeError, HybridizeError, IndexingError
from hybridize._ops.tensor import Tensor
from hybridize.nn._module import Module
from hybridize.nn._parameter import Parameter


class MissingKeyError(HybridizeError, KeyError):
    """A container has nothing under a key."""


class _Container(Module):
    _kind: type = Module

    def _entries(self) -> list[tuple[str, Any]]:
        return self._members(self._kind)

    def _checked(self, item: Any) -> Any:
        if self._kind is Parameter and isinstance(item, Tensor) and not isinstance(item, Parameter):
            return Parameter(item)
        if not isinstance(item, self._kind):
            raise DTypeError(
                f"{type(self).__name__} holds instances of {self._kind.__name__}, not {item!r}."
            )
        return item

    def __len__(self) -> int:
        return len(self._entries())


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter([item for _, item in self._entries()])

    def _entry(self, index: Any) -> tuple[str, Any]:
        entries = self._entries()
        if not -len(entries) <= index < len(entries):
            raise IndexingError(f"Index {index} is out of range for {len(entries)} items.")
        return entries[index]

    def _sliced(self, entries: list[tuple[str, Any]]) -> Any:
        return (ModuleList if self._kind is Module else ParameterList)(item for _, item in entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._sliced(self._entries()[index])
        return self._entry(index)[1]

    def __setitem__(self, index: int, item: Any) -> None:
        setattr(self, self._entry(index)[0], self._checked(item))

    def _renumber(self, items: list[Any]) -> None:
        for name, _ in self._entries():
            delattr(self, name)
        self.extend(items)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        if not isinstance(index, slice):
            self._entry(index)
        del items[index]
        self._renumber(items)

    def append(self, item: Any) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        number = len(self)
        for item in [self._checked(item) for item in items]:
            while hasattr(self, str(number)):  # a slice of a Sequential keeps its old numbers
                number += 1
            setattr(self, str(number), item)
        return self

    __iadd__ = extend

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._sliced([(str(i), item) for i, item in enumerate([*self, *other])])

    def insert(self, index: int, item: Any) -> Self:
        items = list(self)
        items.insert(operator.index(index), self._checked(item))
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> Any:
        item = self[index]
        del self[index]
        return item


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)


class ParameterList(_List):
    """A list whose parameters are registered."""

    _kind = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(() if values is None else values)


class Sequential(_List):
    """Calls its modules in turn. Give them by position, or as one dict to name them."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def _sliced(self, entries: list[tuple[str, Any]]) -> Sequential:
        return Sequential(dict(entries))

    def forward(self, input: Any) -> Any:
        for _, module in self._entries():
            input = module(input)
        return input


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise MissingKeyError(f"There is no {key!r} among {self.keys()}.")
        return getattr(self, key)

    def __setitem__(self, key: str, item: Any) -> None:
        if key in vars(self) and key not in self:
            raise ArgumentError(f"Every module has an attribute {key!r}. Use another key.")
        self._register(key, self._checked(item), self._kind)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and isinstance(getattr(self, key, None), self._kind)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> list[str]:
        return [key for key, _ in self._entries()]

    def values(self) -> list[Any]:
        return [item for _, item in self._entries()]

    def items(self) -> list[tuple[str, Any]]:
        return self._entries()

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self else default

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self.keys():
            delattr(self, key)

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})


class ParameterDict(_Dict):
    """A dict whose parameters are registered."""

    _kind = Parameter

    def __init__(self, parameters: Any = None) -> None:
        self.update(parameters or {})
