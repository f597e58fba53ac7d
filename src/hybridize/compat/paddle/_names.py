"""Unique names, such as `linear_0.w_0`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_counters: list[tuple[str, Counter[str]]] = [("", Counter())]


def generate(key: str) -> str:
    prefix, counts = _counters[-1]
    counts[key] += 1
    return f"{prefix}{key}_{counts[key] - 1}"


@contextmanager
def guard(new_generator: str | None = None) -> Iterator[None]:
    """Number names from zero again. In static mode, parameters of one name are one parameter."""
    _counters.append((new_generator or "", Counter()))
    try:
        yield
    finally:
        _counters.pop()
