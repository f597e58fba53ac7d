"""What "equal within rounding" means for `hz.verify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._ops.op import Array

_DEFAULTS = {"float64": (1e-9, 1e-12), "float32": (1e-3, 1e-5), "bfloat16": (5e-2, 1e-3)}
_SPREADS_ALLOWED = 4


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * (its own size + the tensor's mean size)`.

    The mean is there since a sum that nearly cancels keeps the rounding of its large terms.
    """

    rtol: float | None = None
    atol: float | None = None
    precision: str = "float32"

    def difference(self, actual: Array, expected: Array) -> str | None:
        """How the arrays differ, or None if they do not."""
        actual, expected = np.asarray(actual), np.asarray(expected)  # they may be on a GPU
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return (
                f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
            )
        wrong = self._wrong(actual, expected) if expected.dtype.kind == "f" else actual != expected
        if not wrong.any():
            return None
        first = tuple(int(axis) for axis in np.argwhere(wrong)[0])
        at = f" at {list(first)}" if first else ""
        count = f" ({int(wrong.sum())} of {wrong.size} elements differ)" if first else ""
        return f"is {actual[first]!s}{at}, not {expected[first]!s}{count}"

    def agree(self, actual: Sequence[Array], expected: Sequence[Array]) -> bool:
        return not any(self.difference(a, b) for a, b in zip(actual, expected, strict=True))

    def _wrong(self, actual: Array, expected: Array) -> Any:
        rtol, atol = _DEFAULTS["float64" if expected.dtype == np.float64 else self.precision]
        rtol = rtol if self.rtol is None else self.rtol
        atol = atol if self.atol is None else self.atol
        finite = np.isfinite(expected)
        size = np.abs(np.where(finite, expected, 0), dtype=np.float64)
        with np.errstate(all="ignore"):
            allowed = atol + rtol * size + rtol * (size / max(size.size, 1)).sum()
            is_far = ~(np.abs(actual - expected) <= allowed)
            # A graph may give NaN for an infinity, but not the opposite infinity.
            return np.where(finite, is_far, np.isfinite(actual) | (actual == -expected))


def is_rounding(actual: Array | None, expected: Array | None, nudged: Array | None) -> bool:
    """Whether a difference is of the size that changing the inputs' last bits gave in `nudged`.

    Adam, for one, scales a gradient that is only rounding noise up to a whole step.
    """
    if actual is None or expected is None or nudged is None or expected.dtype.kind != "f":
        return False
    if not (actual.dtype == expected.dtype and actual.shape == expected.shape == nudged.shape):
        return False
    with np.errstate(all="ignore"):
        spread = np.abs(nudged - expected).max()
        return bool(np.abs(actual - expected).max() <= _SPREADS_ALLOWED * spread < np.inf)
