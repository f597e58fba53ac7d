"""What a server needs beside the graph: preprocessing, labels and assets."""

from __future__ import annotations

import base64
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._formats.model import Model
from hybridize._formats.untrusted_files import format_error, read_bytes

_SYNONYMS = {"deviation": "std", "size": "resize"}
_EXTENT = "a positive int, or [height, width]"
_SETTINGS = {
    "resize": _EXTENT,
    "crop": _EXTENT,
    "mean": "a number, or one for each channel",
    "std": "a nonzero number, or one for each channel",
    "channels": "1, 3 or 4",
    "interpolation": "the name of a filter, such as 'bilinear'",
}
_LARGEST_SIDE = 1 << 14
_METADATA_KEY = "hybridize"


def _is_valid(key: str, value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    if key in ("resize", "crop"):
        sides = all(type(side) is int and 0 < side <= _LARGEST_SIDE for side in items)
        return value is None or (sides and (items is not value or len(items) == 2))
    if key in ("mean", "std"):
        numbers = all(type(n) in (int, float) and -math.inf < n < math.inf for n in items)
        return numbers and 1 <= len(items) <= 4 and (key == "mean" or all(items))
    return value in (1, 3, 4) if key == "channels" else isinstance(value, str)


def checked_preprocess(preprocess: Any) -> dict[str, Any]:
    """The settings as plain JSON values: the keyword arguments of `data.preprocess_image`."""
    if not isinstance(preprocess, Mapping):
        raise ArgumentError(
            f"preprocess is data, not a {type(preprocess).__name__}. "
            "Give a dict such as {'resize': 256, 'crop': 224, 'mean': 0.5, 'std': 0.25}."
        )
    settings = {}
    for given, value in preprocess.items():
        key = _SYNONYMS.get(given, given)
        if key not in _SETTINGS:
            raise ArgumentError(f"preprocess has no {given!r}. It takes {', '.join(_SETTINGS)}.")
        several = isinstance(value, list | tuple)
        settings[key] = [*map(_plain, value)] if several else _plain(value)
        if not _is_valid(key, settings[key]):
            raise ArgumentError(f"{given!r} in preprocess must be {_SETTINGS[key]}, not {value!r}.")
    return settings


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def checked_labels(labels: Any) -> list[str]:
    if isinstance(labels, Mapping) and set(labels) == set(range(len(labels))):
        labels = [labels[index] for index in range(len(labels))]
    if isinstance(labels, str | bytes | Mapping | set) or not isinstance(labels, Iterable):
        raise ArgumentError("labels must be a list with one name for each class, in order.")
    return [str(label) for label in labels]


def is_asset_name(name: Any) -> bool:
    """Whether a name stays inside its folder when the archive is unpacked."""
    parts = name.split("/") if isinstance(name, str) and name.isprintable() else [""]
    return all(part not in ("", ".", "..") and not re.search(r"[\\:]", part) for part in parts)


def checked_assets(assets: Any) -> dict[str, bytes]:
    """From names to bytes, text or paths, or from a list of paths."""
    if isinstance(assets, list | tuple) and all(isinstance(a, str | os.PathLike) for a in assets):
        paths, assets = assets, {Path(path).name: Path(path) for path in assets}
        if len(paths) != len(assets):
            raise ArgumentError("Two assets have one file name. Give a dict that names them.")
    if not isinstance(assets, Mapping):
        raise ArgumentError("assets must be a dict from names to bytes, text or paths.")
    for name in assets:
        if not is_asset_name(name):
            raise ArgumentError(f"An asset's name must be a relative file name, not {name!r}.")
    return {name: _contents(name, value) for name, value in assets.items()}


def _contents(name: str, value: Any) -> bytes:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value)):
        return read_bytes(value)
    if isinstance(value, str):
        return value.encode()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise ArgumentError(
            f"The asset {name!r} must be bytes, text or a path. Serialise it first."
        )
    return bytes(value)


def as_metadata(model: Model) -> dict[str, str]:
    """A model's extras as text, for a format that has no place of its own for them."""
    assets = {name: base64.b64encode(data).decode() for name, data in model.assets.items()}
    extras = {"preprocess": model.preprocess, "labels": model.labels, "assets": assets}
    return {_METADATA_KEY: json.dumps(extras)} if any(extras.values()) else {}


def restore(model: Model, metadata: Mapping[str, str]) -> None:
    """Give a model the extras that `as_metadata` wrote, if there are any."""
    if _METADATA_KEY not in metadata:
        return
    try:
        extras = json.loads(metadata[_METADATA_KEY])
        if extras["preprocess"] is not None:
            model.preprocess = checked_preprocess(extras["preprocess"])
        if extras["labels"] is not None:
            model.labels = checked_labels(extras["labels"])
        assets = {name: base64.b64decode(text) for name, text in extras["assets"].items()}
        model.assets = checked_assets(assets)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise format_error(model.source, f"its metadata is corrupt ({error!r}).") from None
