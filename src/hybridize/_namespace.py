"""What a public module shows, what it imports on first use, and what it says of names it lacks.

A name is lazy when the module imports it under `if TYPE_CHECKING:`. That statement is its only
listing, so editors, mypy and import-linter see just what runs. Write `import name as name` there,
which tells a strict type checker that the name is public.
"""

from __future__ import annotations

import dis
import importlib
import itertools
import re
import sys
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NoReturn

from hybridize._errors import HybridizeError

Namespace = dict[str, Any]


class MissingNameError(HybridizeError, AttributeError):
    """A name that does not exist."""


def _skipped_imports(code: CodeType, namespace: Namespace) -> dict[str, str]:
    """The module of each name whose import has not run. Bytecode needs no source file."""
    if "TYPE_CHECKING" not in code.co_names:
        return {}
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    homes = {}
    for step, store in itertools.pairwise(steps):
        if step.opname == "IMPORT_NAME":
            home = step.argval
        elif step.opname == "IMPORT_FROM" and step.argval == store.argval:  # not a private alias
            homes[step.argval] = home
    return {name: home for name, home in homes.items() if name not in namespace}


def module_hooks(
    module: str, missing: Callable[[str], object], homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `missing` answers for the names without a home."""

    def __getattr__(name: str) -> Any:
        if name not in homes:
            return missing(name)
        if homes[name] == module:
            return importlib.import_module(f"{module}.{name}")
        found = getattr(importlib.import_module(homes[name]), name)
        setattr(sys.modules[module], name, found)
        return found

    def __dir__() -> list[str]:
        namespace = vars(sys.modules[module])
        return list(namespace.get("__all__", {*namespace, *homes}))

    return __getattr__, __dir__


def publish(
    namespace: Namespace, advice: Mapping[str, str] | None = None, *, plain: bool = False
) -> None:
    """Serve the calling module's lazy names, and explain the names that are missing.

    The keys of `advice` are patterns for whole names. `dir` lists only `__all__`, which is the
    lazy names unless the module has its own. A `plain` module is given no `__all__`, and where
    there is no advice it raises Python's own error, which suggests a spelling.
    """
    module = namespace["__name__"]

    def refuse(name: str) -> NoReturn:
        message = f"module {module!r} has no attribute {name!r}"
        texts = [text for pattern, text in (advice or {}).items() if re.fullmatch(pattern, name)]
        if not plain:
            texts.append("dir() of the module lists what it has.")
        if name.startswith("_") or not texts:
            raise AttributeError(message)
        raise MissingNameError(f"{message}. {texts[0]}")

    homes = _skipped_imports(sys._getframe(1).f_code, namespace)
    if not plain:
        namespace.setdefault("__all__", sorted(homes))
    namespace["__getattr__"], namespace["__dir__"] = module_hooks(module, refuse, homes)
