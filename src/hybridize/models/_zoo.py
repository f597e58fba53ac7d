"""The models by name."""

from __future__ import annotations

from typing import Any

from hybridize.models._classifier import Classifier
from hybridize.models._mobilenet import mobilenet_v2
from hybridize.models._resnet import resnet18, resnet34, resnet50, resnet101
from hybridize.nn._functional.arguments import require_choice

_MODELS = {make.__name__: make for make in (mobilenet_v2, resnet18, resnet34, resnet50, resnet101)}


def list_models() -> list[str]:
    """The names that `get_model` takes."""
    return list(_MODELS)


def get_model(name: str, **options: Any) -> Classifier:
    """A model by its name, with that function's options."""
    require_choice("The model's name", name, _MODELS)
    return _MODELS[name](**options)
