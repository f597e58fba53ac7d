"""Parallel branches."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet._array import invoke
from hybridize.compat.mxnet.gluon.block import HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import Sequential


class Concurrent(Sequential):
    """Gives its input to each child, and joins their outputs."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return invoke("concat", *[block(x) for block in self._children.values()], dim=self.axis)


class HybridConcurrent(Concurrent, HybridBlock):
    pass


class Identity(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


__getattr__, __dir__ = publish(globals())
