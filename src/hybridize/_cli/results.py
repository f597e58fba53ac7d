"""A model's outputs: shown, written to a file, or compared with recorded ones."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._cli.inputs import read_arrays
from hybridize._errors import ArgumentError
from hybridize._files import atomic_write
from hybridize._formats.running.module import EntryPoint
from hybridize._ops.op import Array
from hybridize._printable import printable_lines
from hybridize._serve.classes import likeliest_classes


def describe(
    outputs: dict[str, Array], labels: Sequence[str] | None, from_image: bool
) -> Iterator[str]:
    for position, (name, array) in enumerate(outputs.items()):
        may_be_scores = position == 0 and (labels or (from_image and len(outputs) == 1))
        if may_be_scores and (rows := likeliest_classes(array, labels)):
            yield from (f"{chance:7.2%}  {label}" for row in rows for label, chance in row)
        else:
            yield f"{name}: {array.dtype} {array.shape}"
            yield np.array2string(array, threshold=200, precision=6)


def show_items(point: EntryPoint, arguments: Sequence[Array]) -> None:
    """Print each item of a generator as it comes."""
    names = [str(spec.name) for spec in point.outputs]
    items: Any = point.flat(*arguments)
    for tensors in items:
        named = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
        print(printable_lines("\n".join(describe(named, point.model.labels, False))), flush=True)


def write(outputs: dict[str, Array], path: Path) -> None:
    """As `np.savez` does, but that would take an output named `file` for its own argument."""
    with atomic_write(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)


def compare(outputs: dict[str, Array], path: Path, tolerance: float) -> Iterator[tuple[bool, str]]:
    """For each output, whether it matches the file's within `tolerance` of its scale, and how."""
    recorded = read_arrays(path)
    recorded = recorded if isinstance(recorded, dict) else {"": recorded}
    if outputs.keys() <= recorded.keys():
        recorded = {name: recorded[name] for name in outputs}
    elif len(recorded) != len(outputs) or outputs.keys() & recorded.keys():
        raise ArgumentError(
            f"{path} holds {list(recorded)}, but the model gives {list(outputs)}. "
            "Record one array for each output, with these names or in this order."
        )
    for (name, got), expected in zip(outputs.items(), recorded.values(), strict=True):
        if got.shape != expected.shape:
            yield False, f"{name} differs: its shape is {got.shape}, not {expected.shape}"
        elif got.dtype.kind != "f":
            wrong = int(np.count_nonzero(got != expected))
            yield not wrong, f"{name} differs in {wrong} elements" if wrong else f"{name} matches"
        else:
            error = _largest_error(got, expected.astype(np.float64))
            matches = error <= tolerance
            verdict = "matches" if matches else "differs"
            yield matches, f"{name} {verdict}: the largest error is {error:.2g} of its scale"


def _largest_error(got: Array, expected: Array) -> float:
    """As a share of the largest expected value. NaN and infinity must be met exactly."""
    finite = np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return np.inf
    scale = np.abs(expected[finite]).max(initial=0) or 1
    return float(np.abs(got[finite] - expected[finite]).max(initial=0) / scale)
