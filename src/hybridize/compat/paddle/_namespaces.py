"""Modules that only gather names from elsewhere."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from hybridize.compat._common import module_getattr


def namespace(name: str, **members: Any) -> ModuleType:
    """The module `paddle.<name>`, importable under both of its names."""
    module = ModuleType(f"hybridize.compat.paddle.{name}")
    vars(module).update(members, __all__=list(members), __path__=[])
    vars(module)["__getattr__"] = module_getattr(module.__name__)
    sys.modules[module.__name__] = module
    return module
