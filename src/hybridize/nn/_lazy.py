"""Layers that take their input size from their first input, or from a state dict.

Until then their weights are empty. The tensors stay the same objects, so an optimiser made early
trains them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybridize._errors import ShapeError
from hybridize._ops import scalar
from hybridize._ops.devices import put_array
from hybridize._ops.mode import outside_graph
from hybridize._ops.tensor import Tensor
from hybridize.nn._convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from hybridize.nn._linear import Linear
from hybridize.nn._module import Module
from hybridize.nn._normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d


class _Lazy(Module):
    _size_name: str  # the attribute that holds the input size, which is 0 until it is known
    _input_axis: int

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        """The shapes of the tensors that depend on the input size."""
        raise NotImplementedError

    def _size_from(self, shape: tuple[int, ...]) -> int:
        """The input size, from the shape of one of those tensors."""
        raise NotImplementedError

    def has_uninitialized_params(self) -> bool:
        return bool(getattr(self, self._size_name) == 0)

    def _grow(self, size: int) -> None:
        for name, shape in self._shapes(size).items():
            tensor = getattr(self, name)
            put_array(tensor, np.zeros(shape, tensor.dtype))
        setattr(self, self._size_name, size)
        self.reset_parameters()

    @outside_graph
    def _initialize(self, x: Tensor) -> None:
        if not self.has_uninitialized_params():
            return
        shape, name = x.type.shape, type(self).__name__
        if not -len(shape) <= self._input_axis < len(shape):
            raise ShapeError(f"{name} cannot take {self._size_name} from shape {shape}.")
        with x._trace.active() if x._trace else contextlib.nullcontext():
            size = scalar.fixed(shape[self._input_axis], name)
        self._grow(size)

    def _saved_size(self, given: Mapping[str, Any]) -> int:
        """The input size that saved entries imply, or 0 if there is none to take from them."""
        if self.has_uninitialized_params():
            for name, shape in self._shapes(0).items():
                if len(saved := getattr(given.get(name), "shape", ())) == len(shape):
                    return self._size_from(saved)
        return 0

    def _shapes_to_load(self, given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        return self._shapes(self._saved_size(given)) if self.has_uninitialized_params() else {}

    def _prepare_to_load(self, given: Mapping[str, Any]) -> None:
        if size := self._saved_size(given):
            self._grow(size)

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        self._initialize(input)
        return super().forward(input, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    """`Linear` without `in_features`."""

    _size_name, _input_axis = "in_features", -1

    def __init__(self, out_features: int, *args: Any, **kwargs: Any) -> None:
        Linear.__init__(self, 0, out_features, *args, **kwargs)

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.out_features, size)}

    def _size_from(self, shape: tuple[int, ...]) -> int:
        return shape[1]


class _LazyConvolution(_Lazy):
    _size_name = "in_channels"

    def __init__(self, out_channels: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, *args, **kwargs)  # type: ignore[call-arg]

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return {"weight": self._weight_shape(size)}

    def _size_from(self, shape: tuple[int, ...]) -> int:
        return shape[0] if self.transposed else shape[1] * int(self.groups)


class LazyConv1d(_LazyConvolution, Conv1d):
    """`Conv1d` without `in_channels`."""

    _input_axis = -2


class LazyConv2d(_LazyConvolution, Conv2d):
    """`Conv2d` without `in_channels`."""

    _input_axis = -3


class LazyConv3d(_LazyConvolution, Conv3d):
    """`Conv3d` without `in_channels`."""

    _input_axis = -4


class LazyConvTranspose1d(_LazyConvolution, ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`."""

    _input_axis = -2


class LazyConvTranspose2d(_LazyConvolution, ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""

    _input_axis = -3


class LazyConvTranspose3d(_LazyConvolution, ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`."""

    _input_axis = -4


class _LazyBatchNorm(_Lazy):
    _size_name, _input_axis = "num_features", 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return {name: (size,) for name, tensor in self._members(Tensor) if tensor.ndim}

    def _size_from(self, shape: tuple[int, ...]) -> int:
        return shape[0]


class LazyBatchNorm1d(_LazyBatchNorm, BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_LazyBatchNorm, BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_LazyBatchNorm, BatchNorm3d):
    """`BatchNorm3d` without `num_features`."""
