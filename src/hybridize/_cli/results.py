"""Showing a model's outputs, and comparing them with recorded ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hybridize._cli.inputs import read_arrays
from hybridize._errors import ArgumentError
from hybridize._formats.feeding import has_classes, likeliest
from hybridize._ops.op import Array


def printable(text: object) -> str:
    """Names from files must not be able to send the terminal commands."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def describe(
    outputs: dict[str, Array], labels: Sequence[str] | None, from_image: bool
) -> Iterator[str]:
    first = next(iter(outputs.values()), np.zeros(()))
    if has_classes(first) and (
        len(labels) == first.shape[-1] if labels else from_image and len(outputs) == 1
    ):
        for row in np.atleast_2d(first):
            for index, probability in likeliest(row):
                yield f"{probability:7.2%}  {labels[index] if labels else f'class {index}'}"
        outputs = dict(list(outputs.items())[1:])
    for name, array in outputs.items():
        yield f"{name}: {array.dtype} {array.shape}"
        yield np.array2string(array, threshold=200, precision=6)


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
            finite = np.isfinite(expected)
            error = np.abs(got[finite] - expected[finite].astype(np.float64)).max(initial=0)
            error /= np.abs(expected[finite]).max(initial=0) or 1
            error = (
                error if np.array_equal(got[~finite], expected[~finite], equal_nan=True) else np.inf
            )
            verdict = "matches" if error <= tolerance else "differs"
            yield (
                bool(error <= tolerance),
                f"{name} {verdict}: the largest error is {error:.2g} of its scale",
            )
