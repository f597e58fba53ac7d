"""Parallel branches, and layers that MXNet 1.x keeps apart."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet import symbol
from hybridize.compat.mxnet.gluon.block import HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import BatchNorm, Sequential


class Concurrent(Sequential):
    """Gives its input to each child, and joins their outputs."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return symbol.concat(*[block(x) for block in self._children.values()], dim=self.axis)


class HybridConcurrent(Concurrent, HybridBlock):
    pass


class Identity(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    """There is one device, so it is batch norm."""

    def __init__(
        self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        kwargs["in_channels"] = in_channels
        super().__init__(1, *args, **kwargs)


class PixelShuffle2D(HybridBlock):
    def __init__(self, factor: Any) -> None:
        super().__init__()
        self._factors = (factor, factor) if isinstance(factor, int) else tuple(factor)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        down, across = self._factors
        blocks = x.reshape((0, -4, -1, down * across, -2)).reshape((0, 0, -4, down, across, -2))
        return blocks.transpose((0, 1, 4, 2, 5, 3)).reshape((0, 0, -3, -3))


__getattr__, __dir__ = publish(globals())
