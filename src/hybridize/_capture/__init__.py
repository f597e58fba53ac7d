"""Capture: from ordinary Python to one graph that is equal to it, or a refusal.

The interpreter is imported on first use, since layers import only `marks` from here.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from hybridize._marks import CAPTURE_MODULES

if TYPE_CHECKING:
    from hybridize._capture.eager_calls import eager
    from hybridize._capture.explicit import cond, foreach, while_loop
    from hybridize._capture.spec import InputSpec
    from hybridize._capture.static_function import to_static

__all__ = ["InputSpec", "cond", "eager", "foreach", "to_static", "while_loop"]

CAPTURE_MODULES.add(__name__)

_HOMES = {
    "InputSpec": "spec",
    "cond": "explicit",
    "eager": "eager_calls",
    "foreach": "explicit",
    "to_static": "static_function",
    "while_loop": "explicit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
