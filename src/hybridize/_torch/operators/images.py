"""Convolutions, pools, padding and resizing."""

from __future__ import annotations

from hybridize._torch.table import Memory, add_row
from hybridize.nn import functional as F

for _name in (
    *("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"),
    *("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"),
    *("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"),
    *("pad", "interpolate", "pixel_shuffle", "pixel_unshuffle", "grid_sample", "affine_grid"),
):
    add_row(f"nn.functional.{_name}", getattr(F, _name), Memory.DENSE)
