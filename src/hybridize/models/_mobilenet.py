"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

from typing import Any

from hybridize import nn
from hybridize._ops.tensor import Tensor
from hybridize.models._classifier import IMAGENET_CLASSES, Classifier, convolution
from hybridize.models._weights import Pretrained, build
from hybridize.nn import functional as F

# Output channels, number of blocks and first stride of each stage of inverted residuals.
_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6


class _Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.conv_dw = convolution(inputs, inputs, 3, groups=inputs)
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv_pw, self.bn2 = convolution(inputs, outputs, 1), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Any:
        return self.bn2(self.conv_pw(F.relu6(self.bn1(self.conv_dw(x)))))


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        wide = inputs * _EXPANSION
        self.conv_pw, self.bn1 = convolution(inputs, wide, 1), nn.BatchNorm2d(wide)
        self.conv_dw, self.bn2 = convolution(wide, wide, 3, stride, wide), nn.BatchNorm2d(wide)
        self.conv_pwl, self.bn3 = convolution(wide, outputs, 1), nn.BatchNorm2d(outputs)
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Any:
        y = F.relu6(self.bn1(self.conv_pw(x)))
        y = F.relu6(self.bn2(self.conv_dw(y)))
        y = self.bn3(self.conv_pwl(y))
        return y + x if self.has_shortcut else y


class MobileNetV2(Classifier):
    """A small network of depthwise convolutions."""

    _head = "classifier"

    def __init__(self, num_classes: int = IMAGENET_CLASSES) -> None:
        self.conv_stem, self.bn1 = convolution(3, 32, 3, 2), nn.BatchNorm2d(32)
        self.blocks, channels = nn.Sequential(nn.Sequential(_Separable(32, 16))), 16
        for outputs, count, stride in _STAGES:
            first = _InvertedResidual(channels, outputs, stride)
            rest = [_InvertedResidual(outputs, outputs, 1) for _ in range(count - 1)]
            self.blocks.append(nn.Sequential(first, *rest))
            channels = outputs
        self.conv_head, self.bn2 = convolution(channels, 1280, 1), nn.BatchNorm2d(1280)
        self.classifier = nn.Linear(1280, num_classes)

    def forward(self, x: Tensor) -> Any:
        self._require_batch(x)
        x = self.blocks(F.relu6(self.bn1(self.conv_stem(x))))
        x = F.relu6(self.bn2(self.conv_head(x)))
        return self.classifier(F.flatten(F.adaptive_avg_pool2d(x, 1), 1))


def mobilenet_v2(pretrained: Pretrained = False, num_classes: int | None = None) -> MobileNetV2:
    """MobileNetV2. `pretrained` is a safetensors file: there are no weights to download."""
    return build(MobileNetV2, None, pretrained, num_classes)
