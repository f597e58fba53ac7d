"""What the classifiers share: their input, their labels, and getting their weights."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from hybridize import nn
from hybridize._errors import DTypeError, FormatError, HybridizeError, ShapeError, UnsupportedError
from hybridize._ops.tensor import Tensor
from hybridize.nn._defaults import fill_uniformly, skip_random_defaults
from hybridize.nn._safetensors import read_safetensors
from hybridize.nn._state import StateDictError

# True for the published weights, False for random ones, or a safetensors file.
Pretrained = bool | str | os.PathLike[str] | None
IMAGENET_CLASSES = 1000


class DownloadError(HybridizeError, OSError):
    """A file could not be fetched from the model hub."""


class CheckpointError(FormatError, StateDictError):
    """A file of weights does not fit the model."""


class Classifier(nn.Module):
    """Scores for each class from images of shape `(batch, 3, height, width)`."""

    _head: str  # the path of the last layer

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


def _download(repository: str, file: str, fix: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file)
    if isinstance(cached, str):
        return cached
    try:
        return str(hf_hub_download(repository, file))
    except Exception as error:  # the hub's client raises the errors of whichever library it uses
        cause = error.__cause__ or error  # the outer error says only that the cache lacks the file
        reason = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".")
        raise DownloadError(
            f"Could not download {file} of {repository} from the Hugging Face hub: {reason}. {fix}"
        ) from error


def imagenet_labels() -> list[str]:
    """The names of the 1000 ImageNet classes, in the order of the models' scores."""
    path = _download("microsoft/resnet-50", "config.json", "Check the connection.")
    try:
        with open(path, encoding="utf-8") as file:
            names = json.load(file)["id2label"]
        return [str(names[str(index)]) for index in range(IMAGENET_CLASSES)]
    except (ValueError, KeyError, TypeError):
        raise FormatError(f"{path} lacks the class names. Delete it, and try again.") from None


def _load(model: Classifier, path: str | os.PathLike[str], num_classes: int | None) -> None:
    """Without `num_classes` the file sets it. With another number, the last layer starts anew."""
    state: dict[str, Any] = read_safetensors(path)
    head, saved = model.get_submodule(model._head), state.get(f"{model._head}.weight")
    if saved is not None and saved.shape[1:] == (head.in_features,):
        if num_classes is None:
            with skip_random_defaults():
                vars(head).update(vars(nn.Linear(head.in_features, len(saved))))
        elif num_classes != len(saved):
            head.reset_parameters()
            state |= head.state_dict(prefix=f"{model._head}.")
    try:
        model.load_state_dict(state)
    except StateDictError as error:
        raise CheckpointError(
            f"{path} does not hold the weights of this {type(model).__name__}. {error.problems} "
            "Check that the file is for this model."
        ) from None


Model = TypeVar("Model", bound=Classifier)


def build(
    make: Callable[[int], Model],
    repository: str | None,
    pretrained: Pretrained,
    num_classes: int | None,
) -> Model:
    """A model from `make(num_classes)`, with the weights that `pretrained` asks for."""
    classes = IMAGENET_CLASSES if num_classes is None else num_classes
    if pretrained is None or pretrained is False:
        return make(classes)
    if pretrained is True:
        if repository is None:
            raise UnsupportedError("This model has no weights to download. Give a file's path.")
        fix = "Check the connection, or pass the path of a safetensors file as pretrained=."
        pretrained = _download(repository, "model.safetensors", fix)
    if not isinstance(pretrained, str | os.PathLike):
        raise DTypeError(f"pretrained is True, False or the path of a file, not {pretrained!r}.")
    with skip_random_defaults():
        model = make(classes)
    _load(model, pretrained, num_classes)
    return model
