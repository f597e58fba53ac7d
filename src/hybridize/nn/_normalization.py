"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import dtypes
from hybridize._ops import scalar
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize.nn import functional as F
from hybridize.nn import init
from hybridize.nn._functional.arguments import Sizes
from hybridize.nn._module import Module
from hybridize.nn._parameter import blank, new_parameter


class _Affine(Module):
    """A layer that ends with an optional scale and shift."""

    def _add_affine(self, shape: Any, scale: bool, shift: bool, device: Any, dtype: Any) -> None:
        self.weight = new_parameter(shape, dtype, device, 1) if scale else None
        self.bias = new_parameter(shape, dtype, device) if scale and shift else None

    def reset_parameters(self) -> None:
        with eagerly():
            for tensor, value in ((self.weight, 1), (self.bias, 0)):
                if tensor is not None:
                    init.constant_(tensor, value)


class _ChannelNorm(_Affine):
    _ranks: tuple[int, ...]
    _layout: str
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_affine((num_features,), affine, bias, device, dtype)
        statistics = {
            "running_mean": blank((num_features,), dtype, device),
            "running_var": blank((num_features,), dtype, device, 1),
            "num_batches_tracked": blank((), dtypes.int64, device),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)

    def reset_running_stats(self) -> None:
        with eagerly():
            for name, buffer in self._own_buffers():
                init.constant_(buffer, int(name == "running_var"))

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _require_rank(self, x: Tensor) -> None:
        if x.ndim not in self._ranks:
            raise ShapeError(
                f"{type(self).__name__} got an input of shape {x.shape}, "
                f"but needs (batch, {self.num_features}{self._layout})."
            )


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        tracks = self.training and self.track_running_stats and mean is not None
        if tracks and momentum is None:  # the plain average of all batches so far
            momentum = 1 / (self.num_batches_tracked + 1).astype(mean.dtype)
        if self.training and not tracks:
            mean = variance = None
        by_batch = self.training or mean is None
        y = F.batch_norm(
            input, mean, variance, self.weight, self.bias, by_batch, momentum, self.eps
        )
        if tracks:
            self.num_batches_tracked.add_(1)
        return y


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of `(batch, channels)` or `(batch, channels, length)`."""

    _ranks, _layout = (2, 3), "[, length]"


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of `(batch, channels, height, width)`."""

    _ranks, _layout = (4,), ", height, width"


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of `(batch, channels, depth, height, width)`."""

    _ranks, _layout = (5,), ", depth, height, width"


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *settings, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input)
        is_batched = input.ndim == self._ranks[1]
        y = F.instance_norm(
            input if is_batched else input[None],
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )
        return y if is_batched else y[0].clone()


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of `(batch, channels, length)`."""

    _ranks, _layout = (2, 3), ", length"


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of `(batch, channels, height, width)`."""

    _ranks, _layout = (3, 4), ", height, width"


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of `(batch, channels, depth, height, width)`."""

    _ranks, _layout = (4, 5), ", depth, height, width"


class GroupNorm(_Affine):
    """Normalises each group of channels of each sample of `(batch, channels, ...)`."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"{num_channels} channels do not make {num_groups} equal groups.")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._add_affine((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(_Affine):
    """Normalises over the trailing axes, which have `normalized_shape`."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape: Any = scalar.to_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """Divides by the root mean square over the trailing axes, which have `normalized_shape`."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape: Any = scalar.to_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Module):
    """Divides by a power of the mean square of `size` neighbouring channels."""

    _shown = ("size", "alpha", "beta", "k")

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
