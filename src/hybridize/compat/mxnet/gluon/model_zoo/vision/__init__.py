"""Image classifiers, with the attribute paths of MXNet's `.params` files."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import lacks, publish
from hybridize.compat.mxnet.gluon.model_zoo.model_store import get_model_file
from hybridize.compat.mxnet.gluon.model_zoo.vision import _networks as networks

_MODELS: dict[str, Callable[..., Any]] = {"alexnet": networks.AlexNet}
for _depth in networks.RESNET_STAGES:
    _MODELS[f"resnet{_depth}_v1"] = functools.partial(networks.ResNetV1, _depth)
    _MODELS[f"resnet{_depth}_v2"] = functools.partial(networks.ResNetV2, _depth)
for _depth in networks.VGG_STAGES:
    _MODELS[f"vgg{_depth}"] = functools.partial(networks.VGG, _depth, False)
    _MODELS[f"vgg{_depth}_bn"] = functools.partial(networks.VGG, _depth, True)
for _width in (1.0, 0.75, 0.5, 0.25):
    _MODELS[f"mobilenet{_width}"] = functools.partial(networks.MobileNet, _width)


def get_model(
    name: str, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> Any:
    name = name.lower()
    if name not in _MODELS:
        raise ArgumentError(lacks("mxnet.gluon.model_zoo.vision", name, _MODELS))
    net = _MODELS[name](**kwargs)
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx)
    return net


def get_resnet(version: int, num_layers: int, **kwargs: Any) -> Any:
    return get_model(f"resnet{num_layers}_v{version}", **kwargs)


def get_vgg(num_layers: int, batch_norm: bool = False, **kwargs: Any) -> Any:
    return get_model(f"vgg{num_layers}{'_bn' * batch_norm}", **kwargs)


def get_mobilenet(multiplier: float, **kwargs: Any) -> Any:
    return get_model(f"mobilenet{float(multiplier)}", **kwargs)


_BY_NAME = {name.replace(".", "_"): functools.partial(get_model, name) for name in _MODELS}
globals().update(_BY_NAME)
__getattr__, __dir__ = publish(globals(), also=" ".join(_BY_NAME))
