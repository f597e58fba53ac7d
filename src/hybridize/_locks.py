"""Locks that a forked child does not inherit from threads that it lacks.

`fork` cannot wait for them instead: their holder may be running the user's code, which may be waiting
for the thread that forks. So what they guard must be usable when its making was abandoned half way.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from hybridize._marks import OUR_MODULES

_LONGEST_IMPORT = 20.0  # seconds
_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_awaited: list[AbstractContextManager[object]] = []
_holding: dict[int, ExitStack] = {}  # by the thread that forks


def new_lock() -> threading.RLock:
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def hold_during_fork(*locks: AbstractContextManager[object]) -> None:
    """For the few locks that `fork` must wait for. Their holders never run the user's code."""
    _awaited.extend(locks)


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, which Windows lacks along with `fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def _is_importing_elsewhere() -> bool:
    references = list(importlib._bootstrap._module_locks.values())  # type: ignore[attr-defined]
    owners = {getattr(reference(), "owner", None) for reference in references}
    return bool(owners - {None, threading.get_ident()})


def _await_imports() -> None:
    """We import on first use, and a child could never finish a module that another thread began."""
    deadline = time.monotonic() + _LONGEST_IMPORT
    while _is_importing_elsewhere() and time.monotonic() < deadline:
        time.sleep(0.002)


def _hold() -> None:
    held = _holding[threading.get_ident()] = ExitStack()
    _await_imports()  # which may bring more locks
    for lock in list(_awaited):
        held.enter_context(lock)
    _await_imports()


def _let_go() -> None:
    _holding.pop(threading.get_ident(), ExitStack()).close()


def _property_locks() -> Iterator[Any]:
    """Before Python 3.12, each `cached_property` has a lock."""
    modules = [module for name, module in list(sys.modules.items()) if name in OUR_MODULES]
    members = (member for module in filter(None, modules) for member in vars(module).values())
    for kind in (member for member in members if issubclass(type(member), type)):
        yield from (p.lock for p in vars(kind).values() if type(p) is functools.cached_property)  # type: ignore[attr-defined]


def _free_locks() -> None:
    _let_go()
    for lock in (*_locks, *(_property_locks() if sys.version_info < (3, 12) else ())):
        if not lock._is_owned():
            lock._at_fork_reinit()


at_fork(before=_hold, after_in_parent=_let_go, after_in_child=_free_locks)
