"""Deformable convolution."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._ir import sizes
from hybridize._ops import Tensor, checks, creation, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional import windows
from hybridize.nn._functional.sampling import linear_taps, sample
from hybridize.nn._functional.windows import Axis


def deformable_convolve(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    mask: Tensor | None,
    axes: Sequence[Axis],
    groups: int,
    offset_groups: int,
) -> Tensor:
    """A convolution each of whose taps is moved by its offset and scaled by its mask."""
    n, channels, *extents = x.type.shape
    shape = windows.counts(x, axes)
    rank = len(axes)
    positions = list(windows.positions(axes))
    images = n * offset_groups
    message = "Offsets of shape {} do not fit an output of size {}."
    checks.require_same_shape(offsets.type.shape[2:], shape, message, offsets.type.shape, shape)
    offsets = movement.reshape(offsets, (images, len(positions), rank, *shape))
    taps = []
    for i, axis in enumerate(axes):
        corner = creation.iota(shape[i], i + 2, rank + 2) * axis.stride - axis.before
        within = movement.reshape(creation.as_tensor([p[i] for p in positions]), (-1, *[1] * rank))
        taps.append(linear_taps(e.astype(corner + within, x.dtype) + offsets[:, :, i]))
    grouped = movement.reshape(x, (images, channels // offset_groups, *extents))
    seen = sample(grouped, creation.iota(images, 0, rank + 2), taps)
    if mask is not None:
        seen = seen * movement.reshape(mask, (images, len(positions), *shape, 1))
    out = weight.type.shape[0]
    depth = channels // groups * len(positions)
    seen = movement.move_axis(seen, -1, 1)
    columns = movement.reshape(seen, (n, groups, depth, sizes.product(shape)))
    total = movement.reshape(weight, (groups, out // groups, depth)) @ columns
    return movement.reshape_unchecked(total, (n, out, *shape))
