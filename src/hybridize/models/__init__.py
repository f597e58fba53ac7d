"""Image classifiers, with weights from the Hugging Face hub or from a file.

Each model's `preprocess` says how to prepare an image for it.
"""

from hybridize import _marks
from hybridize._namespace import publish
from hybridize.models._hub import imagenet_labels
from hybridize.models._mobilenet import MobileNetV2, mobilenet_v2
from hybridize.models._resnet import (
    BasicBlock,
    Bottleneck,
    ResNet,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
)
from hybridize.models._zoo import get_model, list_models

__all__ = [
    "BasicBlock",
    "Bottleneck",
    "MobileNetV2",
    "ResNet",
    "get_model",
    "imagenet_labels",
    "list_models",
    "mobilenet_v2",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
]
publish(globals(), {".*_Weights": "Pass pretrained=True for the published weights."})

_marks.LAYER_MODULES.add(__name__)
