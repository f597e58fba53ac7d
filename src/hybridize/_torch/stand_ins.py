"""Tuples that stand for PyTorch's own, which cannot hold what only the run knows."""

from __future__ import annotations

import collections
import functools
import math
from typing import Any

import torch

from hybridize._marks import trusted

# PyTorch's class for each class here.
THEIRS: dict[type, Any] = {}


class Size(tuple[Any, ...]):
    """Its methods are interpreted, since an index may be known only when the graph runs."""

    __slots__ = ()

    @trusted
    def numel(self) -> Any:
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: Any) -> Any:
        return Size(tuple.__mul__(self, times))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


THEIRS[Size] = torch.Size


@functools.cache
def _return_type(name: str) -> Any:
    theirs = getattr(torch.return_types, name)
    ours = collections.namedtuple(name, theirs.__match_args__)  # type: ignore[misc]
    THEIRS[ours] = theirs
    return ours


def returned(name: str, *items: Any) -> Any:
    """What stands for `torch.return_types.<name>`, as for `returned("max", values, indices)`."""
    return _return_type(name)(*items)


def for_class(kind: type) -> type | None:
    if kind is torch.Size:
        return Size
    return _return_type(kind.__name__) if kind.__module__ == "torch.return_types" else None
