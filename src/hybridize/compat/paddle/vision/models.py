"""`paddle.vision.models`: LeNet and the residual networks, with Paddle's parameter names."""

from __future__ import annotations

import sys
from typing import Any

from hybridize import models as _zoo
from hybridize._errors import UnsupportedError
from hybridize._ops.mode import eagerly
from hybridize.compat._common import only, publish
from hybridize.compat.paddle import nn
from hybridize.nn._defaults import skip_random_defaults

_STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _convolution(inputs: Any, outputs: Any, size: Any, stride: Any = 1, groups: int = 1) -> Any:
    return nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)


class BasicBlock(nn.Layer):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        downsample: Any = None,
        groups: int = 1,
        base_width: int = 64,
    ) -> None:
        only("BasicBlock", "groups and base_width", (groups, base_width), (1, 64))
        self.conv1, self.bn1 = _convolution(inplanes, planes, 3, stride), nn.BatchNorm2D(planes)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = _convolution(planes, planes, 3), nn.BatchNorm2D(planes)
        self.downsample = downsample

    def forward(self, x: Any) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BottleneckBlock(nn.Layer):
    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        downsample: Any = None,
        groups: int = 1,
        base_width: int = 64,
    ) -> None:
        width, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = _convolution(inplanes, width, 1), nn.BatchNorm2D(width)
        self.conv2, self.bn2 = _convolution(width, width, 3, stride, groups), nn.BatchNorm2D(width)
        self.conv3, self.bn3 = _convolution(width, outputs, 1), nn.BatchNorm2D(outputs)
        self.relu, self.downsample = nn.ReLU(), downsample

    def forward(self, x: Any) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(y)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Layer):
    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        only("ResNet", "depth", depth, *_STAGES)
        self.num_classes, self.with_pool = num_classes, with_pool
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        channels = 64
        for stage, count in enumerate(_STAGES[depth]):
            planes, blocks = 64 << stage, nn.Sequential()
            outputs = planes * block.expansion
            for index in range(count):
                stride, shortcut = 2 if stage and not index else 1, None
                if stride != 1 or channels != outputs:
                    shortcut = nn.Sequential(
                        _convolution(channels, outputs, 1, stride), nn.BatchNorm2D(outputs)
                    )
                blocks.append(block(channels, planes, stride, shortcut, groups, width))
                channels = outputs
            self.add_sublayer(f"layer{stage + 1}", blocks)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Any) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _pretrained(name: Any, make: Any) -> Any:
    if name not in _zoo.list_models():
        raise UnsupportedError(
            f"There are no weights for {name}. The nearest is resnet50 or resnet101."
        )
    with eagerly(), skip_random_defaults():
        theirs, model = _zoo.get_model(name, pretrained=True).state_dict(), make()
        state = {
            key.replace("running_mean", "_mean").replace("running_var", "_variance"): value
            for key, value in theirs.items()
        }
        state["fc.weight"] = state["fc.weight"].T
    if model.num_classes > 0 and tuple(model.fc.weight.shape) != state["fc.weight"].shape:
        model.fc = nn.Linear(*model.fc.weight.shape)
        state |= model.fc.state_dict(prefix="fc.")
    model.set_state_dict(state)
    print(
        f"{name}: pretrained=True loaded the ImageNet weights of hybridize.models.{name}, "
        "not Paddle's own.",
        file=sys.stderr,
    )
    return model


def _family(name: Any, depth: int, width: int = 64, groups: int = 1) -> None:
    def build(pretrained: bool = False, num_classes: int = 1000, with_pool: bool = True) -> Any:
        def make() -> Any:
            block = BasicBlock if depth < 50 else BottleneckBlock
            return ResNet(block, depth, width, num_classes, with_pool, groups)

        return _pretrained(name, make) if pretrained else make()

    build.__name__ = build.__qualname__ = name
    globals()[name] = build


for _depth in _STAGES:
    _family(f"resnet{_depth}", _depth)
for _depth in (50, 101, 152):
    _family(f"resnext{_depth}_32x4d", _depth, 4, 32)
    _family(f"resnext{_depth}_64x4d", _depth, 4, 64)
for _depth in (50, 101):
    _family(f"wide_resnet{_depth}_2", _depth, 128)


class LeNet(nn.Layer):
    def __init__(self, num_classes: int = 10) -> None:
        self.num_classes = num_classes
        first = (nn.Conv2D(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2))
        self.features = nn.Sequential(*first, nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2))
        if num_classes > 0:
            self.fc = nn.Sequential(
                nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, num_classes)
            )

    def forward(self, inputs: Any) -> Any:
        x = self.features(inputs)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


resnet = sys.modules[__name__]  # where Paddle defines the blocks
__path__: list[str] = []


__getattr__, __dir__ = publish(globals())
