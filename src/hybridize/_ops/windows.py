"""The geometry that convolution and pooling share: a window sliding over height and width."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, Shape, sizes
from hybridize._ops import checks
from hybridize._ops.op import Array

Pair = tuple[int, int]
# Top, left, bottom, right. Only the last two may be symbolic. A negative number crops.
Padding = tuple[int, int, Dim, Dim]


def output_sizes(
    name: str, image: Shape, kernel: Shape, stride: Pair, padding: Padding, dilation: Pair
) -> Shape:
    """How many windows fit along height and width."""
    if not all(isinstance(n, int) and n >= 1 for n in (*kernel, *stride, *dilation)):
        raise ArgumentError(
            f"{name} needs a positive kernel size, stride and dilation, "
            f"but got {kernel}, {stride} and {dilation}."
        )
    message = (
        f"{name} got an image of size {{}}, which with its padding is smaller than the "
        f"{kernel[0]}x{kernel[1]} window. Use a larger input or more padding."
    )
    counts = []
    for axis in range(2):
        span = dilation[axis] * (kernel[axis] - 1) + 1
        room = image[axis] + padding[axis] + padding[axis + 2] - span
        checks.require_at_least(room, 0, message, image)
        counts.append(sizes.floor_div(room, stride[axis]) + 1)
    return tuple(counts)


def padded(x: Array, padding: Any, value: Any = 0) -> Array:
    """An NCHW array with its padding made real."""
    top, left, bottom, right = (max(width, 0) for width in padding)
    if top or left or bottom or right:
        x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=value)
    top, left, bottom, right = (max(-width, 0) for width in padding)
    return x[:, :, top : x.shape[2] - bottom, left : x.shape[3] - right]


def taps(kernel: Any, stride: Pair, dilation: Pair, counts: Any) -> Iterator[tuple[int, int, Any]]:
    """Each position in the window, with the key of what it sees of the padded image."""
    for i, j in np.ndindex(*kernel):
        rows, columns = (
            slice(at * gap, at * gap + step * (count - 1) + 1, step)
            for at, gap, step, count in zip((i, j), dilation, stride, counts, strict=True)
        )
        yield i, j, (..., rows, columns)
