"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.onnx.read import known
from hybridize._formats.onnx.read.folding import Unknown, is_number
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim, dtypes
from hybridize._ops import Tensor, checks, creation, scalar
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.resizing import cubic_weight


class _Axis(NamedTuple):
    """How one axis changes. `scale`, `start` and `end` are numbers or float scalars."""

    old: Dim
    new: Dim
    scale: Any
    start: Any = 0.0
    end: Any = 1.0


def _real(number: Any) -> Tensor:
    return creation.as_tensor(number, dtypes.float64)


def _half_pixel(i: Tensor, old: Tensor, new: Tensor, scale: Tensor, *_: Tensor) -> Tensor:
    return (i + 0.5) / scale - 0.5


def _symmetric(i: Tensor, old: Tensor, new: Tensor, scale: Tensor, *_: Tensor) -> Tensor:
    offset = old / 2 * (1 - new / (scale * old))
    return e.astype(offset + _half_pixel(_real(i), old, new, scale), i.dtype)


def _cropped(i: Tensor, old: Tensor, new: Tensor, _: Tensor, start: Tensor, end: Tensor) -> Tensor:
    along = e.where(
        new > 1, i * (end - start) * (old - 1) / (new - 1), (end - start) * (old - 1) / 2
    )
    return start * (old - 1) + along


# Where in the input each output position `i` lies.
_COORDINATES: dict[str, Any] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, old, new, *rest: e.where(
        new > 1, _half_pixel(i, old, new, *rest), 0
    ),
    "align_corners": lambda i, old, new, *_: i * (old - 1) / e.maximum(new - 1, 1),
    "asymmetric": lambda i, old, new, scale, *_: i / scale,
    "tf_half_pixel_for_nn": lambda i, old, new, scale, *_: (i + 0.5) / scale,
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: e.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: e.floor(x + 0.5),
    "floor": e.floor,
    "ceil": e.ceil,
}


@dataclasses.dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str
    rounding: str | None  # None is the rule before opset 11: down when enlarging, else up
    cubic_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    outside: float = 0.0

    def leaves(self, axis: _Axis) -> bool:
        settings = (axis.scale, axis.start, axis.end)
        shifts = self.coordinates == "tf_half_pixel_for_nn" and self.rounding != "floor"
        return all(map(is_number, settings)) and settings == (1, 0, 1) and not shifts

    def repeats(self, axis: _Axis) -> bool:
        """Whether each element is simply repeated a whole number of times."""
        rounds_down = self.coordinates == "asymmetric" and self.rounding in (None, "floor")
        centred = self.coordinates == "half_pixel" and str(self.rounding).startswith("round")
        whole = is_number(axis.scale) and axis.scale >= 1 and axis.scale == int(axis.scale)
        return self.mode == "nearest" and whole and (rounds_down or centred)

    def places(self, axis: _Axis, position: int, rank: int) -> Tensor:
        # Which neighbour is nearest can hang on the last bit. Runtimes decide that in float32.
        dtype = dtypes.float32 if self.mode == "nearest" else dtypes.float64
        outputs = e.astype(creation.iota(axis.new, position, rank), dtype)
        settings = [creation.as_tensor(number, dtype) for number in axis]
        return _COORDINATES[self.coordinates](outputs, *settings)

    def nearest(self, places: Tensor, axis: _Axis) -> Tensor:
        if self.rounding is None:
            return e.where(_real(axis.scale) < 1, e.ceil(places), e.floor(places))
        return _ROUNDINGS[self.rounding](places)

    def taps(self, places: Tensor, axis: _Axis) -> list[tuple[Tensor, Tensor]]:
        """The neighbours of each place, with their weights."""
        squeeze = min(axis.scale, 1.0) if self.antialias else 1.0
        radius = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        taps = []
        for offset in range(1 - radius, radius + 1):
            neighbour = e.floor(places) + offset
            distance = abs(neighbour - places) * squeeze
            linear = self.mode == "linear"
            weight = e.maximum(1 - distance, 0) if linear else cubic_weight(distance, self.cubic_a)
            if self.exclude_outside:
                weight = e.where((neighbour < 0) | (neighbour >= _real(axis.old)), 0, weight)
            taps.append((neighbour, weight))
        if not (self.antialias or self.exclude_outside):
            return taps
        total = functools.reduce(operator.add, (weight for _, weight in taps))
        return [(neighbour, weight / total) for neighbour, weight in taps]


def _read(x: Tensor, position: int, places: Tensor, axis: _Axis) -> Tensor:
    return arrays.take_clipped(x, arrays.view(places, (axis.new,)), position)


def _resized(x: Tensor, axes: dict[int, _Axis], method: _Method) -> Tensor:
    dtype = x.dtype
    is_outside = []
    if method.mode != "nearest" and dtype.kind != "f":
        raise UnsupportedError(f"Interpolation of {dtype} is not implemented. Resize floats.")
    for position, axis in axes.items():
        if method.leaves(axis):
            continue
        if method.repeats(axis) and axis.new == axis.old * int(axis.scale):
            counts = [int(axis.scale) if other == position else 1 for other in range(x.ndim)]
            x = arrays.stretch(x, counts)
            continue
        checks.require_at_least(axis.old, 1, "An empty axis cannot be resized.")
        places = method.places(axis, position, x.ndim)
        if method.mode == "nearest":
            x = _read(x, position, method.nearest(places, axis), axis)
        else:
            taps = method.taps(places, axis)
            parts = [_read(x, position, at, axis) * e.astype(weight, dtype) for at, weight in taps]
            x = functools.reduce(operator.add, parts)
        if method.coordinates == "tf_crop_and_resize":
            is_outside.append((places < 0) | (places > e.astype(_real(axis.old - 1), places.dtype)))
    for mask in is_outside:
        x = e.where(mask, creation.number(method.outside, dtype), x)
    return x


def _reals(x: Tensor, what: str) -> list[Any]:
    items = known.elements(x, what)
    return [known.as_scalar(item) if isinstance(item, Unknown) else item for item in items]


def _scaled(old: Dim, scale: Any) -> _Axis:
    if is_number(scale) and not 0 < scale < math.inf:
        raise ArgumentError(f"A scale must be positive, not {scale}.")
    if is_number(scale) and (scale * 64).is_integer():
        return _Axis(old, old * int(scale * 64) // 64, scale)
    product = creation.as_tensor(old, dtypes.float32) * creation.as_tensor(scale, dtypes.float32)
    return _Axis(old, scalar.as_size(e.astype(product, dtypes.int64), signed=False), scale)


def _folded(x: Tensor) -> Any:
    number = known.single(x)
    return x if number is None else number


def _sized(old: Sequence[Dim], new: Sequence[Dim], policy: str) -> list[_Axis]:
    pairs = list(zip(old, new, strict=True))
    scales = [1.0 if a == b else _folded(_real(b) / _real(a)) for a, b in pairs]
    if policy == "stretch":
        return [_Axis(a, b, scale) for (a, b), scale in zip(pairs, scales, strict=True)]
    pick = choose(
        "keep_aspect_ratio_policy", policy, {"not_larger": e.minimum, "not_smaller": e.maximum}
    )
    scale = functools.reduce(pick, map(_real, scales))
    rounded = [e.astype(_real(size) * scale + 0.5, dtypes.int64) for size in old]
    return [
        _Axis(size, scalar.as_size(count, signed=False), _folded(scale))
        for size, count in zip(old, rounded, strict=True)
    ]


@converts("Resize", "Upsample", name="interpolate")
def resize(
    x: Tensor,
    *inputs: Any,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    scales: Sequence[float] = (),
    site: Site,
) -> Tensor:
    choose("mode", mode, ("nearest", "linear", "cubic"))
    choose("nearest_mode", nearest_mode, _ROUNDINGS)
    choose("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    extras = (cubic_coeff_a, antialias, exclude_outside, extrapolation_value)
    method = _Method(mode, coordinate_transformation_mode, nearest_mode, *extras)
    if site.version < 11:
        method = _Method(mode, "asymmetric", None)
        inputs = (None, *inputs)
    region, factors, target = (
        None if t is None or t.type.size == 0 else t for t in (*inputs, None, None, None)[:3]
    )
    chosen = checks.normal_axes(axes, x.ndim)
    old = [x.type.shape[axis] for axis in chosen]
    if target is not None:
        read = known.numbers if antialias else known.shape
        changes = _sized(old, read(target, "sizes"), keep_aspect_ratio_policy)
    else:
        scales = (
            scales
            if factors is None
            else (known.numbers if antialias else _reals)(factors, "scales")
        )
        changes = [_scaled(size, scale) for size, scale in zip(old, scales, strict=True)]
    if antialias:
        changes = [_with_fixed_scale(change) for change in changes]
    if region is not None and coordinate_transformation_mode == "tf_crop_and_resize":
        bounds = _reals(region, "roi")
        ends = zip(changes, bounds[: len(old)], bounds[len(old) :], strict=True)
        changes = [change._replace(start=start, end=end) for change, start, end in ends]
    return _resized(x, dict(zip(chosen, changes, strict=True)), method)


def _with_fixed_scale(axis: _Axis) -> _Axis:
    """The scale decides how many neighbours an antialiasing filter covers."""
    if is_number(axis.scale):
        return axis
    scalar.fixed(axis.old, "A size under Resize with antialias")
    return axis._replace(scale=known.number(axis.scale, "The scale of Resize with antialias"))
