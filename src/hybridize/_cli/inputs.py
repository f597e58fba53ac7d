"""The arrays to call a model with: from the user's files, or made up."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridize import data
from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError
from hybridize._formats.loaded import EntryPoint
from hybridize._formats.reading import format_error, read_bytes, read_json
from hybridize._formats.weights import load_weights, read_npy
from hybridize._ops.op import Array
from hybridize.data._images import SUFFIXES


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_image(path: Path, spec: InputSpec, preprocess: dict[str, Any] | None) -> Array:
    """One image as a batch. Without `preprocess` it is scaled to 0..1 and to the input's size."""
    shape: Any = spec.shape or (None,) * 4
    if len(shape) not in (3, 4):
        raise ArgumentError(f"{path} is an image, but the input {spec.name} has shape {shape}.")
    channels, *size = shape[-3:]
    settings: dict[str, Any] = {"channels": channels} if channels in (1, 3) else {}
    if preprocess is None and all(isinstance(n, int) for n in size):
        settings["resize"] = tuple(size)
    image = data.preprocess_image(path, **settings | (preprocess or {}))
    return image[None] if len(shape) == 4 else image


def _from_json(item: Any, path: Path) -> Array:
    try:
        array = np.array(item)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise format_error(path, "an input must be a number, or lists of numbers of equal lengths.")
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def read_arrays(path: Path) -> Array | dict[str, Array]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return read_npy(read_bytes(path), path.name, path)
    if suffix == ".npz":
        return load_weights(path)
    if suffix != ".json":
        raise format_error(path, "an input is a .npy, .npz, .json or image file.")
    document = read_json(path)
    if isinstance(document, dict):
        return {name: _from_json(item, path) for name, item in document.items()}
    return _from_json(document, path)


def arguments(entry: EntryPoint, paths: Sequence[Path]) -> list[Array]:
    """Arrays go to the inputs of their names, and the rest fill the other inputs in order."""
    specs = {spec.name: spec for spec in entry.inputs}
    named: dict[Any, Array] = {}
    others: list[Array | Path] = []
    for path in paths:
        found = path if is_image(path) else read_arrays(path)
        if isinstance(found, dict) and specs.keys() & found.keys():
            named |= {name: array for name, array in found.items() if name in specs}
        else:
            others += found.values() if isinstance(found, dict) else [found]
    missing = [name for name in specs if name not in named]
    if len(others) != len(missing):
        raise ArgumentError(
            f"The model takes {', '.join(map(str, specs))}, but the files hold "
            f"{len(named) + len(others)} inputs. Give one file for each, or arrays with these names."
        )
    for name, item in zip(missing, others, strict=True):
        is_path = isinstance(item, Path)
        named[name] = read_image(item, specs[name], entry.model.preprocess) if is_path else item  # type: ignore[arg-type,assignment]
    return [named[name] for name in specs]


def examples(entry: EntryPoint) -> list[Array]:
    """Made-up inputs. A free batch size is 1, a free side of an image 224, any other size 32."""
    arrays, random = [], np.random.default_rng(0)
    named: dict[str, int] = {}
    for spec in entry.inputs:
        if spec.shape is None:
            raise ArgumentError(
                f"The file has no shape for {spec.name}. Give it, as in --input {spec.name}:1x3x224x224."
            )
        shape = []
        for axis, size in enumerate(spec.shape):
            usual = 1 if axis == 0 else 224 if len(spec.shape) == 4 and axis > 1 else 32
            shape.append(
                named.setdefault(size, usual)
                if isinstance(size, str)
                else usual
                if size is None
                else size
            )
        is_float = np.dtype(spec.dtype).kind == "f"
        arrays.append(
            (random.standard_normal(shape) if is_float else np.ones(shape)).astype(spec.dtype)
        )
    return arrays
