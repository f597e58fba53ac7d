"""How Gluon names blocks, which decides the names of their parameters."""

from __future__ import annotations

import threading

from hybridize.compat.mxnet import name
from hybridize.compat.mxnet.gluon.parameter import ParameterDict


class _Open(threading.local):
    def __init__(self) -> None:
        self.scopes: list[NameScope] = []


_open = _Open()


class NameScope:
    def __init__(self, hint: str, prefix: str | None, shared: ParameterDict | None) -> None:
        outer = _open.scopes[-1] if _open.scopes else None
        self.names = name.NameManager()
        self.is_transparent = prefix == ""
        if prefix is None:
            prefix = (outer.names.get(None, hint) if outer else name._next_name(None, hint)) + "_"
        self.prefix: str = outer.prefix + prefix if outer else prefix
        self.params: ParameterDict
        if shared is not None:
            self.params = ParameterDict(shared.prefix, shared)
        elif outer is not None:
            self.params = ParameterDict(outer.params.prefix + prefix, outer.params._shared)
        else:
            self.params = ParameterDict(prefix)

    def __enter__(self) -> NameScope:
        if not self.is_transparent:
            _open.scopes.append(self)
            name._open.managers.append(name.Prefix(self.prefix))  # for operators on symbols
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.is_transparent:
            _open.scopes.pop()
            name._open.managers.pop()
