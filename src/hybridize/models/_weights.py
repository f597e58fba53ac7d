"""Building a classifier with random, published or saved weights."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

from hybridize import nn
from hybridize._errors import DTypeError, FormatError, UnsupportedError
from hybridize._files import PathLike
from hybridize._ops.tensor import wrap
from hybridize._safetensors import read_safetensors
from hybridize.models._classifier import IMAGENET_CLASSES, Classifier
from hybridize.models._hub import download
from hybridize.nn._defaults import skip_random_defaults
from hybridize.nn._state import StateDictError

# True for the published weights, False for random ones, or a safetensors file.
Pretrained = bool | PathLike | None
Model = TypeVar("Model", bound=Classifier)


class CheckpointError(FormatError, StateDictError):
    """A file of weights does not fit the model."""


def _from_file(make: Callable[[int], Model], path: PathLike, num_classes: int | None) -> Model:
    """Without `num_classes` the file sets it. With another number, the last layer starts anew."""
    # Nobody else holds these arrays, so the model takes them over without a copy.
    state = {name: wrap(array) for name, array in read_safetensors(path).items()}
    with skip_random_defaults():
        model = make(IMAGENET_CLASSES if num_classes is None else num_classes)
    head, saved = model.get_submodule(model._head), state.get(f"{model._head}.weight")
    if saved is not None and saved.shape[1:] == (head.in_features,):
        if num_classes is None:
            with skip_random_defaults():
                setattr(model, model._head, nn.Linear(head.in_features, len(saved)))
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
    return model


def build(
    make: Callable[[int], Model],
    repository: str | None,
    pretrained: Pretrained,
    num_classes: int | None,
) -> Model:
    """A model from `make(num_classes)`, with the weights that `pretrained` asks for."""
    if pretrained is None or pretrained is False:
        return make(IMAGENET_CLASSES if num_classes is None else num_classes)
    if pretrained is True:
        if repository is None:
            raise UnsupportedError("This model has no weights to download. Give a file's path.")
        fix = "Check the connection, or pass the path of a safetensors file as pretrained=."
        pretrained = download(repository, "model.safetensors", fix)
    if not isinstance(pretrained, str | os.PathLike):
        raise DTypeError(f"pretrained is True, False or the path of a file, not {pretrained!r}.")
    return _from_file(make, pretrained, num_classes)
