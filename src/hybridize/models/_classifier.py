"""What the image classifiers share."""

from __future__ import annotations

from typing import Any

from hybridize import nn
from hybridize._errors import ShapeError
from hybridize._ops.tensor import Tensor
from hybridize.nn._defaults import fill_uniformly, skip_random_defaults

IMAGENET_CLASSES = 1000


class Classifier(nn.Module):
    """Scores for each class from images of shape `(batch, 3, height, width)`."""

    _head: str  # the name of the last layer

    @property
    def preprocess(self) -> dict[str, Any]:
        """The arguments of `hz.data.preprocess_image` that suit the published weights."""
        return {
            "resize": 256,
            "crop": 224,
            "mean": (0.485, 0.456, 0.406),
            "std": (0.229, 0.224, 0.225),
            "interpolation": "bicubic",
        }

    def _require_batch(self, x: Tensor) -> None:
        # The first convolution would accept one bare image, and a later layer take the blame.
        if x.ndim != 4:
            name, weight = list(self.named_parameters())[0]
            raise ShapeError(
                f"The input has shape {x.shape}, but {name} of shape {weight.shape} needs "
                f"(batch, {weight.shape[1]}, height, width). For one image, pass image[None]."
            )


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    """A convolution for a batch norm to follow, with Kaiming's variance by fan-out."""
    with skip_random_defaults():
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    fill_uniformly([layer.weight], outputs // groups * size * size / 6)
    return layer
