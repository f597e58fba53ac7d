"""Serving the adapters under their frameworks' own names."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import PREFIX, MissingImportError, lacks

FRAMEWORKS = ("mxnet", "paddle")


def _adapter(name: str) -> ModuleType:
    """The adapter's module for a framework's: a file, or a module that its parent holds."""
    parent_name, _, last = name.rpartition(".")
    if not parent_name:
        return importlib.import_module(PREFIX + name)
    parent = sys.modules[parent_name]
    if isinstance(held := vars(parent).get(last), ModuleType):
        return held
    files = [found.name for found in pkgutil.iter_modules(getattr(parent, "__path__", []))]
    if last in files:
        return importlib.import_module(f"{parent.__name__}.{last}")
    modules = [key for key, item in vars(parent).items() if _is_adapter(item)]
    raise MissingImportError(lacks(parent_name, last, {*files, *modules}))


def _is_adapter(item: Any) -> bool:
    return isinstance(item, ModuleType) and item.__name__.startswith(PREFIX)


class _Aliases(MetaPathFinder, Loader):
    """Makes `paddle.nn` the very module `hybridize.compat.paddle.nn`, so classes exist once."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in FRAMEWORKS:
            return None
        return ModuleSpec(name, self, loader_state=_adapter(name), is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = module.__spec__.loader_state


def install() -> None:
    """From now on, `import mxnet` and `import paddle` give the adapters in this process."""
    if any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        return
    for name in FRAMEWORKS:
        if name in sys.modules:
            raise ArgumentError(
                f"The real {name} is already imported. Call hybridize.compat.install() first."
            )
    sys.meta_path.insert(0, _Aliases())
