"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ops.tensor import Tensor
from hybridize.nn import functional as F
from hybridize.nn._defaults import fill_uniformly
from hybridize.nn._functional.arguments import Sizes, integers, require_choice
from hybridize.nn._functional.convolution import padding_widths
from hybridize.nn._module import Module
from hybridize.nn._parameter import new_parameter


class _Convolution(Module):
    _spatial: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_choice("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = integers("kernel_size", kernel_size, self._spatial)
        self.stride = integers("stride", stride, self._spatial)
        self.dilation = integers("dilation", dilation, self._spatial)
        is_named = isinstance(padding, str) and not self.transposed
        self.padding: Any = padding if is_named else integers("padding", padding, self._spatial, 0)
        self.groups, self.padding_mode = integers("groups", groups, 1)[0], padding_mode
        before, after = padding_widths(self.padding, self.kernel_size, self.stride, self.dilation)
        self._widths = tuple(
            w for pair in zip(before[::-1], after[::-1], strict=True) for w in pair
        )
        self.weight = new_parameter(self._weight_shape(in_channels), dtype, device)
        self.bias = new_parameter((out_channels,), dtype, device) if bias else None
        self.reset_parameters()

    def _weight_shape(self, in_channels: int) -> tuple[int, ...]:
        if in_channels % self.groups or self.out_channels % self.groups:
            raise ArgumentError(
                f"{in_channels} input and {self.out_channels} output channels cannot both be "
                f"split into {self.groups} groups."
            )
        if self.transposed:
            return in_channels, self.out_channels // self.groups, *self.kernel_size
        return self.out_channels, in_channels // self.groups, *self.kernel_size

    def reset_parameters(self) -> None:
        fill_uniformly((self.weight, self.bias), math.prod(self.weight.shape[1:]))

    def _convolve(self, function: Any, x: Tensor) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            x, padding = F.pad(x, self._widths, self.padding_mode), 0
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        parts = [f"{self.in_channels}, {self.out_channels}"]
        parts += [f"kernel_size={self.kernel_size}, stride={self.stride}"]
        zeros, ones = (0,) * self._spatial, (1,) * self._spatial
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        for name, value in (usual | {"padding_mode": "zeros"}).items():
            if getattr(self, name, value) != value:
                parts.append(f"{name}={getattr(self, name)!r}")
        return ", ".join(parts + ["bias=False"] * (self.bias is None))


class Conv1d(_Convolution):
    """`(batch, in_channels, length) -> (batch, out_channels, length')`."""

    _spatial = 1

    def forward(self, input: Tensor) -> Any:
        return self._convolve(F.conv1d, input)


class Conv2d(_Convolution):
    """`(batch, in_channels, height, width) -> (batch, out_channels, height', width')`."""

    _spatial = 2

    def forward(self, input: Tensor) -> Any:
        return self._convolve(F.conv2d, input)


class Conv3d(_Convolution):
    """`(batch, in_channels, depth, height, width) -> (batch, out_channels, depth', height', width')`."""

    _spatial = 3

    def forward(self, input: Tensor) -> Any:
        return self._convolve(F.conv3d, input)


class _Transposed(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_choice("padding_mode", padding_mode, ("zeros",))
        self.output_padding = integers("output_padding", output_padding, self._spatial, 0)
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, "zeros", device, dtype)

    def _padding_for(self, x: Tensor, output_size: Any) -> list[Any]:
        extras = []
        for axis in range(-self._spatial, 0):
            span = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            least = (x.shape[axis] - 1) * self.stride[axis] + span - 2 * self.padding[axis]
            extras.append(output_size[axis] - least)
        return extras

    def _spread(self, function: Any, x: Tensor, output_size: Any) -> Any:
        extra = self.output_padding if output_size is None else self._padding_for(x, output_size)
        return function(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_Transposed):
    """The transpose of `Conv1d`: a stride makes the output longer."""

    _spatial = 1

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        return self._spread(F.conv_transpose1d, input, output_size)


class ConvTranspose2d(_Transposed):
    """The transpose of `Conv2d`: a stride makes the output larger."""

    _spatial = 2

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        return self._spread(F.conv_transpose2d, input, output_size)


class ConvTranspose3d(_Transposed):
    """The transpose of `Conv3d`: a stride makes the output larger."""

    _spatial = 3

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        return self._spread(F.conv_transpose3d, input, output_size)
