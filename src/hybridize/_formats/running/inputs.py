"""Inputs as the command line and the server both make them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize import data
from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError
from hybridize._formats.model import Port
from hybridize._ops.op import Array


def image_input(source: Any, port: InputSpec | Port, preprocess: dict[str, Any] | None) -> Array:
    """One image as a batch. Without `preprocess` it is scaled to 0..1 and to the input's size."""
    shape: Any = (None,) * 4 if port.shape is None else port.shape
    if len(shape) not in (3, 4):
        raise ArgumentError(f"The input {port.name} has shape {shape}, which no image fits.")
    channels, *size = shape[-3:]
    settings: dict[str, Any] = {"channels": channels} if channels in (1, 3) else {}
    if preprocess is None and all(isinstance(n, int) for n in size):
        settings["resize"] = tuple(size)
    image = data.preprocess_image(source, **settings | (preprocess or {}))
    return image[None] if len(shape) == 4 else image


def made_up(specs: Sequence[InputSpec]) -> list[Array]:
    """Example inputs. A free batch size is 1, a free side of an image 224, any other size 32."""
    arrays, random = [], np.random.default_rng(0)
    named: dict[str, int] = {}
    for spec in specs:
        if spec.shape is None:
            raise ArgumentError(
                f"The file has no shape for {spec.name}. "
                f"Give it, as in --input {spec.name}:1x3x224x224."
            )
        shape = []
        for axis, size in enumerate(spec.shape):
            usual = 1 if axis == 0 else 224 if len(spec.shape) == 4 and axis > 1 else 32
            if isinstance(size, str):
                size = named.setdefault(size, usual)
            shape.append(usual if size is None else size)
        values = random.standard_normal(shape) if spec.dtype.kind == "f" else np.ones(shape)
        arrays.append(np.asarray(values, spec.dtype))
    return arrays
