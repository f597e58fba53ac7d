"""The names that operators get when a script gives none."""

from __future__ import annotations

import threading
from collections import Counter

from hybridize.compat._common import publish


class NameManager:
    """Numbers each kind of operator from zero."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    def __enter__(self) -> NameManager:
        _open.managers.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _open.managers.pop()


class Prefix(NameManager):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_OUTERMOST = NameManager()


class _Open(threading.local):
    def __init__(self) -> None:
        self.managers = [_OUTERMOST]


_open = _Open()


def _next_name(name: str | None, hint: str) -> str:
    return _open.managers[-1].get(name, hint)


__getattr__, __dir__ = publish(globals())
