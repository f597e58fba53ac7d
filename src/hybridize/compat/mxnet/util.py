"""The adapter has MXNet's classic arrays, and not its NumPy mode."""

from __future__ import annotations

from hybridize.compat._common import module_hooks

__all__ = ["is_np_array", "is_np_shape"]


def is_np_array() -> bool:
    return False


def is_np_shape() -> bool:
    return False


__getattr__, __dir__ = module_hooks(__name__)
