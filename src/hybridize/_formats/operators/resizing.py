"""Resizing one axis of an image, as MXNet and Paddle do it."""

from __future__ import annotations

from hybridize._formats.operators import values
from hybridize._ir import Dim, dtypes
from hybridize._ops import Tensor, creation
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.resizing import sample_cubic, sample_linear


def scaled_size(size: Dim, scale: float) -> Dim:
    """A size times a factor, in float32 and rounded down."""
    top, bottom = float(scale).as_integer_ratio()
    if max(top, bottom) <= 1 << 10:
        return size * top // bottom
    exact = creation.number(size, dtypes.float32) * scale
    return values.sizes_of(arrays.as_indices(exact))[0]


def source_positions(size: Dim, length: Dim, rule: str, scale: float | None = None) -> Tensor:
    """Where each of `length` outputs lies among `size` inputs: `corners`, `centres` or `origin`."""
    places = arrays.count_up(length, dtypes.float32)
    old, new = (creation.number(n, dtypes.float32) for n in (size, length))
    if rule == "corners":
        return places * ((old - 1) / e.maximum(new - 1, 1))
    ratio = old / new if scale is None else 1 / creation.number(scale, dtypes.float32)
    ratio = e.where(new > 1, ratio, 0)
    return (places + 0.5) * ratio - 0.5 if rule == "centres" else places * ratio


def interpolate(x: Tensor, axis: int, positions: Tensor, method: str) -> Tensor:
    """Resample one axis by the `nearest` pixel at or before each position, `linear` or `cubic`."""
    if method == "nearest":
        return arrays.take_clipped(x, e.floor(positions), axis)
    sample = sample_linear if method == "linear" else sample_cubic
    return sample(x, axis, e.astype(positions, x.dtype))
