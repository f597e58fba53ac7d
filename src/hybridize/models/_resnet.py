"""Residual networks (He et al., 2015), with the layer names of torchvision and timm."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hybridize import nn
from hybridize._ops.tensor import Tensor
from hybridize.models._classifier import IMAGENET_CLASSES, Classifier, convolution
from hybridize.models._weights import Pretrained, build
from hybridize.nn import functional as F


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module | None:
    if stride == 1 and inputs == outputs:
        return None
    return nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions and a shortcut."""

    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        self.conv1, self.bn1 = convolution(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + shortcut)


class Bottleneck(nn.Module):
    """A 3x3 convolution between a narrowing and a widening 1x1, and a shortcut."""

    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        outputs = width * self.expansion
        self.conv1, self.bn1 = convolution(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = convolution(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        return F.relu(self.bn3(self.conv3(y)) + shortcut)


class ResNet(Classifier):
    """Four stages of blocks, as many in each as `layers` says."""

    _head = "fc"

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = IMAGENET_CLASSES,
    ) -> None:
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        channels = 64
        for stage, count in zip(range(4), layers, strict=True):
            blocks, width = nn.Sequential(), 64 << stage
            for index in range(count):
                blocks.append(block(channels, width, 2 if stage and not index else 1))
                channels = width * block.expansion
            setattr(self, f"layer{stage + 1}", blocks)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        self._require_batch(x)
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.flatten(self.avgpool(x), 1))


def resnet18(pretrained: Pretrained = False, num_classes: int | None = None) -> ResNet:
    """ResNet-18. `pretrained` is True for timm's ImageNet weights, or a safetensors file."""
    make = functools.partial(ResNet, BasicBlock, (2, 2, 2, 2))
    return build(make, "timm/resnet18.a1_in1k", pretrained, num_classes)


def resnet34(pretrained: Pretrained = False, num_classes: int | None = None) -> ResNet:
    """ResNet-34. `pretrained` is True for timm's ImageNet weights, or a safetensors file."""
    make = functools.partial(ResNet, BasicBlock, (3, 4, 6, 3))
    return build(make, "timm/resnet34.a1_in1k", pretrained, num_classes)


def resnet50(pretrained: Pretrained = False, num_classes: int | None = None) -> ResNet:
    """ResNet-50. `pretrained` is True for timm's ImageNet weights, or a safetensors file."""
    make = functools.partial(ResNet, Bottleneck, (3, 4, 6, 3))
    return build(make, "timm/resnet50.a1_in1k", pretrained, num_classes)


def resnet101(pretrained: Pretrained = False, num_classes: int | None = None) -> ResNet:
    """ResNet-101. `pretrained` is True for timm's ImageNet weights, or a safetensors file."""
    make = functools.partial(ResNet, Bottleneck, (3, 4, 23, 3))
    return build(make, "timm/resnet101.a1_in1k", pretrained, num_classes)
