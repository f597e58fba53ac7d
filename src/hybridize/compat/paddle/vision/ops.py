"""`paddle.vision.ops`."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.paddle import nn


class ConvNormActivation(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = nn.BatchNorm2D,
        activation_layer: Any = nn.ReLU,
        dilation: Any = 1,
        bias: Any = None,
    ) -> None:
        padding = (kernel_size - 1) // 2 * dilation if padding is None else padding
        bias = norm_layer is None if bias is None else bias
        window = (kernel_size, stride, padding, dilation)
        self.append(nn.Conv2D(in_channels, out_channels, *window, groups, bias_attr=bias))
        self.extend([norm_layer(out_channels)] if norm_layer else [])
        self.extend([activation_layer()] if activation_layer else [])


__getattr__, __dir__ = publish(globals())
