"""Rounding a float32 weight to the narrow form that `narrow.py` describes."""

from __future__ import annotations

from typing import cast

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._ops.narrow import BITS, BLOCK, GROUP, PANEL, halves, stored_type
from hybridize._ops.op import Array

_AT_ONCE = 1 << 16  # weights, which stay in the cache while scales are tried
# The codes, less 8, that are tried for a group's largest weight. Beyond -8 it is clipped, which
# often pays in finer steps for the others.
_INT4_ENDS = (-8.0, -7.0, -7.5, -8.5, -9.0)


def _bfloat16(x: Array) -> Array:
    """The bits of finite numbers, rounded to the nearest with ties to even."""
    bits = np.ascontiguousarray(x).view(np.uint32)
    return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).astype(np.uint16)


def _codes(groups: Array, scales: Array, bits: int) -> Array:
    limit = 1 << bits - 1
    codes = groups / np.where(scales == 0, 1, scales)
    return np.clip(np.rint(codes, out=codes), -limit, limit - 1, out=codes)


def _scales(groups: Array, bits: int) -> Array:
    """A column for each group. For int4, the least-squares scale of the best of a few roundings.

    The errors of large weights count for more, which gives language models a lower perplexity.
    """
    low, high = groups.min(0), groups.max(0)
    largest = np.where(-low > high, low, high)
    if bits == 8:
        return largest / -127
    unit = groups / np.where(largest == 0, 1, largest)  # whose squares cannot overflow
    importance = np.sqrt(unit * unit + np.mean(unit * unit, 0))
    best, gain = np.zeros_like(largest), np.zeros_like(largest)
    for end in _INT4_ENDS:
        codes = _codes(unit, np.full(1, 1 / end, np.float32), bits)
        weighted = codes * importance
        along = np.einsum("ij,ij->j", weighted, unit)
        scale = along / np.maximum(np.einsum("ij,ij->j", weighted, codes), 1)
        is_better = scale * along > gain
        best, gain = np.where(is_better, scale, best), np.maximum(scale * along, gain)
    return best * largest


def _integer_rows(rows: Array, bits: int) -> Array:
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % BLOCK)])
    groups = np.ascontiguousarray(rows.reshape(-1, GROUP).T)
    scales = _bfloat16(_scales(groups, bits))
    codes = (_codes(groups, halves("bfloat16")[scales], bits) + (1 << bits - 1)).astype(np.uint8)
    packed = codes if bits == 8 else codes[::2] | codes[1::2] << 4
    words = np.ascontiguousarray(packed.T).view(np.uint32).reshape(len(scales) // 2, -1)
    return np.hstack([scales.view(np.uint32)[:, None], words])


def _require_range(rows: Array, format: str) -> None:
    largest = 65504 if format == "float16" else 3e38
    if not (found := np.abs(rows).max()) <= largest:
        raise ArgumentError(
            f"A weight holds {found}, which weights={format!r} cannot store. "
            + ("Use 'bfloat16'." if found <= 3e38 else "Mend the weight, or leave weights= out.")
        )


def quantize(weight: Array, format: str) -> Array:
    """`weight` is `(outputs, inputs, *window)`."""
    dtype, shape = stored_type(format, weight.shape)
    stored = np.zeros(cast(tuple[int, ...], shape), dtype)
    step = max(_AT_ONCE // weight[0].size // PANEL, 1) * PANEL
    for first in range(0, len(weight), step):
        part = np.moveaxis(weight[first : first + step], 1, -1)
        part = np.pad(part, [(0, -len(part) % PANEL)] + [(0, 0)] * (part.ndim - 1))
        rows = part.reshape(-1, part.shape[-1])
        _require_range(rows, format)
        if BITS[format] < 16:
            rows = _integer_rows(rows, BITS[format])
        else:
            rows = _bfloat16(rows) if format == "bfloat16" else rows.astype(np.float16).view(dtype)
        panels = rows.reshape(len(part) // PANEL, PANEL, -1).swapaxes(1, 2)
        stored[first // PANEL :][: len(panels)] = panels
    return stored
