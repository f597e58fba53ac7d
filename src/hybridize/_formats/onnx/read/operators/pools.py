"""Pooling, and MaxUnpool."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._errors import UnsupportedError
from hybridize._formats.onnx.read import known
from hybridize._formats.onnx.read.operators import reduction
from hybridize._formats.onnx.read.operators.padding import auto_padded
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._formats.operators import pools
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, creation, dispatch, gathering, movement
from hybridize._ops import elementwise as e
from hybridize._ops.movement import reshape_unchecked
from hybridize.nn._functional import pooling, windows
from hybridize.nn._functional.arrays import flat
from hybridize.nn._functional.windows import Axis


def _windows(x: Tensor, axes: Sequence[Axis], auto_pad: str, ceil_mode: int) -> list[Axis]:
    axes = auto_padded(axes, x, auto_pad)
    if not ceil_mode or auto_pad.startswith("SAME"):
        return axes
    return [axis.rounded_up(size) for axis, size in zip(axes, x.type.shape[2:], strict=True)]


def _places_of(best: Tensor, x: Tensor, axes: Sequence[Axis], column_major: int) -> Tensor:
    """The flat index of each window's first maximum."""
    n, channels, *image = x.type.shape
    places = reshape_unchecked(
        creation.iota(x.type.size), (n, channels, *(image[::-1] if column_major else image))
    )
    if column_major:
        places = movement.transpose(places, (0, 1, *range(x.ndim - 1, 1, -1)))
    return pooling.places_of_maxima(best, x, places, axes)


@converts("MaxPool", name="max_pool{spatial}d")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    site: Site,
) -> list[Tensor]:
    axes = _windows(x, windows.axes_of(kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
    floats = x if x.dtype.kind == "f" else e.astype(x, dtypes.float32)  # exact for 8 bits
    best = e.astype(pooling.pool("max", floats, axes), x.dtype)
    return [best, _places_of(best, x, axes, storage_order)] if site.wants(1) else [best]


@converts("AveragePool", name="avg_pool{spatial}d")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    given = _windows(x, windows.axes_of(kernel_shape, strides, dilations, pads), auto_pad, 0)
    axes = _windows(x, given, "NOTSET", ceil_mode and not auto_pad.startswith("SAME"))
    if count_include_pad and ceil_mode and any(axis.dilation > 1 for axis in axes):
        # Without dilation, PyTorch and ONNX Runtime settle it: the overhang is not counted.
        raise UnsupportedError(
            "ceil_mode with count_include_pad and dilations is not implemented, since ONNX and "
            "ONNX Runtime disagree on what the last window is divided by."
        )
    overhang = [axis.after - padded.after for axis, padded in zip(axes, given, strict=True)]
    return pooling.average(x, given, overhang, bool(count_include_pad))


@converts("LpPool", name="lp_pool{spatial}d")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    axes = _windows(x, windows.axes_of(kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
    return pooling.pool("sum", abs(x) ** p, axes) ** (1 / p)


@converts("GlobalAveragePool", name="adaptive_avg_pool{spatial}d")
def global_average_pool(x: Tensor) -> Tensor:
    return reduction.mean(x, tuple(range(2, x.ndim)))


@converts("GlobalMaxPool", name="adaptive_max_pool{spatial}d")
def global_max_pool(x: Tensor) -> Tensor:
    return pools.pool_globally("max", x)


@converts("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return pools.pool_globally("sum", abs(x) ** p) ** (1 / p)


@converts("MaxUnpool", name="max_unpool{spatial}d")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    shape: list[Dim] = list(x.type.shape[:2])
    axes = windows.axes_of(kernel_shape, strides, (), pads)
    for axis, count in zip(axes, x.type.shape[2:], strict=True):
        shape.append(axis.reach(count) - axis.before - axis.after)
    if output_shape is not None:
        shape = known.shape(output_shape, "output_shape")
    size = sizes.product(shape)
    places = gathering.valid_indices(flat(indices), size, wraps=False)
    blank = creation.full((size,), 0, x.dtype)
    return reshape_unchecked(
        dispatch.apply(gathering.Scatter(0, False), blank, places, flat(x)), shape
    )
