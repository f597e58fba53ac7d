"""Names, numbers and tables as people read them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from hybridize._errors import Location
from hybridize._ir import Source
from hybridize._ops.op import Array
from hybridize._printable import printable

# Primitives whose names say more than the user wrote.
_USER_NAMES = {
    "batch_norm_training": "batch_norm",
    "batch_norm_training_backward": "batch_norm_backward",
}


def user_name(operation: str) -> str:
    return _USER_NAMES.get(operation, operation)


def short_location(location: Location | None) -> str:
    """`file:line`, relative to the working directory if the file is within it."""
    return str(location).removeprefix(os.getcwd() + os.sep) if location else ""


def place(module: str, location: Location | None) -> str:
    """The end of a sentence that says where something is."""
    at = f" at {short_location(location)}" if location else ""
    return (f" in {module}" if module else "") + at


def describe(source: Source) -> str:
    return user_name(source.operation) + place(source.module, source.location)


def array_types(arrays: Iterable[Array]) -> str:
    return ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)


def chain(ops: Sequence[str], most: int = 8) -> str:
    if len(ops) <= most:
        return " + ".join(ops)
    return f"{' + '.join(ops[: most - 1])} + {len(ops) - most + 1} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quantity(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5 or prefix == "T":
            break
        number /= 1000
    return f"{number:.3g} {prefix}{unit}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: int) -> list[str]:
    """Aligned lines. The first `numeric` columns are flush right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if column < numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
