"""Classes that scripts may name by a string, such as "xavier" or "adam"."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import MissingNameError, lacks


class Registry(dict[str, type]):
    def __init__(self, owner: str) -> None:
        self.owner = owner

    def register(self, kind: Any) -> Any:
        self[kind.__name__.lower()] = kind
        return kind

    def create(self, name: Any, *args: Any, **kwargs: Any) -> Any:
        """An instance of the class of that name. An instance is handed back as it is."""
        if not isinstance(name, str):
            return name
        if name.lower() not in self:
            raise MissingNameError(lacks(self.owner, name, self))
        return self[name.lower()](*args, **kwargs)
