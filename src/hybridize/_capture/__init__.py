"""Capture: from ordinary Python to one graph that is equal to it, or a refusal.

The interpreter is imported on first use, since layers and loaded models need none of it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hybridize._marks import CAPTURE_MODULES
from hybridize._namespace import publish

if TYPE_CHECKING:
    from hybridize._capture.eager_calls import eager
    from hybridize._capture.explicit import cond, foreach, while_loop
    from hybridize._capture.spec import InputSpec
    from hybridize._capture.static_function import to_static

__all__ = ["InputSpec", "cond", "eager", "foreach", "to_static", "while_loop"]

CAPTURE_MODULES.add(__name__)
publish(globals(), plain=True)
