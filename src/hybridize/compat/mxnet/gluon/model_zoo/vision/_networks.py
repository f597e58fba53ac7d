"""ResNet, VGG, AlexNet and MobileNet. The order of their layers is fixed by the stored files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hybridize.compat.mxnet import initializer
from hybridize.compat.mxnet.gluon import nn

RESNET_STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
VGG_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
Layers = Iterator[Any]


def _chain(*layers: Any) -> Any:
    chain = nn.HybridSequential(prefix="")
    chain.add(*layers)
    return chain


def _conv(channels: int, size: int, stride: int = 1, bias: bool = False, **options: Any) -> Any:
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=bias, **options)


def _norm_and_relu() -> list[Any]:
    return [nn.BatchNorm(), nn.Activation("relu")]


class _Classifier(nn.HybridBlock):
    def __init__(
        self, layers: Layers, classes: int = 1000, head: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():  # `layers` is lazy, so that they are named in this scope
            self.features = _chain(*layers)
            self.output = nn.Dense(classes, **(head or {}))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


class _PostActivated(nn.HybridBlock):
    def __init__(self, width: int, stride: int, is_narrow: bool, projects: bool) -> None:
        super().__init__(prefix="")
        if is_narrow:
            body = [_conv(width // 4, 1, stride, bias=True), *_norm_and_relu()]
            body += [_conv(width // 4, 3), *_norm_and_relu(), _conv(width, 1, bias=True)]
        else:
            body = [_conv(width, 3, stride), *_norm_and_relu(), _conv(width, 3)]
        self.body = _chain(*body, nn.BatchNorm())
        self.downsample = _chain(_conv(width, 1, stride), nn.BatchNorm()) if projects else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.body(x) + (x if self.downsample is None else self.downsample(x))
        return F.Activation(y, act_type="relu")  # scripts ask for its result by this name


class _PreActivated(nn.HybridBlock):
    def __init__(self, width: int, stride: int, is_narrow: bool, projects: bool) -> None:
        super().__init__(prefix="")
        narrow = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
        steps = narrow if is_narrow else [(width, 3, stride), (width, 3, 1)]
        self._steps = [(nn.BatchNorm(), _conv(*step)) for step in steps]
        for number, (norm, conv) in enumerate(self._steps, 1):
            setattr(self, f"bn{number}", norm)
            setattr(self, f"conv{number}", conv)
        self.downsample = _conv(width, 1, stride) if projects else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for place, (norm, conv) in enumerate(self._steps):
            x = F.Activation(norm(x), act_type="relu")
            if place == 0 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = conv(x)
        return x + shortcut


def _resnet(depth: int, block: Any, thumbnail: bool) -> Layers:
    is_narrow = depth >= 50
    if block is _PreActivated:
        yield nn.BatchNorm(scale=False, center=False)
    if thumbnail:
        yield _conv(64, 3)
    else:
        yield from [_conv(64, 7, 2), *_norm_and_relu(), nn.MaxPool2D(3, 2, 1)]
    for stage, count in enumerate(RESNET_STAGES[depth]):
        width = (256 if is_narrow else 64) << stage
        blocks = nn.HybridSequential(prefix=f"stage{stage + 1}_")
        with blocks.name_scope():
            blocks.add(block(width, 2 if stage else 1, is_narrow, width != 64))
            blocks.add(*(block(width, 1, is_narrow, False) for _ in range(count - 1)))
        yield blocks
    if block is _PreActivated:
        yield from [*_norm_and_relu(), nn.GlobalAvgPool2D(), nn.Flatten()]
    else:
        yield nn.GlobalAvgPool2D()


class ResNetV1(_Classifier):
    _block: Any = _PostActivated

    def __init__(self, depth: int, thumbnail: bool = False, **kwargs: Any) -> None:
        head = {"in_units": 2048 if depth >= 50 else 512}
        super().__init__(_resnet(depth, self._block, thumbnail), head=head, **kwargs)


class ResNetV2(ResNetV1):
    _block = _PreActivated


def _dense_layers(**options: Any) -> Layers:
    for _ in range(2):
        yield from [nn.Dense(4096, activation="relu", **options), nn.Dropout(0.5)]


def _vgg(depth: int, batch_norm: bool) -> Layers:
    start = initializer.Xavier("gaussian", "out", 2)
    for count, width in zip(VGG_STAGES[depth], (64, 128, 256, 512, 512), strict=True):
        for _ in range(count):
            yield _conv(width, 3, bias=True, weight_initializer=start)
            yield from _norm_and_relu() if batch_norm else [nn.Activation("relu")]
        yield nn.MaxPool2D(2)
    yield from _dense_layers(weight_initializer="normal")


class VGG(_Classifier):
    def __init__(self, depth: int, batch_norm: bool, **kwargs: Any) -> None:
        super().__init__(_vgg(depth, batch_norm), head={"weight_initializer": "normal"}, **kwargs)


def _alexnet() -> Layers:
    yield from [nn.Conv2D(64, 11, 4, 2, activation="relu"), nn.MaxPool2D(3, 2)]
    yield from [_conv(192, 5, bias=True, activation="relu"), nn.MaxPool2D(3, 2)]
    yield from [_conv(width, 3, bias=True, activation="relu") for width in (384, 256, 256)]
    yield from [nn.MaxPool2D(3, 2), nn.Flatten(), *_dense_layers()]


class AlexNet(_Classifier):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(_alexnet(), **kwargs)


def _mobilenet(multiplier: float) -> Layers:
    width = int(32 * multiplier)
    yield from [_conv(width, 3, 2), *_norm_and_relu()]
    for stage, count in enumerate((1, 2, 2, 6, 2)):
        for place in range(count):
            stride = 2 if stage and not place else 1
            yield from [_conv(width, 3, stride, groups=width), *_norm_and_relu()]
            width = int((64 << stage) * multiplier)
            yield from [_conv(width, 1), *_norm_and_relu()]
    yield from [nn.GlobalAvgPool2D(), nn.Flatten()]


class MobileNet(_Classifier):
    def __init__(self, multiplier: float, **kwargs: Any) -> None:
        super().__init__(_mobilenet(multiplier), **kwargs)
