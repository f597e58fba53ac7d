"""The arrays to call a model with: from the user's files, or made up."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._formats.feeding import image_input
from hybridize._formats.loaded import EntryPoint
from hybridize._formats.reading import format_error, read_bytes, read_json
from hybridize._formats.weights import load_weights, read_npy
from hybridize._ops.op import Array
from hybridize.data._images import SUFFIXES


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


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
        named[name] = image_input(item, specs[name], entry.model.preprocess) if is_path else item  # type: ignore[assignment]
    return [named[name] for name in specs]
