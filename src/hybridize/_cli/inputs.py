"""The arrays to call a model with: from the user's files, or made up."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError, DTypeError
from hybridize._formats.running.inputs import image_input, made_up
from hybridize._formats.running.module import EntryPoint
from hybridize._formats.untrusted_files import format_error, read_bytes, read_json
from hybridize._formats.weights import read_npy, read_npz
from hybridize._ops.op import Array
from hybridize.data._images import SUFFIXES


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _from_json(item: Any, path: Path, name: str = "an input") -> Array:
    try:
        array = np.array(item)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise format_error(path, f"{name} must be a number, or lists of numbers of equal lengths.")
    return array


def read_arrays(path: Path, wanted: Sequence[str] = ()) -> Array | dict[str, Array]:
    """If the file has any of the `wanted` names, its other members are not read."""

    def choose(keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key in wanted] or list(keys)

    suffix = path.suffix.lower()
    if suffix == ".npy":
        return read_npy(read_bytes(path), path.name, path)
    if suffix == ".npz":
        return read_npz(path, choose)
    if suffix != ".json":
        raise format_error(path, "an input is a .npy, .npz, .json or image file.")
    document = read_json(path)
    if isinstance(document, dict):
        return {name: _from_json(document[name], path, repr(name)) for name in choose(document)}
    return _from_json(document, path)


def arguments(entry: EntryPoint, paths: Sequence[Path]) -> list[Array]:
    """Arrays go to the inputs of their names, and the rest fill the other inputs in order."""
    names = [str(spec.name) for spec in entry.inputs]
    named, others = _gather(names, paths)
    missing = [name for name in names if name not in named]
    if len(others) > len(missing):  # the files may also hold inputs that no output needs
        declared = [name for name in entry._declared if name not in named]
        missing = declared if entry._unused and len(declared) == len(others) else missing
    if len(others) != len(missing):
        raise ArgumentError(
            f"The model takes {', '.join(names)}, but the files hold {len(named) + len(others)} "
            "inputs. Give one file for each, or arrays with these names."
        )
    placed = dict(zip(missing, others, strict=True))
    guesses = [f"{key} as {name}" for name, (key, _) in placed.items() if key]
    if len(guesses) > 1:
        text = f"Arrays without an input's name are taken in order: {', '.join(guesses)}."
        warnings.warn(text, stacklevel=2)
    items = named | {name: item for name, (_, item) in placed.items()}
    return [_prepared(items[str(spec.name)], spec, entry) for spec in entry.inputs]


def _prepared(item: Array | Path, spec: InputSpec, entry: EntryPoint) -> Array:
    if isinstance(item, Path):
        return image_input(item, spec, entry.model.preprocess)
    if spec.dtype.kind != "b" and (item.dtype.kind != "f" or spec.dtype.kind not in "iu"):
        return item
    with np.errstate(invalid="ignore"):  # many programs write 12 as 12.0, and true as 1
        whole = item.astype(spec.dtype)
    if not np.array_equal(whole, item):
        wrong = item[whole != item][0]
        raise DTypeError(f"Input {spec.name!r} must be {spec.dtype}, which cannot hold {wrong}.")
    return whole


def _gather(
    names: list[str], paths: Sequence[Path]
) -> tuple[dict[str, Array], list[tuple[str, Array | Path]]]:
    """The arrays that have an input's name, and the other arrays and images with any of theirs."""
    named: dict[str, Array] = {}
    others: list[tuple[str, Array | Path]] = []
    for path in paths:
        found = path if is_image(path) else read_arrays(path, names)
        if not isinstance(found, dict):
            others.append(("", found))
        elif found.keys().isdisjoint(names):
            # `np.savez` names the arrays that it is given by position `arr_0`, `arr_1` and so on.
            others += [("" if key.startswith("arr_") else key, x) for key, x in found.items()]
        elif twice := found.keys() & named.keys():
            raise ArgumentError(f"{path} gives {min(twice)} again. Give each input once.")
        else:
            named |= found
    return named, others


def example(entry: EntryPoint, paths: Sequence[Path] | None) -> list[Array]:
    return arguments(entry, paths) if paths else made_up(entry.inputs)
