"""Marks that tell capture how to treat our own code. They change nothing in imperative mode."""

from __future__ import annotations

TRUSTED_MODULES: set[str] = set()


def trust_module(name: str) -> None:
    """Called with its own `__name__`, this trusts all that a module or a package defines."""
    TRUSTED_MODULES.add(name)
