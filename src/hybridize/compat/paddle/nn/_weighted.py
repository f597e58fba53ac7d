"""Dense, convolution and normalisation layers."""

from __future__ import annotations

import math
from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import check_arguments, defined_in, only
from hybridize.compat.paddle._parameters import ParamAttr
from hybridize.compat.paddle.nn import functional as F
from hybridize.compat.paddle.nn._layer import Layer
from hybridize.compat.paddle.nn.initializer import Constant, Normal
from hybridize.nn._functional.arguments import integers

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def activate(x: Any, act: Any) -> Any:
    """Apply the activation that an `act` argument names."""
    return x if act is None else getattr(F, act)(x)


class Linear(Layer):
    """`x @ weight + bias`, with the weight as `(in_features, out_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Any) -> Any:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.weight.shape[0]}, out_features={self.weight.shape[1]}"


class Embedding(Layer):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: Any = None,
        sparse: bool = False,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        self._padding_idx = padding_idx
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None:
            rows = self.weight.numpy()
            rows[padding_idx] = 0
            self.weight.set_value(rows)

    def forward(self, x: Any) -> Any:
        return F.embedding(x, self.weight, self._padding_idx)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, None, False, Constant(init)
        )

    def forward(self, x: Any) -> Any:
        return F.prelu(x, self._weight)


class _Convolution(Layer):
    _count: int

    def _configure(
        self, inputs: Any, outputs: Any, kernel_size: Any, groups: Any, data_format: Any
    ) -> None:
        if inputs % groups or outputs % groups:
            raise ArgumentError(
                f"{inputs} and {outputs} channels do not split into {groups} groups."
            )
        self._in_channels, self._out_channels, self._groups = inputs, outputs, groups
        self._kernel_size = list(integers("kernel_size", kernel_size, self._count))
        self._data_format = data_format or ("NCL", "NCHW", "NCDHW")[self._count - 1]

    def extra_repr(self) -> str:
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}"


class Conv2D(_Convolution):
    _count = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, groups, data_format)
        only(type(self).__name__, "padding_mode", padding_mode, *_PADDING_MODES)
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._padding_mode, self._border = padding_mode, None
        if padding_mode != "zeros":
            widths = integers("padding", padding, self._count, 0)
            self._padding, self._border = 0, [width for width in widths[::-1] for _ in range(2)]
        spread = Normal(0.0, math.sqrt(2 / (math.prod(self._kernel_size) * in_channels)))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=spread)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Any) -> Any:
        if self._border is not None:
            x = F.pad(x, self._border, self._padding_mode, data_format=self._data_format)
        convolve = getattr(F, f"conv{self._count}d")
        settings = (self._stride, self._padding, self._dilation, self._groups, self._data_format)
        return convolve(x, self.weight, self.bias, *settings)


class Conv1D(Conv2D):
    _count = 1


class Conv3D(Conv2D):
    _count = 3


class Conv2DTranspose(_Convolution):
    _count = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, groups, data_format)
        self._settings, self._dilation = (stride, padding, output_padding), dilation
        shape = [in_channels, out_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Any) -> Any:
        convolve = F.conv2d_transpose if self._count == 2 else F.conv1d_transpose
        return convolve(
            x,
            self.weight,
            self.bias,
            *self._settings,
            dilation=self._dilation,
            groups=self._groups,
            data_format=self._data_format,
        )


class Conv1DTranspose(Conv2DTranspose):
    _count = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
    ) -> None:
        sizes = (in_channels, out_channels, kernel_size, stride, padding, output_padding)
        super().__init__(*sizes, dilation, groups, weight_attr, bias_attr, data_format)


class _Normalization(Layer):
    def _affine(self, size: Any, weight_attr: Any, bias_attr: Any) -> Any:
        scale = self.create_parameter([size], weight_attr, default_initializer=Constant(1.0))
        return scale, self.create_parameter([size], bias_attr, is_bias=True)


class BatchNorm2D(_Normalization):
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: Any = None,
        name: str | None = None,
    ) -> None:
        self._num_features, self._momentum, self._epsilon = num_features, momentum, epsilon
        self._data_format, self._use_global_stats = data_format, use_global_stats
        self.weight, self.bias = self._affine(num_features, weight_attr, bias_attr)
        self._mean, self._variance = (
            self.create_parameter([num_features], ParamAttr(name, Constant(value), trainable=False))
            for name, value in zip(self._statistic_names, (0.0, 1.0), strict=True)
        )

    _statistic_names: tuple[Any, Any] = (None, None)

    def forward(self, input: Any) -> Any:
        tensors = (input, self._mean, self._variance, self.weight, self.bias)
        settings = (self._momentum, self._epsilon, self._data_format, self._use_global_stats)
        return F.batch_norm(*tensors, self.training, *settings)

    def extra_repr(self) -> str:
        return (
            f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"
        )


class BatchNorm1D(BatchNorm2D):
    pass


class BatchNorm3D(BatchNorm2D):
    pass


class SyncBatchNorm(BatchNorm2D):
    """There is one process, so it is batch norm."""

    @classmethod
    def convert_sync_batchnorm(cls, layer: Any) -> Any:
        return layer


class BatchNorm(BatchNorm2D):
    """The older layer, with an activation."""

    def __init__(
        self,
        num_channels: int,
        act: Any = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: Any = None,
        moving_variance_name: Any = None,
        *,
        use_global_stats: bool = False,
    ) -> None:
        self._act, self._dtype = act, dtype
        self._statistic_names = (moving_mean_name, moving_variance_name)
        super().__init__(
            num_channels,
            momentum,
            epsilon,
            param_attr,
            bias_attr,
            data_layout,
            use_global_stats or is_test or None,
        )

    def forward(self, input: Any) -> Any:
        return activate(super().forward(input), self._act)


class LayerNorm(_Normalization):
    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        shape = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
        self._normalized_shape, self._epsilon = shape, epsilon
        self.weight, self.bias = self._affine(math.prod(shape), weight_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class GroupNorm(_Normalization):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._num_groups, self._epsilon, self._data_format = num_groups, epsilon, data_format
        self.weight, self.bias = self._affine(num_channels, weight_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )


class InstanceNorm2D(_Normalization):
    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._epsilon, self._data_format = epsilon, data_format
        self.scale, self.bias = self._affine(num_features, weight_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )


class InstanceNorm1D(InstanceNorm2D):
    pass


check_arguments(globals())
__all__ = [name for name in defined_in(globals()) if name != "activate"]
