"""Modules that only gather names from elsewhere."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from hybridize.compat._common import module_hooks


def namespace(name: str, **members: Any) -> ModuleType:
    """The module `paddle.<name>`, importable under both of its names."""
    module = ModuleType(f"hybridize.compat.paddle.{name}")
    vars(module).update(members, __all__=list(members), __path__=[])
    vars(module)["__getattr__"], vars(module)["__dir__"] = module_hooks(module.__name__)
    sys.modules[module.__name__] = module
    return module
