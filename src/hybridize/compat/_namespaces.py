"""Modules that only gather names from elsewhere, and names without a feature behind them."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from types import ModuleType
from typing import Any, NoReturn

from hybridize._errors import UnsupportedError
from hybridize.compat._common import PREFIX, module_hooks


def namespace(name: str, **members: Any) -> ModuleType:
    """A module such as `paddle.device`, importable under both of its names."""
    module = ModuleType(PREFIX + name)
    vars(module).update(members, __all__=list(members), __path__=[])
    vars(module)["__getattr__"], vars(module)["__dir__"] = module_hooks(module.__name__)
    sys.modules[module.__name__] = module
    return module


def gathered(module: object, names: str = "") -> dict[str, Any]:
    """Some of a module's names, or all that it offers."""
    return {name: getattr(module, name) for name in names.split() or vars(module)["__all__"]}


def ignored(*args: Any, **kwargs: Any) -> None:
    """A switch that has no meaning here."""


def ignored_guard(*args: Any, **kwargs: Any) -> nullcontext[None]:
    return nullcontext()


def switches(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), ignored)


def lacking(owner: str, names: str) -> dict[str, type]:
    """Names that libraries import, or derive classes from, and that raise when they are called."""
    return {name: _lacking(owner, name) for name in names.split()}


def _lacking(owner: str, name: str) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"hybridize's adapter lets {owner}.{name} be imported, but cannot run it. "
            f"docs/migrating-from-{owner.partition('.')[0]}.md lists what is not covered."
        )

    return type(name, (), {"__new__": refuse, "__module__": __name__})
